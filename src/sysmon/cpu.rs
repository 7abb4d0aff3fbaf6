//! CPU use, model and load average.

use std::{
    fmt::{self, Display, Formatter},
    path::Path,
};

use schemars::JsonSchema;
use serde::Serialize;
use sysinfo::{Cpu, System};

use super::{
    cpu_quota::CpuQuota,
    text::{Label, NOT_AVAILABLE, list, reading, with_unit},
    units::Percent,
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct CpuStatus {
    #[serde(flatten)]
    pub summary: CpuSummary,
    model: Option<Label>,
    physical_cores: Option<usize>,
    cores: Vec<Core>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct CpuSummary {
    /// 100 means that every core is busy.
    pub used_percent: Percent,
    pub logical_cores: usize,
    pub load_average: Option<LoadAverage>,
    /// Null when no quota applies.
    pub container: Option<CpuQuota>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct LoadAverage {
    pub one_minute: f64,
    pub five_minutes: f64,
    pub fifteen_minutes: f64,
}

#[derive(Serialize, JsonSchema)]
struct Core {
    name: Label,
    used_percent: Percent,
    frequency_mhz: Option<u64>,
}

impl CpuStatus {
    pub(crate) fn read(system: &System, container: Option<CpuQuota>) -> Self {
        let cpus = system.cpus();
        let model = cpus.first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
        Self {
            summary: CpuSummary {
                used_percent: Percent::rounded(system.global_cpu_usage()),
                logical_cores: cpus.len(),
                load_average: System::load_average().ok().map(|load| LoadAverage {
                    one_minute: load.one,
                    five_minutes: load.five,
                    fifteen_minutes: load.fifteen,
                }),
                container,
            },
            model: model.map(Label::new),
            physical_cores: System::physical_core_count().ok().filter(|&count| count > 0),
            cores: cpus.iter().map(Core::read).collect(),
        }
    }
}

impl Core {
    fn read(cpu: &Cpu) -> Self {
        // Without cpufreq, sysinfo reports an ARM kernel's BogoMIPS as the frequency.
        let is_arm = cfg!(any(target_arch = "aarch64", target_arch = "arm"));
        let has_cpufreq = || Path::new("/sys/devices/system/cpu/cpu0/cpufreq").exists();
        let is_bogus = cfg!(target_os = "linux") && is_arm && !has_cpufreq();
        Self {
            name: Label::new(cpu.name()),
            used_percent: Percent::rounded(cpu.usage()),
            frequency_mhz: Some(cpu.frequency()).filter(|&mhz| mhz > 0 && !is_bogus),
        }
    }
}

impl Display for CpuStatus {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}", self.summary)?;
        writeln!(f, "Model: {}", reading(&self.model))?;
        writeln!(f, "Physical cores: {}", reading(&self.physical_cores))?;
        list(f, "Logical cores", &self.cores, NOT_AVAILABLE)
    }
}

impl Display for CpuSummary {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "CPU: {} used across {} logical cores", self.used_percent, self.logical_cores)?;
        writeln!(f, "Load average: {}", reading(&self.load_average))?;
        self.container.iter().try_for_each(|quota| writeln!(f, "Container CPU limit: {quota}"))
    }
}

impl Display for LoadAverage {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { one_minute, five_minutes, fifteen_minutes } = self;
        write!(f, "{one_minute:.2}, {five_minutes:.2}, {fifteen_minutes:.2} over 1, 5, 15 minutes")
    }
}

impl Display for Core {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let frequency = with_unit(&self.frequency_mhz, " MHz");
        write!(f, "{}: {} used, frequency {frequency}", self.name, self.used_percent)
    }
}
