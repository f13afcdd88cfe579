//! The three ways in which a method is called: gRPC, and HTTP with protobuf or with JSON.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::future::BoxFuture;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use tonic::Code;
use tonic::server::{Grpc, UnaryService};
use tonic_prost::ProstCodec;

use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::service::Service;
use crate::{methods, proto};

/// Datastore's limit of 10 MiB on a request, with a margin because it counts the bytes differently.
const REQUEST_BYTES: usize = 11 << 20;
const PROTOBUF: &str = "application/x-protobuf";

/// They are read only once some client sends JSON.
static DESCRIPTORS: LazyLock<Option<DescriptorPool>> = LazyLock::new(|| {
    DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"))[..]).ok()
});

/// The request of one method.
trait Method: Message + Default + 'static {
    const NAME: &str;
    type Reply: Message + 'static;

    /// Takes out its project and its database.
    fn take_partition(&mut self) -> (String, String);

    fn run(
        self,
        service: &Service,
        partition: &Partition,
    ) -> impl Future<Output = Result<Self::Reply>> + Send;
}

/// Each method has its name in gRPC and in a URL, its messages, and its function in [`methods`].
macro_rules! methods {
    ($($name:literal $in_url:literal $request:ident $reply:ident $function:ident;)*) => {
        $(impl Method for proto::$request {
            const NAME: &str = $name;
            type Reply = proto::$reply;

            fn take_partition(&mut self) -> (String, String) {
                (std::mem::take(&mut self.project_id), std::mem::take(&mut self.database_id))
            }

            async fn run(self, service: &Service, partition: &Partition) -> Result<proto::$reply> {
                methods::$function(service, partition, self).await
            }
        })*

        pub(crate) fn router() -> Router<Arc<Service>> {
            Router::new()
                $(.route(concat!("/google.datastore.v1.Datastore/", $name), post(over_grpc::<proto::$request>)))*
                .route("/v1/projects/{call}", post(over_http))
        }

        async fn call_by_name(service: &Service, project: &str, name: &str, request: Request) -> Result<Response> {
            match name {
                $($in_url => Box::pin(call_over_http::<proto::$request>(service, project, request)).await,)*
                _ => Err(Failure::unimplemented(&format!("method {name:?}"))),
            }
        }
    };
}

methods! {
    "Lookup" "lookup" LookupRequest LookupResponse lookup;
    "RunQuery" "runQuery" RunQueryRequest RunQueryResponse run_query;
    "RunAggregationQuery" "runAggregationQuery" RunAggregationQueryRequest RunAggregationQueryResponse run_aggregation_query;
    "BeginTransaction" "beginTransaction" BeginTransactionRequest BeginTransactionResponse begin_transaction;
    "Commit" "commit" CommitRequest CommitResponse commit;
    "Rollback" "rollback" RollbackRequest RollbackResponse rollback;
    "AllocateIds" "allocateIds" AllocateIdsRequest AllocateIdsResponse allocate_ids;
    "ReserveIds" "reserveIds" ReserveIdsRequest ReserveIdsResponse reserve_ids;
}

/// Over HTTP, the project is in the URL.
async fn call<M: Method>(
    service: &Service,
    project_in_url: Option<&str>,
    mut request: M,
) -> Result<M::Reply> {
    let (project, database) = request.take_partition();
    let project = match project_in_url {
        Some(in_url) if project.is_empty() || project == in_url => in_url.to_owned(),
        Some(_) => return Err(Failure::invalid("the URL and the request name different projects")),
        None => project,
    };
    let partition = service.partition(project, database).await?;
    request.run(service, &partition).await
}

struct GrpcCall(Arc<Service>);

impl<M: Method> UnaryService<M> for GrpcCall {
    type Response = M::Reply;
    type Future = BoxFuture<'static, std::result::Result<tonic::Response<M::Reply>, tonic::Status>>;

    fn call(&mut self, request: tonic::Request<M>) -> Self::Future {
        let service = self.0.clone();
        Box::pin(async move {
            Ok(tonic::Response::new(call(&service, None, request.into_inner()).await?))
        })
    }
}

async fn over_grpc<M: Method>(State(service): State<Arc<Service>>, request: Request) -> Response {
    let mut grpc =
        Grpc::new(ProstCodec::<M::Reply, M>::default()).max_decoding_message_size(REQUEST_BYTES);
    grpc.unary(GrpcCall(service), request).await.map(Body::new)
}

async fn over_http(
    State(service): State<Arc<Service>>,
    Path(call): Path<String>,
    request: Request,
) -> Response {
    let encoding = Encoding::of(request.headers());
    // The id of a project may have a colon too.
    let (project, name) = call.rsplit_once(':').unwrap_or((&call, ""));
    call_by_name(&service, project, name, request)
        .await
        .unwrap_or_else(|failure| encoding.failure(failure))
}

async fn call_over_http<M: Method>(
    service: &Service,
    project: &str,
    request: Request,
) -> Result<Response> {
    if request.headers().get(header::CONTENT_ENCODING).is_some_and(|name| name != "identity") {
        return Err(Failure::unimplemented("compression of requests"));
    }
    let is_protobuf = Encoding::of(request.headers()) == Encoding::Protobuf;
    let body = axum::body::to_bytes(request.into_body(), REQUEST_BYTES).await;
    let body = body.map_err(|_| {
        Failure::invalid(format_args!(
            "the request is cut short, or has over {REQUEST_BYTES} bytes"
        ))
    })?;
    if is_protobuf {
        let request = M::decode(body).map_err(Failure::invalid)?;
        let reply = call(service, Some(project), request).await?;
        return Ok(([(header::CONTENT_TYPE, PROTOBUF)], reply.encode_to_vec()).into_response());
    }
    let reply = call(service, Some(project), from_json::<M>(&body)?).await?;
    let mut message = DynamicMessage::new(descriptor(M::NAME, "Response")?);
    message.transcode_from(&reply).map_err(|error| Failure::new(Code::DataLoss, error))?;
    Ok(axum::Json(message).into_response())
}

/// An empty body is an empty request.
fn from_json<M: Method>(body: &[u8]) -> Result<M> {
    if body.is_empty() {
        return Ok(M::default());
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let message = DynamicMessage::deserialize(descriptor(M::NAME, "Request")?, &mut json)
        .map_err(Failure::invalid)?;
    json.end().map_err(Failure::invalid)?;
    message.transcode_to().map_err(Failure::invalid)
}

fn descriptor(method: &str, ending: &str) -> Result<MessageDescriptor> {
    let name = format!("google.datastore.v1.{method}{ending}");
    let found = DESCRIPTORS.as_ref().and_then(|pool| pool.get_message_by_name(&name));
    found.ok_or_else(|| Failure::unimplemented(&format!("JSON form of {name}")))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Grpc,
    Protobuf,
    Json,
}

impl Encoding {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let content_type =
            headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        if content_type.starts_with(b"application/grpc") {
            Self::Grpc
        } else if content_type.starts_with(PROTOBUF.as_bytes()) {
            Self::Protobuf
        } else {
            Self::Json
        }
    }

    pub(crate) fn failure(self, failure: Failure) -> Response {
        let (name, status) = failure.name_and_status();
        match self {
            Self::Grpc => tonic::Status::from(failure).into_http(),
            Self::Protobuf => {
                let body = proto::Status { code: failure.code as i32, message: failure.message };
                (status, [(header::CONTENT_TYPE, PROTOBUF)], body.encode_to_vec()).into_response()
            }
            Self::Json => {
                let error = serde_json::json!({ "code": status.as_u16(), "message": failure.message, "status": name });
                (status, axum::Json(serde_json::json!({ "error": error }))).into_response()
            }
        }
    }
}
