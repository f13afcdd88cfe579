//! Unary gRPC straight on HTTP/2, so that the client leaves most of the machine to the server.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::{BufMut, Bytes};
use h2::client::SendRequest;
use http::Request;
use prost::Message;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// A message follows a byte that says whether it is compressed, and its length.
const HEADER_BYTES: usize = 5;
const WINDOW_BYTES: u32 = 8 << 20;

pub struct Client {
    address: SocketAddr,
    connection: SendRequest<Bytes>,
}

impl Client {
    /// Waits until the server listens.
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let listening = async {
            loop {
                match TcpStream::connect(address).await {
                    Ok(stream) => return stream,
                    Err(_) => sleep(Duration::from_millis(1)).await,
                }
            }
        };
        let stream = timeout(Duration::from_secs(60), listening).await?;
        stream.set_nodelay(true)?;
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (connection, driver) = builder.handshake(stream).await?;
        tokio::spawn(driver);
        Ok(Self { address, connection })
    }

    pub async fn call<R: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<R> {
        let mut frame = vec![0];
        frame.put_u32(request.encoded_len().try_into()?);
        request.encode(&mut frame)?;
        let head = Request::post(format!(
            "http://{}/google.datastore.v1.Datastore/{method}",
            self.address
        ));
        let head = head.header("content-type", "application/grpc").header("te", "trailers");
        let mut connection = self.connection.clone().ready().await?;
        let (response, mut stream) = connection.send_request(head.body(())?, false)?;
        stream.send_data(frame.into(), true)?;

        let (head, mut body) = response.await?.into_parts();
        let mut reply = Vec::new();
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            reply.extend_from_slice(&chunk);
        }
        // A reply without a body has its status in the headers.
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        ensure!(trailers.get("grpc-status").is_some_and(|status| status == "0"), "{trailers:?}");
        Ok(R::decode(&reply[HEADER_BYTES..])?)
    }
}
