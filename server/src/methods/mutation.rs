//! One mutation of a commit, and the write that it comes to.

use kinstore::database::{AnyEntity, Write, Written};
use kinstore::{AnyKey, Version};
use tonic::Code;

use super::masks::Mask;
use super::transforms;
use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::mutation::{ConflictDetectionStrategy, ConflictResolutionStrategy, Operation};
use crate::values::{
    INDEX_VALUE, Properties, complete, is_incomplete, micros_of, time_to_proto, update_time,
    version_of_absence,
};

pub(super) struct Mutation {
    pub(super) key: AnyKey,
    verb: Verb,
    properties: Properties,
    mask: Option<Mask>,
    transforms: Vec<proto::PropertyTransform>,
    precondition: Option<ConflictDetectionStrategy>,
    /// Whether a failed precondition fails the whole commit. Otherwise only this mutation is
    /// skipped.
    must_hold: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Insert,
    Update,
    Upsert,
    Delete,
}

impl Mutation {
    pub(super) fn new(partition: &Partition, mutation: proto::Mutation) -> Result<Self> {
        let must_hold = mutation.conflict_resolution_strategy() == ConflictResolutionStrategy::Fail;
        let Some(operation) = mutation.operation else {
            return Err(Failure::invalid("a mutation has no operation"));
        };
        let (verb, entity) = match operation {
            Operation::Insert(entity) => (Verb::Insert, entity),
            Operation::Update(entity) => (Verb::Update, entity),
            Operation::Upsert(entity) => (Verb::Upsert, entity),
            Operation::Delete(key) => {
                (Verb::Delete, proto::Entity { key: Some(key), properties: Properties::new() })
            }
        };
        let key = entity.key.ok_or_else(|| Failure::invalid("an entity has no key"))?;
        let mut key = partition.key(&key)?;
        if matches!(verb, Verb::Update | Verb::Delete) {
            key = complete(key)?;
        }
        if verb == Verb::Delete && !mutation.property_transforms.is_empty() {
            return Err(Failure::invalid("a delete has no transforms"));
        }
        if entity.properties.values().any(|value| value.meaning == INDEX_VALUE) {
            return Err(Failure::invalid("the result of a projection cannot be written"));
        }
        Ok(Self {
            key,
            verb,
            properties: entity.properties,
            mask: Mask::new(mutation.property_mask.as_ref().filter(|_| verb != Verb::Delete))?,
            transforms: mutation.property_transforms,
            precondition: mutation.conflict_detection_strategy,
            must_hold,
        })
    }

    /// Whether its write depends on the stored entity.
    pub(super) fn needs_entity(&self) -> bool {
        !is_incomplete(&self.key)
            && (self.verb == Verb::Update || self.mask.is_some() || self.precondition.is_some())
    }

    /// The write to make, unless a precondition leaves it out, and its result so far.
    ///
    /// `stored` is the current entity, which is read only if [`Self::needs_entity`].
    pub(super) fn plan(
        &self,
        partition: &Partition,
        stored: Option<AnyEntity>,
        request_time: i64,
    ) -> Result<(Option<Write>, proto::MutationResult)> {
        let mut result = proto::MutationResult::default();
        let version = stored.as_ref().map(|entity| entity.version);
        if !self.precondition_holds(version)? {
            if self.must_hold {
                return Err(Failure::new(
                    Code::FailedPrecondition,
                    format_args!("{:?} is not as the precondition says", self.key),
                ));
            }
            result.conflict_detected = true;
            set_version(&mut result, version);
            return Ok((None, result));
        }
        if self.verb == Verb::Delete {
            return Ok((Some(Write::delete(self.key.clone())), result));
        }
        if self.verb == Verb::Update && stored.is_none() {
            return Err(Failure::new(
                Code::NotFound,
                format_args!("no entity to update: {:?}", self.key),
            ));
        }
        let properties = if self.mask.is_none() && self.transforms.is_empty() {
            partition.properties(&self.properties)?
        } else {
            let mut properties = self.properties.clone();
            if let Some(mask) = &self.mask {
                let old = match stored {
                    Some(entity) => partition.properties_to_proto(&entity.properties)?,
                    None => Properties::new(),
                };
                properties = mask.merge(old, properties);
            }
            for transform in &self.transforms {
                let value = transforms::apply(transform, &mut properties, request_time)?;
                result.transform_results.push(value);
            }
            partition.properties(&properties)?
        };
        let write = match self.verb {
            _ if is_incomplete(&self.key) => Write::insert_like(&self.key, properties),
            Verb::Insert => Write::insert_at(self.key.clone(), properties),
            _ => Write::put(self.key.clone(), properties),
        };
        Ok((Some(write), result))
    }

    fn precondition_holds(&self, stored: Option<Version>) -> Result<bool> {
        Ok(match (&self.precondition, stored) {
            (None, _) => true,
            (Some(ConflictDetectionStrategy::BaseVersion(base)), Some(version)) => {
                *base == version.number()
            }
            // An absent entity matches 0, and any `version_of_absence` that a lookup gave.
            (Some(ConflictDetectionStrategy::BaseVersion(base)), None) => {
                base % Version::PER_MICROSECOND == 0
            }
            (Some(ConflictDetectionStrategy::UpdateTime(time)), _) => {
                Some(micros_of(time)?) == stored.and_then(update_time)
            }
        })
    }

    /// Completes its result.
    pub(super) fn note_written(
        &self,
        partition: &Partition,
        written: &Written,
        result: &mut proto::MutationResult,
    ) {
        // Clients tell by this which of their entities have been given ids.
        result.key = is_incomplete(&self.key).then(|| partition.key_to_proto(&written.key));
        set_version(result, written.version);
    }
}

fn set_version(result: &mut proto::MutationResult, version: Option<Version>) {
    result.version = version.map_or_else(version_of_absence, Version::number);
    result.update_time = version.and_then(update_time).map(time_to_proto);
}
