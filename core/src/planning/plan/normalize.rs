//! Multiplies a query out into branches, drops the sorts that have no effect, and refuses a query
//! that no index could answer.

use smallvec::SmallVec;

use super::{Condition, KEY_ASCENDING, Sort, Sorts, Spec, Test};
use crate::values::{ALTERNATIVES, Direction, Error, KEY, Literal, QUERY_TERMS, Result, Type};

/// Tests that must all hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conjunction<'q> {
    /// The equalities. Each may be met by a different element of a list.
    pub(crate) equal: SmallVec<[(&'q str, &'q Literal); 2]>,
    /// The inequalities that an index serves. One element of a list must meet them all.
    /// `check_branch` makes sure that all test one property.
    pub(crate) ranges: SmallVec<[(&'q str, &'q Test); 2]>,
    /// The tests that no index serves, which are run on each entity. Here too, one element must
    /// meet all the inequalities on a property.
    pub(crate) filters: Vec<(&'q str, &'q Test)>,
    /// An `IN` had no values. The branch is still planned, so that an empty list of values does
    /// not hide a missing index.
    pub(crate) impossible: bool,
}

/// How an error message names the option that lets a refused query run.
pub(crate) const ALLOW_FILTERING: &str = "`allow_filtering` (in GQL, `ALLOW FILTERING`)";

/// Stands in for the value of an empty `IN`, so that it is planned like any other equality.
static NO_VALUE: std::sync::LazyLock<Literal> =
    std::sync::LazyLock::new(|| Literal::placeholder(1));

impl<'q> Conjunction<'q> {
    /// The property that has the inequalities.
    pub(crate) fn range_property(&self) -> Option<&'q str> {
        self.ranges.first().map(|(name, _)| *name)
    }

    /// The one key that can match, if an equality names it.
    pub(crate) fn key(&self) -> Option<&'q Literal> {
        self.equal.iter().find(|(name, _)| *name == KEY).map(|(_, key)| *key)
    }

    pub(crate) fn is_only_equalities(&self) -> bool {
        self.ranges.is_empty() && self.filters.is_empty()
    }

    /// Adds an equality, unless the branch has it already.
    fn require(&mut self, name: &'q str, value: &'q Literal) {
        if !self.equal.contains(&(name, value)) {
            self.equal.push((name, value));
        }
    }

    pub(super) fn has_equality(&self, name: &str) -> bool {
        self.equal.iter().any(|(equal, _)| *equal == name)
    }

    /// Whether an equality makes a sort on this property pointless.
    pub(super) fn fixes(&self, name: &str) -> bool {
        self.has_equality(name) && !self.has_range(name)
    }

    fn has_range(&self, name: &str) -> bool {
        self.ranges.iter().chain(&self.filters).any(|(ranged, _)| *ranged == name)
    }

    /// The sorts that an index has to provide.
    pub(super) fn sorts(&self, order: &[Sort<'q>]) -> Sorts<'q> {
        let order = if self.key().is_some() { &[] } else { order };
        order.iter().filter(|sort| !self.fixes(sort.name)).copied().collect()
    }

    /// Moves the inequalities that no index can serve to the filters. An index serves those on the
    /// first sort or, if there is no sort, on the property whose name is first.
    fn move_ranges_to_filters(&mut self, spec: &Spec, order: &[Sort<'q>]) {
        let first_sort = order.iter().find(|sort| !self.fixes(sort.name));
        let is_servable = |name: &&str| {
            let suits_order = first_sort.is_none_or(|sort| sort.name == *name);
            let suits_distinct =
                spec.distinct.is_empty() || spec.distinct.iter().any(|distinct| distinct == name);
            suits_order && suits_distinct
        };
        let served = self.ranges.iter().map(|(name, _)| *name).filter(is_servable).min();
        self.filters.extend(self.ranges.iter().filter(|(name, _)| Some(*name) != served));
        self.ranges.retain(|(name, _)| Some(*name) == served);
    }

    /// Whether the same indexes serve both conjunctions.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        let equalities_within = |a: &Self, b: &Self| {
            a.equal
                .iter()
                .all(|(name, _)| b.has_equality(name) && a.has_range(name) == b.has_range(name))
        };
        self.range_property() == other.range_property()
            && equalities_within(self, other)
            && equalities_within(other, self)
    }
}

type Branches<'q> = SmallVec<[Conjunction<'q>; 1]>;

/// The branches of a query, and the sorts that all of them are merged by.
pub(super) fn normalize(spec: &Spec) -> Result<(Branches<'_>, Sorts<'_>)> {
    check_terms(spec)?;
    let mut branches = Branches::from_buf([Conjunction::default()]);
    for condition in &spec.conditions {
        add_condition(spec, condition, &mut branches)?;
    }

    let mut order = Sorts::new();
    for column in &spec.sorts {
        // A second sort on a property has no effect, and nor has any sort after the key.
        if order.iter().all(|sort| sort.name != column.name && sort.name != KEY) {
            order.push(Sort { name: &column.name, direction: column.direction });
        }
    }
    check_branches(spec, &mut branches, &order)?;

    order.retain(|sort| !is_constant(spec, &branches, *sort));
    if !spec.distinct.is_empty() {
        order_for_distinct(spec, &mut branches, &mut order)?;
    }
    // The key breaks ties anyway, unless unsorted projected values would come before it.
    let sorted = |name: &str| order.iter().any(|sort| sort.name == name);
    if order.last() == Some(&KEY_ASCENDING) && spec.projection.iter().all(|name| sorted(name)) {
        order.pop();
    }
    Ok((branches, order))
}

/// Adds a condition to every branch. An `OR`, or an `IN` of several values, multiplies them.
fn add_condition<'q>(
    spec: &Spec,
    condition: &'q Condition,
    branches: &mut Branches<'q>,
) -> Result<()> {
    match condition {
        Condition::Test(name, test) if spec.is_unindexed(name) => {
            for branch in branches {
                branch.filters.push((name, test));
            }
        }
        Condition::Test(name, Test::In(values)) => match values.as_slice() {
            [] => {
                for branch in branches {
                    branch.require(name, &NO_VALUE);
                    branch.impossible = true;
                }
            }
            [value] => {
                for branch in branches {
                    branch.require(name, value);
                }
            }
            _ => fork(branches, values, |value, copies| {
                for branch in copies {
                    branch.require(name, value);
                }
                Ok(())
            })?,
        },
        Condition::Test(name, range) => {
            for branch in branches {
                branch.ranges.push((name, range));
            }
        }
        Condition::All(parts) => {
            for part in parts {
                add_condition(spec, part, branches)?;
            }
        }
        Condition::Any(parts) => {
            fork(branches, parts, |part, copies| add_condition(spec, part, copies))?
        }
    }
    Ok(())
}

/// Replaces the branches by a copy of them for each alternative.
fn fork<'q, T>(
    branches: &mut Branches<'q>,
    alternatives: &'q [T],
    add_alternative: impl Fn(&'q T, &mut Branches<'q>) -> Result<()>,
) -> Result<()> {
    let before = std::mem::take(branches);
    for alternative in alternatives {
        let mut copies = before.clone();
        add_alternative(alternative, &mut copies)?;
        branches.extend(copies);
        if branches.len() > ALTERNATIVES {
            return Err(Error::bad_input(format!(
                "IN and OR multiply out to more than {ALTERNATIVES} alternatives; split the query"
            )));
        }
    }
    Ok(())
}

pub(crate) fn too_many_terms() -> Error {
    Error::invalid(format!("a query has at most {QUERY_TERMS} filters and sorts; split it"))
}

/// Checks what does not depend on the branch.
fn check_terms(spec: &Spec) -> Result<()> {
    let mut terms = spec.sorts.len() + usize::from(spec.ancestor.is_some());
    let mut outcome = Ok(());
    for condition in &spec.conditions {
        condition.each_test(&mut |name, test| {
            terms += 1;
            if outcome.is_ok() {
                outcome = check_test(spec, name, test);
            }
        });
    }
    outcome?;
    if terms.max(spec.projection.len()) > QUERY_TERMS {
        return Err(too_many_terms());
    }
    check_projection(spec)
}

fn check_projection(spec: &Spec) -> Result<()> {
    for (at, name) in spec.projection.iter().enumerate() {
        if spec.kind.is_none() {
            return Err(Error::invalid("a query without a kind cannot project properties"));
        }
        if name == KEY || spec.projection[..at].contains(name) {
            return Err(Error::invalid(format!("`{name}` is in each result already")));
        }
    }
    match spec.distinct.iter().find(|name| !spec.projects(name)) {
        Some(name) if name == KEY => Err(Error::invalid("DISTINCT cannot be on `__key__`")),
        Some(name) => Err(Error::invalid(format!("DISTINCT needs `{name}` to be projected"))),
        None => Ok(()),
    }
}

fn check_test(spec: &Spec, name: &str, test: &Test) -> Result<()> {
    let types = || test.operands().iter().map(|operand| operand.get().ty());
    let problem = if name == KEY && types().any(|ty| ty != Type::Key) {
        "`__key__` can be compared only with a key".to_owned()
    } else if name != KEY && spec.kind.is_none() {
        format!("a kind is required to filter by `{name}`, or by anything but key and ancestor")
    } else if let Some(ty) = types().find(|ty| matches!(ty, Type::List | Type::Entity)) {
        format!("`{name}` cannot be compared with {ty}; filter by a single value")
    } else if matches!(test, Test::In(_)) && spec.projects(name) {
        format!("`{name}` has an equality filter, so it cannot also be projected")
    } else if test.operands().len() > ALTERNATIVES {
        format!("the list of values for `{name}` has more than {ALTERNATIVES}; split the query")
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

/// Refuses a branch that no index could serve in this order, unless its tests can become filters.
fn check_branches<'q>(
    spec: &Spec,
    branches: &mut [Conjunction<'q>],
    order: &[Sort<'q>],
) -> Result<()> {
    for terms in branches {
        if spec.allows_filtering {
            terms.move_ranges_to_filters(spec, order);
        }
        check_branch(spec, terms, order)?;
    }
    Ok(())
}

fn check_branch<'q>(spec: &Spec, terms: &Conjunction<'q>, order: &[Sort<'q>]) -> Result<()> {
    let sorts = terms.sorts(order);
    if spec.kind.is_none() && sorts.iter().any(|sort| *sort != KEY_ASCENDING) {
        return Err(Error::invalid("a query without a kind can be sorted only by ascending key"));
    }
    let Some(ranged) = terms.range_property() else { return Ok(()) };
    let problem = if let Some((other, _)) = terms.ranges.iter().find(|(name, _)| *name != ranged) {
        format!("only one property can have inequalities, but `{ranged}` and `{other}` both do")
    } else if let Some(first) = sorts.first().filter(|first| first.name != ranged) {
        format!("`{ranged}` has an inequality, so it must be sorted first, before `{}`", first.name)
    } else if !spec.distinct.is_empty() && spec.distinct.iter().all(|name| name != ranged) {
        format!("`{ranged}` has an inequality, so it must be among the DISTINCT properties")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "{problem}; to read on and test each entity instead, add {ALLOW_FILTERING}"
    )))
}

/// Whether every result has the same value for this sort.
fn is_constant(spec: &Spec, branches: &[Conjunction<'_>], sort: Sort<'_>) -> bool {
    let Some(first) = branches.first() else { return true };
    if first.key().is_some() && branches.iter().all(|terms| terms.key() == first.key()) {
        // One entity, whose projected values may still need putting in order.
        return !spec.projects(sort.name);
    }
    let value = |terms: &Conjunction<'_>| terms.sort_value(sort).ok().flatten();
    let Some(first_value) = value(first) else { return false };
    branches.iter().all(|terms| value(terms).as_ref() == Some(&first_value))
}

/// DISTINCT skips from one combination of values to the next, so results with the same values must
/// be adjacent. This checks that the order keeps them so, and adds sorts if it has to.
fn order_for_distinct<'q>(
    spec: &'q Spec,
    branches: &mut [Conjunction<'q>],
    order: &mut Sorts<'q>,
) -> Result<()> {
    let is_distinct = |sort: &&Sort<'_>| spec.distinct.iter().any(|name| name == sort.name);
    let mut distinct: Vec<&str> = spec.distinct.iter().map(|name| &**name).collect();
    distinct.sort_unstable();
    distinct.dedup();
    if let Some(early) = order.iter().take(distinct.len()).find(|sort| !is_distinct(sort)) {
        return Err(Error::invalid(format!(
            "the DISTINCT properties must be sorted first, before `{}`",
            early.name
        )));
    }
    if branches.windows(2).all(|pair| pair[0].has_shape_of(&pair[1])) {
        return Ok(());
    }
    // Branches of different shapes might each choose an index in another order.
    for name in branches.iter().filter_map(Conjunction::range_property).chain(distinct) {
        if order.iter().all(|sort| sort.name != name) {
            order.push(Sort { name, direction: Direction::Ascending });
        }
    }
    check_branches(spec, branches, order)
}
