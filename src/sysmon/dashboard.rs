//! The few readings that a dashboard shows.

use std::{sync::Arc, time::Duration};

use super::{
    gpu::Gpu,
    monitor::Monitor,
    system::SystemStatus,
    units::{Percent, Space},
};

/// How long after the start of a sample the dashboard stops waiting for a graphics driver.
const GPU_WAIT: Duration = Duration::from_secs(1);

/// The machine's CPU, memory and GPU use, for the console.
pub(crate) struct DashboardStats {
    pub cpu: Percent,
    pub cores: usize,
    pub memory: Option<Space>,
    /// The GPUs, or `None` if a driver was slow to answer.
    pub gpus: Option<Vec<Gpu>>,
    system: Arc<SystemStatus>,
}

impl DashboardStats {
    pub(crate) async fn of(monitor: &Monitor) -> Option<Self> {
        let sample = monitor.sample();
        let system = sample.system.get().await?;
        let gpus = sample.gpus.get_until(sample.started + GPU_WAIT).await;
        Some(Self {
            cpu: system.cpu.summary.used_percent,
            cores: system.cpu.summary.logical_cores,
            memory: system.memory.summary.ram,
            gpus: gpus.map(|status| status.with_processes(None).gpus),
            system,
        })
    }

    /// Returns the bytes of memory that a process and its descendants use.
    pub(crate) fn memory_of(&self, pid: u32) -> Option<u64> {
        Some(self.system.processes.tree_usage(pid)?.memory_bytes.0)
    }
}
