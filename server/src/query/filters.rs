//! From the protocol's filters to the store's.

use std::collections::BTreeSet;

use kinstore::database::{AnyFilter, Operator};
use kinstore::{AnyKey, Value, limits};
use prost::Message;

use super::{KEY, name_of, too_many_terms};
use crate::failure::{Failure, Result};
use crate::partition::Partition;
use crate::proto;
use crate::proto::filter::FilterType;
use crate::proto::value::ValueType;
use crate::proto::{composite_filter, property_filter};

/// What the filters of one query have come to so far.
pub(super) struct Filters<'a> {
    partition: &'a Partition,
    pub(super) ancestors: Vec<AnyKey>,
    /// The properties that have an inequality.
    pub(super) inequalities: BTreeSet<&'a str>,
    terms: usize,
}

impl<'a> Filters<'a> {
    pub(super) fn new(partition: &'a Partition) -> Self {
        Self { partition, ancestors: Vec::new(), inequalities: BTreeSet::new(), terms: 0 }
    }

    /// There is none if it only names an ancestor.
    pub(super) fn translate(&mut self, filter: &'a proto::Filter) -> Result<Option<AnyFilter>> {
        match &filter.filter_type {
            Some(FilterType::PropertyFilter(test)) => self.test(test),
            Some(FilterType::CompositeFilter(all))
                if all.op() == composite_filter::Operator::And =>
            {
                let parts = all
                    .filters
                    .iter()
                    .map(|part| self.translate(part))
                    .collect::<Result<Vec<_>>>()?;
                Ok(parts.into_iter().flatten().reduce(AnyFilter::and))
            }
            Some(FilterType::CompositeFilter(any))
                if any.op() == composite_filter::Operator::Or && !any.filters.is_empty() =>
            {
                self.any(&any.filters)
            }
            Some(FilterType::CompositeFilter(_)) => Err(Failure::invalid(
                "a composite filter is AND, or else OR of at least one filter",
            )),
            None => Ok(None),
        }
    }

    fn any(&mut self, filters: &'a [proto::Filter]) -> Result<Option<AnyFilter>> {
        let mut parts = Vec::new();
        let mut with_ancestor = 0;
        for filter in filters {
            let before = self.ancestors.len();
            parts.push(self.translate(filter)?);
            with_ancestor += usize::from(self.ancestors.len() > before);
        }
        if with_ancestor != 0 && with_ancestor != filters.len() {
            return Err(Failure::invalid(
                "every side of an OR has the same ancestor, or none has any",
            ));
        }
        // A side with no test lets everything through.
        let parts: Option<Vec<_>> = parts.into_iter().collect();
        Ok(parts.and_then(|parts| parts.into_iter().reduce(AnyFilter::or)))
    }

    fn test(&mut self, test: &'a proto::PropertyFilter) -> Result<Option<AnyFilter>> {
        use property_filter::Operator as Given;

        self.terms += 1;
        if self.terms > limits::QUERY_TERMS {
            return Err(too_many_terms());
        }
        let name = name_of(test.property.as_ref())?;
        let value = test.value.as_ref().ok_or_else(|| Failure::invalid("a filter has no value"))?;
        let value = self.partition.value(value)?;
        let operator = match test.op() {
            Given::Equal => Operator::Equal,
            Given::In => Operator::In,
            Given::NotEqual => Operator::NotEqual,
            Given::NotIn => Operator::NotIn,
            Given::LessThan => Operator::Less,
            Given::LessThanOrEqual => Operator::AtMost,
            Given::GreaterThan => Operator::Greater,
            Given::GreaterThanOrEqual => Operator::AtLeast,
            Given::HasAncestor
                if name == KEY
                    && let Value::Key(ancestor) = value =>
            {
                self.ancestors.push(ancestor);
                return Ok(None);
            }
            Given::HasAncestor => {
                return Err(Failure::invalid("HAS_ANCESTOR compares `__key__` with a key"));
            }
            Given::Unspecified => return Err(Failure::invalid("a filter has no operator")),
        };
        if !matches!(operator, Operator::Equal | Operator::In) {
            self.inequalities.insert(name);
        }
        Ok(Some(AnyFilter::new(name, operator, value)))
    }
}

/// A filter with the parts of each `AND` and `OR` sorted, and each list of values. A cursor belongs
/// to its filters in their order, and a client may give them in another for the next page.
pub(super) struct Ordered {
    pub(super) filter: proto::Filter,
    /// The bytes of each of its tests, by which it is sorted among its siblings.
    tests: Vec<Vec<u8>>,
}

impl Ordered {
    pub(super) fn new(mut filter: proto::Filter) -> Self {
        let mut tests = Vec::new();
        match &mut filter.filter_type {
            None => {}
            Some(FilterType::PropertyFilter(test)) => {
                let operand = test.value.as_mut().and_then(|value| value.value_type.as_mut());
                if let Some(ValueType::ArrayValue(list)) = operand {
                    list.values.sort_by_cached_key(Message::encode_to_vec);
                }
                tests.push(test.encode_to_vec());
            }
            Some(FilterType::CompositeFilter(composite)) => {
                let mut parts = Vec::from_iter(take_parts(composite).into_iter().map(Self::new));
                parts.sort_by(|one, other| one.tests.cmp(&other.tests));
                for part in parts {
                    tests.extend(part.tests);
                    composite.filters.push(part.filter);
                }
            }
        }
        Self { filter, tests }
    }
}

/// Takes out its parts. One with the same operator gives its own parts instead.
fn take_parts(composite: &mut proto::CompositeFilter) -> Vec<proto::Filter> {
    let mut parts = Vec::new();
    while let Some(part) = composite.filters.pop() {
        match part.filter_type {
            Some(FilterType::CompositeFilter(inner))
                if inner.op == composite.op && !inner.filters.is_empty() =>
            {
                composite.filters.extend(inner.filters);
            }
            _ => parts.push(part),
        }
    }
    parts
}
