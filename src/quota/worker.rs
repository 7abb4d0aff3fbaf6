//! Slow work, kept off the runtime's threads so that other users' calls do not wait behind it.
//!
//! A user's jobs run one after the other, so nobody can take all the threads or all the cores.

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
    time::Instant,
};

use super::{
    Reservation, Share,
    pace::{Pacer, cost_of, now},
};

/// From this size on, a pass over a message takes long enough to delay a small call.
const LARGE: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct Workers {
    jobs: Arc<Mutex<()>>,
    /// Apart from `jobs`, because a future that is polled here may be waiting for its turn there.
    polls: Arc<Mutex<()>>,
    pub pacer: Pacer,
}

impl Share {
    /// Runs a job that uses the disk, or much of the CPU.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        in_turn(self, &self.0.workers.jobs, job).await
    }

    /// Runs a job whose cost grows with `bytes`: at once if they are few.
    pub async fn run_sized<T: Send + 'static>(
        &self,
        bytes: usize,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if bytes < LARGE {
            return job();
        }
        // For reading them, which the runtime has done.
        self.0.workers.pacer.charge(cost_of(bytes), now());
        Box::pin(self.run_blocking(job)).await
    }
}

impl Reservation {
    pub fn is_large(&self) -> bool {
        self.bytes() >= LARGE
    }

    /// Drives the request that this reservation is for. Once that is large, each further step of
    /// the request runs on a worker thread.
    pub async fn drive<T: Send + 'static>(&self, mut request: BoxFuture<'static, T>) -> T {
        let while_small = poll_fn(|context| {
            if self.is_large() {
                return Poll::Ready(None);
            }
            let (began, polled) = (Instant::now(), request.poll_unpin(context));
            self.share().charge(began.elapsed());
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
        future = match in_turn(share, &share.0.workers.polls, poll).await {
            (Poll::Ready(output), _) => return output,
            (Poll::Pending, future) => future,
        };
        wakeups.0.notified().await;
    }
}

async fn in_turn<T: Send + 'static>(
    share: &Share,
    turns: &Arc<Mutex<()>>,
    job: impl FnOnce() -> T + Send + 'static,
) -> T {
    // The job holds the turn, since it runs on even if its caller has gone.
    let turn = turns.clone().lock_owned().await;
    drop(share.wait(&share.0.workers.pacer).await);
    let share = share.clone();
    blocking(move || {
        let (began, output) = (Instant::now(), job());
        share.0.workers.pacer.charge(began.elapsed(), now());
        drop(turn);
        output
    })
    .await
}

/// Runs a job off the runtime's threads. It is for the gateway's own work: a job that a user can
/// cause goes through [`Share::run_blocking`].
pub async fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(job).await.map_err(|error| error.try_into_panic()) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => pending().await,
    }
}
