//! The readings that come from the kernel's own counters, all measured over one window.

use sysinfo::{Networks, System};

use super::{
    cpu::CpuStatus,
    cpu_quota::Cgroup,
    memory::MemoryStatus,
    network::NetworkStatus,
    process::{CpuTimes, Processes},
    text::Label,
    window::Window,
};

pub(crate) struct SystemStatus {
    pub os: Option<Label>,
    pub uptime_seconds: Option<u64>,
    pub cpu: CpuStatus,
    pub memory: MemoryStatus,
    pub network: NetworkStatus,
    pub processes: Processes,
}

impl SystemStatus {
    /// Measures for one window. All sysinfo state is dropped afterwards, so that an idle gateway
    /// holds no handles or counters.
    pub(crate) fn measure() -> Option<Self> {
        let mut system = System::new().ok()?;
        // Processes are scanned before and after the window, to keep that work out of the CPU
        // figures.
        let cpu_times = CpuTimes::read(&mut system);
        let networks = Networks::new_with_refreshed_list().ok();
        let cgroup = Cgroup::limiting_this_process();
        system.refresh_cpu_usage();

        let window = Window::open();
        system.refresh_cpu_frequency();
        let memory = MemoryStatus::read(&mut system);
        let elapsed = window.close();

        system.refresh_cpu_usage();
        Some(Self {
            network: networks.map(|then| NetworkStatus::since(then, elapsed)).unwrap_or_default(),
            cpu: CpuStatus::read(&system, cgroup.map(Cgroup::quota)),
            processes: Processes::since(&cpu_times, &mut system),
            memory,
            os: System::long_os_version().ok().map(Label::new),
            uptime_seconds: System::uptime().ok(),
        })
    }
}
