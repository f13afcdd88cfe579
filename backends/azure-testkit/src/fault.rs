//! What can go wrong with one request.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

/// What the proxy does with one request.
///
/// A delayed or held request is delivered even if its client has given up by then.
#[derive(Clone, Debug, Default)]
pub enum Fault {
    /// Passes it on.
    #[default]
    None,
    /// Answers 503 `ServerBusy` without delivering it.
    Throttle {
        /// The `Retry-After` header, in seconds.
        retry_after: Option<u64>,
    },
    /// Answers with this status and error code without delivering it.
    Refuse(u16, &'static str),
    /// Delivers it, and then answers with this status and error code all the same.
    FailAfterDelivery(u16, &'static str),
    /// Answers a batch with a 202 that holds this status and error code, without delivering it.
    FailInBatch {
        /// The operation to blame. The service does not always name one.
        index: Option<usize>,
        /// The inner status.
        status: u16,
        /// The error code.
        code: &'static str,
    },
    /// Answers 307 with this location.
    Redirect(String),
    /// Closes the connection without delivering it.
    DropRequest,
    /// Delivers it, and closes the connection without a reply.
    DropReply,
    /// Waits before delivering it.
    DelayRequest(Duration),
    /// Delivers it, and waits before replying.
    DelayReply(Duration),
    /// Delivers it once the gate opens.
    HoldRequest(Gate),
    /// Delivers it, and replies once the gate opens.
    HoldReply(Gate),
    /// Closes the connection at once, and delivers it once the gate opens.
    DeliverLate(Gate),
}

/// Stops one request until a test lets it go, so that races need no sleeps.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<watch::Sender<Progress>>);

#[derive(Debug, Default)]
struct Progress {
    reached: bool,
    open: bool,
    delivered: bool,
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits until the request is at the gate.
    pub async fn reached(&self) {
        self.until(|progress| progress.reached).await;
    }

    /// Lets the request go, and waits until Azurite has answered it.
    pub async fn open(&self) {
        self.0.send_modify(|progress| progress.open = true);
        self.until(|progress| progress.delivered).await;
    }

    pub(crate) async fn pass(&self) {
        self.0.send_modify(|progress| progress.reached = true);
        self.until(|progress| progress.open).await;
    }

    pub(crate) fn mark_delivered(&self) {
        self.0.send_modify(|progress| progress.delivered = true);
    }

    async fn until(&self, condition: impl FnMut(&Progress) -> bool) {
        // This fails only without a sender, and `self` is one.
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}
