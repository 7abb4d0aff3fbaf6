//! A summary of all readings, with the unusual ones first.

use std::{
    fmt::{self, Display, Formatter},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    cpu::CpuSummary,
    disk::Volume,
    findings,
    gpu::Gpu,
    memory::MemorySummary,
    monitor::Sample,
    network::Interface,
    process::{SortBy, TopProcesses},
    text::{Label, NOT_AVAILABLE, list, reading},
};

/// How long after the start of a sample the overview stops waiting for disks and GPUs.
const SLOW_READING_WAIT: Duration = Duration::from_millis(280);
const TIMED_OUT: &str = "not available in time; ask the tool for them";
/// The limit on each list in the overview.
const TOP_N: usize = 3;

#[derive(Serialize, JsonSchema)]
pub(crate) struct Overview {
    /// What stands out. Empty when nothing does.
    findings: Vec<String>,
    os: Option<Label>,
    uptime_seconds: Option<u64>,
    cpu: CpuSummary,
    memory: MemorySummary,
    /// Null if the disks were slow to answer.
    fullest_volumes: Option<Vec<Volume>>,
    busiest_interfaces: Vec<Interface>,
    /// Null if a driver was slow to answer.
    gpus: Option<Vec<Gpu>>,
    /// By CPU, then by memory. Empty for a caller who may not see processes.
    top_processes: Vec<TopProcesses>,
}

impl Overview {
    pub(crate) async fn of(sample: Sample, sees_processes: bool) -> Option<Self> {
        let system = sample.system.get().await?;
        let disks = sample.disks.get_until(sample.started + SLOW_READING_WAIT).await;
        let gpus = sample.gpus.get_until(sample.started + SLOW_READING_WAIT).await;
        let gpus = gpus.map(|status| status.with_processes(None).gpus);

        let mut findings = findings::of_cpu(&system.cpu.summary);
        findings.extend(findings::of_memory(&system.memory.summary));
        findings.extend(disks.iter().flat_map(|d| &d.volumes).filter_map(findings::of_volume));
        findings.extend(gpus.iter().flatten().flat_map(findings::of_gpu));

        let rankings: &[_] = if sees_processes { &[SortBy::Cpu, SortBy::Memory] } else { &[] };
        Some(Self {
            findings,
            os: system.os.clone(),
            uptime_seconds: system.uptime_seconds,
            cpu: system.cpu.summary.clone(),
            memory: system.memory.summary.clone(),
            fullest_volumes: disks.map(|disks| fullest(disks.volumes.clone())),
            busiest_interfaces: system.network.interfaces.iter().take(TOP_N).cloned().collect(),
            gpus,
            top_processes: rankings.iter().map(|&by| system.processes.top(by, TOP_N)).collect(),
        })
    }
}

fn fullest(mut volumes: Vec<Volume>) -> Vec<Volume> {
    volumes.sort_by(|a, b| {
        let by_use = b.space.used_percent.0.total_cmp(&a.space.used_percent.0);
        a.read_only.cmp(&b.read_only).then(by_use)
    });
    volumes.truncate(TOP_N);
    volumes
}

impl Display for Overview {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        list(f, "What stands out", &self.findings, "nothing")?;
        let uptime = self.uptime_seconds.map(|seconds| {
            format!("{}d {}h {}m", seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60)
        });
        writeln!(f, "System: {}; uptime {}", reading(&self.os), reading(&uptime))?;
        write!(f, "{}{}", self.cpu, self.memory)?;
        slow_list(f, "Fullest volumes", self.fullest_volumes.as_deref())?;
        list(f, "Busiest network interfaces", &self.busiest_interfaces, NOT_AVAILABLE)?;
        slow_list(f, "GPUs", self.gpus.as_deref())?;
        self.top_processes.iter().try_for_each(|ranking| ranking.fmt(f))
    }
}

/// Writes a list of readings, which is `None` if they did not arrive in time.
fn slow_list(f: &mut Formatter, heading: &str, items: Option<&[impl Display]>) -> fmt::Result {
    let if_empty = if items.is_some() { NOT_AVAILABLE } else { TIMED_OUT };
    list(f, heading, items.unwrap_or_default(), if_empty)
}
