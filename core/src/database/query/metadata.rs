//! Datastore's metadata kinds, whose entities describe the store.
//!
//! None is stored. They are made for each query, which then treats them as it does a
//! transaction's own writes, and so filters, pages and counts them like any others.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::backend::{Scan, View, after};
use crate::catalogue::{Expiry, Index, live};
use crate::database::handle::Database;
use crate::index::{EntryParts, Leaves};
use crate::planning::Spec;
use crate::values::{
    AnyKey, Direction, Error, KEY, Metadata, Result, Stored, Value, Version, is_reserved,
    namespace_prefix, ordered,
};

/// The id that stands for the default namespace, since a key's name cannot be empty.
const DEFAULT_NAMESPACE_ID: i64 = 1;
const REPRESENTATIONS: &str = "property_representation";

/// The metadata kind that a query is of, if any. Refuses any other reserved kind, and what
/// Datastore does not allow of a metadata query.
#[inline]
pub(super) fn metadata_of(spec: &Spec) -> Result<Option<Metadata>> {
    let Some(kind) = spec.kind.as_deref().filter(|kind| is_reserved(kind)) else { return Ok(None) };
    let Some(metadata) = Metadata::of_kind(kind) else {
        return Err(Error::invalid(
            "a kind of the form `__x__` is reserved; only `__kind__`, `__namespace__` and \
             `__property__` can be queried",
        ));
    };
    let mut is_by_key = spec.projection.is_empty() && spec.count_by.is_none();
    for condition in &spec.conditions {
        condition.each_test(&mut |name, _| is_by_key &= name == KEY);
    }
    is_by_key &=
        spec.sorts.iter().all(|sort| sort.name == KEY && sort.direction == Direction::Ascending);
    if !is_by_key {
        return Err(Error::invalid(format!(
            "a query of `{kind}` can only test `__key__`, and sort by it in ascending order"
        )));
    }
    Ok(Some(metadata))
}

impl Database {
    /// The entities of a metadata kind that a query can reach, in key order.
    /// The future is boxed because making them takes queries.
    pub(super) fn describe<'a>(
        &'a self,
        metadata: Metadata,
        ancestor: Option<&'a AnyKey>,
    ) -> BoxFuture<'a, Result<Vec<AsOwnWrite>>> {
        let described = async move {
            let namespace = ancestor.map_or(self.namespace_name().into(), AnyKey::namespace);
            // A transaction does not depend on them.
            let whole = Self { pending: None, ..self.read_only() };
            let db = whole.namespace(&namespace)?;
            let entities = match metadata {
                Metadata::Namespace => whole.describe_namespaces().await?,
                Metadata::Kind => db.describe_kinds().await?,
                Metadata::Property => db.describe_properties(ancestor).await?,
            };
            let mut described = Vec::with_capacity(entities.len());
            for (key, properties) in entities {
                let key = key.in_namespace(&namespace);
                let stored = Stored::internal(&key, Version(1), properties.as_slice())?;
                described.push((key, Some(stored)));
            }
            described.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            Ok(described)
        };
        described.boxed()
    }

    async fn describe_namespaces(&self) -> Result<Vec<Description>> {
        let kind = Metadata::Namespace.kind();
        let key = |name: String| match name.as_str() {
            "" => AnyKey::new(kind, DEFAULT_NAMESPACE_ID),
            name => AnyKey::new(kind, name),
        };
        let names = self.namespaces(usize::MAX).await?;
        Ok(names.into_iter().map(|name| (key(name), None)).collect())
    }

    async fn describe_kinds(&self) -> Result<Vec<Description>> {
        let names = self.kinds().await?;
        let kind = Metadata::Kind.kind();
        Ok(names.iter().map(|name| (AnyKey::new(kind, name.as_str()), None)).collect())
    }

    /// One for each property that some entity has an indexed value of.
    async fn describe_properties(&self, ancestor: Option<&AnyKey>) -> Result<Vec<Description>> {
        let view = self.store.latest_view().await?;
        let catalogue = view.catalogue();
        let expiry = self.store.expiry(&catalogue, None);
        let mut properties = Vec::new();
        for (name, kind) in catalogue.user_kinds() {
            let parent =
                AnyKey::new(Metadata::Kind.kind(), name).in_namespace(self.namespace_name());
            if ancestor.is_some_and(|ancestor| !ancestor.as_bytes().starts_with(parent.as_bytes()))
            {
                continue;
            }
            for index in kind.indexes.iter() {
                let Some(property) = index.ready_property() else { continue };
                let found =
                    representations(&*view, index, self.namespace_name(), expiry.as_ref()).await?;
                if !found.is_empty() {
                    let key = parent.child(Metadata::Property.kind(), property);
                    properties.push((key, Some((REPRESENTATIONS, Value::List(found)))));
                }
            }
        }
        // A property has two indexes while one replaces the other.
        properties.sort_by(|(a, _), (b, _)| a.cmp(b));
        properties.dedup_by(|(a, _), (b, _)| a == b);
        Ok(properties)
    }
}

/// An entity, in the form of a transaction's own write.
type AsOwnWrite = (AnyKey, Option<Stored>);

/// An entity's key, and its one property if it has any.
type Description = (AnyKey, Option<(&'static str, Value)>);

/// The names of the types that a built-in index lists in a namespace, in the index's order.
/// Values sort by their type first, so this reads one entry of each and skips the rest.
async fn representations(
    view: &dyn View,
    index: &Index,
    namespace: &str,
    expiry: Option<&Expiry>,
) -> Result<Vec<Value>> {
    let scope = namespace_prefix(namespace);
    let end = after(&scope);
    let mut start = scope.to_vec();
    let mut names = Vec::new();
    loop {
        let rows = view.scan(Scan { end: &end, ..Scan::first(index.reference, &start) }).await?;
        let Some(row) = rows.iter().next() else { return Ok(names) };
        let entry = EntryParts::new(row.entry, Direction::Ascending);
        match entry.value.first() {
            Some(tag) if is_current(view, index, entry, expiry).await? => {
                names.extend(ordered::representation(*tag).map(Value::from));
                start = after(&[entry.scope, &[*tag]].concat());
            }
            _ => start = [row.entry, &[0]].concat(),
        }
    }
}

/// Whether an entry's entity is there, and still has its value.
async fn is_current(
    view: &dyn View,
    index: &Index,
    entry: EntryParts<'_>,
    expiry: Option<&Expiry>,
) -> Result<bool> {
    let key = AnyKey::from_bytes(entry.key.unwrap_or_default())?;
    let stored = view.get_many(std::slice::from_ref(&key), usize::MAX).await?.pop().flatten();
    let Some(stored) = live(expiry, &key, stored) else { return Ok(false) };
    let leaves = Leaves::of(stored.record())?;
    for (column, reading) in &index.columns {
        for value in leaves.values(&column.name, reading) {
            if *ordered::encode(value?, Direction::Ascending)? == *entry.value {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
