//! Queries that count groups. No index serves one: an aggregate of the model's does.

use super::normalize::normalize;
use super::{CountBy, Spec};
use crate::values::{Error, ErrorKind, KEY, Literal, Result, searched_property};

/// What such a query asks of an aggregate.
#[derive(Debug)]
pub struct Grouping<'q> {
    kind: &'q str,
    /// The equalities that every group meets.
    equal: Vec<(&'q str, &'q Literal)>,
    property: &'q str,
}

impl Spec {
    /// If it counts groups, what it asks of an aggregate. It refuses what none could answer.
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
    /// An aggregate fits if it is by the properties of the equalities, and last by the one that is
    /// counted. If so, this gives the equalities' values in its order.
    pub fn values_for(&self, by: &[&str]) -> Option<Vec<&'q Literal>> {
        let (last, first) = by.split_last()?;
        if *last == self.property { values_of(&self.equal, first) } else { None }
    }

    /// What an aggregate that fits is by.
    fn names(&self) -> Vec<&'q str> {
        self.equal.iter().map(|(name, _)| *name).chain([self.property]).collect()
    }

    /// Refuses what no model could declare an aggregate by.
    fn check_names(&self) -> Result<()> {
        let names = self.names();
        for (position, name) in names.iter().enumerate() {
            if *name == KEY || searched_property(name).is_some() || names[..position].contains(name)
            {
                return Err(Error::invalid(
                    "groups are counted ahead of time by different properties, so they cannot go by a search, by the key, or twice by one property",
                ));
            }
        }
        Ok(())
    }

    /// The error if none fits.
    pub fn missing_aggregate(&self) -> Error {
        let message = format!(
            "counting these groups needs `#[model(aggregate(by({})))]` on the model of `{}`",
            self.names().join(", "),
            self.kind
        );
        Error::new(ErrorKind::MissingIndex, message)
    }
}

/// The value of each of these properties, if there is just one equality on each and none on any other.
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
