//! Takes one sample for everyone who asks at about the same time.
//!
//! Disks and GPUs are each read on their own thread, because a dead mount or a sleeping graphics
//! driver can block for a long time, and must not delay the other readings.

use std::{sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{disk::DiskStatus, gpu::GpuStatus, system::SystemStatus};

/// How long a sample is reused, counted from its start. This is its window plus one second.
const SAMPLE_TTL: Duration = Duration::from_millis(1200);
/// How long a tool waits for a measurement.
const MEASURE_TIMEOUT: Duration = Duration::from_secs(10);

/// The source of readings, shared by every [`Sysmon`](super::Sysmon) of the process.
#[derive(Default)]
pub(crate) struct Monitor {
    latest: Mutex<Option<Sample>>,
}

impl Monitor {
    /// Returns the current sample, and starts a new one if the last has expired.
    pub(super) fn sample(&self) -> Sample {
        let mut latest = self.latest.lock();
        let sample = match latest.take() {
            Some(fresh) if fresh.started.elapsed() < SAMPLE_TTL => fresh,
            Some(stale) => stale.renew(),
            None => Sample::start(),
        };
        latest.insert(sample).clone()
    }
}

/// The measurements that were started at the same time.
#[derive(Clone)]
pub(crate) struct Sample {
    pub started: Instant,
    pub system: Probe<SystemStatus>,
    pub disks: Probe<DiskStatus>,
    pub gpus: Probe<GpuStatus>,
}

impl Sample {
    fn start() -> Self {
        Self {
            started: Instant::now(),
            system: Probe::start(SystemStatus::measure),
            disks: Probe::start(DiskStatus::measure),
            gpus: Probe::start(GpuStatus::measure),
        }
    }

    fn renew(self) -> Self {
        Self {
            started: Instant::now(),
            system: self.system.renew(),
            disks: self.disks.renew(),
            gpus: self.gpus.renew(),
        }
    }
}

/// A blocking measurement on its own thread, which may still be running.
pub(crate) struct Probe<T> {
    measure: fn() -> Option<T>,
    result: watch::Receiver<Option<Arc<T>>>,
}

impl<T: Send + Sync + 'static> Probe<T> {
    fn start(measure: fn() -> Option<T>) -> Self {
        let (sender, result) = watch::channel(None);
        // Not `spawn_blocking`: the runtime would wait for a hung read before it shuts down.
        let thread = thread::Builder::new().name("sysmon".into());
        if let Err(error) = thread.spawn(move || drop(sender.send(measure().map(Arc::new)))) {
            tracing::warn!(%error, "sysmon could not start a thread");
        }
        Self { measure, result }
    }

    /// Measures again, unless the last attempt still runs: a hung read holds one thread at most.
    fn renew(self) -> Self {
        let finished = self.result.has_changed().is_err();
        if finished { Self::start(self.measure) } else { self }
    }

    /// Waits for the result. Returns `None` if the measurement fails or times out.
    pub(crate) async fn get(&self) -> Option<Arc<T>> {
        self.get_until(Instant::now() + MEASURE_TIMEOUT).await
    }

    pub(crate) async fn get_until(&self, deadline: Instant) -> Option<Arc<T>> {
        let mut result = self.result.clone();
        timeout_at(deadline, result.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }
}

impl<T> Clone for Probe<T> {
    fn clone(&self) -> Self {
        Self { measure: self.measure, result: self.result.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn callers_share_a_sample_until_it_is_stale() {
        let monitor = Monitor::default();
        let first = monitor.sample();
        tokio::time::advance(SAMPLE_TTL / 2).await;
        assert!(monitor.sample().system.result.same_channel(&first.system.result));
        tokio::time::advance(SAMPLE_TTL).await;
        assert!(monitor.sample().started > first.started);
    }

    #[tokio::test]
    async fn a_hung_read_is_given_up_on_and_not_repeated_until_it_ends() {
        static RELEASE: std::sync::Barrier = std::sync::Barrier::new(2);
        let probe = Probe::start(|| Some(RELEASE.wait()));
        assert!(probe.get_until(Instant::now()).await.is_none());

        let mut renewed = probe.clone().renew();
        assert!(renewed.result.same_channel(&probe.result));

        RELEASE.wait();
        assert!(renewed.get().await.is_some());
        while renewed.result.changed().await.is_ok() {}
        assert!(!renewed.renew().result.same_channel(&probe.result));
        RELEASE.wait();
    }
}
