//! A plan, for people.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::Tally;
use super::tally::ReadNumber;
use crate::planning::{Branch, CountBy, Plan, Read, Source};
use crate::values::{Column, Direction, IndexDefinition, KEY, Window};

/// One step of how a query runs, and the steps that feed it. `Display` draws the tree.
///
/// ```text
/// Limit 10
///   IndexScan Greeting(ancestor, date desc): under KEY('Guestbook', 'default')
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Explanation {
    step: &'static str,
    detail: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<Explanation>,
    /// For a scan of a query that was run, how many entries it read.
    #[serde(skip_serializing_if = "Option::is_none")]
    entries_read: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<Cost>,
    #[serde(skip)]
    indexes: Vec<IndexDefinition>,
}

/// What a query really read, as [`analyze`](crate::Query::analyze) found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// How many results it returned, counted or added up.
    pub results: u64,
    /// How many index entries it read.
    pub entries_read: u64,
    /// How many entities it read by key. Those that came with their entries are not among them.
    pub gets: u64,
    /// How long it took.
    pub time: Duration,
}

impl Cost {
    pub(crate) fn of(tally: &Tally, time: Duration) -> Self {
        Self { results: tally.results(), entries_read: tally.entries(), gets: tally.gets(), time }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { results, entries_read, gets, time } = self;
        write!(
            f,
            "results: {results}, entries read: {entries_read}, gets: {gets}, time: {time:.1?}"
        )
    }
}

impl Explanation {
    /// What the query read, if it was run.
    pub fn cost(&self) -> Option<Cost> {
        self.cost
    }

    /// The indexes that it reads, each once. The index of a kind's keys has no properties.
    pub fn indexes(&self) -> &[IndexDefinition] {
        &self.indexes
    }

    pub(crate) fn with_cost(self, tally: &Tally, time: Duration) -> Self {
        Self { cost: Some(Cost::of(tally, time)), ..self }
    }

    pub(crate) fn of_totals() -> Self {
        Self::leaf("Totals", "of an aggregate".into())
    }

    /// Explains several runs, one after another.
    pub(crate) fn of_each(passes: Vec<Self>) -> Self {
        Self::combining("Each", "of:".into(), passes)
    }

    fn leaf(step: &'static str, detail: String) -> Self {
        Self {
            step,
            detail,
            inputs: Vec::new(),
            entries_read: None,
            cost: None,
            indexes: Vec::new(),
        }
    }

    fn wrapped_in(self, step: &'static str, detail: impl ToString) -> Self {
        Self { inputs: vec![self], ..Self::leaf(step, detail.to_string()) }
    }

    /// A step that combines its inputs, or the input itself if there is only one.
    fn combining(step: &'static str, detail: String, inputs: Vec<Self>) -> Self {
        match <[_; 1]>::try_from(inputs) {
            Ok([only]) => only,
            Err(inputs) => Self { inputs, ..Self::leaf(step, detail) },
        }
    }

    fn draw(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        write!(f, "{:indent$}{} {}", "", self.step, self.detail, indent = 2 * depth)?;
        if let Some(count) = self.entries_read {
            write!(f, " (read {count})")?;
        }
        writeln!(f)?;
        for input in &self.inputs {
            input.draw(f, depth + 1)?;
        }
        Ok(())
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.draw(f, 0)?;
        if let Some(cost) = self.cost {
            writeln!(f, "{cost}")?;
        }
        Ok(())
    }
}

impl Plan<'_> {
    /// If the query has been run, `entries_read` has what each of its scans read.
    pub(crate) fn explain(
        &self,
        window: &Window,
        has_predicate: bool,
        entries_read: Option<&BTreeMap<ReadNumber, u64>>,
    ) -> Explanation {
        let mut branches = Vec::with_capacity(self.branches.len());
        for (number, branch) in self.branches.iter().enumerate() {
            let count_of_read = |read| {
                let counts = entries_read?;
                Some(counts.get(&(number, read)).copied().unwrap_or(0))
            };
            let step = self.explain_branch(branch, count_of_read);
            branches.push(Self::filtered(branch, step));
        }
        let mut step = Explanation::combining("Union", "of, without duplicates:".into(), branches);
        if let Some(CountBy { property, .. }) = &self.spec.count_by {
            step = Explanation::leaf("Totals", format!("by {property}, from the largest down"));
        }
        if has_predicate {
            step = step.wrapped_in("Filter", "by a closure");
        }
        if !self.spec.projection.is_empty() {
            step = step.wrapped_in("Project", self.spec.projection.join(", "));
        }
        if !self.spec.distinct.is_empty() {
            step = step.wrapped_in("Distinct", self.spec.distinct.join(", "));
        }
        if window.offset > 0 {
            step = step.wrapped_in("Skip", window.offset);
        }
        if let Some(limit) = window.limit {
            step = step.wrapped_in("Limit", limit);
        }
        let reads = self.branches.iter().flat_map(|branch| &branch.reads);
        let indexes = BTreeSet::from_iter(reads.map(|read| self.definition_of(read)));
        Explanation { indexes: Vec::from_iter(indexes), ..step }
    }

    fn definition_of(&self, read: &Read<'_>) -> IndexDefinition {
        let properties = match read.source {
            Source::Keys => Vec::new(),
            Source::BuiltIn(column) => vec![Column::new(column.name.to_owned(), column.direction)],
            Source::Composite(index) => return index.clone(),
        };
        IndexDefinition {
            kind: self.spec.kind.as_deref().unwrap_or_default().to_owned(),
            ancestor: false,
            properties,
        }
    }

    fn filtered(branch: &Branch<'_>, step: Explanation) -> Explanation {
        if branch.terms.filters.is_empty() {
            return step;
        }
        let tests: Vec<_> =
            branch.terms.filters.iter().map(|(name, test)| format!("{name} {test}")).collect();
        step.wrapped_in("Filter", tests.join(", "))
    }

    fn explain_branch(
        &self,
        branch: &Branch<'_>,
        count_of_read: impl Fn(usize) -> Option<u64>,
    ) -> Explanation {
        if branch.terms.impossible {
            return Explanation::leaf("Nothing", "is in an empty list".into());
        }
        if let Some(key) = branch.terms.key() {
            return Explanation::leaf("Get", format!("{key:?}"));
        }
        let order = branch.columns().filter(|column| column.name != KEY).map(|column| column.name);
        let order: Vec<_> = order.chain([KEY]).collect();
        let explain_read = |(number, read)| Explanation {
            entries_read: count_of_read(number),
            ..self.explain_read(branch, read)
        };
        let reads = branch.reads.iter().enumerate().map(explain_read).collect();
        Explanation::combining("Zigzag", format!("on {}", order.join(", ")), reads)
    }

    /// The indexes that it reads, each once, and nothing of its values.
    pub(crate) fn index_names(&self) -> String {
        let reads = self.branches.iter().flat_map(|branch| &branch.reads);
        let names = BTreeSet::from_iter(reads.map(|read| self.index_name(read)));
        Vec::from_iter(names).join("; ")
    }

    fn index_name(&self, read: &Read<'_>) -> String {
        let kind = self.spec.kind.as_deref().unwrap_or("every kind");
        match read.source {
            Source::Keys => kind.to_owned(),
            Source::BuiltIn(column) => {
                let direction =
                    if column.direction == Direction::Descending { " desc" } else { "" };
                format!("{kind}({}{direction}), built in", column.name)
            }
            Source::Composite(index) => index.summary(),
        }
    }

    fn explain_read(&self, branch: &Branch<'_>, read: &Read<'_>) -> Explanation {
        let step = if matches!(read.source, Source::Keys) { "KeyScan" } else { "IndexScan" };
        let index = self.index_name(read);
        let mut range = Vec::new();
        if let Some(key) = &self.spec.ancestor
            && (read.has_ancestor() || branch.suffix.is_empty())
        {
            range.push(format!("under {key:?}"));
        }
        for (column, value) in &read.prefix {
            range.push(format!("{} = {value:?}", column.name));
        }
        for (name, test) in &branch.terms.ranges {
            range.push(format!("{name} {test}"));
        }
        let range = if range.is_empty() { "all".to_owned() } else { range.join(", ") };
        Explanation::leaf(step, format!("{index}: {range}"))
    }
}
