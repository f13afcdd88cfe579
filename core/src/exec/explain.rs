//! A plan, for people.

use std::fmt;

use serde::Serialize;

use crate::planning::{Branch, CountBy, Plan, Read, Source};
use crate::values::{Direction, KEY, Window};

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
}

impl Explanation {
    fn leaf(step: &'static str, detail: String) -> Self {
        Self { step, detail, inputs: Vec::new() }
    }

    fn wrapped_in(self, step: &'static str, detail: impl ToString) -> Self {
        Self { step, detail: detail.to_string(), inputs: vec![self] }
    }

    /// A step that combines its inputs, or the input itself if there is only one.
    fn combining(step: &'static str, detail: String, inputs: Vec<Self>) -> Self {
        match <[_; 1]>::try_from(inputs) {
            Ok([only]) => only,
            Err(inputs) => Self { step, detail, inputs },
        }
    }

    fn draw(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        writeln!(f, "{:indent$}{} {}", "", self.step, self.detail, indent = 2 * depth)?;
        for input in &self.inputs {
            input.draw(f, depth + 1)?;
        }
        Ok(())
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.draw(f, 0)
    }
}

impl Plan<'_> {
    pub(crate) fn explain(&self, window: &Window, has_predicate: bool) -> Explanation {
        let branches = self.branches.iter().map(|branch| self.explain_filtered(branch)).collect();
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
        step
    }

    fn explain_filtered(&self, branch: &Branch<'_>) -> Explanation {
        let step = self.explain_branch(branch);
        if branch.terms.filters.is_empty() {
            return step;
        }
        let tests: Vec<_> =
            branch.terms.filters.iter().map(|(name, test)| format!("{name} {test}")).collect();
        step.wrapped_in("Filter", tests.join(", "))
    }

    fn explain_branch(&self, branch: &Branch<'_>) -> Explanation {
        if branch.terms.impossible {
            return Explanation::leaf("Nothing", "is in an empty list".into());
        }
        if let Some(key) = branch.terms.key() {
            return Explanation::leaf("Get", format!("{key:?}"));
        }
        let order = branch.columns().filter(|column| column.name != KEY).map(|column| column.name);
        let order: Vec<_> = order.chain([KEY]).collect();
        let reads = branch.reads.iter().map(|read| self.explain_read(branch, read)).collect();
        Explanation::combining("Zigzag", format!("on {}", order.join(", ")), reads)
    }

    fn explain_read(&self, branch: &Branch<'_>, read: &Read<'_>) -> Explanation {
        let kind = self.spec.kind.as_deref().unwrap_or("every kind");
        let (step, index) = match read.source {
            Source::Keys => ("KeyScan", kind.to_owned()),
            Source::BuiltIn(column) => {
                let direction =
                    if column.direction == Direction::Descending { " desc" } else { "" };
                ("IndexScan", format!("{kind}({}{direction}), built in", column.name))
            }
            Source::Composite(index) => ("IndexScan", index.summary()),
        };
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
