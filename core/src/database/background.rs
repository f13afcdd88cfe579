//! Running one future in the background, in a way that lets its owner drop it at once.
//!
//! Aborting a Tokio task drops its future at some later time. Until then the future would keep the
//! store open, and its files locked. So the future stays in a slot here, and the task only polls
//! it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

/// One future that runs in the background. It costs nothing until it is started.
#[derive(Default)]
pub(super) struct Background {
    slot: Arc<Mutex<Slot>>,
    /// Whether it has work, and has been neither started nor stopped.
    can_start: AtomicBool,
    runtime: OnceLock<Handle>,
}

#[derive(Default)]
struct Slot {
    work: Option<BoxFuture<'static, ()>>,
    /// Wakes whatever polls the work.
    waker: Option<Waker>,
}

/// What polls a slot. If its runtime ends first, the work is dropped with it.
struct Poller(Arc<Mutex<Slot>>);

impl Poller {
    async fn run(self) {
        std::future::poll_fn(|context| self.0.lock().poll(context)).await;
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.0.lock().work = None;
    }
}

impl Background {
    /// Sets the work. Without a `runtime`, the work will run on a thread with a runtime of its own.
    pub(super) fn set(&self, work: BoxFuture<'static, ()>, runtime: Option<Handle>) {
        self.slot.lock().work = Some(work);
        if let Some(runtime) = runtime {
            self.runtime.get_or_init(|| runtime);
        }
        self.can_start.store(true, Ordering::SeqCst);
    }

    /// Does nothing unless it can start. The work itself may call this.
    pub(super) fn start(&self) {
        if !self.can_start.swap(false, Ordering::SeqCst) {
            return;
        }
        let polling = Poller(self.slot.clone()).run();
        match self.runtime.get() {
            Some(runtime) => drop(runtime.spawn(polling)),
            None => {
                if let Err(error) = run_on_new_thread(polling) {
                    tracing::warn!(%error, "background work could not be started");
                }
            }
        }
    }

    /// When this returns, the work has been dropped. It waits only for a poll that is under way.
    pub(super) fn stop(&self) {
        self.can_start.store(false, Ordering::SeqCst);
        let mut slot = self.slot.lock();
        slot.work = None;
        if let Some(waker) = slot.waker.take() {
            waker.wake();
        }
    }
}

impl Slot {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(work) = &mut self.work else { return Poll::Ready(()) };
        self.waker = Some(context.waker().clone());
        let poll = work.as_mut().poll(context);
        if poll.is_ready() {
            self.work = None;
        }
        poll
    }
}

fn run_on_new_thread(work: impl Future<Output = ()> + Send + 'static) -> std::io::Result<()> {
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime.block_on(work),
        Err(error) => tracing::warn!(%error, "background work could not be started"),
    };
    std::thread::Builder::new().name("kinstore-background".to_owned()).spawn(run)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn work_has_timers_in_a_runtime_without_any_and_is_dropped_by_stop() {
        let runtime = Builder::new_current_thread().build().unwrap();
        let _inside = runtime.enter();
        let (sender, receiver) = mpsc::channel();
        let work = async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            sender.send(()).unwrap();
            std::future::pending::<()>().await;
        };
        let background = Background::default();
        background.set(Box::pin(work), None);
        background.start();
        assert_eq!(receiver.recv(), Ok(()));

        background.stop();
        assert_eq!(receiver.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
