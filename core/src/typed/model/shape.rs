//! A fingerprint of what a serde type expects: its fields, its variants and their types.
//!
//! When it changes, `open` reads every stored entity. A type says what it expects only while it
//! is being deserialized, so this deserializes it once for each of its parts. Each run follows a
//! path of fields and variants, notes what is asked for at the end, and fails on purpose.
//!
//! It sees nothing inside a type that buffers its input, as an untagged enum does. Changes there
//! are left to the sample of entities that every `open` tries.

use std::any::type_name;

use foldhash::HashSet;
use serde::de::value::{Error, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::values::Result;

pub(super) fn shape_of<T: DeserializeOwned>() -> u64 {
    let mut description = String::new();
    let mut explored = HashSet::default();
    let mut paths = vec![Vec::new()];
    while let Some(path) = paths.pop() {
        let mut part = Part::default();
        T::deserialize(Probe { path: &path, part: &mut part }).ok();
        description += &part.description;
        description.push(';');
        // A type that holds itself is explored once.
        if explored.insert(part.visitor) {
            paths.extend((0..part.children).map(|child| [&path[..], &[child]].concat()));
        }
    }
    xxh3_64(description.as_bytes())
}

/// What was asked for at the end of a path.
#[derive(Default)]
struct Part {
    description: String,
    /// The type that asked. It only tells parts apart, and is no part of the fingerprint.
    visitor: &'static str,
    children: usize,
}

/// Input that leads a type along a path. Each step is the number of a field, a variant or an
/// element.
struct Probe<'a> {
    path: &'a [usize],
    part: &'a mut Part,
}

impl<'a> Probe<'a> {
    /// Notes what is asked for here, and ends the run.
    fn note<V>(self, description: String, children: usize) -> Error {
        *self.part = Part { description, visitor: type_name::<V>(), children };
        Error::custom("the end of the path")
    }

    /// Takes the next step or, at the end of the path, notes what is asked for.
    fn step<V>(self, description: String, children: usize) -> Result<(usize, Self), Error> {
        match self.path.split_first() {
            Some((child, path)) => Ok((*child, Probe { path, part: self.part })),
            None => Err(self.note::<V>(description, children)),
        }
    }
}

macro_rules! leaves {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(self.note::<V>(stringify!($method).to_owned(), 0))
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    leaves! {
        deserialize_any deserialize_bool deserialize_char deserialize_str deserialize_string
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64 deserialize_bytes deserialize_byte_buf deserialize_unit
        deserialize_identifier deserialize_ignored_any
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (_, probe) = self.step::<V>("option".to_owned(), 1)?;
        visitor.visit_some(probe)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (_, probe) = self.step::<V>("newtype".to_owned(), 1)?;
        visitor.visit_newtype_struct(probe)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (_, probe) = self.step::<V>("list".to_owned(), 1)?;
        visitor.visit_seq(Elements { skipped: 0, probe: Some(probe) })
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (skipped, probe) = self.step::<V>(format!("tuple of {length}"), length)?;
        visitor.visit_seq(Elements { skipped, probe: Some(probe) })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (_, probe) = self.step::<V>("map".to_owned(), 1)?;
        visitor.visit_map(Named { name: "", probe: Some(probe) })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (field, probe) = self.step::<V>(format!("struct of {fields:?}"), fields.len())?;
        visitor.visit_map(Named { name: fields.get(field).unwrap_or(&""), probe: Some(probe) })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (variant, probe) = self.step::<V>(format!("enum of {variants:?}"), variants.len())?;
        visitor.visit_enum(Named { name: variants.get(variant).unwrap_or(&""), probe: Some(probe) })
    }
}

/// A sequence with the probe at one place. Only numbers and strings can be stepped over to reach
/// it.
struct Elements<'a> {
    skipped: usize,
    probe: Option<Probe<'a>>,
}

impl<'de> SeqAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        if self.skipped > 0 {
            self.skipped -= 1;
            return seed.deserialize(Filler).map(Some);
        }
        self.probe.take().map(|probe| seed.deserialize(probe)).transpose()
    }
}

/// A value for an element that is not the one being probed.
struct Filler;

impl<'de> Deserializer<'de> for Filler {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u8(1)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str("")
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// One field or one variant, with the probe as its value.
struct Named<'a> {
    name: &'static str,
    probe: Option<Probe<'a>>,
}

impl<'a> Named<'a> {
    fn take_probe(&mut self) -> Result<Probe<'a>, Error> {
        self.probe.take().ok_or_else(|| Error::custom("there is only one value"))
    }
}

impl<'de> MapAccess<'de> for Named<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        if self.probe.is_none() {
            return Ok(None);
        }
        seed.deserialize(StrDeserializer::new(self.name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.take_probe()?)
    }
}

impl<'de, 'a> EnumAccess<'de> for Named<'a> {
    type Error = Error;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        mut self,
        seed: S,
    ) -> Result<(S::Value, Probe<'a>), Error> {
        let variant = seed.deserialize(StrDeserializer::new(self.name))?;
        Ok((variant, self.take_probe()?))
    }
}

impl<'de> VariantAccess<'de> for Probe<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Err(self.note::<()>("unit".to_owned(), 0))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The shape of a type `Outer`, which holds these definitions of `Inner`.
    macro_rules! shape {
        ($($inner:tt)*) => {{
            #[derive(serde::Deserialize)]
            #[expect(dead_code)]
            $($inner)*

            #[derive(serde::Deserialize)]
            #[expect(dead_code)]
            struct Outer {
                first: String,
                next: Option<Box<Outer>>,
                deep: BTreeMap<String, Vec<(u8, Inner)>>,
            }
            shape_of::<Outer>()
        }};
    }

    #[test]
    fn every_change_of_a_field_or_a_variant_shows_at_any_depth() {
        let shapes = [
            shape!(
                struct Inner {
                    a: i64,
                }
            ),
            shape!(
                struct Inner {
                    a: u8,
                }
            ),
            shape!(
                struct Inner {
                    b: i64,
                }
            ),
            shape!(
                struct Inner {
                    a: Option<i64>,
                }
            ),
            shape!(
                struct Inner {
                    a: i64,
                    b: String,
                }
            ),
            shape!(
                struct Inner {
                    a: i64,
                    b: Option<String>,
                }
            ),
            shape!(
                enum Inner {
                    A(i64),
                    B,
                }
            ),
            shape!(
                enum Inner {
                    A(i64),
                }
            ),
            shape!(
                enum Inner {
                    A(i64),
                    B { x: bool },
                }
            ),
            shape!(
                enum Inner {
                    A(i64),
                    B { x: String },
                }
            ),
        ];
        assert_eq!(HashSet::from_iter(shapes).len(), shapes.len());
        assert_eq!(
            shape!(
                struct Inner {
                    a: i64,
                }
            ),
            shapes[0]
        );
    }
}
