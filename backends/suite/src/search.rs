//! Searching text by its words.

use std::collections::BTreeMap;

use fastrand::Rng;
use kinstore::ErrorKind::{Invalid, MissingIndex};
use kinstore::prelude::*;
use kinstore::{Dynamic, Gql, Handle, Result};

use crate::fleet::{Fleet, only};
use crate::models::{id, ids};
use crate::site::*;

#[derive(Model, Clone, Debug, Default)]
struct Story {
    #[model(search)]
    title: String,
    #[model(search, indexed = false)]
    body: Option<String>,
    #[model(search)]
    labels: Vec<String>,
    rank: i64,
}

/// The same kind, before anything was searched.
#[derive(Model)]
#[model(kind = "Story")]
struct Unsearched {
    title: String,
    rank: i64,
}

fn story(title: &str, rank: i64) -> Story {
    Story { title: title.to_owned(), rank, ..Story::default() }
}

async fn open_stories(site: &dyn Site) -> Result<Datastore> {
    open_with(site, kinstore::manifest!(Story), settings()).await
}

async fn titled(db: &Handle, search: &str) -> Result<Vec<i64>> {
    Ok(ids(&Story::query().filter(Story::TITLE.matches(search)).fetch(db).await?))
}

pub async fn a_search_wants_every_word_and_joins_other_filters(site: &dyn Site) -> Outcome {
    let db = open_stories(site).await?;
    let titles = ["Async Rust", "Rust, and async Ruby", "Trust", "Crème brûlée", "?!"];
    db.put_many((1..).zip(titles).map(|(id, title)| (Story::key(id), story(title, id)))).await?;
    assert_eq!(titled(&db, "ASYNC ru").await?, [1, 2]);
    assert_eq!(titled(&db, "ruby rust").await?, [2]);
    assert_eq!(titled(&db, "creme BRU").await?, [4]);
    for nothing in ["asy rust", "rust OR trust", "", " ?! ", "'; DROP *"] {
        assert!(titled(&db, nothing).await?.is_empty(), "{nothing}");
    }

    let best = Story::query().filter(Story::TITLE.matches("async rust")).order(Story::RANK.desc());
    assert_eq!(ids(&best.clone().filter(Story::RANK.lt(2)).fetch(&db).await?), [1]);
    let page = best.page(&db, 1, None).await?;
    assert_eq!(ids(&page.items), [2]);
    let page = best.page(&db, 1, page.next.as_ref()).await?;
    assert_eq!(ids(&page.items), [1]);

    db.modify(&Story::key(3), |story| story.labels = vec!["Red panda".into(), "async".into()])
        .await?;
    let either = Story::TITLE.matches("async").or(Story::LABELS.matches("async pan"));
    assert_eq!(ids(&Story::query().filter(either).fetch(&db).await?), [1, 2, 3]);

    let gql = Gql::parse("SELECT * FROM Story WHERE title MATCHES @text ORDER BY rank DESC")?;
    assert_eq!(ids(&gql.clone().bind("text", "rus").entities::<Story>().fetch(&db).await?), [2, 1]);
    assert_fails(gql.bind("text", 7).rows().fetch(&db).await, Invalid, &["expected text"]);
    db.put(&Dynamic::key("Other", 1), Dynamic::new().set("rank", "a").clone()).await?;
    for kind in ["Story", "Other"] {
        let gql =
            Gql::parse(&format!("SELECT * FROM {kind} WHERE rank MATCHES 'a' ALLOW FILTERING"))?
                .dynamic();
        assert_fails(gql.rows().fetch(&db).await, Invalid, &[".rank` cannot be searched"]);
    }
    assert_clean(&db).await
}

pub async fn a_long_text_is_searched_to_its_end_or_refused(site: &dyn Site) -> Outcome {
    let db = open_stories(site).await?;
    let words =
        |count: usize| Vec::from_iter((0..count).map(|number| format!("w{number}"))).join(" ");
    let with_body = |body: String| Story { body: Some(body), ..Story::default() };
    db.put(&Story::key(1), with_body(format!("{} finis", words(50).repeat(1_000)))).await?;
    assert_eq!(Story::query().filter(Story::BODY.matches("w7 fini")).count(&db).await?, 1);

    assert_fails(
        db.put(&Story::key(1), with_body(words(11_000))).await,
        Invalid,
        &["`body`", "too many different words"],
    );
    assert_fails(
        db.put(&Story::key(1), story(&words(500), 0)).await,
        Invalid,
        &["`title`", "indexed = false"],
    );
    assert_fails(titled(&db, &words(33)).await, Invalid, &["`title`", "at most 32 words"]);
    assert!(titled(&db, &words(32)).await?.is_empty());
    assert_clean(&db).await
}

pub async fn search_is_added_to_a_live_store_and_dropped_again(site: &dyn Site) -> Outcome {
    let fleet = Fleet::new(site).await?;
    let old = fleet.open(only::<Unsearched>("")).await?;
    old.put(&Unsearched::key(1), Unsearched { title: "Before it".into(), rank: 1 }).await?;
    let new = fleet.open(only::<Story>("")).await?;
    old.put(&Unsearched::key(2), Unsearched { title: "Beside it".into(), rank: 2 }).await?;
    assert_eq!(titled(&new, "it be").await?, [1, 2]);
    assert!(new.plan_indexes(&[]).await?.unused.is_empty());
    assert_clean(&new).await?;

    old.allow_rollback().await?;
    let again = fleet.open(only::<Unsearched>("")).await?;
    let mut unused = again.plan_indexes(&[]).await?.unused;
    unused.retain(|index| index.definition.summary() == "Story(title.__words__)");
    assert_eq!(unused.len(), 1);
    again.drop_indexes(&unused).await?;
    assert_fails(titled(&new, "it").await, MissingIndex, &["title.__words__"]);
    assert_clean(&again).await
}

/// Three short words, of so few letters that searches often match.
fn text(random: &mut Rng) -> String {
    let mut word = || -> String {
        let length = random.usize(1..4);
        (0..length).map(|_| ['a', 'B', 'b'][random.usize(..3)]).collect()
    };
    [word(), word(), word()].join(", ")
}

/// What `matches` means, for texts of ASCII letters.
fn has_words(text: &str, search: &str) -> bool {
    let text = text.to_lowercase();
    let search = search.to_lowercase();
    let wanted = Vec::from_iter(search.split(", "));
    let (last, whole) = wanted.split_last().unwrap();
    let words = Vec::from_iter(text.split(", "));
    whole.iter().all(|word| words.contains(word)) && words.iter().any(|word| word.starts_with(last))
}

async fn write(db: &Handle, random: &mut Rng, stories: &mut BTreeMap<i64, Story>) -> Result<()> {
    let id = random.i64(1..30);
    if random.u8(..5) == 0 {
        stories.remove(&id);
        db.delete(Story::key(id)).await?;
    } else {
        let title = text(random);
        let stored = db.put(&Story::key(id), story(&title, random.i64(0..4))).await?;
        stories.insert(id, stored.into_inner());
    }
    Ok(())
}

/// Returns how many results the search has.
async fn compare(db: &Handle, search: &str, stories: &BTreeMap<i64, Story>) -> Result<usize> {
    let mut expected =
        Vec::from_iter(stories.keys().copied().filter(|id| has_words(&stories[id].title, search)));
    assert_eq!(titled(db, search).await?, expected, "{search}");
    expected.sort_by_key(|id| -stories[id].rank);
    let best =
        Story::query().filter(Story::TITLE.matches(search)).order(Story::RANK.desc()).keys_only();
    let mut page = best.page(db, 3, None).await?;
    let mut found = Vec::from_iter(page.items.iter().map(id));
    while let Some(cursor) = page.next {
        page = best.page(db, 3, Some(&cursor)).await?;
        found.extend(page.items.iter().map(id));
    }
    assert_eq!(found, expected, "{search}");
    Ok(found.len())
}

pub async fn random_searches_agree_with_a_plain_scan(site: &dyn Site) -> Outcome {
    let db = open_stories(site).await?;
    let mut random = Rng::with_seed(1);
    let mut stories = BTreeMap::new();
    let rounds = 300 / site.slowness();
    let mut results = 0;
    for _ in 0..20 {
        write(&db, &mut random, &mut stories).await?;
    }
    for _ in 0..rounds {
        let text = text(&mut random);
        let words = Vec::from_iter(text.split(", "));
        let search = words[..random.usize(1..3)].join(", ");
        results += compare(&db, &search, &stories).await?;
        let seed = random.u64(..);
        let with_own_write = async |tx: &Transaction| {
            let mut stories = stories.clone();
            write(tx, &mut Rng::with_seed(seed), &mut stories).await?;
            compare(tx, &search, &stories).await?;
            Ok::<_, kinstore::Error>(stories)
        };
        stories = db.transaction(with_own_write).await?;
    }
    assert!(results > rounds, "too few results to prove anything: {results}");
    assert_clean(&db).await
}
