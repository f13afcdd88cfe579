//! Projects, databases and keys.
//!
//! A store has only namespaces. Those of one project's default database are the store's own. Any
//! other database's have its name in front, as in `_.shop.orders.tenant`, and so are kept apart.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use kinstore::database::{AnyFilter, Operator};
use kinstore::{AnyKey, Id, limits};

use crate::failure::{Failure, Result};
use crate::proto;
use crate::proto::key::PathElement;
use crate::proto::key::path_element::IdType;

/// What the namespaces of other databases start with.
const FOREIGN: &str = "_.";
/// The kind whose keys name namespaces. The default one has the id 1.
pub(crate) const NAMESPACES: &str = "__namespace__";

/// The project and the database of one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    /// The project and the database whose namespaces are the store's own.
    own_project: Arc<str>,
    own_database: String,
    project: String,
    database: String,
}

impl Partition {
    pub(crate) fn new(own_project: Arc<str>, project: String, database: String) -> Self {
        Self { own_project, own_database: String::new(), project, database }
    }

    /// This partition as if it were the store's own, so that its namespaces get no prefix, as in
    /// GQL's keys.
    pub(crate) fn as_own(&self) -> Self {
        Self {
            own_project: self.project.as_str().into(),
            own_database: self.database.clone(),
            ..self.clone()
        }
    }

    pub(crate) fn project(&self) -> &str {
        &self.project
    }

    /// What its namespaces start with in the store.
    pub(crate) fn prefix(&self) -> String {
        self.prefix_of(&self.project, &self.database)
    }

    fn prefix_of(&self, project: &str, database: &str) -> String {
        if project == &*self.own_project && database == self.own_database {
            return String::new();
        }
        format!("{FOREIGN}{}.{}.", escape(project), escape(database))
    }

    /// The filter that keeps its own namespaces, in a query of all the store's.
    pub(crate) fn namespaces(&self) -> AnyFilter {
        let compare = |operator, name: &str| {
            AnyFilter::new("__key__", operator, AnyKey::new(NAMESPACES, name))
        };
        // A tilde sorts after every character that a namespace can have.
        match self.prefix() {
            own if own.is_empty() => compare(Operator::Less, FOREIGN)
                .or(compare(Operator::Greater, &format!("{FOREIGN}~"))),
            prefix => compare(Operator::AtLeast, &prefix)
                .and(compare(Operator::Less, &format!("{prefix}~"))),
        }
    }

    /// The store's name for a namespace of the request's own database.
    pub(crate) fn namespace(&self, id: Option<&proto::PartitionId>) -> Result<String> {
        let Some(id) = id else { return Ok(self.prefix()) };
        let differs = |given: &str, own: &str| !given.is_empty() && given != own;
        if differs(&id.project_id, &self.project) || differs(&id.database_id, &self.database) {
            return Err(Failure::invalid(
                "a key or a partition is of another project or database than its request",
            ));
        }
        prefixed(self.prefix(), &id.namespace_id)
    }

    /// The key of an entity of the request's own database. If it is incomplete, its last id is 0.
    pub(crate) fn key(&self, key: &proto::Key) -> Result<AnyKey> {
        self.key_in(key, &self.namespace(key.partition_id.as_ref())?)
    }

    /// The same for a key that is a value, and may be of any database. Without a project it is of
    /// the request's.
    pub(crate) fn key_value(&self, key: &proto::Key) -> Result<AnyKey> {
        let Some(id) = &key.partition_id else { return self.key(key) };
        let prefix = match (id.project_id.as_str(), id.database_id.as_str()) {
            ("", "") => self.prefix(),
            ("", database) => self.prefix_of(&self.project, database),
            (project, database) => self.prefix_of(project, database),
        };
        self.key_in(key, &prefixed(prefix, &id.namespace_id)?)
    }

    fn key_in(&self, key: &proto::Key, namespace: &str) -> Result<AnyKey> {
        if !(1..=limits::KEY_DEPTH).contains(&key.path.len()) {
            return Err(Failure::invalid(format_args!(
                "a key has from 1 to {} elements",
                limits::KEY_DEPTH
            )));
        }
        let (root, rest) = (&key.path[0], &key.path[1..]);
        // The store would take this for an incomplete key, and put the entity under a new id.
        if key.path.iter().any(|element| element.id_type == Some(IdType::Id(0))) {
            return Err(Failure::invalid("the id of a key is not 0"));
        }
        if root.kind == NAMESPACES && rest.is_empty() {
            let name = prefixed(self.prefix(), id_of(root).name().unwrap_or_default())?;
            return Ok(if name.is_empty() {
                AnyKey::new(NAMESPACES, id_of(root))
            } else {
                AnyKey::new(NAMESPACES, name)
            });
        }
        let root = AnyKey::new(&root.kind, id_of(root)).in_namespace(namespace);
        Ok(rest.iter().fold(root, |parent, element| parent.child(&element.kind, id_of(element))))
    }

    pub(crate) fn key_to_proto(&self, key: &AnyKey) -> proto::Key {
        let mut path = Vec::from_iter(key.path().map(|(kind, id)| {
            let id_type = match id {
                Id::Number(0) => None,
                Id::Number(number) => Some(IdType::Id(number)),
                Id::Name(name) => Some(IdType::Name(name.into_owned())),
            };
            PathElement { kind: kind.into_owned(), id_type }
        }));
        let mut partition_id = self.partition_id(&key.namespace());
        if let [PathElement { kind, id_type: Some(id) }] = &mut path[..]
            && kind == NAMESPACES
            && let IdType::Name(name) = id
        {
            partition_id = self.partition_id(name);
            let name = std::mem::take(&mut partition_id.namespace_id);
            *id = if name.is_empty() { IdType::Id(1) } else { IdType::Name(name) };
        }
        proto::Key { partition_id: Some(partition_id), path }
    }

    fn partition_id(&self, namespace: &str) -> proto::PartitionId {
        let foreign = || {
            let (project, rest) = namespace.strip_prefix(FOREIGN)?.split_once('.')?;
            let (database, namespace) = rest.split_once('.')?;
            Some((unescape(project)?, unescape(database)?, namespace))
        };
        let (project_id, database_id, namespace) = foreign().unwrap_or_else(|| {
            (self.own_project.to_string(), self.own_database.clone(), namespace)
        });
        proto::PartitionId { project_id, database_id, namespace_id: namespace.to_owned() }
    }
}

fn id_of(element: &PathElement) -> Id<'_> {
    match &element.id_type {
        Some(IdType::Id(number)) => Id::Number(*number),
        Some(IdType::Name(name)) => Id::Name(Cow::Borrowed(name)),
        None => Id::Number(0),
    }
}

fn prefixed(prefix: String, namespace: &str) -> Result<String> {
    if namespace.starts_with(FOREIGN) {
        return Err(Failure::invalid(format_args!(
            "a namespace that starts with `{FOREIGN}` is reserved"
        )));
    }
    let room = limits::NAMESPACE_BYTES.saturating_sub(prefix.len());
    if !prefix.is_empty() && prefix.len() + namespace.len() > limits::NAMESPACE_BYTES {
        return Err(Failure::invalid(format_args!(
            "the ids of this project and database leave {room} characters for a namespace; only the store's own project has all {}",
            limits::NAMESPACE_BYTES
        )));
    }
    Ok(prefix + namespace)
}

/// Each byte but a letter, a digit or a hyphen becomes `_` and two hexadecimal digits.
fn escape(id: &str) -> String {
    let mut escaped = String::with_capacity(id.len());
    for byte in id.bytes() {
        if byte.is_ascii_alphanumeric() || byte == b'-' {
            escaped.push(byte.into());
        } else {
            write!(escaped, "_{byte:02x}").ok();
        }
    }
    escaped
}

fn unescape(escaped: &str) -> Option<String> {
    let mut parts = escaped.split('_');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend_from_slice(plain.as_bytes());
    }
    String::from_utf8(bytes).ok()
}
