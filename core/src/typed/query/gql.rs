//! From a GQL statement to a [`Query`], and from its literals to the declared types.

use std::sync::Arc;

use super::{Query, Request};
use crate::catalogue::{Declaration, Declarations, Form, nearest_f32};
use crate::database::Handle;
use crate::planning::{Aggregate, Condition, Gql, Spec};
use crate::typed::{Contents, Key};
use crate::values::{Dynamic, Error, Literal, Result, Type, Value};

impl Gql {
    /// A `SELECT *` as a query for a model, or for [`Dynamic`] entities.
    pub fn entities<M: Contents>(&self) -> Query<M> {
        let query = Query::of(Request { schema: M::schema(), ..self.request() });
        let (spec, kind) = (&query.request.spec, M::schema().map(|schema| schema.kind));
        if self.is_aggregate() || self.is_keys_only() || !spec.projection.is_empty() {
            query.refuse(Error::invalid(
                "only `SELECT *` returns entities; use `rows` or `aggregate`",
            ))
        } else if let Some(kind) = kind.filter(|kind| spec.kind.as_deref() != Some(kind)) {
            query.refuse(Error::invalid(format!("the model needs a statement with `FROM {kind}`")))
        } else {
            query
        }
    }

    /// Any `SELECT` as a query for keys with the selected properties. For an aggregate, these are
    /// the results that it is over.
    pub fn rows(&self) -> Query<Dynamic, (Key<Dynamic>, Dynamic)> {
        let query = Query::<Dynamic>::of(self.request());
        if self.is_keys_only() || !query.request.spec.projection.is_empty() {
            return query.returning(|plan, found| {
                let mut properties = Dynamic::new();
                for name in &plan.spec.projection {
                    properties.set(&**name, Value::decode(plan.projected(found, name)?.get())?);
                }
                Ok((found.key().into(), properties))
            });
        }
        let mut whole = query.returning(|_, found| {
            crate::Entity::decode(found.key(), &found.stored()?).map(crate::Entity::into_parts)
        });
        whole.output.needs_entity = true;
        whole
    }

    /// The value of each `COUNT`, `SUM` and `AVG`, under its alias or `property_1` and so on.
    pub async fn aggregate(&self, db: &Handle) -> Result<Dynamic> {
        if !self.is_aggregate() {
            return Err(Error::invalid("the statement has no COUNT, SUM or AVG"));
        }
        let (mut names, mut needed) = (Vec::new(), 0);
        for (_, aggregate) in self.aggregates() {
            let mut most = u64::MAX;
            match aggregate {
                Aggregate::Count { up_to } => most = up_to.unwrap_or(most),
                Aggregate::Sum(name) | Aggregate::Average(name) => names.push(name.as_str()),
            }
            needed = needed.max(usize::try_from(most).unwrap_or(usize::MAX));
        }
        let mut request = self.request();
        request.window.limit = Some(request.window.limit.map_or(needed, |limit| limit.min(needed)));
        let (count, totals) = request.totals(db, &names).await?;
        let (mut totals, mut result) = (totals.into_iter(), Dynamic::new());
        for (alias, aggregate) in self.aggregates() {
            let value = match aggregate {
                Aggregate::Count { up_to } => {
                    count.min(up_to.unwrap_or(count)).cast_signed().into()
                }
                Aggregate::Sum(_) => totals.next().unwrap_or_default().value(),
                Aggregate::Average(_) => totals.next().unwrap_or_default().average().into(),
            };
            result.set(alias, value);
        }
        Ok(result)
    }

    fn request(&self) -> Request {
        match self.resolve("") {
            Ok((spec, window)) => {
                let statement = Some(Arc::new(self.clone()));
                Request { spec: Arc::new(spec), window, statement, ..Request::default() }
            }
            Err(error) => Request { mistake: Some(error), ..Request::default() },
        }
    }
}

impl Spec {
    /// Puts the bare keys of the statement that it began as in `namespace`.
    pub(crate) fn place_bare_keys(&mut self, statement: &Gql, namespace: &str) -> Result<()> {
        let (placed, _) = statement.resolve(namespace)?;
        if placed.ancestor.is_some() {
            self.ancestor = placed.ancestor;
        }
        for (condition, placed) in self.conditions.iter_mut().zip(placed.conditions) {
            *condition = placed;
        }
        Ok(())
    }

    /// Converts each operand to its property's declared type, or refuses it.
    pub(crate) fn convert(&mut self, declarations: Declarations<'_>) -> Result<()> {
        let mut conditions: Vec<_> = self.conditions.iter_mut().collect();
        while let Some(condition) = conditions.pop() {
            match condition {
                Condition::All(parts) | Condition::Any(parts) => conditions.extend(parts),
                Condition::Test(name, test) => {
                    let Some(declared) = declarations.get(name) else { continue };
                    for operand in test.operands_mut() {
                        convert(operand, declared).map_err(|error| error.in_property(name))?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn convert(operand: &mut Literal, declared: &Declaration) -> Result<()> {
    if operand.get().ty() != declared.ty {
        convert_type(operand, declared)?;
    }
    if operand.get().ty() == Type::Float && declared.is_f32() {
        *operand = Value::Float(nearest_f32(operand.get().float()?)).to_literal()?;
    }
    Ok(())
}

fn convert_type(operand: &mut Literal, declared: &Declaration) -> Result<()> {
    // Beyond this, a float and an integer that look alike may differ.
    let exact = |number: f64| number.abs() <= 2f64.powi(53) && number.fract() == 0.0;
    let converted = match (Value::decode(operand.get())?, declared.ty) {
        (Value::Null, _) if declared.form == Form::Optional => Some(Value::Null),
        (Value::Integer(number), Type::Float) => {
            (number.unsigned_abs() <= 1 << 53).then_some(Value::Float(number as f64))
        }
        (Value::Float(number), Type::Integer) => {
            exact(number).then_some(Value::Integer(number as i64))
        }
        (Value::String(text), Type::Bytes) => Some(Value::Bytes(text.into_bytes())),
        (Value::String(text), Type::Timestamp) => {
            crate::values::parse_time(&text).ok().map(|(micros, _)| Value::Timestamp(micros))
        }
        _ => None,
    };
    let refused = || Error::invalid(format!("it is {declared}, and {operand:?} is not one"));
    *operand = converted.ok_or_else(refused)?.to_literal()?;
    Ok(())
}
