//! Making one of the program's structs. Its fields are followed if the scan sees every use of them.

use std::collections::BTreeMap;

use proc_macro2::Span;

use super::Scanner;
use super::calls::Callee;
use super::reason::Cause;
use super::value::{KnownType, Record, Value, is_unknown, none};
use crate::program::{Definition, type_path};

/// The methods that can reach a struct's fields with no call to see. The language calls most of
/// them, and a `Vec`, an `Option` or a derive calls `clone`.
const IMPLICIT_METHODS: [&str; 5] = ["drop", "into_future", "deref", "deref_mut", "clone"];

impl Scanner<'_> {
    pub(super) fn new_struct(&mut self, mut record: Record, span: Span) -> Value {
        record.fields.retain(|_, field| !is_unknown(field));
        self.apply_field_types(&mut record);
        let ty = record.ty.clone();
        let cause = match &ty {
            Some(ty @ KnownType { definition: Definition::Type(id), .. }) => {
                match self.implicit_method(ty, *id, span) {
                    Some(name) => Cause::ImplicitMethod(name),
                    None => return Value::Record(record),
                }
            }
            _ => Cause::Stored,
        };
        self.escape_one(&Value::Record(record), &cause, span);
        ty.map_or(Value::Unknown, KnownType::instance)
    }

    /// `Repository::new(..)` names no model, but the type of the field that it is put in may.
    fn apply_field_types(&self, record: &mut Record) {
        let Some(owner) = &record.ty else { return };
        for (name, values) in &mut record.fields {
            let Some(declared) = self.type_of_field(owner, name) else { continue };
            for mut value in std::mem::take(values) {
                value.take_argument_of(&declared);
                values.insert(value);
            }
        }
    }

    /// The name of a method of this struct that could use or change a query unseen.
    fn implicit_method(&mut self, ty: &KnownType, id: usize, span: Span) -> Option<&'static str> {
        let program = self.program;
        for name in IMPLICIT_METHODS {
            for &body in program.bodies_named(name) {
                if !program.bodies[body].belongs_to(&ty.definition) {
                    continue;
                }
                let is_harmless = name == "clone" && self.only_copies(body, ty, id, span);
                if !is_harmless {
                    return Some(name);
                }
            }
        }
        None
    }

    /// Whether a hand-written `clone` does what the derive would, to each field that may hold a
    /// query. It is tried on a struct whose fields all differ.
    fn only_copies(&mut self, clone: usize, ty: &KnownType, id: usize, span: Span) -> bool {
        // `clone` is being run already, and is making its copy.
        if self.stack.contains(&clone) {
            return true;
        }
        let declared = &self.program.types[id].fields;
        let sample = |name: &String| Value::Property(None, name.clone()).into_set();
        let fields = declared.iter().map(|(name, _)| (name.clone(), sample(name))).collect();
        let original = Value::Record(Record { ty: Some(ty.clone()), fields });
        let copies = self.call_body(clone, &Callee::default(), vec![original.into_set()], span);
        copies.iter().all(|copy| {
            let Value::Record(copy) = copy else { return false };
            declared.iter().all(|(name, field_type)| match copy.fields.get(name) {
                Some(values) => *values == sample(name),
                None => !self.program.is_carrier(field_type),
            })
        })
    }

    pub(super) fn derives_default(&self, ty: &KnownType) -> bool {
        matches!(ty.definition, Definition::Type(id) if self.program.types[id].derives_default)
    }

    /// A struct as its derived `default` makes it, with its vectors and options empty.
    pub(super) fn default_struct(&mut self, ty: &KnownType, span: Span) -> Value {
        let Definition::Type(id) = ty.definition else { return Value::Unknown };
        let mut record = Record { ty: Some(ty.clone()), fields: BTreeMap::new() };
        for (name, field) in &self.program.types[id].fields {
            let path = type_path(field).unwrap_or_default();
            if path == ["Vec"] || path == ["Option"] {
                record.fields.insert(name.clone(), none());
            }
        }
        self.new_struct(record, span)
    }
}
