//! Graphics cards: NVIDIA's in detail from NVML, and any vendor's from sysinfo.

use std::fmt::{self, Display, Formatter};

use nvml_wrapper::{
    Device, Nvml, enum_wrappers::device::TemperatureSensor, enums::device::UsedGpuMemory,
};
use schemars::JsonSchema;
use serde::Serialize;
use sysinfo::Gpus;

use super::{
    process::Processes,
    text::{Label, NOT_AVAILABLE, list, reading, with_unit},
    units::{Bytes, Percent, Space},
    window::Window,
};

#[derive(Clone, Default, Serialize, JsonSchema)]
pub(crate) struct GpuStatus {
    /// Empty without a GPU or its driver.
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub(crate) struct Gpu {
    pub vendor: Option<Label>,
    pub model: Option<Label>,
    pub used_percent: Option<Percent>,
    pub memory: Option<Space>,
    pub temperature_celsius: Option<u32>,
    pub power_watts: Option<u32>,
    pub power_limit_watts: Option<u32>,
    pub processes: Option<Vec<GpuProcess>>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct GpuProcess {
    pid: u32,
    name: Option<Label>,
    memory_bytes: Option<Bytes>,
}

impl GpuStatus {
    pub(crate) fn measure() -> Option<Self> {
        // Windows measures GPU use between two refreshes.
        let mut cards = Gpus::new_with_refreshed_list().ok();
        let window = Window::open();
        // NVML stays open until the end, so that the driver is already awake for sysinfo's refresh.
        let nvml = Nvml::init().ok();
        let mut gpus = nvml.as_ref().map(nvidia_gpus).unwrap_or_default();
        window.close();
        cards.iter_mut().for_each(|cards| cards.refresh(true));

        let nvidia_listed = !gpus.is_empty();
        let is_nvidia = |card: &sysinfo::Gpu| {
            card.vendor().is_some_and(|vendor| vendor.to_uppercase().contains("NVIDIA"))
        };
        let others = cards.iter().flatten().filter(|card| !(nvidia_listed && is_nvidia(card)));
        gpus.extend(others.map(Gpu::of_any_vendor));
        Some(Self { gpus })
    }

    /// Returns a copy in which the GPUs' processes are named from `visible`. With `None`, the
    /// processes are left out.
    pub(crate) fn with_processes(&self, visible: Option<&Processes>) -> Self {
        let mut status = self.clone();
        for gpu in &mut status.gpus {
            gpu.processes.take_if(|_| visible.is_none());
            for process in gpu.processes.iter_mut().flatten() {
                process.name = visible.and_then(|all| Some(all.get(process.pid)?.name.clone()));
            }
        }
        status
    }
}

fn nvidia_gpus(nvml: &Nvml) -> Vec<Gpu> {
    let indices = 0..nvml.device_count().unwrap_or(0);
    indices.flat_map(|index| nvml.device_by_index(index)).map(|gpu| Gpu::of_nvidia(&gpu)).collect()
}

impl Gpu {
    fn of_any_vendor(card: &sysinfo::Gpu) -> Self {
        let memory = card.total_memory().zip(card.used_memory());
        Self {
            vendor: card.vendor().map(Label::new),
            model: card.model().map(Label::new),
            used_percent: card.usage().map(Percent::rounded),
            memory: memory.and_then(|(total, used)| Space::unreserved(total, used)),
            ..Self::default()
        }
    }

    fn of_nvidia(device: &Device) -> Self {
        let watts = |milliwatts: u32| milliwatts / 1000;
        Self {
            vendor: Some(Label::new("NVIDIA")),
            model: device.name().ok().map(Label::new),
            used_percent: device.utilization_rates().ok().map(|rates| Percent::rounded(rates.gpu)),
            memory: device.memory_info().ok().map(|m| Space::new(m.total, m.used, m.free)),
            temperature_celsius: device.temperature(TemperatureSensor::Gpu).ok(),
            power_watts: device.power_usage().ok().map(watts),
            power_limit_watts: device.enforced_power_limit().ok().map(watts),
            processes: nvidia_processes(device),
        }
    }
}

/// Lists a GPU's processes, largest first. A process that both computes and draws is listed once.
fn nvidia_processes(device: &Device) -> Option<Vec<GpuProcess>> {
    let lists = [device.running_compute_processes(), device.running_graphics_processes()];
    let mut running = lists.into_iter().flatten().reduce(|a, b| [a, b].concat())?;
    running.sort_by_key(|process| process.pid);
    running.dedup_by_key(|process| process.pid);
    let mut processes = Vec::from_iter(running.into_iter().map(|process| GpuProcess {
        pid: process.pid,
        name: None,
        memory_bytes: match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(Bytes(bytes)),
            UsedGpuMemory::Unavailable => None,
        },
    }));
    processes.sort_by_key(|process| std::cmp::Reverse(process.memory_bytes));
    Some(processes)
}

impl Display for GpuStatus {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        list(f, "GPUs", &self.gpus, NOT_AVAILABLE)
    }
}

impl Display for Gpu {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "model {}, vendor {}", reading(&self.model), reading(&self.vendor))?;
        write!(f, ": use {}; memory {}", reading(&self.used_percent), reading(&self.memory))?;
        write!(f, "; temperature {}", with_unit(&self.temperature_celsius, " °C"))?;
        write!(f, "; power {}", with_unit(&self.power_watts, " W"))?;
        write!(f, ", limit {}", with_unit(&self.power_limit_watts, " W"))?;
        self.processes.iter().flatten().try_for_each(|GpuProcess { pid, name, memory_bytes }| {
            write!(f, "\n  - pid {pid}, name {}, memory {}", reading(name), reading(memory_bytes))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_are_left_out_for_a_viewer_who_may_not_see_them() {
        let process = GpuProcess { pid: 4242, name: None, memory_bytes: Some(Bytes(1024)) };
        let gpu = Gpu { processes: Some(vec![process]), ..Gpu::default() };
        let status = GpuStatus { gpus: vec![gpu] };
        assert!(status.to_string().contains("pid 4242"));
        assert!(status.with_processes(None).gpus[0].processes.is_none());
    }
}
