//! Datastore's query rules in the plainest way: every entity is tested, and the matches sorted.
//! It shares no code with the planner, the executor or the byte formats.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use kinstore::{AnyKey, Dynamic, Value};

pub(crate) const KEY: &str = "__key__";
/// A property that no entity indexes, so that only filtering can test it.
pub(crate) const UNINDEXED: &str = "u";

#[derive(Clone, Debug)]
pub(crate) struct Test {
    pub(crate) name: &'static str,
    pub(crate) operator: &'static str,
    pub(crate) operands: Vec<Value>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Question {
    pub(crate) ancestor: Option<AnyKey>,
    /// An `OR` of `AND`s.
    pub(crate) filter: Vec<Vec<Test>>,
    /// Each name, and whether it is descending.
    pub(crate) sorts: Vec<(&'static str, bool)>,
    pub(crate) projection: Vec<&'static str>,
    pub(crate) distinct: bool,
    pub(crate) allows_filtering: bool,
}

/// A key and its projected values.
pub(crate) type Answer = (AnyKey, Vec<Value>);

fn compare(a: &Value, b: &Value) -> Ordering {
    let rank = |value: &Value| match value {
        Value::Null => 0,
        Value::Integer(_) => 1,
        Value::Bool(_) => 2,
        Value::String(_) => 3,
        Value::Float(_) => 4,
        _ => 5,
    };
    match (a, b) {
        (Value::Integer(a), Value::Integer(b)) => a.cmp(b),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Float(a), Value::Float(b)) => a.total_cmp(b),
        (Value::Key(a), Value::Key(b)) => a.path().cmp(b.path()),
        _ => rank(a).cmp(&rank(b)),
    }
}

impl Test {
    fn is_equality(&self) -> bool {
        matches!(self.operator, "=" | "IN")
    }

    fn passes(&self, value: &Value) -> bool {
        let order = compare(value, &self.operands[0]);
        match self.operator {
            "=" | "IN" => self.operands.contains(value),
            "!=" | "NOT IN" => !self.operands.contains(value),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            _ => order.is_ge(),
        }
    }
}

fn indexed(key: &AnyKey, entity: &Dynamic, name: &str) -> Vec<Value> {
    match entity
        .iter()
        .find(|(other, _, indexed)| *other == name && (*indexed || name == UNINDEXED))
    {
        _ if name == KEY => vec![Value::Key(key.clone())],
        Some((_, Value::List(values), _)) => values.clone(),
        Some((_, value, _)) => vec![value.clone()],
        None => Vec::new(),
    }
}

impl Question {
    pub(crate) fn gql(&self) -> String {
        let test = |test: &Test| match test.operator {
            "IN" | "NOT IN" => {
                format!("{} {} {}", test.name, test.operator, Value::List(test.operands.clone()))
            }
            _ => format!("{} {} {}", test.name, test.operator, test.operands[0]),
        };
        let any =
            self.filter.iter().map(|all| all.iter().map(test).collect::<Vec<_>>().join(" AND "));
        let filter = Some(any.collect::<Vec<_>>().join(" OR "))
            .filter(|it| !it.is_empty())
            .map(|it| format!("({it})"));
        let conditions =
            self.ancestor.iter().map(|key| format!("ANCESTOR IS {key:?}")).chain(filter);
        let sorts = self
            .sorts
            .iter()
            .map(|(name, desc)| format!("{name} {}", if *desc { "DESC" } else { "ASC" }));
        let clause = |word, parts: Vec<String>, between| {
            if parts.is_empty() {
                String::new()
            } else {
                format!(" {word} {}", parts.join(between))
            }
        };
        format!(
            "SELECT {}{} FROM A{}{}{}",
            if self.distinct { "DISTINCT " } else { "" },
            if self.projection.is_empty() { "*".to_owned() } else { self.projection.join(", ") },
            clause("WHERE", conditions.collect(), " AND "),
            clause("ORDER BY", sorts.collect(), ", "),
            if self.allows_filtering { " ALLOW FILTERING" } else { "" },
        )
    }

    /// Whether equalities fix every sort of some branch, whose ties then go by a property that has an inequality.
    pub(crate) fn has_ties_by_a_range(&self) -> bool {
        self.filter.iter().any(|tests| {
            let is_fixed = |name: &str| {
                let own = || tests.iter().filter(|test| test.name == name);
                own().count() > 0 && own().all(Test::is_equality)
            };
            self.sorts.iter().all(|(name, _)| is_fixed(name))
                && !tests.iter().all(Test::is_equality)
        })
    }

    /// The results, sorted by the sorts and then by key.
    pub(crate) fn answer(&self, entities: &BTreeMap<AnyKey, Dynamic>) -> Vec<Answer> {
        let no_filter = [Vec::new()];
        let mut rows = Vec::new();
        for (key, entity) in entities.iter().filter(|(key, _)| key.kind() == "A") {
            if self
                .ancestor
                .as_ref()
                .is_none_or(|it| it.path().eq(key.path().take(it.path().count())))
            {
                let branches = if self.filter.is_empty() { &no_filter[..] } else { &self.filter };
                rows.extend(
                    branches
                        .iter()
                        .flat_map(|tests| self.rows(key, entity, tests))
                        .map(|row| (key, row)),
                );
            }
        }
        rows.sort_by(|(a_key, a), (b_key, b)| {
            let by = |(name, desc): &(&str, bool)| {
                if *desc { compare(&b[name], &a[name]) } else { compare(&a[name], &b[name]) }
            };
            self.sorts
                .iter()
                .map(by)
                .fold(Ordering::Equal, Ordering::then)
                .then(a_key.path().cmp(b_key.path()))
        });
        let mut answers: Vec<Answer> = Vec::new();
        for (key, row) in rows {
            let values: Vec<_> = self.projection.iter().map(|name| row[name].clone()).collect();
            if !answers
                .iter()
                .any(|(other, seen)| *seen == values && (self.distinct || other == key))
            {
                answers.push((key.clone(), values));
            }
        }
        answers
    }

    /// Every way in which the entity passes the tests, with the values that it then has.
    fn rows(
        &self,
        key: &AnyKey,
        entity: &Dynamic,
        tests: &[Test],
    ) -> Vec<BTreeMap<&'static str, Value>> {
        let (equalities, ranges): (Vec<_>, Vec<_>) =
            tests.iter().partition(|test| test.is_equality());
        if !equalities
            .iter()
            .all(|test| indexed(key, entity, test.name).iter().any(|it| test.passes(it)))
        {
            return Vec::new();
        }
        let sorted = self.sorts.iter().map(|(name, _)| name);
        let mut names: Vec<_> =
            sorted.chain(&self.projection).chain(ranges.iter().map(|it| &it.name)).collect();
        names.sort();
        names.dedup();
        names.into_iter().fold(vec![BTreeMap::new()], |rows, name| {
            let (ranges, equalities) = (
                ranges.iter().filter(|it| it.name == *name),
                equalities.iter().filter(|it| it.name == *name),
            );
            let mut values = indexed(key, entity, name);
            values.retain(|value| ranges.clone().all(|test| test.passes(value)));
            if ranges.count() == 0 && equalities.clone().count() > 0 {
                values.retain(|value| equalities.clone().any(|test| test.passes(value)));
            }
            let extend = |row: BTreeMap<_, _>| {
                values.iter().map(move |value| {
                    row.clone().into_iter().chain([(*name, value.clone())]).collect()
                })
            };
            rows.into_iter().flat_map(extend).collect()
        })
    }
}
