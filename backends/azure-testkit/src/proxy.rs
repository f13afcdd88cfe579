//! The proxy's listener, and the handle that a test steers it with.

use std::{
    fmt, io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    thread::{self, JoinHandle},
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, runtime, sync::oneshot};

use crate::{Azurite, Fault, Paging, Request, azurite, relay::Relay};

/// A strict front for Azurite on a free loopback port. It stops when it is dropped.
///
/// It runs on a thread of its own, so it also serves blocking tests and child processes. Proxies
/// on one Azurite share its tables and nothing else, so each client can have its own faults.
pub struct Proxy {
    address: SocketAddr,
    relay: Arc<Relay>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Proxy {
    /// Starts in front of [`Azurite::shared`].
    pub fn start() -> io::Result<Self> {
        Self::in_front_of(Azurite::shared()?)
    }

    /// Starts in front of the given instance.
    pub fn in_front_of(azurite: &Azurite) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let relay = Arc::new(Relay::new(azurite.address()));
        runtime.spawn(accept(listener, Arc::clone(&relay)));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            // Nothing is ever sent: dropping the sender is the signal to stop.
            let _ = runtime.block_on(stopped);
        });
        Ok(Self { address, relay, running: Some((stop, thread)) })
    }

    /// The account's URL.
    pub fn endpoint(&self) -> String {
        azurite::endpoint(self.address)
    }

    /// A connection string with the emulator's key.
    pub fn connection_string(&self) -> String {
        azurite::connection_string(self.address)
    }

    /// Has `script` choose the fault of each request from now on. It must not call the proxy.
    pub fn script(&self, script: impl FnMut(&Request) -> Fault + Send + 'static) {
        self.relay.state().script = Box::new(script);
    }

    /// Gives these faults to the next requests, one each, in place of any script.
    pub fn inject(&self, faults: impl IntoIterator<Item = Fault>) {
        let mut faults = Vec::from_iter(faults).into_iter();
        self.script(move |_| faults.next().unwrap_or_default());
    }

    /// Changes how results are cut into pages.
    pub fn set_paging(&self, paging: Paging) {
        self.relay.state().paging = paging;
    }

    /// From now on takes this bearer token in place of the key, and refuses any request without it.
    pub fn require_token(&self, token: &str) {
        self.relay.state().token = Some(token.to_owned());
    }

    /// The requests since the last call in order of arrival, refused and dropped ones too.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.relay.state().log)
    }
}

async fn accept(listener: TcpListener, relay: Arc<Relay>) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        // This only saves time, and fails if the client has already gone.
        let _ = stream.set_nodelay(true);
        let relay = Arc::clone(&relay);
        let service = service_fn(move |request| Arc::clone(&relay).serve(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // The thread only waits for the signal, so it has no panic to pass on.
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("address", &self.address).finish_non_exhaustive()
    }
}
