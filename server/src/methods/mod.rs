//! The eight methods, and `/reset`. The larger ones have files of their own.

mod aggregation;
mod commit;
mod explain;
mod gql;
mod lookup;
mod masks;
mod mutation;
mod run_query;
mod transforms;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use kinstore::database::{AnyQuery, Database, Write};

pub(crate) use self::aggregation::run_aggregation_query;
pub(crate) use self::commit::commit;
pub(crate) use self::lookup::lookup;
pub(crate) use self::run_query::run_query;
use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::key::path_element::IdType;
use crate::service::Service;
use crate::transport::Encoding;
use crate::values::{complete, is_incomplete};

/// A reply takes no more entities once it has this many bytes. Clients refuse one of over 4 MiB.
const REPLY_BYTES: usize = 3 << 20;

pub(crate) async fn begin_transaction(
    service: &Service,
    partition: &Partition,
    request: proto::BeginTransactionRequest,
) -> Result<proto::BeginTransactionResponse> {
    let options = request.transaction_options.as_ref();
    let transaction = service.transactions.begin(service.db.database(), partition, options).await?;
    Ok(proto::BeginTransactionResponse { transaction })
}

pub(crate) async fn rollback(
    service: &Service,
    partition: &Partition,
    request: proto::RollbackRequest,
) -> Result<proto::RollbackResponse> {
    service.transactions.roll_back(partition, request.transaction).await?;
    Ok(proto::RollbackResponse {})
}

pub(crate) async fn allocate_ids(
    service: &Service,
    partition: &Partition,
    request: proto::AllocateIdsRequest,
) -> Result<proto::AllocateIdsResponse> {
    let mut keys = Vec::with_capacity(request.keys.len());
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for (position, key) in request.keys.iter().enumerate() {
        let key = partition.key(key)?;
        if !is_incomplete(&key) {
            return Err(Failure::invalid("a key that is to be given an id must not have one"));
        }
        by_kind.entry(key.kind().into_owned()).or_default().push(position);
        keys.push(partition.key_to_proto(&key));
    }
    for (kind, positions) in by_kind {
        let ids = service.db.database().allocate_ids(&kind, positions.len() as u32).await?;
        for (position, id) in positions.into_iter().zip(ids) {
            if let Some(last) = keys[position].path.last_mut() {
                last.id_type = Some(IdType::Id(id));
            }
        }
    }
    Ok(proto::AllocateIdsResponse { keys })
}

pub(crate) async fn reserve_ids(
    service: &Service,
    partition: &Partition,
    request: proto::ReserveIdsRequest,
) -> Result<proto::ReserveIdsResponse> {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for key in &request.keys {
        let key = complete(partition.key(key)?)?;
        by_kind.entry(key.kind().into_owned()).or_default().extend(key.id().number());
    }
    for (kind, ids) in by_kind {
        service.db.database().reserve_ids(&kind, &ids).await?;
    }
    Ok(proto::ReserveIdsResponse {})
}

pub(crate) async fn reset(State(service): State<Arc<Service>>) -> Response {
    service.transactions.roll_back_all();
    match delete_everything(service.db.database()).await {
        Ok(()) => "Resetting...\n".into_response(),
        Err(failure) => Encoding::Json.failure(failure),
    }
}

/// An entity that another refers to may have to wait for a later round.
async fn delete_everything(db: &Database) -> Result<()> {
    loop {
        let mut deleted = 0;
        let mut refusal = None;
        for namespace in db.namespaces(usize::MAX).await? {
            let everything = AnyQuery::kindless().keys_only();
            let mut batches = db.namespace(&namespace)?.stream(&everything).try_chunks(1_000);
            while let Some(batch) = batches.try_next().await.map_err(|failure| failure.1)? {
                let deletes = batch.into_iter().map(|result| Write::delete(result.key)).collect();
                for outcome in db.write(deletes).await {
                    match outcome {
                        Ok(_) => deleted += 1,
                        Err(error) => refusal = Some(error),
                    }
                }
            }
        }
        match refusal {
            Some(error) if deleted == 0 => return Err(error.into()),
            Some(_) => {}
            None => return Ok(()),
        }
    }
}
