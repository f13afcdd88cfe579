//! What the types that the source spells out say of a value: whose methods it has, and which
//! model a type parameter stands for.

use proc_macro2::Span;
use syn::{PathSegment, Type};

use super::Scanner;
use super::calls::Callee;
use super::reason::Cause;
use super::value::{KnownType, Model, Record, Value, Values, unknown};
use crate::program::{
    BUILDER_TYPES, Definition, first_type_argument, name_of, segments, type_path,
    without_references,
};

/// Where a type is written.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Context {
    pub(super) body: usize,
    /// The model of each type parameter for which that is known.
    models: Vec<(String, usize)>,
}

impl Context {
    pub(super) fn of(body: usize) -> Self {
        Self { body, models: Vec::new() }
    }

    pub(super) fn has_models(&self) -> bool {
        !self.models.is_empty()
    }
}

const GENERIC: KnownType = KnownType { definition: Definition::Generic, argument: None };

impl KnownType {
    pub(super) fn model(&self) -> Model {
        match self.definition {
            Definition::Model(model) => Some(model),
            _ => None,
        }
    }

    /// Any value of the type. Only the program's own types are worth knowing.
    pub(super) fn instance(self) -> Value {
        match self.definition {
            Definition::Model(_) | Definition::Type(_) => Value::Instance(self),
            _ => Value::Unknown,
        }
    }
}

impl Value {
    /// Learns the `Item` of its `Repository<Item>` from the type that it is declared with. It gives
    /// `false` if it is not of that type.
    pub(super) fn take_argument_of(&mut self, declared: &KnownType) -> bool {
        match self {
            Self::Instance(ty) | Self::Record(Record { ty: Some(ty), .. })
                if ty.definition == declared.definition =>
            {
                ty.argument = declared.argument.or(ty.argument);
                true
            }
            _ => false,
        }
    }
}

pub(super) fn is_builder_type(definition: &Definition) -> bool {
    matches!(definition, Definition::Foreign(name) if BUILDER_TYPES.contains(&name.as_str()))
}

/// Whether it is one of the types that the scan takes for what they hold.
pub(super) fn is_wrapper(definition: &Definition) -> bool {
    matches!(definition, Definition::Foreign(name) if ["Box", "Rc", "Arc", "Pin"].contains(&name.as_str()))
}

impl Scanner<'_> {
    pub(super) fn type_of(&self, context: &Context, ty: &Type) -> KnownType {
        match without_references(ty) {
            Type::Path(path) if path.qself.is_none() => {
                self.type_at(context, path.path.segments.iter())
            }
            _ => GENERIC,
        }
    }

    pub(super) fn type_at<'a>(
        &self,
        context: &Context,
        path: impl Iterator<Item = &'a PathSegment> + Clone,
    ) -> KnownType {
        let code = &self.program.bodies[context.body];
        let names: Vec<_> = path.clone().map(|segment| name_of(&segment.ident)).collect();
        let Some(first) = names.first() else { return GENERIC };
        if code.has_generic(first) {
            return match context.models.iter().find(|(name, _)| name == first) {
                Some((_, model)) if names.len() == 1 => {
                    KnownType { definition: Definition::Model(*model), argument: None }
                }
                _ => GENERIC,
            };
        }
        if first == "Self" {
            return match &code.owner.ty {
                Some(owner) if names.len() == 1 => self.type_of(context, owner),
                _ => GENERIC,
            };
        }
        let argument = path.last().and_then(first_type_argument);
        let argument = argument.map(|ty| self.type_of(context, ty));
        KnownType {
            definition: self.program.resolve(code.scope, &names),
            argument: argument.and_then(|ty| ty.model()),
        }
    }

    /// Each thing that a path may name, where `type_at` gives up on a choice between types.
    pub(super) fn alternatives_at<'a>(
        &self,
        path: impl Iterator<Item = &'a PathSegment> + Clone,
    ) -> Vec<KnownType> {
        let context = &self.frame.context;
        let names: Vec<_> = path.clone().map(|segment| name_of(&segment.ident)).collect();
        if names.first().is_none_or(|first| self.is_type_parameter(first) || first == "Self") {
            return vec![self.type_at(context, path)];
        }
        let argument = path.last().and_then(first_type_argument);
        let argument = argument.and_then(|ty| self.type_of(context, ty).model());
        let definitions = self.program.resolve_all(self.scope(), &names).into_iter();
        definitions.map(|definition| KnownType { definition, argument }).collect()
    }

    pub(super) fn is_type_parameter(&self, name: &str) -> bool {
        self.program.bodies[self.frame.context.body].has_generic(name)
    }

    /// Works out the models that a body's type parameters stand for in one call.
    pub(super) fn context_of_call(
        &self,
        body: usize,
        callee: &Callee,
        arguments: &[Values],
    ) -> Context {
        let code = &self.program.bodies[body];
        let mut context = Context::of(body);
        if !code.is_generic() {
            return context;
        }
        for (name, model) in code.generics.iter().zip(&callee.type_arguments) {
            context.models.extend(model.map(|model| (name.clone(), model)));
        }
        if let (Some(ty), Some(owner)) = (&code.owner.ty, &callee.owner) {
            self.infer(&mut context, ty, &Value::Instance(owner.clone()).into_set());
        }
        let receiver = code.receiver.and(code.owner.ty.as_ref());
        let types = receiver.into_iter().chain(code.parameters.iter().map(|(_, ty)| ty));
        for (ty, argument) in types.zip(arguments) {
            self.infer(&mut context, ty, &self.read(argument.clone()));
        }
        context
    }

    /// Learns a type parameter from values of the type `M`, or of a type such as `Query<M>`.
    fn infer(&self, context: &mut Context, ty: &Type, values: &Values) {
        let Type::Path(path) = without_references(ty) else { return };
        let argument = path.path.segments.last().and_then(first_type_argument);
        let mut models = values.iter().map(|value| match argument {
            Some(_)
                if value.is_part() && !is_builder_type(&self.type_of(context, ty).definition) =>
            {
                None
            }
            Some(_) => value.model(),
            None => value.known_type()?.model(),
        });
        let Some(Some(model)) = models.next() else { return };
        if models.all(|other| other == Some(model))
            && let Some([name]) = type_path(argument.unwrap_or(without_references(ty))).as_deref()
            && self.program.bodies[context.body].has_generic(name)
        {
            context.models.push((name.clone(), model));
        }
    }

    /// The values of something that is declared with this type.
    pub(super) fn declared(&mut self, values: Values, ty: &Type, span: Span) -> Values {
        let known = self.type_of(&self.frame.context, ty);
        let instance = known.clone().instance();
        let mut result = Values::new();
        for value in values {
            match value {
                Value::Conversion(source) if is_builder_type(&known.definition) => {
                    result.extend(self.convert(&source, Some(&known), span));
                }
                Value::Conversion(source)
                    if known.definition != Definition::Generic && !self.program.is_carrier(ty) =>
                {
                    self.escape_one(&source, &Cause::Stored, span);
                    result.insert(instance.clone());
                }
                value if instance == Value::Unknown => {
                    result.insert(value);
                }
                value => {
                    result.insert(self.as_instance_of(value, &known, span));
                }
            }
        }
        result
    }

    /// A value that is declared with one of the program's own types.
    fn as_instance_of(&mut self, mut value: Value, known: &KnownType, span: Span) -> Value {
        if value.take_argument_of(known) || matches!(value, Value::Reference(_)) {
            return value;
        }
        // It has been converted or dereferenced on the way.
        self.escape_one(&value, &Cause::Stored, span);
        known.clone().instance()
    }

    pub(super) fn field_type(&self, owner: &KnownType, name: &str) -> Option<&Type> {
        let Definition::Type(id) = owner.definition else { return None };
        self.program.types[id].fields.iter().find(|(field, _)| field == name).map(|(_, ty)| ty)
    }

    /// A field of which nothing is known but its declaration.
    pub(super) fn unknown_field(&self, value: &Value, name: &str) -> Values {
        let declared = value.known_type().and_then(|owner| self.type_of_field(owner, name));
        declared.map_or_else(unknown, |ty| ty.instance().into_set())
    }

    pub(super) fn type_of_field(&self, owner: &KnownType, name: &str) -> Option<KnownType> {
        let &KnownType { definition: Definition::Type(id), argument } = owner else { return None };
        let Type::Path(field) = without_references(self.field_type(owner, name)?) else {
            return None;
        };
        let declared = &self.program.types[id];
        let definition_of =
            |path: Vec<String>| match declared.generics.iter().position(|it| *it == path[0]) {
                Some(0) if path.len() == 1 => {
                    argument.map_or(Definition::Generic, Definition::Model)
                }
                Some(_) => Definition::Generic,
                None => self.program.resolve(declared.scope, &path),
            };
        let inner = field.path.segments.last().and_then(first_type_argument).and_then(type_path);
        let argument = match inner.map(definition_of) {
            Some(Definition::Model(model)) => Some(model),
            _ => None,
        };
        Some(KnownType { definition: definition_of(segments(&field.path)), argument })
    }
}
