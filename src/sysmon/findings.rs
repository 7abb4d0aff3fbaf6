//! Describes the unusual readings of a sample, in sentences that a model can pass on.

use super::{
    cpu::CpuSummary,
    disk::Volume,
    gpu::Gpu,
    memory::MemorySummary,
    text::reading,
    units::{Percent, Space},
};

const HIGH_USAGE: Percent = Percent(90.0);
/// The number of tasks per core at which work waits longer than it runs.
const HIGH_LOAD_PER_CORE: f64 = 2.0;
const HOT_CELSIUS: u32 = 85;

pub(crate) fn of_cpu(cpu: &CpuSummary) -> Vec<String> {
    let mut findings = Vec::new();
    if cpu.used_percent >= HIGH_USAGE {
        findings.push(format!("The CPU is saturated: {} used.", cpu.used_percent));
    }
    if let Some(load) = &cpu.load_average
        && load.one_minute >= HIGH_LOAD_PER_CORE * cpu.logical_cores as f64
    {
        let (load, cores) = (load.one_minute, cpu.logical_cores);
        findings.push(format!("Work is queueing: the load is {load:.2} on {cores} logical cores."));
    }
    if let Some(quota) = cpu.container.as_ref().filter(|quota| quota.throttled == Some(true)) {
        let cores = quota.limit_cores;
        findings.push(format!("The container is held back by its limit of {cores:.2} cores."));
    }
    findings
}

pub(crate) fn of_memory(memory: &MemorySummary) -> Vec<String> {
    let container = memory.container.as_ref();
    let container = container.and_then(|c| Space::unreserved(c.limit_bytes.0, c.used_bytes.0));
    [("Memory", memory.ram), ("Swap", memory.swap), ("The container's memory", container)]
        .into_iter()
        .filter_map(|(subject, space)| nearly_full(subject, space?))
        .collect()
}

pub(crate) fn of_volume(volume: &Volume) -> Option<String> {
    // Images and archives are mounted read-only and are always full.
    nearly_full(&format!("Volume {}", volume.mount_point), volume.space)
        .filter(|_| !volume.read_only)
}

pub(crate) fn of_gpu(gpu: &Gpu) -> Vec<String> {
    let subject = format!("The GPU (model {})", reading(&gpu.model));
    let busy = gpu.used_percent.filter(|&used| used >= HIGH_USAGE);
    let hot = gpu.temperature_celsius.filter(|&celsius| celsius >= HOT_CELSIUS);
    let findings = [
        busy.map(|used| format!("{subject} is saturated: {used} used.")),
        gpu.memory.and_then(|memory| nearly_full(&subject, memory)),
        hot.map(|celsius| format!("{subject} is hot: {celsius} °C.")),
    ];
    findings.into_iter().flatten().collect()
}

fn nearly_full(subject: &str, space: Space) -> Option<String> {
    (space.used_percent >= HIGH_USAGE).then(|| format!("{subject} is nearly full: {space}."))
}

#[cfg(test)]
mod tests {
    use super::{
        super::{
            cpu::LoadAverage, cpu_quota::CpuQuota, memory::MemoryLimit, text::Label, units::Bytes,
        },
        *,
    };

    fn cpu(used: f64, load: f64, throttled: bool) -> CpuSummary {
        let load = LoadAverage { one_minute: load, five_minutes: 0.0, fifteen_minutes: 0.0 };
        CpuSummary {
            used_percent: Percent(used),
            logical_cores: 4,
            load_average: Some(load),
            container: Some(CpuQuota { limit_cores: 0.5, throttled: Some(throttled) }),
        }
    }

    #[test]
    fn a_cpu_stands_out_when_saturated_queueing_or_throttled() {
        assert!(of_cpu(&cpu(89.9, 7.9, false)).is_empty());
        assert_eq!(
            of_cpu(&cpu(90.0, 8.0, true)),
            [
                "The CPU is saturated: 90% used.",
                "Work is queueing: the load is 8.00 on 4 logical cores.",
                "The container is held back by its limit of 0.50 cores.",
            ]
        );
    }

    #[test]
    fn a_container_is_judged_without_its_file_cache() {
        let memory = |used| MemorySummary {
            ram: Space::unreserved(1000, 100),
            swap: None,
            container: Some(MemoryLimit {
                limit_bytes: Bytes(100),
                used_bytes: Bytes(used),
                used_with_cache_bytes: Bytes(100),
            }),
        };
        assert!(of_memory(&memory(20)).is_empty());
        assert_eq!(
            of_memory(&memory(95)),
            ["The container's memory is nearly full: 95 B of 100 B used (95%), 5 B available."]
        );
    }

    #[test]
    fn a_full_volume_stands_out_only_if_it_is_writable() {
        let volume = |read_only| Volume {
            mount_point: Label::new("/data"),
            device: Label::new("/dev/sdb"),
            file_system: Label::new("ext4"),
            kind: None,
            read_only,
            space: Space::new(100, 95, 0),
            read_bytes_per_second: None,
            written_bytes_per_second: None,
        };
        assert!(of_volume(&volume(false)).unwrap().starts_with("Volume /data is nearly full"));
        assert_eq!(of_volume(&volume(true)), None);
    }

    #[test]
    fn a_gpu_is_judged_on_the_readings_it_has() {
        assert!(of_gpu(&Gpu::default()).is_empty());
        let hot =
            Gpu { model: Some(Label::new("A1")), temperature_celsius: Some(91), ..Gpu::default() };
        assert_eq!(of_gpu(&hot), ["The GPU (model A1) is hot: 91 °C."]);
    }
}
