//! Memory, swap and a container's memory limit.

use std::fmt::{self, Display, Formatter};

use schemars::JsonSchema;
use serde::Serialize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{
    memory_slots::{self, Slot},
    text::{NOT_AVAILABLE, list, reading},
    units::{Bytes, Space},
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct MemoryStatus {
    #[serde(flatten)]
    pub summary: MemorySummary,
    /// Empty where the platform does not tell.
    slots: Vec<Slot>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct MemorySummary {
    pub ram: Option<Space>,
    pub swap: Option<Space>,
    /// Null when no limit applies.
    pub container: Option<MemoryLimit>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct MemoryLimit {
    pub limit_bytes: Bytes,
    /// What programs hold, without the file cache that the kernel can take back.
    pub used_bytes: Bytes,
    pub used_with_cache_bytes: Bytes,
}

impl MemoryStatus {
    /// Reads the memory status. `system` must already list this process.
    pub(crate) fn read(system: &mut System) -> Self {
        system.refresh_memory();
        let this_process = system.process(Pid::from_u32(std::process::id()));
        let limits = this_process.and_then(|process| process.cgroup_limits());
        let summary = MemorySummary {
            ram: Space::unreserved(system.total_memory(), system.used_memory()),
            swap: Space::unreserved(system.total_swap(), system.used_swap()),
            container: limits.map(|it| MemoryLimit {
                limit_bytes: Bytes(it.total_memory),
                used_bytes: Bytes(it.rss),
                used_with_cache_bytes: Bytes(it.total_memory.saturating_sub(it.free_memory)),
            }),
        };
        Self { summary, slots: memory_slots::read().unwrap_or_default() }
    }
}

/// Whether the machine, or this process's container, has less than a tenth of its memory left. On a
/// large machine 2 GiB is enough. This function blocks.
pub(crate) fn is_short_of_memory() -> bool {
    let is_short = |left: u64, total: u64| left < (total / 10).min(2 << 30);
    let Ok(mut system) = System::new() else { return false };
    let pid = Pid::from_u32(std::process::id());
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    let container = system.process(pid).and_then(|process| process.cgroup_limits());
    is_short(system.available_memory(), system.total_memory())
        || container
            .is_some_and(|it| is_short(it.total_memory.saturating_sub(it.rss), it.total_memory))
}

impl Display for MemoryStatus {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}", self.summary)?;
        list(f, "Memory slots", &self.slots, NOT_AVAILABLE)
    }
}

impl Display for MemorySummary {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "Memory: {}", reading(&self.ram))?;
        writeln!(f, "Swap: {}", reading(&self.swap))?;
        self.container.iter().try_for_each(|limit| writeln!(f, "Container memory limit: {limit}"))
    }
}

impl Display for MemoryLimit {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { limit_bytes, used_bytes, used_with_cache_bytes } = self;
        write!(f, "{limit_bytes}; {used_bytes} used, {used_with_cache_bytes} with file cache")
    }
}
