//! Following references: down to the entities that refer to some, and up to those that one refers
//! to.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalogue::{Catalogue, OnDelete, Reference};
use crate::database::{AnyFilter, AnyQuery, Database, Operator, Output};
use crate::values::{AnyKey, Cursor, Error, ErrorKind, KEY, Result, Value};

/// How many keys one query looks for, and how many one page of it returns.
const BATCH: usize = 500;

/// The entities that refer to some others by one reference, a page at a time.
pub(super) struct Referrers<'a> {
    pub(super) kind: &'a str,
    pub(super) reference: &'a Reference,
    /// In one namespace. There is just one if the reference is to a parent.
    targets: Vec<AnyKey>,
    after: Option<Cursor>,
    is_done: bool,
}

impl<'a> Referrers<'a> {
    /// The searches that together find all that refers to these keys. It reads nothing yet.
    pub(super) fn of(keys: &[AnyKey], catalogue: &'a Catalogue) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            if catalogue.kind_of(key).is_some_and(|kind| kind.is_referenced()) {
                groups.entry((key.kind(), key.namespace_prefix())).or_default().push(key.clone());
            }
        }
        let mut searches = Vec::new();
        for ((target, _), keys) in groups {
            for (kind, reference) in catalogue.references_to(&target) {
                let size = if reference.property.is_some() { BATCH } else { 1 };
                for targets in keys.chunks(size).map(<[_]>::to_vec) {
                    searches.push(Self { kind, reference, targets, after: None, is_done: false });
                }
            }
        }
        searches
    }

    pub(super) async fn next(&mut self, db: &Database) -> Result<Option<Vec<AnyKey>>> {
        if self.is_done {
            return Ok(None);
        }
        let Some(first) = self.targets.first() else { return Ok(None) };
        let all = AnyQuery::new(self.kind).keys_only().ignoring_model();
        let query = match self.reference.name() {
            Some(name) => {
                let targets = Value::List(self.targets.iter().cloned().map(Value::Key).collect());
                all.filter(AnyFilter::new(name, Operator::In, targets))
            }
            None => {
                all.ancestor(first).filter(AnyFilter::new(KEY, Operator::Greater, first.clone()))
            }
        };
        let keys = Output::of_entry(|_, found| Ok(found.key()));
        let db = db.namespace(&first.namespace())?;
        let page = Box::pin(db.page_as(&query, keys, BATCH, self.after.as_ref())).await?;
        self.is_done = page.next.is_none();
        self.after = page.next;
        Ok(Some(page.items))
    }

    /// Refuses the delete of `roots` for a referrer whose reference has `restrict`, unless the
    /// delete cascades to the referrer as well.
    pub(super) async fn check_is_deleted_too(
        &self,
        db: &Database,
        found: &AnyKey,
        roots: &BTreeSet<AnyKey>,
        catalogue: &Catalogue,
    ) -> Result<()> {
        if !is_spared(db, found, roots, catalogue).await? {
            return Ok(());
        }
        let Self { kind, reference, .. } = self;
        let message = format!(
            "a `{kind}` refers by {reference} to a `{}` that this would delete; delete or change that `{kind}` first",
            reference.target
        );
        let error = Error::new(ErrorKind::BrokenReference, message).with_other_key(found);
        Err(match roots.first() {
            Some(root) if roots.len() == 1 => error.with_key(root),
            _ => error,
        })
    }
}

/// Whether an entity exists, and no chain of cascades leads from it to one of the roots.
async fn is_spared(
    db: &Database,
    key: &AnyKey,
    roots: &BTreeSet<AnyKey>,
    catalogue: &Catalogue,
) -> Result<bool> {
    let mut seen = BTreeSet::from([key.clone()]);
    let mut left = vec![key.clone()];
    while let Some(key) = left.pop() {
        if roots.contains(&key) {
            return Ok(false);
        }
        let Some(stored) = db.get_one(&key).await? else { return Ok(false) };
        for reference in catalogue.kind_of(&key).into_iter().flat_map(|kind| &kind.references) {
            if reference.on_delete() == OnDelete::Cascade {
                for target in reference.targets_of(&key, &stored)? {
                    if seen.insert(target.clone()) {
                        left.push(target);
                    }
                }
            }
        }
    }
    Ok(true)
}

/// An entity, and each that it refers to through any chain of references that a delete does not
/// just clear.
pub(super) async fn with_all_above(
    db: &Database,
    key: &AnyKey,
    catalogue: &Catalogue,
) -> Result<BTreeSet<AnyKey>> {
    let mut seen = BTreeSet::from([key.clone()]);
    let mut left = vec![key.clone()];
    while let Some(key) = left.pop() {
        let Some(stored) = db.get_one(&key).await? else { continue };
        for reference in catalogue.kind_of(&key).into_iter().flat_map(|kind| &kind.references) {
            if reference.on_delete() != OnDelete::SetNone {
                for target in reference.targets_of(&key, &stored)? {
                    if seen.insert(target.clone()) {
                        left.push(target);
                    }
                }
            }
        }
    }
    Ok(seen)
}
