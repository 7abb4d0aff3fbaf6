//! Mounted volumes: their space and their traffic.

use std::{
    collections::HashSet,
    fmt::{self, Display, Formatter},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Serialize;
use sysinfo::{Disk, DiskKind, DiskRefreshKind, Disks};

use super::{
    text::{Label, NOT_AVAILABLE, list, reading},
    units::{Rate, Space},
    window::Window,
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct DiskStatus {
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct Volume {
    pub mount_point: Label,
    pub device: Label,
    pub file_system: Label,
    /// SSD or HDD.
    pub kind: Option<String>,
    pub read_only: bool,
    pub space: Space,
    pub read_bytes_per_second: Option<Rate>,
    pub written_bytes_per_second: Option<Rate>,
}

impl DiskStatus {
    pub(crate) fn measure() -> Option<Self> {
        let mut disks = Disks::new_with_refreshed_list().ok()?;
        let elapsed = Window::open().close();
        // Refresh each disk and not the list. A disk that was mounted just now would report its
        // lifetime total as a rate.
        for disk in &mut disks {
            disk.refresh_specifics(DiskRefreshKind::nothing().with_io_usage());
        }
        // As in `df`, a file system that is mounted in several places is listed once.
        let mut seen = HashSet::new();
        let volumes = disks
            .iter()
            .filter(|disk| cfg!(windows) || disk.id().is_none_or(|id| seen.insert(id)))
            .filter_map(|disk| Volume::read(disk, elapsed));
        Some(Self { volumes: volumes.collect() })
    }
}

impl Volume {
    fn read(disk: &Disk, elapsed: Duration) -> Option<Self> {
        let total = Some(disk.total_space()).filter(|&total| total > 0)?;
        let traffic = disk.usage();
        // A volume without its own device (overlay, FUSE) has counters that are always zero.
        let counted = traffic.total_read_bytes > 0 || traffic.total_written_bytes > 0;
        let rate = |bytes| counted.then(|| Rate::over(elapsed, bytes));
        Some(Self {
            mount_point: Label::new(disk.mount_point()),
            device: Label::new(disk.name()),
            file_system: Label::new(disk.file_system()),
            kind: matches!(disk.kind(), DiskKind::SSD | DiskKind::HDD)
                .then(|| disk.kind().to_string()),
            read_only: disk.is_read_only(),
            space: Space::new(total, used_space(disk)?, disk.available_space()),
            read_bytes_per_second: rate(traffic.read_bytes),
            written_bytes_per_second: rate(traffic.written_bytes),
        })
    }
}

/// Returns the bytes in use. Total minus available would be wrong on Linux, because it counts
/// reserved blocks as used.
#[cfg(target_os = "linux")]
fn used_space(disk: &Disk) -> Option<u64> {
    let stat = rustix::fs::statvfs(disk.mount_point()).ok()?;
    Some(stat.f_blocks.saturating_sub(stat.f_bfree).saturating_mul(stat.f_frsize))
}

#[cfg(not(target_os = "linux"))]
fn used_space(disk: &Disk) -> Option<u64> {
    Some(disk.total_space().saturating_sub(disk.available_space()))
}

impl Display for DiskStatus {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        list(f, "Volumes", &self.volumes, NOT_AVAILABLE)
    }
}

impl Display for Volume {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} ({}, {}", self.mount_point, self.device, self.file_system)?;
        self.kind.iter().try_for_each(|kind| write!(f, ", {kind}"))?;
        if self.read_only {
            f.write_str(", read-only")?;
        }
        let read = reading(&self.read_bytes_per_second);
        let written = reading(&self.written_bytes_per_second);
        write!(f, "): {}; read rate {read}, write rate {written}", self.space)
    }
}
