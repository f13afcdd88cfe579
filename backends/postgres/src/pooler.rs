//! Tells whether a connection goes to a pooler, such as PgBouncer, and not to the server itself.
//!
//! Behind one, each transaction may run in another session, so neither settings nor prepared
//! statements last. A server greets a client with the id of the process that serves it. A pooler
//! has to make one up, so it is not what `pg_backend_pid()` gives.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

pub(crate) async fn is_behind_pooler(client: &Client) -> Result<bool, tokio_postgres::Error> {
    let row = client.query_typed_one("SELECT pg_backend_pid()", &[]).await?;
    let serving: i32 = row.try_get(0)?;
    Ok(greeted_process_id(client).await != Some(serving))
}

/// The driver shows the id only in a request to cancel, which ends in that id and a key of four
/// bytes. So this has it write such a request to memory. Nothing is sent.
async fn greeted_process_id(client: &Client) -> Option<i32> {
    let mut request = Vec::new();
    client.cancel_token().cancel_query_raw(Recorder(&mut request), PretendTls).await.ok()?;
    let id_and_key: &[u8; 8] = request.last_chunk()?;
    Some(i32::from_be_bytes(*id_and_key.first_chunk()?))
}

/// A stream that agrees to TLS, and keeps what is written to it.
struct Recorder<'a>(&'a mut Vec<u8>);

impl AsyncRead for Recorder<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut &b"S"[..]).poll_read(context, buffer)
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

/// Leaves a recorder as it is, when the driver asks for TLS on it.
struct PretendTls;

impl<'a> TlsConnect<Recorder<'a>> for PretendTls {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Recorder<'a>, Infallible>>;

    fn connect(self, stream: Recorder<'a>) -> Self::Future {
        ready(Ok(stream))
    }
}
