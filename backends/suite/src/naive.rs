//! Datastore's query rules in the plainest way: every entity is tested, and the matches sorted.
//! It shares no code with the planner, the executor or the byte formats.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use kinstore::{AnyKey, Dynamic, Value};

pub(crate) const KEY: &str = "__key__";
/// A property that no entity indexes, so that only filtering can test it.
pub(crate) const UNINDEXED: &str = "u";

/// One comparison in a filter. The operator is spelled as in GQL.
#[derive(Clone, Debug)]
pub(crate) struct Test {
    pub(crate) name: &'static str,
    pub(crate) operator: &'static str,
    pub(crate) operands: Vec<Value>,
}

/// A query of the kind `A`.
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

/// One value for each property that a query sorts by, projects or tests with an inequality.
type Row = BTreeMap<&'static str, Value>;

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

    fn gql(&self) -> String {
        let operand = match self.operator {
            "IN" | "NOT IN" => Value::List(self.operands.clone()),
            _ => self.operands[0].clone(),
        };
        format!("{} {} {operand}", self.name, self.operator)
    }
}

/// The values of a property that a query can see: one for each element of a list.
fn visible_values(key: &AnyKey, entity: &Dynamic, name: &str) -> Vec<Value> {
    if name == KEY {
        return vec![Value::Key(key.clone())];
    }
    let property = entity
        .iter()
        .find(|(other, _, is_indexed)| *other == name && (*is_indexed || name == UNINDEXED));
    match property {
        Some((_, Value::List(values), _)) => values.clone(),
        Some((_, value, _)) => vec![value.clone()],
        None => Vec::new(),
    }
}

fn has_ancestor(key: &AnyKey, ancestor: &AnyKey) -> bool {
    let depth = ancestor.path().count();
    key.path().take(depth).eq(ancestor.path())
}

impl Question {
    pub(crate) fn gql(&self) -> String {
        let mut text = String::from("SELECT ");
        if self.distinct {
            text += "DISTINCT ";
        }
        if self.projection.is_empty() {
            text += "*";
        } else {
            text += &self.projection.join(", ");
        }
        text += " FROM A";

        let conditions = self.conditions();
        if !conditions.is_empty() {
            text += &format!(" WHERE {}", conditions.join(" AND "));
        }
        if !self.sorts.is_empty() {
            let sort = |(name, is_descending): &(&str, bool)| {
                let direction = if *is_descending { "DESC" } else { "ASC" };
                format!("{name} {direction}")
            };
            let sorts: Vec<_> = self.sorts.iter().map(sort).collect();
            text += &format!(" ORDER BY {}", sorts.join(", "));
        }
        if self.allows_filtering {
            text += " ALLOW FILTERING";
        }
        text
    }

    /// The ancestor and the filter, in GQL.
    fn conditions(&self) -> Vec<String> {
        let mut conditions = Vec::new();
        if let Some(key) = &self.ancestor {
            conditions.push(format!("ANCESTOR IS {key:?}"));
        }
        let mut branches = Vec::new();
        for tests in &self.filter {
            let tests: Vec<_> = tests.iter().map(Test::gql).collect();
            branches.push(tests.join(" AND "));
        }
        if !branches.is_empty() {
            conditions.push(format!("({})", branches.join(" OR ")));
        }
        conditions
    }

    /// Whether some branch fixes every sorted property with equalities, and also has an inequality.
    /// Its results all tie, and come in the order of the inequality's property.
    pub(crate) fn has_ties_by_a_range(&self) -> bool {
        self.filter.iter().any(|tests| {
            let is_fixed = |name: &str| {
                let own: Vec<_> = tests.iter().filter(|test| test.name == name).collect();
                !own.is_empty() && own.iter().all(|test| test.is_equality())
            };
            let has_inequality = !tests.iter().all(Test::is_equality);
            has_inequality && self.sorts.iter().all(|(name, _)| is_fixed(name))
        })
    }

    /// The results, sorted by the sorts and then by key.
    pub(crate) fn answer(&self, entities: &BTreeMap<AnyKey, Dynamic>) -> Vec<Answer> {
        let no_filter = [Vec::new()];
        let branches = if self.filter.is_empty() { &no_filter[..] } else { &self.filter };
        let mut rows = Vec::new();
        for (key, entity) in entities {
            let is_under_ancestor =
                self.ancestor.as_ref().is_none_or(|ancestor| has_ancestor(key, ancestor));
            if key.kind() != "A" || !is_under_ancestor {
                continue;
            }
            for tests in branches {
                for row in self.rows(key, entity, tests) {
                    rows.push((key, row));
                }
            }
        }
        rows.sort_by(|(a_key, a), (b_key, b)| {
            self.order(a, b).then(a_key.path().cmp(b_key.path()))
        });

        let mut answers: Vec<Answer> = Vec::new();
        for (key, row) in rows {
            let values: Vec<_> = self.projection.iter().map(|name| row[name].clone()).collect();
            let is_repeat = answers
                .iter()
                .any(|(other, seen)| *seen == values && (self.distinct || other == key));
            if !is_repeat {
                answers.push((key.clone(), values));
            }
        }
        answers
    }

    /// Compares two rows by the sorts.
    fn order(&self, a: &Row, b: &Row) -> Ordering {
        for (name, is_descending) in &self.sorts {
            let order = compare(&a[name], &b[name]);
            if order.is_ne() {
                return if *is_descending { order.reverse() } else { order };
            }
        }
        Ordering::Equal
    }

    /// Every way in which the entity passes the tests, with the values that it then has.
    fn rows(&self, key: &AnyKey, entity: &Dynamic, tests: &[Test]) -> Vec<Row> {
        let (equalities, ranges): (Vec<_>, Vec<_>) =
            tests.iter().partition(|test| test.is_equality());
        // Each equality may be met by another element of a list.
        for test in equalities {
            let values = visible_values(key, entity, test.name);
            if !values.iter().any(|value| test.passes(value)) {
                return Vec::new();
            }
        }

        let mut names = BTreeSet::new();
        names.extend(self.sorts.iter().map(|(name, _)| *name));
        names.extend(self.projection.iter().copied());
        names.extend(ranges.iter().map(|test| test.name));

        let mut rows = vec![Row::new()];
        for name in names {
            let mut values = visible_values(key, entity, name);
            values.retain(|value| may_be_in_row(name, value, tests));
            let mut wider_rows = Vec::new();
            for row in &rows {
                for value in &values {
                    let mut wider = row.clone();
                    wider.insert(name, value.clone());
                    wider_rows.push(wider);
                }
            }
            rows = wider_rows;
        }
        rows
    }
}

/// A value must pass all of its property's inequalities or, if there are none, one of its
/// equalities. Any value of an untested property will do.
fn may_be_in_row(name: &str, value: &Value, tests: &[Test]) -> bool {
    let own = tests.iter().filter(|test| test.name == name);
    let (equalities, ranges): (Vec<_>, Vec<_>) = own.partition(|test| test.is_equality());
    if ranges.is_empty() && !equalities.is_empty() {
        equalities.iter().any(|test| test.passes(value))
    } else {
        ranges.iter().all(|test| test.passes(value))
    }
}
