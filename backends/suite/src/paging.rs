//! Pages and cursors.

use kinstore::ErrorKind::Invalid;
use kinstore::prelude::*;

use crate::models::*;
use crate::site::*;

/// The ids of each page, up to the one that says that there is no more.
async fn pages(db: &Datastore, query: Query<Item>, size: usize) -> Vec<Vec<i64>> {
    let mut pages = Vec::new();
    let mut cursor: Option<Cursor> = None;
    loop {
        let page = query.page(db, size, cursor.as_ref()).await.unwrap();
        pages.push(ids(&page.items));
        let Some(next) = page.next else { return pages };
        let text = serde_json::to_string(&next).unwrap();
        assert!(
            text.trim_matches('"').chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        );
        cursor = serde_json::from_str(&text).unwrap();
    }
}

pub async fn ties_page_without_loss(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [7, 7, 7].map(priced)).await?;
    assert_eq!(pages(&db, Item::query().order(Item::PRICE.asc()), 2).await, [vec![1, 2], vec![3]]);
    assert_eq!(pages(&db, Item::query().order(Item::PRICE.desc()), 2).await, [vec![1, 2], vec![3]]);
    Ok(())
}

pub async fn the_last_full_page_has_no_more(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, (0..10).map(priced)).await?;
    assert_eq!(
        pages(&db, Item::query().order(Item::PRICE.asc()), 5).await,
        [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]
    );
    Ok(())
}

pub async fn a_list_entity_appears_once_over_all_pages(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [tagged(0, &["a", "c", "e"]), tagged(0, &["b", "d"])]).await?;
    assert_eq!(pages(&db, Item::query().order(Item::TAGS.asc()), 1).await, [[1], [2]]);
    assert_eq!(pages(&db, Item::query().filter(Item::TAGS.ne("a")), 1).await, [[2], [1]]);
    let any = Item::query().filter(Item::TAGS.contains_any(["a", "b", "c", "d"]));
    assert_eq!(pages(&db, any.order(Item::TAGS.desc()), 1).await, [[2], [1]]);
    Ok(())
}

pub async fn a_cursor_survives_writes(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [10, 20, 30].map(priced)).await?;
    let query = Item::query().order(Item::PRICE.asc());
    let next = query.page(&db, 2, None).await?.next;
    db.delete(Item::key(2)).await?;
    db.put_many([(Item::key(4), priced(15)), (Item::key(5), priced(25))]).await?;
    assert_eq!(ids(&query.page(&db, 9, next.as_ref()).await?.items), [5, 3]);
    assert_eq!(ids(&query.page_before(&db, 9, &next.unwrap()).await?.items), [1, 4]);
    Ok(())
}

pub async fn cursors_bound_a_fetch(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, (0..6).map(priced)).await?;
    let query = Item::query().order(Item::PRICE.desc());
    let start = query.page(&db, 1, None).await?.next;
    let end = query.page(&db, 4, None).await?.next;
    let between = query.clone().start_at(start.unwrap()).end_at(end.unwrap());
    assert_eq!(ids(&between.fetch(&db).await?), [5, 4, 3]);
    assert_fails(query.limit(3).page(&db, 2, None).await, Invalid, &["limit"]);
    Ok(())
}

pub async fn a_foreign_or_damaged_cursor_is_refused(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, (0..6).map(priced)).await?;
    let above = |price: i64| Item::query().filter(Item::PRICE.gt(price));
    let cursor = above(0).page(&db, 1, None).await?.next.unwrap();
    assert_fails(above(3).page(&db, 1, Some(&cursor)).await, Invalid, &["another query"]);
    assert_fails(
        above(0).page(&*db.namespace("other")?, 1, Some(&cursor)).await,
        Invalid,
        &["another query"],
    );
    let text = cursor.to_string();
    for at in 0..text.len() {
        let other = if &text[at..=at] == "A" { "B" } else { "A" };
        for damaged in [format!("{}{other}{}", &text[..at], &text[at + 1..]), text[..at].to_owned()]
        {
            let paged = async { above(0).page(&db, 1, Some(&damaged.parse()?)).await };
            assert_fails(paged.await, Invalid, &["damaged"]);
        }
    }
    Ok(())
}

/// Release 0.1 gave out these cursors. Links hold cursors, so no compiler, platform or release may
/// change them.
pub async fn a_cursor_is_the_same_in_every_build(site: &dyn Site) -> Outcome {
    let db = open(site).await?;
    stock(&db, [1, 2, 3].map(priced)).await?;
    let statements = [
        ("SELECT * FROM Product", "ZgZ9vr7BWCcBAFByb2R1Y3QAAgE"),
        (
            "SELECT DISTINCT cost FROM Product WHERE cost >= 1 AND cost != 7 ORDER BY cost DESC",
            "kw0LKy4G8hIB33_________8_w",
        ),
        (
            "SELECT * FROM Product WHERE cost IN (1, 2) OR cost > 2 ORDER BY cost",
            "n1VBYaPSZLIBIIAAAAAAAAABAABQcm9kdWN0AAIB",
        ),
        ("SELECT * WHERE ANCESTOR IS KEY('Book', 'a')", "BE7QSPvWYFUBAEJvb2sAEGEARm9sZGVyAAIB"),
    ];
    db.put_many([1, 2].map(|id| (Book::key("a").child(id), Folder { size: id }))).await?;
    for (statement, expected) in statements {
        let page = kinstore::Gql::parse(statement)?.dynamic().rows().page(&db, 1, None).await?;
        assert_eq!(page.next.unwrap().to_string(), expected, "{statement}");
    }
    let named = Item::query().filter(Item::NAME.starts_with("")).page(&db, 1, None).await?;
    assert_eq!(named.next.unwrap().to_string(), "X5FDW_PGlEkBQAAAAFByb2R1Y3QAAgE");
    Ok(())
}
