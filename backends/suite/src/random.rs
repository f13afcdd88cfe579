//! Random writes and queries, compared with a naive evaluator.

use std::collections::BTreeMap;

use fastrand::Rng;
use kinstore::prelude::*;
use kinstore::{AnyKey, Dynamic, ErrorKind, Gql, Handle, Manifest, Result, Value};

use crate::naive::{Answer, KEY, Question, Test, UNINDEXED};
use crate::site::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

type Entities = BTreeMap<AnyKey, Dynamic>;

fn pick<T: Clone>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())].clone()
}

fn key(random: &mut Rng) -> AnyKey {
    let root = pick(random, &[AnyKey::new("A", 1), AnyKey::new("A", "x"), AnyKey::new("P", 256)]);
    (0..random.u8(..3)).fold(root, |key, _| key.child("A", random.i64(1..4)))
}

fn value(random: &mut Rng) -> Value {
    match random.u8(..12) {
        0..=5 => random.i64(-1..3).into(),
        6..=8 => pick(random, &["", "a", "a\0", "ab"]).into(),
        9 => Value::Null,
        10 => pick(random, &[Value::Bool(true), Value::Float(-1.5), Value::Float(1.0)]),
        _ => key(random).into(),
    }
}

fn entity(random: &mut Rng) -> Dynamic {
    let mut entity = Dynamic::new();
    for name in NAMES {
        match random.u8(..10) {
            0 => continue,
            1 => entity.set_unindexed(name, value(random)),
            2..=4 => {
                let list: Vec<_> = (0..random.u8(..4)).map(|_| value(random)).collect();
                entity.set(name, list)
            }
            _ => entity.set(name, value(random)),
        };
    }
    match random.u8(..4) {
        0 => return entity,
        1 => entity.set_unindexed(UNINDEXED, vec![value(random), value(random)]),
        _ => entity.set_unindexed(UNINDEXED, value(random)),
    };
    entity
}

fn test(random: &mut Rng, name: &'static str, operators: &[&'static str]) -> Test {
    let operator = pick(random, operators);
    let count = if operator.ends_with("IN") { random.usize(1..4) } else { 1 };
    let operands =
        (0..count).map(|_| if name == KEY { key(random).into() } else { value(random) }).collect();
    Test { name, operator, operands }
}

/// One `AND` of a filter.
fn branch(
    random: &mut Rng,
    names: &[&'static str],
    first_sort: Option<&'static str>,
    allows_filtering: bool,
) -> Vec<Test> {
    let mut tests = Vec::new();
    // An index serves inequalities on one property, which must be the first one sorted by.
    let ranged = first_sort.unwrap_or_else(|| pick(random, names));
    for _ in 0..random.u8(1..4) {
        // A key equality drops the sorts, so that an entity need not have their properties.
        let equal = if first_sort.is_none() { pick(random, names) } else { pick(random, &NAMES) };
        if random.bool() {
            tests.push(test(random, equal, &["=", "IN", "IN"]));
        } else {
            tests.push(test(random, ranged, &["<", "<=", ">", ">=", "!=", "NOT IN"]));
        }
    }
    if allows_filtering {
        for _ in 0..random.u8(1..3) {
            let name = pick(random, &["a", "b", "c", KEY, UNINDEXED, UNINDEXED]);
            let operators = ["<", ">=", "!=", "NOT IN", if name == UNINDEXED { "IN" } else { ">" }];
            tests.push(test(random, name, &operators));
        }
    }
    tests
}

fn question(random: &mut Rng) -> Question {
    let mut names = ["a", "b", "c", KEY];
    random.shuffle(&mut names);
    // No sort follows one by the key.
    let most_sorts = if names[0] == KEY { 1 } else { 2 };
    let sorted = &names[..random.usize(..=most_sorts)];
    let sorts = sorted.iter().map(|name| (*name, random.bool())).collect();

    let allows_filtering = random.u8(..3) == 0;
    let mut filter = Vec::new();
    for _ in 0..pick(random, &[0, 1, 1, 1, 2, 2]) {
        filter.push(branch(random, &names, sorted.first().copied(), allows_filtering));
    }

    let projected = &names[..pick(random, &[0, 0, 0, 1, 2])];
    let projection: Vec<_> = projected.iter().copied().filter(|name| *name != KEY).collect();
    let distinct = !projection.is_empty() && random.bool();
    let ancestor = if random.u8(..3) == 0 { Some(key(random)) } else { None };
    Question { ancestor, filter, sorts, projection, distinct, allows_filtering }
}

async fn write(db: &Handle, random: &mut Rng, entities: &mut Entities, count: usize) -> Result<()> {
    for _ in 0..count {
        let key = key(random);
        if random.u8(..5) == 0 {
            entities.remove(&key);
            db.delete(Key::<Dynamic>::from(key)).await?;
        } else {
            let entity = db.put(&key.clone().into(), entity(random)).await?;
            entities.insert(key, entity.into_inner());
        }
    }
    Ok(())
}

/// The index for paging back can change which index an unsorted query reads, and so its order and
/// its cursors. Like the build script, this adds indexes until the plan stays as it is.
async fn build_indexes_and_fetch<T: Send + 'static>(
    db: &Handle,
    query: &Query<Dynamic, T>,
) -> Result<Vec<T>> {
    loop {
        let plan = query.explain(db).await?;
        if let Some(cursor) = query.page(db, 1, None).await?.next {
            query.page_before(db, 1, &cursor).await.ok();
        }
        if query.explain(db).await? == plan {
            return query.fetch(db).await;
        }
    }
}

/// Returns how many results the question has, if it is valid.
async fn compare(db: &Handle, question: &Question, entities: &Entities) -> Result<Option<usize>> {
    let gql = question.gql();
    let query = Gql::parse(&gql)?.dynamic().rows();
    let rows = match build_indexes_and_fetch(db, &query).await {
        Err(error) if error.kind() == ErrorKind::Invalid => {
            assert!(
                !question.allows_filtering || !error.to_string().contains("inequalit"),
                "{gql}: {error}"
            );
            return Ok(None);
        }
        rows => rows?,
    };
    assert_answers(question, entities, &rows);
    assert_eq!(query.count(db).await?, rows.len() as u64, "{gql}");
    let second_and_third = &rows[rows.len().min(1)..rows.len().min(3)];
    assert_eq!(query.clone().offset(1).limit(2).fetch(db).await?, second_and_third, "{gql}");

    let mut page = query.page(db, 1, None).await?;
    for at in 1..rows.len() {
        assert_eq!(page.items, rows[at - 1..at], "forwards: {gql}");
        page = query.page(db, 1, Some(&page.next.expect(&gql))).await?;
    }
    let last = &rows[rows.len().saturating_sub(1)..];
    assert_eq!((&*page.items, page.has_more()), (last, false), "{gql}");
    for at in (1..rows.len()).rev() {
        page = query.page_before(db, 1, &page.previous.expect(&gql)).await?;
        assert_eq!((&*page.items, page.has_more()), (&rows[at - 1..at], true), "backwards: {gql}");
    }
    assert_eq!(page.previous, None, "{gql}");
    Ok(Some(rows.len()))
}

/// Asserts that the rows which the store gave are the naive evaluator's.
fn assert_answers(question: &Question, entities: &Entities, rows: &[(Key<Dynamic>, Dynamic)]) {
    let gql = question.gql();
    let mut found: Vec<Answer> = Vec::new();
    for (key, row) in rows {
        if question.projection.is_empty() {
            assert_eq!(*row, entities[key.as_any()], "{gql}");
        }
        let values = question.projection.iter().map(|name| row.get(name).unwrap().clone());
        found.push((key.as_any().clone(), values.collect()));
    }
    let mut expected = question.answer(entities);

    // Where the sorts leave the order open, the index decides it.
    let is_sorted_by = |name: &&str| question.sorts.iter().any(|(sorted, _)| sorted == name);
    let is_order_open = question.sorts.is_empty()
        || !question.projection.iter().all(is_sorted_by)
        || question.has_ties_by_a_range();
    if is_order_open {
        for answers in [&mut found, &mut expected] {
            answers.sort_by_key(|(key, row)| (format!("{row:?}"), key.clone()));
        }
    }

    // The index then also decides which entity stands for each distinct row.
    if question.distinct && question.sorts.len() < question.projection.len() {
        let values =
            |answers: Vec<Answer>| Vec::from_iter(answers.into_iter().map(|(_, values)| values));
        assert_eq!(values(found), values(expected), "{gql}");
    } else {
        assert_eq!(found, expected, "{gql}");
    }
}

pub async fn random_queries_agree_with_a_naive_evaluator(site: &dyn Site) -> Outcome {
    let mut settings = settings();
    settings.development = true;
    let db = open_with(site, Manifest::from_yaml(""), settings).await?;
    let mut random = Rng::with_seed(1);
    let mut entities = Entities::new();
    let rounds = 900 / site.slowness();
    let mut results = 0;
    write(&db, &mut random, &mut entities, 40).await?;
    for _ in 0..rounds {
        write(&db, &mut random, &mut entities, 1).await?;
        let question = question(&mut random);
        let outcome = compare(&db, &question, &entities).await;
        let count = outcome.map_err(|error| format!("{}: {error}", question.gql()))?;
        results += count.unwrap_or(0);
        if question.ancestor.is_some() || random.u8(..4) == 0 {
            let seed = random.u64(..);
            let with_own_writes = async |tx: &Transaction| {
                let mut entities = entities.clone();
                write(tx, &mut Rng::with_seed(seed), &mut entities, 4).await?;
                compare(tx, &question, &entities).await?;
                Ok::<_, kinstore::Error>(entities)
            };
            entities = db.transaction(with_own_writes).await?;
        }
    }
    assert!(results > 3 * rounds, "too few results to prove anything: {results}");
    assert_clean(&db).await
}
