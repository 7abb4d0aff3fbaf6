//! A container's CPU quota under cgroup v1 or v2, which sysinfo does not read.

use std::{
    fmt::{self, Display, Formatter},
    fs,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Serialize;

use super::text::reading;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct CpuQuota {
    pub limit_cores: f64,
    /// Whether the kernel held the container back during the sample.
    pub throttled: Option<bool>,
}

/// The control group with the lowest CPU quota, and its throttle count at the time it was found.
pub(crate) struct Cgroup {
    folder: PathBuf,
    limit_cores: f64,
    times_throttled: Option<u64>,
}

impl Cgroup {
    pub(crate) fn limiting_this_process() -> Option<Self> {
        Self::tightest(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
    }

    /// Finds the group with the lowest quota among the process's groups and their ancestors, whose
    /// quotas apply too. Checking ancestors also finds a container's own group when it is mounted
    /// as the root but still listed under the host's path.
    fn tightest(mount: &Path, memberships: &str) -> Option<Self> {
        memberships
            .lines()
            .filter_map(|line| {
                let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
                let is_v1_cpu = controllers.split(',').any(|controller| controller == "cpu");
                let hierarchy = if is_v1_cpu { mount.join("cpu") } else { mount.to_owned() };
                (is_v1_cpu || controllers.is_empty()).then_some((hierarchy, Path::new(group)))
            })
            .flat_map(|(hierarchy, group)| group.ancestors().map(move |path| hierarchy.join(path)))
            .filter_map(|folder| {
                let limit_cores = limit_cores(&folder)?;
                Some(Self { times_throttled: times_throttled(&folder), limit_cores, folder })
            })
            .min_by(|a, b| a.limit_cores.total_cmp(&b.limit_cores))
    }

    /// Returns the quota, and whether the group has been throttled since it was found.
    pub(crate) fn quota(self) -> CpuQuota {
        let counts = self.times_throttled.zip(times_throttled(&self.folder));
        CpuQuota { limit_cores: self.limit_cores, throttled: counts.map(|(then, now)| now > then) }
    }
}

fn limit_cores(folder: &Path) -> Option<f64> {
    let read = |file| fs::read_to_string(folder.join(file)).ok();
    let v1 = || Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?);
    let quota_and_period = read("cpu.max").or_else(v1)?;
    // "No limit" is `max` in v2 and `-1` in v1; neither parses.
    let mut numbers = quota_and_period.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}

fn times_throttled(folder: &Path) -> Option<u64> {
    let stat = fs::read_to_string(folder.join("cpu.stat")).ok()?;
    stat.lines().find_map(|line| line.strip_prefix("nr_throttled ")?.parse().ok())
}

impl Display for CpuQuota {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let throttled = self.throttled.map(|throttled| if throttled { "yes" } else { "no" });
        write!(f, "{:.2} cores; throttled: {}", self.limit_cores, reading(&throttled))
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn mount(files: &[(&str, &str)]) -> TempDir {
        let mount = TempDir::new().unwrap();
        for (file, line) in files {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{line}\n")).unwrap();
        }
        mount
    }

    #[test]
    fn v2_takes_the_tightest_ancestor_and_sees_it_throttle() {
        let mount = mount(&[
            ("pod/cpu.max", "50000 100000"),
            ("pod/cpu.stat", "nr_periods 9\nnr_throttled 3"),
            ("pod/app/cpu.max", "200000 100000"),
            ("pod/app/main/cpu.max", "max 100000"),
        ]);
        let find = || Cgroup::tightest(mount.path(), "0::/pod/app/main\n").unwrap();
        assert_eq!(find().quota(), CpuQuota { limit_cores: 0.5, throttled: Some(false) });

        let cgroup = find();
        fs::write(mount.path().join("pod/cpu.stat"), "nr_throttled 4\n").unwrap();
        assert_eq!(cgroup.quota().throttled, Some(true));
    }

    #[test]
    fn v1_finds_a_group_that_is_mounted_as_the_root() {
        let mount =
            mount(&[("cpu/cpu.cfs_quota_us", "150000"), ("cpu/cpu.cfs_period_us", "100000")]);
        let cgroup = Cgroup::tightest(mount.path(), "4:cpuset:/\n3:cpu,cpuacct:/docker/1f\n0::/\n");
        assert_eq!(cgroup.unwrap().quota(), CpuQuota { limit_cores: 1.5, throttled: None });
    }

    #[test]
    fn an_unlimited_group_has_no_quota() {
        let mount = mount(&[
            ("cpu.max", "max 100000"),
            ("cpu/cpu.cfs_quota_us", "-1"),
            ("cpu/cpu.cfs_period_us", "100000"),
        ]);
        assert!(Cgroup::tightest(mount.path(), "1:cpu:/\n0::/\n").is_none());
    }
}
