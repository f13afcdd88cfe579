//! A query's *shape*: the query as GQL, with `?` for each value. It is safe to log.

use std::fmt::{self, Display, Formatter};

use super::AnyQuery;
use crate::planning::{Comparison, Condition, Test};
use crate::values::{Direction, KEY, searched_property};

pub(super) struct Shape<'a>(pub(super) &'a AnyQuery);

impl Display for Shape<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let AnyQuery { spec, window, is_keys_only, predicate, .. } = self.0;
        f.write_str("SELECT ")?;
        if !spec.distinct.is_empty() {
            write!(f, "DISTINCT ON ({}) ", spec.distinct.join(", "))?;
        }
        match &spec.count_by {
            Some(groups) => write!(f, "{}, COUNT(*)", groups.property)?,
            None if !spec.projection.is_empty() => f.write_str(&spec.projection.join(", "))?,
            None => f.write_str(if *is_keys_only { KEY } else { "*" })?,
        }
        if let Some(kind) = &spec.kind {
            write!(f, " FROM {kind}")?;
        }
        let ancestor = spec.ancestor.as_ref().map(|_| "ANCESTOR IS ?".to_owned());
        let closure = predicate.as_ref().map(|_| "retain(..)".to_owned());
        let conditions =
            ancestor.into_iter().chain(spec.conditions.iter().map(condition)).chain(closure);
        write_list(f, " WHERE ", conditions, " AND ")?;
        write_list(f, " GROUP BY ", spec.count_by.iter().map(|groups| &groups.property), "")?;
        let sorts = spec.sorts.iter().map(|sort| match sort.direction {
            Direction::Ascending => sort.name.to_string(),
            Direction::Descending => format!("{} DESC", sort.name),
        });
        write_list(f, " ORDER BY ", sorts, ", ")?;
        if window.limit.is_some_and(|limit| limit < usize::MAX) {
            f.write_str(" LIMIT ?")?;
        }
        if window.offset > 0 {
            f.write_str(" OFFSET ?")?;
        }
        if spec.allows_filtering {
            f.write_str(" ALLOW FILTERING")?;
        }
        Ok(())
    }
}

/// It writes nothing if there are no items.
fn write_list(
    f: &mut Formatter<'_>,
    start: &str,
    items: impl Iterator<Item: Display>,
    separator: &str,
) -> fmt::Result {
    for (at, item) in items.enumerate() {
        write!(f, "{}{item}", if at == 0 { start } else { separator })?;
    }
    Ok(())
}

fn condition(whole: &Condition) -> String {
    let (parts, separator) = match whole {
        Condition::Test(name, _) if let Some(property) = searched_property(name) => {
            return format!("{property} MATCHES ?");
        }
        Condition::Test(name, test) => return format!("{name} {} ?", operator(test)),
        Condition::All(parts) => (parts, " AND "),
        Condition::Any(parts) => (parts, " OR "),
    };
    // A search is a test for each of its words, whose number is no part of the shape.
    let mut parts = Vec::from_iter(parts.iter().map(condition));
    parts.dedup();
    if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(separator)) }
}

fn operator(test: &Test) -> &'static str {
    match test {
        Test::In(values) if values.len() == 1 => "=",
        Test::In(_) => "IN",
        Test::NotIn(values) if values.len() == 1 => "!=",
        Test::NotIn(_) => "NOT IN",
        Test::Compare(Comparison::Less, _) => "<",
        Test::Compare(Comparison::AtMost, _) => "<=",
        Test::Compare(Comparison::Greater, _) => ">",
        Test::Compare(Comparison::AtLeast, _) => ">=",
        Test::StartsWith(_) => "STARTS WITH",
    }
}
