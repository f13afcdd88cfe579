//! One request's way through the proxy: the log, its fault, the rules, Azurite and back.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    header::{AUTHORIZATION, CONTENT_LENGTH, TRANSFER_ENCODING},
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::time::sleep;

use crate::{
    Fault, Gate, Kind, Paging, Request, bearer,
    response::{Refusal, Response, response, set_header},
    strict,
};

/// How long Azure keeps the name of a deleted table, at the least.
const DELETION_TIME: Duration = Duration::from_secs(40);

/// An error closes the client's connection without a reply.
type Outcome<T = Response> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(crate) struct Relay {
    azurite: SocketAddr,
    http: Client<HttpConnector, Full<Bytes>>,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) script: Box<dyn FnMut(&Request) -> Fault + Send>,
    pub(crate) paging: Paging,
    pub(crate) log: Vec<Request>,
    /// The bearer token that requests must carry, if they are not to be signed.
    pub(crate) token: Option<String>,
    /// When each table was deleted, by its name in lower case.
    deleted: HashMap<String, Instant>,
}

/// A request as it came, and as it was understood.
struct Received {
    raw: hyper::Request<Full<Bytes>>,
    request: Request,
}

impl Relay {
    pub(crate) fn new(azurite: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let state = State {
            script: Box::new(|_| Fault::None),
            paging: Paging::default(),
            log: Vec::new(),
            token: None,
            deleted: HashMap::new(),
        };
        let http = Client::builder(TokioExecutor::new()).build(connector);
        Self { azurite, http, state: Mutex::new(state) }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn serve(
        self: Arc<Self>,
        incoming: hyper::Request<Incoming>,
    ) -> Outcome<hyper::Response<Full<Bytes>>> {
        let (head, body) = incoming.into_parts();
        let body = body.collect().await?.to_bytes();
        let request = Request::parse(&head, &body);
        let fault = {
            let mut state = self.state();
            state.log.push(request.clone());
            (state.script)(&request)
        };
        let received = Received { raw: hyper::Request::from_parts(head, body.into()), request };
        // In a task of its own, the request goes on when its client hangs up.
        let reply = tokio::spawn(self.apply_fault(fault, received)).await??;
        Ok(reply.map(Full::new))
    }

    async fn apply_fault(self: Arc<Self>, fault: Fault, received: Received) -> Outcome {
        let injected = |status, code| Refusal::new(status, code, "injected by the proxy");
        match fault {
            Fault::None => self.deliver(received).await,
            Fault::Throttle { retry_after } => {
                let mut busy = injected(503, "ServerBusy").response();
                set_header(&mut busy, "retry-after", retry_after.map(|wait| wait.to_string()));
                Ok(busy)
            }
            Fault::Refuse(status, code) => Ok(injected(status, code).response()),
            Fault::FailAfterDelivery(status, code) => {
                self.deliver(received).await?;
                Ok(injected(status, code).response())
            }
            Fault::FailInBatch { index, status, code } => {
                Ok(Refusal { index, ..injected(status, code) }.inside_batch())
            }
            Fault::Redirect(location) => {
                let mut redirect = response(307, "text/plain", String::new());
                set_header(&mut redirect, "location", Some(location));
                Ok(redirect)
            }
            Fault::DropRequest => Err("dropped".into()),
            Fault::DropReply => {
                self.deliver(received).await?;
                Err("dropped".into())
            }
            Fault::DelayRequest(delay) => {
                sleep(delay).await;
                self.deliver(received).await
            }
            Fault::DelayReply(delay) => {
                let reply = self.deliver(received).await;
                sleep(delay).await;
                reply
            }
            Fault::HoldRequest(gate) => self.deliver_through(gate, received).await,
            Fault::HoldReply(gate) => {
                let reply = self.deliver(received).await;
                gate.mark_delivered();
                gate.pass().await;
                reply
            }
            Fault::DeliverLate(gate) => {
                tokio::spawn(self.deliver_through(gate, received));
                Err("dropped".into())
            }
        }
    }

    async fn deliver_through(self: Arc<Self>, gate: Gate, received: Received) -> Outcome {
        gate.pass().await;
        let reply = self.deliver(received).await;
        gate.mark_delivered();
        reply
    }

    async fn deliver(&self, Received { mut raw, request }: Received) -> Outcome {
        let token = self.state().token.clone();
        if let Some(token) = token {
            if let Err(refusal) = bearer::check(&request, &token) {
                return Ok(refusal.response());
            }
            raw.headers_mut().insert(AUTHORIZATION, bearer::signature(&request)?);
        }
        let paging = self.state().paging;
        let path = match self.admit(&request).and_then(|()| paging.upstream(&request)) {
            Ok(path) => path,
            Err(refusal) => return Ok(refusal.response()),
        };
        *raw.uri_mut() = format!("http://{}{path}", self.azurite).parse()?;
        let (mut head, body) = self.http.request(raw).await?.into_parts();
        // The body may change, and hyper frames it afresh.
        head.headers.remove(CONTENT_LENGTH);
        head.headers.remove(TRANSFER_ENCODING);
        let mut reply = Response::from_parts(head, body.collect().await?.to_bytes());
        match request.kind {
            Kind::Query => paging.reshape(&request, &mut reply),
            Kind::Tables if request.method == "DELETE" && reply.status().is_success() => {
                self.state().deleted.insert(request.table.to_lowercase(), Instant::now());
            }
            _ => {}
        }
        Ok(reply)
    }

    fn admit(&self, request: &Request) -> Result<(), Refusal> {
        strict::check(request)?;
        let deleted = self.state().deleted.get(&request.table.to_lowercase()).copied();
        let creates = request.kind == Kind::Tables && request.method == "POST";
        if creates && deleted.is_some_and(|time| time.elapsed() < DELETION_TIME) {
            return Err(Refusal::new(409, "TableBeingDeleted", "the table is being deleted"));
        }
        Ok(())
    }
}
