//! Processes, by name. Command lines and environments hold secrets, so they are never read.

use std::{
    collections::HashMap,
    fmt::{self, Display, Formatter},
    time::Instant,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{
    text::{Label, NOT_AVAILABLE, list},
    units::{Bytes, Percent},
};

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct Process {
    pub pid: u32,
    #[serde(skip)]
    parent: Option<u32>,
    pub name: Label,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct Usage {
    /// 100 is one whole core.
    pub cpu_percent: Percent,
    pub memory_bytes: Bytes,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SortBy {
    #[default]
    Cpu,
    Memory,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct TopProcesses {
    sort_by: SortBy,
    total_processes: usize,
    pub processes: Vec<Process>,
}

/// The milliseconds of CPU that each process had used at one moment.
///
/// sysinfo's own percentage is zero for a process that had used none when the window opened.
pub(crate) struct CpuTimes {
    at: Instant,
    used: HashMap<Pid, u64>,
}

impl CpuTimes {
    pub(crate) fn read(system: &mut System) -> Self {
        let at = Instant::now();
        let details = ProcessRefreshKind::nothing().with_cpu().with_memory().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        let used = system.processes().iter().map(|(&pid, p)| (pid, p.accumulated_cpu_time()));
        Self { at, used: used.collect() }
    }
}

/// All processes, with their CPU use during one window.
pub(crate) struct Processes(Vec<Process>);

impl Processes {
    pub(crate) fn since(then: &CpuTimes, system: &mut System) -> Self {
        let now = CpuTimes::read(system);
        let elapsed = (now.at - then.at).as_millis() as u64;
        let processes = system.processes().iter().map(|(pid, process)| {
            let used = now.used[pid].saturating_sub(then.used.get(pid).copied().unwrap_or(0));
            let cpu_percent = Percent::of(used, elapsed);
            let usage = Usage { cpu_percent, memory_bytes: Bytes(process.memory()) };
            let parent = process.parent().map(Pid::as_u32);
            Process { pid: pid.as_u32(), parent, name: Label::new(process.name()), usage }
        });
        Self(processes.collect())
    }

    pub(crate) fn get(&self, pid: u32) -> Option<&Process> {
        self.0.iter().find(|process| process.pid == pid)
    }

    pub(crate) fn top(&self, sort_by: SortBy, limit: usize) -> TopProcesses {
        // Zero on both counts is an idle kernel thread, or a process that we may not inspect.
        let blank = Usage { cpu_percent: Percent(0.0), memory_bytes: Bytes(0) };
        let mut ranked: Vec<_> = self.0.iter().filter(|process| process.usage != blank).collect();
        ranked.sort_by(|a, b| {
            let by_cpu = b.usage.cpu_percent.0.total_cmp(&a.usage.cpu_percent.0);
            let by_memory = b.usage.memory_bytes.cmp(&a.usage.memory_bytes);
            match sort_by {
                SortBy::Cpu => by_cpu.then(by_memory),
                SortBy::Memory => by_memory.then(by_cpu),
            }
        });
        let processes = ranked.into_iter().take(limit).cloned().collect();
        TopProcesses { sort_by, total_processes: self.0.len(), processes }
    }

    /// Returns the combined usage of a process and its descendants.
    pub(crate) fn tree_usage(&self, root: u32) -> Option<Usage> {
        let mut unvisited = vec![self.get(root)?];
        let (mut cpu, mut memory) = (0.0, 0);
        while let Some(process) = unvisited.pop() {
            cpu += process.usage.cpu_percent.0;
            memory += process.usage.memory_bytes.0;
            // Windows reuses the ids of dead parents, which can make the root its own descendant.
            let is_child =
                |other: &&Process| other.parent == Some(process.pid) && other.pid != root;
            unvisited.extend(self.0.iter().filter(is_child));
        }
        Some(Usage { cpu_percent: Percent::rounded(cpu), memory_bytes: Bytes(memory) })
    }
}

impl Display for TopProcesses {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let resource = match self.sort_by {
            SortBy::Cpu => "CPU",
            SortBy::Memory => "memory",
        };
        let heading = format!("Top of {} processes by {resource}", self.total_processes);
        list(f, &heading, &self.processes, NOT_AVAILABLE)
    }
}

impl Display for Process {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} (pid {}): {}", self.name, self.pid, self.usage)
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} of one core, {} of memory", self.cpu_percent, self.memory_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn processes(rows: &[(u32, u32, f64, u64)]) -> Processes {
        let process = |&(pid, parent, cpu, memory)| Process {
            pid,
            parent: Some(parent),
            name: Label::new("test"),
            usage: Usage { cpu_percent: Percent(cpu), memory_bytes: Bytes(memory) },
        };
        Processes(rows.iter().map(process).collect())
    }

    #[test]
    fn a_tree_counts_each_descendant_once_even_in_a_cycle() {
        let all = processes(&[(1, 3, 1.0, 10), (2, 1, 2.0, 20), (3, 2, 4.0, 40), (4, 9, 8.0, 80)]);
        let usage = Usage { cpu_percent: Percent(7.0), memory_bytes: Bytes(70) };
        assert_eq!(all.tree_usage(1), Some(usage));
        assert_eq!(all.tree_usage(9), None);
    }

    #[test]
    fn rankings_break_ties_by_the_other_resource_and_skip_blank_rows() {
        let all = processes(&[(1, 0, 0.0, 30), (2, 0, 5.0, 10), (3, 0, 5.0, 20), (4, 0, 0.0, 0)]);
        let pids = |by, limit| Vec::from_iter(all.top(by, limit).processes.iter().map(|p| p.pid));
        assert_eq!(pids(SortBy::Cpu, 9), [3, 2, 1]);
        assert_eq!(pids(SortBy::Memory, 2), [1, 3]);
    }
}
