//! The fields that hold keys of one model, and how a model declares them as references.

use std::collections::{BTreeSet, HashSet};

use super::Model;
use crate::catalogue::{DeclaredReference, OnDelete, Schema};
use crate::typed::key::Key;

/// The type of a field that holds keys of one model.
#[diagnostic::on_unimplemented(
    message = "a field of type `{Self}` refers to no model",
    note = "a reference is a `Key<Other>`, alone or in an `Option`, a `Vec` or a set"
)]
pub trait KeyField {
    /// The model that it refers to.
    type Target: Model;
}

/// A [`KeyField`] that can do without a key.
#[diagnostic::on_unimplemented(
    message = "`set_none` cannot take a key out of a `{Self}`",
    note = "make the field an `Option`, or use `cascade` or `restrict`"
)]
pub trait OptionalKeyField: KeyField {}

#[diagnostic::do_not_recommend]
impl<M: Model> KeyField for Key<M> {
    type Target = M;
}

macro_rules! containers {
    ($($container:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<M: Model> KeyField for $container {
            type Target = M;
        }

        #[diagnostic::do_not_recommend]
        impl<M: Model> OptionalKeyField for $container {}
    )*};
}

containers!(Option<Key<M>>, Vec<Key<M>>, Option<Vec<Key<M>>>, BTreeSet<Key<M>>, HashSet<Key<M>>);

impl Schema {
    /// Makes a property of type `T` a reference or, without a name, the parent whose key has that
    /// type.
    #[must_use]
    pub fn reference<T: KeyField>(
        mut self,
        property: Option<&'static str>,
        on_delete: OnDelete,
    ) -> Self {
        self.references.push(DeclaredReference { property, target: T::Target::KIND, on_delete });
        self
    }

    /// [`reference`](Self::reference) for a property that may be cleared.
    #[must_use]
    pub fn optional_reference<T: OptionalKeyField>(
        self,
        property: Option<&'static str>,
        on_delete: OnDelete,
    ) -> Self {
        self.reference::<T>(property, on_delete)
    }
}
