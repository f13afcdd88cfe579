//! What the locals may hold at one point of the program, and how expressions reach into them.
//!
//! A *place* is a set of values. Each `Reference` in it is a location that can be written. Anything
//! else is a temporary, or is somewhere that the scan does not see.

use std::rc::Rc;

use proc_macro2::Span;
use syn::{Expr, Member, UnOp};

use super::Scanner;
use super::guess::is_wrong_if_list;
use super::reason::Cause;
use super::value::{Value, Values, unknown};
use crate::program::name_of;

/// The locals of every function that is under way.
#[derive(Clone, Default)]
pub(super) struct Memory {
    /// In the order of their ids.
    pub(super) slots: Vec<Slot>,
    /// Whether control has left by `return`, `break` or `continue`.
    pub(super) is_unreachable: bool,
}

#[derive(Clone)]
pub(super) struct Slot {
    pub(super) id: usize,
    /// Shared, because each branch copies the memory and changes little of it.
    pub(super) values: Rc<Values>,
    pub(super) is_mutable: bool,
}

/// A slot, or a part of what it holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub(super) slot: usize,
    path: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Field(String),
    /// Any one element of a list.
    Element,
}

impl Step {
    pub(super) fn of(member: &Member) -> Self {
        Self::Field(field_name(member))
    }
}

pub(super) fn field_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name_of(name),
        Member::Unnamed(position) => position.index.to_string(),
    }
}

/// The place that is the whole of a slot.
pub(super) fn place_of_slot(slot: usize) -> Values {
    Value::Reference(Location { slot, path: Vec::new() }).into_set()
}

impl Memory {
    fn position(&self, id: usize) -> Option<usize> {
        self.slots.binary_search_by_key(&id, |slot| slot.id).ok()
    }

    pub(super) fn slot(&self, id: usize) -> Option<&Slot> {
        Some(&self.slots[self.position(id)?])
    }

    pub(super) fn is_mutable(&self, id: usize) -> bool {
        self.slot(id).is_some_and(|slot| slot.is_mutable)
    }

    /// Merges in the memory of another path that reaches this point.
    pub(super) fn join(&mut self, other: &Self) {
        if other.is_unreachable {
            return;
        }
        for (mine, theirs) in self.slots.iter_mut().zip(&other.slots) {
            if mine.id != theirs.id || Rc::ptr_eq(&mine.values, &theirs.values) {
                continue;
            }
            if self.is_unreachable {
                mine.values = theirs.values.clone();
            } else {
                Rc::make_mut(&mut mine.values).extend(theirs.values.iter().cloned());
            }
        }
        self.is_unreachable = false;
    }
}

impl Scanner<'_> {
    /// Makes a slot that lasts until the end of the current scope.
    pub(super) fn allocate(&mut self, values: Values, is_mutable: bool) -> usize {
        let id = self.slots_made;
        self.slots_made += 1;
        self.memory.slots.push(Slot { id, values: Rc::new(values), is_mutable });
        id
    }

    pub(super) fn add_local(&mut self, name: String, values: Values, is_mutable: bool) {
        let slot = self.allocate(values, is_mutable);
        self.frame.locals.push((name, slot));
    }

    pub(super) fn local(&self, name: &str) -> Option<usize> {
        self.frame.locals.iter().rev().find(|(local, _)| local == name).map(|(_, slot)| *slot)
    }

    /// The slot of the local that a path names.
    pub(super) fn local_at(&self, path: &syn::ExprPath) -> Option<usize> {
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?;
        self.local(&name.to_string())
    }

    /// Runs code, and then forgets the locals that it declared.
    pub(super) fn scoped(&mut self, run: impl FnOnce(&mut Self) -> Values) -> Values {
        let outer_locals = self.frame.locals.len();
        let first_slot = self.slots_made;
        let mut result = run(self);
        // Rust keeps some temporaries alive for a reference that outlasts their block.
        let is_dangling =
            |value: &Value| matches!(value, Value::Reference(to) if to.slot >= first_slot);
        if result.iter().any(is_dangling) {
            result = self.read(result);
        }
        self.frame.locals.truncate(outer_locals);
        let outer_slots = self.memory.slots.partition_point(|slot| slot.id < first_slot);
        self.memory.slots.truncate(outer_slots);
        result
    }

    /// The place that an assignment to this expression writes.
    pub(super) fn locate(&mut self, expression: &Expr) -> Option<Values> {
        Some(match expression {
            Expr::Path(path) => place_of_slot(self.local_at(path)?),
            Expr::Paren(inner) => return self.locate(&inner.expr),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => self.borrow(&unary.expr),
            Expr::Field(field) => {
                let base = self.borrow(&field.base);
                self.step(&base, &Step::of(&field.member), field.dot_token.span)
            }
            Expr::Index(index) => {
                let base = self.borrow(&index.expr);
                let position = self.evaluate(&index.index);
                let span = index.bracket_token.span.open();
                self.escape(&position, &Cause::Stored, span);
                self.step(&base, &Step::Element, span)
            }
            _ => return None,
        })
    }

    /// The place that a method, a field or a `&mut` reaches through this expression: if it holds a
    /// reference, the place that is referred to.
    pub(super) fn borrow(&mut self, expression: &Expr) -> Values {
        let Some(place) = self.locate(expression) else { return self.evaluate(expression) };
        let mut borrowed = Values::new();
        for value in place {
            let Value::Reference(location) = &value else {
                borrowed.insert(value);
                continue;
            };
            let mut is_here = false;
            for content in self.load(location) {
                // Something unknown may itself be a reference, to anywhere.
                if matches!(content, Value::Reference(_) | Value::Unknown | Value::Instance(_)) {
                    borrowed.insert(content);
                } else {
                    is_here = true;
                }
            }
            if is_here {
                borrowed.insert(value);
            }
        }
        borrowed
    }

    /// Gives the temporaries in a place a slot, so that changes to them are kept.
    pub(super) fn pinned(&mut self, place: Values) -> Values {
        let (mut pinned, temporaries): (Values, Values) = place.into_iter().partition(|value| {
            matches!(value, Value::Reference(_) | Value::Unknown | Value::Instance(_))
        });
        if !temporaries.is_empty() {
            pinned.extend(place_of_slot(self.allocate(temporaries, true)));
        }
        pinned
    }

    /// A field or an element of each value. That of a reference is a reference.
    pub(super) fn step(&mut self, values: &Values, step: &Step, span: Span) -> Values {
        let mut result = Values::new();
        for value in values {
            if let Value::Reference(location) = value {
                let contents = self.load(location);
                if contents.iter().all(|content| self.has_part(content, step)) {
                    let mut inner = location.clone();
                    inner.path.push(step.clone());
                    result.insert(Value::Reference(inner));
                    continue;
                }
            }
            let is_wrong_guess = *step == Step::Element && is_wrong_if_list(value);
            if !self.has_part(value, step) && !is_wrong_guess {
                self.escape_one(value, &Cause::Stored, span);
            }
            result.extend(self.part(value, step));
        }
        result
    }

    fn has_part(&self, value: &Value, step: &Step) -> bool {
        match (value, step) {
            (Value::Record(record), Step::Field(name)) => {
                let is_declared = |ty| self.field_type(ty, name).is_some();
                record.fields.contains_key(name) || record.ty.as_ref().is_some_and(is_declared)
            }
            (Value::List(_), Step::Element) | (Value::Unknown | Value::Instance(_), _) => true,
            _ => false,
        }
    }

    fn part(&self, value: &Value, step: &Step) -> Values {
        match (value, step) {
            (Value::List(list), Step::Element) => list.elements().cloned().collect(),
            (Value::Record(record), Step::Field(name))
                if let Some(field) = record.fields.get(name) =>
            {
                field.clone()
            }
            (_, Step::Field(name)) => self.unknown_field(value, name),
            _ => unknown(),
        }
    }

    pub(super) fn load(&self, location: &Location) -> Values {
        let Some(slot) = self.memory.slot(location.slot) else { return unknown() };
        let mut values = Values::clone(&slot.values);
        for step in &location.path {
            values = values.iter().flat_map(|value| self.part(value, step)).collect();
        }
        values
    }

    /// What a place holds, which may be a reference.
    pub(super) fn contents(&self, place: Values) -> Values {
        if !place.iter().any(|value| matches!(value, Value::Reference(_))) {
            return place;
        }
        let mut contents = Values::new();
        for value in place {
            match value {
                Value::Reference(location) => contents.append(&mut self.load(&location)),
                other => {
                    contents.insert(other);
                }
            }
        }
        contents
    }

    /// The values, with each reference replaced by what it leads to.
    pub(super) fn read(&self, mut values: Values) -> Values {
        // Source that does not compile can make references go round in a circle.
        const MAX_REFERENCES: usize = 8;
        for _ in 0..MAX_REFERENCES {
            if !values.iter().any(|value| matches!(value, Value::Reference(_))) {
                return values;
            }
            values = self.contents(values);
        }
        unknown()
    }

    pub(super) fn assign(&mut self, target: &Expr, values: Values, span: Span) {
        match (self.locate(target), target) {
            (Some(place), _) => self.store(&place, values, span),
            (None, Expr::Tuple(tuple))
                if !tuple.elems.iter().any(|it| matches!(it, Expr::Range(_))) =>
            {
                for (position, part) in tuple.elems.iter().enumerate() {
                    let field = self.step(&values, &Step::Field(position.to_string()), span);
                    self.assign(part, field, span);
                }
            }
            (None, Expr::Infer(_)) => {}
            // A static, or a pattern that may assign to any local in it.
            (None, _) => {
                self.escape(&values, &Cause::Stored, span);
                self.escape_mentioned(target, span);
            }
        }
    }

    /// Writes to a place. If that may be one of several locations, each may also keep what it had.
    pub(super) fn store(&mut self, place: &Values, values: Values, span: Span) {
        for target in place {
            if let Value::Reference(location) = target
                && let Some(position) = self.memory.position(location.slot)
            {
                let old = self.memory.slots[position].values.clone();
                let new = self.updated(&old, &location.path, &values, place.len() == 1, span);
                self.memory.slots[position].values = Rc::new(self.capped(new, span));
            } else {
                self.escape(&values, &Cause::Stored, span);
            }
        }
    }

    /// The `old` values, with `new` put at a path inside them.
    fn updated(
        &mut self,
        old: &Values,
        path: &[Step],
        new: &Values,
        replaces: bool,
        span: Span,
    ) -> Values {
        let Some((step, deeper)) = path.split_first() else {
            return if replaces { new.clone() } else { old | new };
        };
        let mut result = Values::new();
        for value in old {
            let mut changed = value.clone();
            match (&mut changed, step) {
                (Value::Record(record), Step::Field(name)) => {
                    let field = self.updated(&self.part(value, step), deeper, new, replaces, span);
                    record.fields.insert(name.clone(), field);
                }
                (Value::List(list), Step::Element) => {
                    let rest = (!list.rest.is_empty()).then_some(&mut list.rest);
                    for element in list.first.iter_mut().chain(rest) {
                        *element = self.updated(element, deeper, new, false, span);
                    }
                }
                _ => self.escape(new, &Cause::Stored, span),
            }
            result.insert(changed);
        }
        result
    }
}
