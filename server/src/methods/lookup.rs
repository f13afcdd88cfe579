//! `Lookup`.

use std::collections::HashSet;

use kinstore::AnyKey;
use kinstore::database::AnyEntity;
use prost::Message;

use super::REPLY_BYTES;
use super::masks::Mask;
use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::reader::{Reader, Reading};
use crate::reads::Read;
use crate::service::Service;
use crate::values::{Properties, complete, version_of_absence};

const MOST_KEYS: usize = 1_000;
/// How many keys the first read takes. While the entities are small, later reads grow to four times
/// as many.
const FIRST_READ: usize = 32;

/// The keys that do not fit the reply are deferred, and the client asks for them again.
pub(crate) async fn lookup(
    service: &Service,
    partition: &Partition,
    request: proto::LookupRequest,
) -> Result<proto::LookupResponse> {
    if request.keys.len() > MOST_KEYS {
        return Err(Failure::invalid(format_args!("a lookup has at most {MOST_KEYS} keys")));
    }
    let mask = Mask::new(request.property_mask.as_ref())?;
    let mut keys =
        request.keys.iter().map(|key| complete(partition.key(key)?)).collect::<Result<Vec<_>>>()?;
    if keys.len() > 1 {
        let mut seen = HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
    }
    let reader = Reader::new(service, partition, request.read_options).await?;
    let reading = reader.start().await?;
    let mut reply = proto::LookupResponse::default();
    let mut bytes = 0;
    let mut done = 0;
    'keys: while done < keys.len() {
        let count = if bytes < REPLY_BYTES / 16 {
            done.clamp(FIRST_READ, 4 * FIRST_READ)
        } else {
            FIRST_READ
        };
        let part = &keys[done..keys.len().min(done + count)];
        for (key, entity) in part.iter().zip(read(&reading, part).await?) {
            let version = entity.as_ref().map(|entity| entity.version);
            let properties = match &entity {
                Some(entity) => {
                    Mask::select(mask.as_ref(), partition.properties_to_proto(&entity.properties)?)
                }
                None => Properties::new(),
            };
            let result = partition.entity_result(key, version, properties);
            bytes += result.encoded_len();
            if bytes > REPLY_BYTES && done > 0 {
                break 'keys;
            }
            match entity {
                Some(_) => reply.found.push(result),
                None => reply
                    .missing
                    .push(proto::EntityResult { version: version_of_absence(), ..result }),
            }
            done += 1;
        }
    }
    // Go's client asks for the deferred keys in another new transaction, and commits only this one.
    if reader.has_begun() {
        for part in keys[done..].chunks(FIRST_READ) {
            read(&reading, part).await?;
        }
    }
    reply.deferred = keys[done..].iter().map(|key| partition.key_to_proto(key)).collect();
    reply.transaction = reader.finish();
    Ok(reply)
}

async fn read(reading: &Reading, keys: &[AnyKey]) -> Result<Vec<Option<AnyEntity>>> {
    let entities = match keys {
        [key] => vec![reading.db.get(key).await?],
        _ => reading.db.get_many(keys).await?,
    };
    for (key, entity) in keys.iter().zip(&entities) {
        let version = entity.as_ref().map(|entity| entity.version);
        reading.remember(|| Read::Lookup { key: key.clone(), version });
    }
    Ok(entities)
}
