//! Runs slow work off the runtime's threads, so that other users' calls do not wait for it.
//!
//! A user's jobs run one at a time, so that no user can take all the threads or all the cores.

use std::{
    future::{pending, poll_fn},
    panic::resume_unwind,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{Mutex, Notify},
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    Reservation, Share,
    pace::{Pacer, cost_of},
};

/// From this size on, processing a message takes milliseconds and moves to a worker thread. For a
/// smaller message, changing threads costs too much.
const LARGE_BYTES: usize = 2 * 1024 * 1024;

/// Requests of at least this size are timed. Smaller ones all cost about the same.
const MIN_TIMED_BYTES: usize = 8 * 1024;

/// One user's access to worker threads. Each lock lets one job, or one poll, run at a time.
#[derive(Default)]
pub(super) struct Workers {
    jobs: Arc<Mutex<()>>,
    /// This is separate from `jobs`, because a future that is being polled may be waiting for that
    /// lock.
    polls: Arc<Mutex<()>>,
    pub pacer: Pacer,
}

impl Share {
    /// Runs a job that uses the disk, or much of the CPU.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        run_locked(self, &self.0.workers.jobs, job).await
    }

    /// Runs a job whose cost grows with `bytes`: inline if it is small, otherwise on a worker
    /// thread.
    pub(crate) async fn run_sized<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if bytes < LARGE_BYTES {
            return job();
        }
        // Charge for reading the bytes, which the runtime's threads have done.
        self.0.workers.pacer.charge(cost_of(bytes), Instant::now());
        Box::pin(self.run_blocking(job)).await
    }
}

impl Reservation {
    pub(crate) fn is_large(&self) -> bool {
        self.bytes() >= LARGE_BYTES
    }

    /// Polls the request that this reservation belongs to. Once the reservation is large, each
    /// further poll runs on a worker thread.
    pub(crate) async fn drive<T: Send + 'static>(&self, mut request: BoxFuture<'static, T>) -> T {
        let while_small = poll_fn(|context| {
            let began = match self.bytes() {
                LARGE_BYTES.. => return Poll::Ready(None),
                bytes => (bytes >= MIN_TIMED_BYTES).then(Instant::now),
            };
            let polled = request.poll_unpin(context);
            began.inspect(|began| self.share().charge(began.elapsed()));
            polled.map(Some)
        });
        match while_small.await {
            Some(output) => output,
            None => Box::pin(poll_on_worker(self.share(), request)).await,
        }
    }
}

async fn poll_on_worker<T: Send + 'static>(share: &Share, mut future: BoxFuture<'static, T>) -> T {
    #[derive(Default)]
    struct Wakeups(Notify);
    impl Wake for Wakeups {
        fn wake(self: Arc<Self>) {
            self.0.notify_one();
        }
    }

    let wakeups = Arc::new(Wakeups::default());
    loop {
        let waker = Waker::from(wakeups.clone());
        let poll = move || (future.poll_unpin(&mut Context::from_waker(&waker)), future);
        future = match run_locked(share, &share.0.workers.polls, poll).await {
            (Poll::Ready(output), _) => return output,
            (Poll::Pending, future) => future,
        };
        wakeups.0.notified().await;
    }
}

/// Runs `job` on a worker thread while holding `lock`, and charges its time to the user.
async fn run_locked<T: Send + 'static>(
    share: &Share,
    lock: &Arc<Mutex<()>>,
    job: impl FnOnce() -> T + Send + 'static,
) -> T {
    // The job owns the guard, because it keeps running even if its caller is dropped.
    let guard = lock.clone().lock_owned().await;
    // No other lock is held during the pause, because a future that waits here may need a worker
    // thread to be polled.
    if let Some(pause) = share.pause(&share.0.workers.pacer, Instant::now()) {
        sleep(pause).await;
    }
    let share = share.clone();
    blocking(move || {
        let (began, output) = (Instant::now(), job());
        share.0.workers.pacer.charge(began.elapsed(), Instant::now());
        drop(guard);
        output
    })
    .await
}

/// Runs a job off the runtime's threads. Use this only for the gateway's own work. A job that a
/// user can cause must go through [`Share::run_blocking`].
pub(crate) async fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(job).await.map_err(|error| error.try_into_panic()) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytesize::ByteSize;
    use futures_util::future::join_all;

    use super::*;
    use crate::quota::Quota;

    #[tokio::test(start_paused = true)]
    async fn large_requests_of_a_user_who_is_held_back_can_run_jobs_of_their_own() {
        let quota = Quota::default();
        quota.set_limits(10, ByteSize::gib(1));
        let (heavy, light) = (quota.share(&"heavy".into()), quota.share(&"light".into()));
        let request = async |number: usize| {
            let share = heavy.clone();
            let job = async move {
                share.0.workers.pacer.charge(Duration::from_secs(3600), Instant::now());
                share.run_blocking(move || number).await
            };
            heavy.reserve(LARGE_BYTES).drive(job.boxed()).await
        };
        let keep_calling = async {
            for _ in 0..6000 {
                sleep(Duration::from_millis(100)).await;
                light.pace_request(0).await;
            }
        };
        tokio::select! {
            done = join_all((0..4).map(request)) => assert_eq!(done, [0, 1, 2, 3]),
            () = keep_calling => panic!("they never ended"),
        }
    }
}
