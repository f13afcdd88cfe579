//! The types that are stored as lists: `Vec`s, sets and maps, each perhaps in an `Option`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::convert::identity;
use std::hash::{BuildHasher, Hash};

use super::property_type::refuse_compressed;
use super::stored_as::nested;
use super::{
    AsIs, Declarer, Element, FieldReader, Fields, PropertyType, Single, StoredAs, WriteContext,
};
use crate::catalogue::{Declaration, Form};
use crate::values::{Encoded, Encoder, Literal, RecordWriter, Result, Type, Value};

/// A property type that is stored as a list.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list or a set",
    note = "compare a single value with `eq` or `is_in`"
)]
pub trait List: PropertyType {}

/// What a [`StoredAs`] type can be stored as: one value, a `Vec` or a `BTreeSet`.
#[diagnostic::on_unimplemented(
    message = "a type cannot be stored as `{Self}`",
    note = "store it as one value, a `Vec` or a `BTreeSet`, and not as an `Option`"
)]
pub trait Storable: PropertyType {
    /// One value of a `T` that is stored as this: an element of a list, and otherwise the `T`
    /// itself.
    type ItemOf<T: PropertyType>: PropertyType;
}

#[diagnostic::do_not_recommend]
impl<S: Single> Storable for S {
    type ItemOf<T: PropertyType> = T;
}

#[diagnostic::do_not_recommend]
impl<E: Element> Storable for Vec<E> {
    type ItemOf<T: PropertyType> = E;
}

#[diagnostic::do_not_recommend]
impl<E: Element + Ord> Storable for BTreeSet<E> {
    type ItemOf<T: PropertyType> = E;
}

#[diagnostic::do_not_recommend]
impl<T: StoredAs<Stored: List>> List for T {}

/// Makes a collection, and an `Option` of it, a list of `$element`s. The closures write it, and
/// turn its own items into elements and back.
macro_rules! list {
    ([$($generics:tt)*] $list:ty, $element:ty, |$this:ident, $out:ident| $encode:expr, $to:expr, $from:expr) => {
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> PropertyType for $list {
            type Item = $element;
            type Projected = $element;

            fn declaration() -> Declaration {
                Declaration { form: Form::List, ..<$element>::declaration() }
            }

            fn declare_inner(declared: &mut Declarer) {
                <$element>::declare_inner(declared);
            }

            fn encode(&self, $out: Encoder<'_>) -> Result<()> {
                let $this = self;
                $encode
            }

            /// A single stored value reads as a list of one, which is how an index sees it.
            fn decode(value: Encoded<'_>) -> Result<Self> {
                refuse_compressed(value)?;
                value.elements().map(|element| <$element as PropertyType>::decode(element?).map($from)).collect()
            }

            fn absent() -> Option<Self> {
                Some(Self::default())
            }

            fn normalize(&mut self, context: &mut WriteContext<'_>) -> Result<()> {
                let mut outcome = Ok(());
                let normalize = |mut element: $element| {
                    if outcome.is_ok() {
                        outcome = element.normalize(context);
                    }
                    element
                };
                *self = std::mem::take(self).into_iter().map($to).map(normalize).map($from).collect();
                outcome
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> PropertyType for Option<$list> {
            type Item = $element;
            type Projected = Option<$element>;

            fn declaration() -> Declaration {
                let default = Some(Literal::raw(Type::Null, &[]));
                Declaration { is_nullable: true, default, ..<$list>::declaration() }
            }

            fn declare_inner(declared: &mut Declarer) {
                <$list>::declare_inner(declared);
            }

            fn encode(&self, out: Encoder<'_>) -> Result<()> {
                match self {
                    Some(list) => list.encode(out),
                    None => Value::Null.encode(out),
                }
            }

            fn decode(value: Encoded<'_>) -> Result<Self> {
                if value.ty() == Type::Null { Ok(None) } else { <$list>::decode(value).map(Some) }
            }

            fn absent() -> Option<Self> {
                Some(None)
            }

            fn normalize(&mut self, context: &mut WriteContext<'_>) -> Result<()> {
                self.as_mut().map_or(Ok(()), |list| list.normalize(context))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> List for $list {}

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> List for Option<$list> {}
    };
}

list!([T: Element] Vec<T>, T, |list, out| out.list(list, T::encode), identity, identity);
list!([T: Element + Ord] BTreeSet<T>, T, |set, out| out.list(set, T::encode), identity, identity);
list!(
    [T: Element + Eq + Hash, S: BuildHasher + Default + Send + 'static] HashSet<T, S>,
    T,
    |set, out| encode_sorted(set.iter(), out),
    identity,
    identity
);
list!(
    [V: PropertyType] BTreeMap<String, V>,
    MapEntry<V>,
    |map, out| encode_map(map.iter(), out),
    MapEntry::of_pair,
    MapEntry::into_pair
);
list!(
    [V: PropertyType, S: BuildHasher + Default + Send + 'static] HashMap<String, V, S>,
    MapEntry<V>,
    |map, out| encode_map(BTreeMap::from_iter(map).into_iter(), out),
    MapEntry::of_pair,
    MapEntry::into_pair
);

/// Writes equal sets as equal bytes, whatever order their elements come in.
fn encode_sorted<'a, T: Element>(
    elements: impl Iterator<Item = &'a T>,
    out: Encoder<'_>,
) -> Result<()> {
    let literals = elements.map(|element| Literal::new(|out| element.encode(out)));
    let mut literals = literals.collect::<Result<Vec<_>>>()?;
    literals.sort_unstable_by(|a, b| a.get().payload().cmp(b.get().payload()));
    out.list(literals, |literal, out| {
        out.copy(literal.get());
        Ok(())
    })
}

fn encode_map<'a, V: PropertyType>(
    pairs: impl Iterator<Item = (&'a String, &'a V)>,
    out: Encoder<'_>,
) -> Result<()> {
    out.list(pairs, |(key, value), out| out.entity(|out| encode_pair(key, value, out)))
}

fn encode_pair<V: PropertyType>(key: &String, value: &V, out: &mut RecordWriter<'_>) -> Result<()> {
    out.field::<AsIs<String>>("key", false, key)?;
    out.field::<AsIs<V>>("value", false, value)
}

/// An element of a stored map: a nested entity with an unindexed `key` and `value`. As a value,
/// and not a property's name, a key can be any text.
#[derive(Debug)]
pub struct MapEntry<V> {
    key: String,
    value: V,
}

impl<V> MapEntry<V> {
    fn of_pair((key, value): (String, V)) -> Self {
        Self { key, value }
    }

    fn into_pair(self) -> (String, V) {
        (self.key, self.value)
    }
}

impl<V: PropertyType> Fields for MapEntry<V> {
    fn declare(declared: &mut Declarer) {
        declared.map_entry();
        declared.field::<AsIs<String>>("key", false, false, &[], None);
        declared.field::<AsIs<V>>("value", false, false, &[], None);
    }

    fn prepare(&mut self, context: &mut WriteContext<'_>) -> Result<()> {
        context.normalize::<AsIs<V>>("value", &mut self.value)
    }

    fn encode(&self, out: &mut RecordWriter<'_>) -> Result<()> {
        encode_pair(&self.key, &self.value, out)
    }

    fn decode(fields: &mut FieldReader<'_>) -> Result<Self> {
        let key = fields.field::<AsIs<String>>("key", None)?;
        Ok(Self { key, value: fields.field::<AsIs<V>>("value", None)? })
    }
}

nested!(MapEntry<V>, V: PropertyType);
