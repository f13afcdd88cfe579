//! Queries that count groups. They are served by an aggregate that the model declares, not by an
//! index.

use super::normalize::normalize;
use super::{CountBy, Spec};
use crate::values::{Error, ErrorKind, KEY, Literal, Result, searched_property};

/// What a query that counts groups asks of an aggregate.
#[derive(Debug)]
pub struct Grouping<'q> {
    kind: &'q str,
    /// The equalities that every group meets.
    equal: Vec<(&'q str, &'q Literal)>,
    property: &'q str,
}

impl Spec {
    /// What the query asks of an aggregate, or `None` if it does not count groups. A query that no
    /// aggregate could answer is an error.
    pub fn grouping(&self) -> Result<Option<Grouping<'_>>> {
        let Some(CountBy { property, .. }) = &self.count_by else { return Ok(None) };
        if !self.sorts.is_empty() {
            return Err(Error::invalid("groups come from the largest down, and take no sort"));
        }
        let (branches, _) = normalize(self)?;
        match (&self.kind, branches.as_slice()) {
            (Some(kind), [terms])
                if terms.is_only_equalities() && !terms.impossible && self.ancestor.is_none() =>
            {
                let grouping = Grouping { kind, equal: terms.equal.to_vec(), property };
                grouping.check_names()?;
                Ok(Some(grouping))
            }
            _ => Err(Error::invalid(
                "groups are counted over a kind, with no ancestor and no filters but single equalities",
            )),
        }
    }
}

impl<'q> Grouping<'q> {
    /// The equalities' values in the order of `by`, if an aggregate that groups by `by` fits. It
    /// fits if `by` is the properties of the equalities, and then the property that the query
    /// groups by.
    pub fn values_for(&self, by: &[&str]) -> Option<Vec<&'q Literal>> {
        let (last, leading) = by.split_last()?;
        if *last == self.property { values_of(&self.equal, leading) } else { None }
    }

    /// The properties that a fitting aggregate groups by.
    fn names(&self) -> Vec<&'q str> {
        self.equal.iter().map(|(name, _)| *name).chain([self.property]).collect()
    }

    /// Refuses names that no model's aggregate could group by.
    fn check_names(&self) -> Result<()> {
        let names = self.names();
        for (position, name) in names.iter().enumerate() {
            let is_repeated = names[..position].contains(name);
            if *name == KEY || searched_property(name).is_some() || is_repeated {
                return Err(Error::invalid(
                    "groups are counted ahead of time by different properties, so they cannot go by a search, by the key, or twice by one property",
                ));
            }
        }
        Ok(())
    }

    /// The error for when no aggregate of the model fits.
    pub fn missing_aggregate(&self) -> Error {
        let message = format!(
            "counting these groups needs `#[model(aggregate(by({})))]` on the model of `{}`",
            self.names().join(", "),
            self.kind
        );
        Error::new(ErrorKind::MissingIndex, message)
    }
}

/// The value of each of these properties, if there is just one equality on each and none on any
/// other.
pub(crate) fn values_of<'q>(
    equal: &[(&str, &'q Literal)],
    names: &[&str],
) -> Option<Vec<&'q Literal>> {
    if equal.len() != names.len() {
        return None;
    }
    let value_of =
        |name: &&str| equal.iter().find(|(other, _)| other == name).map(|(_, value)| *value);
    names.iter().map(value_of).collect()
}
