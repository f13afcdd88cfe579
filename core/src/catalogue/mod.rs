//! What a store knows of itself, as plain data, with every change that may be made to it.
//!
//! Nothing here reads or writes a store. A change is a function from one [`Catalogue`] to the next.

mod aggregate;
mod contents;
mod declaration;
mod declarations;
mod declare;
mod declared;
mod domain;
mod expiry;
mod format;
mod generation;
mod index;
mod index_changes;
mod indexes;
mod kind;
mod migration;
mod ndb;
mod pruning;
mod reference;
mod schema;
mod subscription;
mod unchecked;
mod unique;

pub(crate) use self::aggregate::{Aggregate, COUNT, COUNTED, TOTALS, index_of_totals};
pub use self::contents::Catalogue;
pub use self::declaration::Declaration;
pub(crate) use self::declaration::{CLASS, Form, Nesting, is_among, is_within, own_class};
pub(crate) use self::declarations::Declarations;
pub(crate) use self::declare::{Proposal, Wanted};
pub(crate) use self::domain::{Domain, fits_f32, nearest_f32};
pub(crate) use self::expiry::{Expiry, ExpiryListener, live};
pub(crate) use self::format::Feature;
pub(crate) use self::generation::Generation;
pub(crate) use self::index::{Index, Reading};
pub use self::index::{IndexClass, IndexRef, IndexState};
pub(crate) use self::indexes::Indexes;
#[cfg(test)]
pub(crate) use self::indexes::VISITED;
pub(crate) use self::kind::Kind;
pub(crate) use self::migration::MIGRATIONS;
pub(crate) use self::ndb::NdbReader;
pub use self::reference::OnDelete;
pub(crate) use self::reference::{DeclaredReference, Reference};
pub(crate) use self::schema::ParentRule;
pub use self::schema::Schema;
pub(crate) use self::subscription::{CHANGES, DUE, QUEUES, Subscription};
pub(crate) use self::unchecked::Unchecked;
pub(crate) use self::unique::Unique;
