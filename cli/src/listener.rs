//! The connections of `serve`.
//!
//! HTTP/2 flushes after each reply of over 256 bytes, and those system calls are most of what a
//! lookup costs. So a connection writes to a pipe in memory, from which another task sends all that
//! has gathered.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;

use axum::serve::Listener;
use futures_util::future::select;
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream, copy_buf, duplex, split};
use tokio::net::{TcpListener, TcpStream};

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Buffered(pub(crate) TcpListener);

impl Listener for Buffered {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let (socket, caller) = Listener::accept(&mut self.0).await;
        // Otherwise each write would wait for the last to be acknowledged.
        socket.set_nodelay(true).ok();
        let (connection, pipe) = duplex(BUFFER_BYTES);
        tokio::spawn(relay(socket, pipe));
        (connection, caller)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// Copies both ways until the server has closed the pipe and all its replies are sent, or sending
/// fails.
///
/// `copy_bidirectional` would lose the reply to a request that the server refuses before reading it
/// all, and would keep the socket open until the client closed it too.
async fn relay(mut socket: TcpStream, pipe: DuplexStream) {
    let (from_client, mut to_client) = socket.split();
    let (from_server, mut to_server) = split(pipe);
    let mut requests = BufReader::with_capacity(BUFFER_BYTES, from_client);
    let mut replies = BufReader::with_capacity(BUFFER_BYTES, from_server);
    let receive = async {
        copy_buf(&mut requests, &mut to_server).await.ok();
        to_server.shutdown().await.ok();
        // Replies may still be on their way.
        pending::<()>().await;
    };
    let send = copy_buf(&mut replies, &mut to_client);
    select(pin!(receive), pin!(send)).await;
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncReadExt;
    use tokio::runtime::Builder;
    use tokio::time::timeout;

    use super::*;

    /// What a client receives that stays connected, from a server that replies and closes without
    /// reading.
    async fn reply_to(request: &[u8]) -> [u8; 2] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (socket, _) = listener.accept().await.unwrap();
        if !request.is_empty() {
            client.write_all(request).await.unwrap();
            socket.readable().await.unwrap();
        }

        let (mut connection, pipe) = duplex(BUFFER_BYTES);
        connection.write_all(b"no").await.unwrap();
        drop(connection);
        timeout(Duration::from_secs(10), relay(socket, pipe)).await.unwrap();

        let mut reply = [0; 2];
        client.read_exact(&mut reply).await.unwrap();
        reply
    }

    #[test]
    fn a_connection_that_the_server_closes_sends_its_last_reply_and_ends() {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        assert_eq!(&runtime.block_on(reply_to(b"")), b"no");
        assert_eq!(&runtime.block_on(reply_to(b"the rest of a request")), b"no");
    }
}
