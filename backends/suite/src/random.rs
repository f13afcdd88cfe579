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
            0 => &mut entity,
            1 => entity.set_unindexed(name, value(random)),
            2..=4 => {
                entity.set(name, (0..random.u8(..4)).map(|_| value(random)).collect::<Vec<_>>())
            }
            _ => entity.set(name, value(random)),
        };
    }
    match random.u8(..4) {
        0 => &mut entity,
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

fn question(random: &mut Rng) -> Question {
    let mut names = ["a", "b", "c", KEY];
    random.shuffle(&mut names);
    let most = names.iter().take_while(|name| **name != KEY).count().min(1) + 1;
    let sorts: Vec<_> =
        names[..random.usize(..=most)].iter().map(|name| (*name, random.bool())).collect();
    let allows_filtering = random.u8(..3) == 0;
    let branch = |random: &mut Rng| {
        let mut tests = Vec::new();
        let ranged = sorts.first().map_or_else(|| pick(random, &names), |(name, _)| *name);
        for _ in 0..random.u8(1..4) {
            // A key equality drops the sorts, so that an entity need not have their properties.
            let equal = if sorts.is_empty() { pick(random, &names) } else { pick(random, &NAMES) };
            tests.push(match random.bool() {
                true => test(random, equal, &["=", "IN", "IN"]),
                false => test(random, ranged, &["<", "<=", ">", ">=", "!=", "NOT IN"]),
            });
        }
        for _ in 0..if allows_filtering { random.u8(1..3) } else { 0 } {
            let name = pick(random, &["a", "b", "c", KEY, UNINDEXED, UNINDEXED]);
            let operators = ["<", ">=", "!=", "NOT IN", if name == UNINDEXED { "IN" } else { ">" }];
            tests.push(test(random, name, &operators));
        }
        tests
    };
    let filter = (0..pick(random, &[0, 1, 1, 1, 2, 2])).map(|_| branch(random)).collect();
    let projected = names[..pick(random, &[0, 0, 0, 1, 2])].iter().copied();
    let projection: Vec<_> = projected.filter(|name| *name != KEY).collect();
    let distinct = !projection.is_empty() && random.bool();
    Question {
        ancestor: (random.u8(..3) == 0).then(|| key(random)),
        filter,
        sorts,
        projection,
        distinct,
        allows_filtering,
    }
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

/// The index for paging back can change which one an unsorted query reads, and so its order and cursors.
/// Like the build, this adds indexes until the plan stays as it is.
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
    let answer = |(key, row): &(Key<Dynamic>, Dynamic)| {
        assert!(!question.projection.is_empty() || entities[key.as_any()] == *row, "{gql}");
        (
            key.as_any().clone(),
            question.projection.iter().map(|name| row.get(name).unwrap().clone()).collect(),
        )
    };
    let (mut found, mut expected): (Vec<Answer>, _) =
        (rows.iter().map(answer).collect(), question.answer(entities));
    // Where the sorts leave the order open, the index decides it.
    let sorted = |name: &&str| question.sorts.iter().any(|(sorted, _)| sorted == name);
    if question.sorts.is_empty()
        || !question.projection.iter().all(sorted)
        || question.has_ties_by_a_range()
    {
        for all in [&mut found, &mut expected] {
            all.sort_by_key(|(key, row)| (format!("{row:?}"), key.clone()));
        }
    }
    let values = |all: &[Answer]| all.iter().map(|(_, values)| values.clone()).collect::<Vec<_>>();
    match question.distinct && question.sorts.len() < question.projection.len() {
        true => assert_eq!(values(&found), values(&expected), "{gql}"),
        false => assert_eq!(found, expected, "{gql}"),
    }
    assert_eq!(query.count(db).await?, rows.len() as u64, "{gql}");
    assert_eq!(
        query.clone().offset(1).limit(2).fetch(db).await?,
        rows[1.min(rows.len())..3.min(rows.len())],
        "{gql}"
    );

    let mut page = query.page(db, 1, None).await?;
    for at in 1..rows.len() {
        assert_eq!(page.items, rows[at - 1..at], "forwards: {gql}");
        page = query.page(db, 1, Some(&page.next.expect(&gql))).await?;
    }
    assert_eq!(
        (&*page.items, page.has_more()),
        (&rows[rows.len().saturating_sub(1)..], false),
        "{gql}"
    );
    for at in (1..rows.len()).rev() {
        page = query.page_before(db, 1, &page.previous.expect(&gql)).await?;
        assert_eq!((&*page.items, page.has_more()), (&rows[at - 1..at], true), "backwards: {gql}");
    }
    assert_eq!(page.previous, None, "{gql}");
    Ok(Some(rows.len()))
}

pub async fn random_queries_agree_with_a_naive_evaluator(site: &dyn Site) -> Outcome {
    let mut settings = settings();
    settings.development = true;
    let db = open_with(site, Manifest::from_yaml(""), settings).await?;
    let (mut random, mut entities) = (Rng::with_seed(1), Entities::new());
    let (rounds, mut results) = (900 / site.slowness(), 0);
    write(&db, &mut random, &mut entities, 40).await?;
    for _ in 0..rounds {
        write(&db, &mut random, &mut entities, 1).await?;
        let question = question(&mut random);
        results += compare(&db, &question, &entities)
            .await
            .map_err(|error| format!("{}: {error}", question.gql()))?
            .unwrap_or(0);
        if question.ancestor.is_some() || random.u8(..4) == 0 {
            let seed = random.u64(..);
            let with_own_writes = async |tx: &Transaction| {
                let mut entities = entities.clone();
                write(tx, &mut Rng::with_seed(seed), &mut entities, 4).await?;
                compare(tx, &question, &entities).await.map(|_| entities)
            };
            entities = db.transaction(with_own_writes).await?;
        }
    }
    assert!(results > 3 * rounds, "too few results to prove anything: {results}");
    assert_clean(&db).await
}
