//! The connections of `serve`.
//!
//! HTTP/2 flushes after each reply of over 256 bytes, and those system calls are most of what a lookup costs.
//! So a connection writes to a pipe in memory, from which another task sends all that has gathered.

use std::io;
use std::net::SocketAddr;

use axum::serve::Listener;
use tokio::io::{DuplexStream, copy_bidirectional_with_sizes, duplex};
use tokio::net::TcpListener;

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Buffered(pub(crate) TcpListener);

impl Listener for Buffered {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let (mut socket, caller) = Listener::accept(&mut self.0).await;
        // Otherwise each write would wait for the last to be acknowledged.
        socket.set_nodelay(true).ok();
        let (connection, mut pipe) = duplex(BUFFER_BYTES);
        tokio::spawn(async move {
            copy_bidirectional_with_sizes(&mut socket, &mut pipe, BUFFER_BYTES, BUFFER_BYTES).await
        });
        (connection, caller)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
