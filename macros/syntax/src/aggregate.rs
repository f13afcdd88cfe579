//! The `aggregate(..)` attribute.

use darling::Result;
use darling::util::SpannedValue;

use crate::at;
use crate::attributes::{Column, OnAggregate};
use crate::field::Field;
use crate::model::{KEY, Model};

/// An `aggregate(..)` attribute.
#[derive(Clone)]
pub struct Aggregate {
    /// The stored names of the properties that it groups by.
    pub by: Vec<String>,
    /// The field that it adds up.
    pub sum: Option<Field>,
}

impl Model {
    pub(crate) fn aggregate(&self, written: &SpannedValue<OnAggregate>) -> Result<Aggregate> {
        if self.fields.iter().any(|field| field.expires) {
            let message = "a model that `expires` cannot have an aggregate: its totals change in commits, and expiry is none";
            return Err(at(&written.span(), message));
        }
        let mut by = Vec::new();
        for Column { field, descending } in &written.by.0 {
            let name = self.column_name(field)?;
            if descending.is_some() || name == KEY || by.contains(&name) {
                return Err(at(
                    field,
                    "expected different fields, with no direction: `by(author, tags)`",
                ));
            }
            by.push(name);
        }
        let sum = match written.sum.as_ref().map(|columns| columns.0.as_slice()) {
            None => None,
            Some([Column { field, descending: None }]) => Some(self.field(field)?.clone()),
            Some(_) => {
                return Err(at(&written.span(), "an aggregate adds up one field: `sum(likes)`"));
            }
        };
        if sum.as_ref().is_some_and(|field| field.is_serde) {
            return Err(at(&written.span(), "a `serde` field cannot be added up"));
        }
        Ok(Aggregate { by, sum })
    }
}
