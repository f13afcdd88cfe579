//! Aggregates, as a rule: each write adds to the totals of the groups that its entity joins, and
//! takes from those that it leaves. It never reads them, so the writers of one group do not
//! conflict.
//!
//! While an aggregate is being built, only some entities are in its totals. Each of those has a
//! *flag*, a child that is written in the commit that first counts it, by the build or by any
//! writer. So no entity is counted twice, however often a build is repeated. One last flag then
//! stands for all, and the others go.

use smallvec::SmallVec;

use super::rule::{Edit, Effect, Overlay, Rule};
use super::total::Total;
use crate::catalogue::{Aggregate, COUNTED, Expiry, IndexState};
use crate::index::Leaves;
use crate::values::{
    AnyKey, Buffer, Direction, Error, Result, Stored, Type, Version, limits, ordered,
};

/// What one entity adds to an aggregate.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Share {
    /// The keys of its groups' totals.
    pub(crate) groups: SmallVec<[AnyKey; 1]>,
    /// What it adds to each.
    pub(crate) total: Total,
}

impl Aggregate {
    /// An entity is in a group for each combination of its distinct values, as it has an entry in
    /// an index.
    pub(crate) fn share_of(&self, key: &AnyKey, stored: &Stored) -> Result<Share> {
        let leaves = Leaves::of(stored.record())?;
        let mut share = Share { total: Total { count: 1, ..Total::default() }, ..Share::default() };
        for values in self.combinations(&leaves)? {
            share.groups.push(self.key_of(key.namespace_prefix(), &values)?);
        }
        if let Some((name, reading)) = &self.sum {
            for value in leaves.values(name, reading) {
                let value = value?;
                if value.ty() == Type::Integer {
                    share.total.numbers += 1;
                    share.total.sum += i128::from(value.number(Type::Integer)?);
                }
            }
        }
        Ok(share)
    }

    fn combinations(&self, leaves: &Leaves<'_>) -> Result<Vec<Vec<Buffer>>> {
        let mut combinations = vec![Vec::new()];
        for (name, reading) in &self.by {
            let mut values = Vec::new();
            for value in leaves.values(name, reading) {
                let value = value?;
                // NDB may have stored null for an empty list, which is in no group.
                if value.ty() != Type::Null || reading.may_give_none() {
                    values.push(ordered::encode(value, Direction::Ascending)?);
                }
            }
            values.sort_unstable();
            values.dedup();
            let limit = limits::AGGREGATE_GROUPS;
            if combinations.len() * values.len() > limit {
                let message =
                    format!("an entity is in at most {limit} groups of {self}; store fewer values");
                return Err(Error::bad_input(message).in_property(name));
            }
            let mut longer = Vec::with_capacity(combinations.len() * values.len());
            for start in &combinations {
                for value in &values {
                    longer.push(start.iter().chain([value]).cloned().collect());
                }
            }
            combinations = longer;
        }
        Ok(combinations)
    }

    /// The key of the flag that says that every entity has been counted.
    pub(crate) fn last_flag(&self) -> AnyKey {
        AnyKey::new(COUNTED, self.id.to_string())
    }

    fn recount(&self, key: &AnyKey, before: Share, after: Share) -> Box<dyn Effect> {
        let flags = (self.state == IndexState::Building).then(|| Flags {
            own: key.child(COUNTED, self.id.to_string()),
            last: self.last_flag(),
        });
        Box::new(Recount { before, after, flags })
    }
}

impl Rule for Aggregate {
    fn effect(&self, edit: &Edit, _: Option<&Expiry>) -> Result<Option<Box<dyn Effect + '_>>> {
        let Edit { key, old, new } = edit;
        if old == new {
            return Ok(None);
        }
        // An entity that breaks a limit was stored before the aggregate, and has not been counted.
        let before = match old {
            Some(old) => self.share_of(key, old).unwrap_or_default(),
            None => Share::default(),
        };
        let after = match new {
            Some(new) => self.share_of(key, new)?,
            None => Share::default(),
        };
        if before == after {
            return Ok(None);
        }
        Ok(Some(self.recount(key, before, after)))
    }

    fn backfill(&self, edit: &Edit, _: Option<&Expiry>) -> Result<Option<Box<dyn Effect + '_>>> {
        let Some(stored) = &edit.new else { return Ok(None) };
        let share = self.share_of(&edit.key, stored)?;
        Ok(Some(self.recount(&edit.key, share.clone(), share)))
    }
}

/// Adds an entity's new share to the totals, and takes off its old share if the entity was counted.
struct Recount {
    before: Share,
    after: Share,
    /// There are none once the aggregate has been built.
    flags: Option<Flags>,
}

/// The keys of an entity's own flag, and of the last flag, which stands for all.
struct Flags {
    own: AnyKey,
    last: AnyKey,
}

impl Flags {
    fn is_counted(&self, overlay: &Overlay) -> bool {
        overlay.get(&self.own).is_some() || overlay.get(&self.last).is_some()
    }
}

impl Effect for Recount {
    fn keys_to_read(&self, _: &Overlay) -> Vec<AnyKey> {
        self.flags.iter().flat_map(|flags| [flags.own.clone(), flags.last.clone()]).collect()
    }

    fn apply(&self, overlay: &mut Overlay) -> Result<()> {
        if let Some(flags) = &self.flags
            && !flags.is_counted(overlay)
        {
            overlay.set(&flags.own, Some(Stored::flag(&flags.own)?));
        } else {
            for group in &self.before.groups {
                overlay.add(group, self.before.total.negated());
            }
        }
        for group in &self.after.groups {
            overlay.add(group, self.after.total);
        }
        Ok(())
    }
}

impl Stored {
    /// A flag has nothing in it.
    pub(crate) fn flag(key: &AnyKey) -> Result<Self> {
        Self::internal(key, Version(1), &[])
    }
}
