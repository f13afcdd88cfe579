//! Searches get their indexes, and a query that counts groups must have its aggregate.

use super::Package;

const ARTICLE: &str = "#[derive(Model)] #[model(aggregate(by(author, tags)))]
    struct Article { #[model(search, indexed = false)] body: String, author: String, tags: Vec<String> }";

fn indexes(query: &str) -> Result<Vec<String>, String> {
    let built =
        Package::new(&format!("async fn main() {{ {query}.fetch(&db) }}\n{ARTICLE}")).build()?;
    assert!(built.warnings.is_empty(), "{:?}", built.warnings);
    Ok(built.indexes)
}

#[test]
fn a_sorted_search_needs_one_index_for_any_number_of_words() {
    for query in [
        "Article::query().filter(Article::BODY.matches(text)).order(Article::AUTHOR.desc())",
        r#"Gql::parse("SELECT * FROM Article WHERE body MATCHES :1 ORDER BY author DESC")?.rows()"#,
        r#"Gql::parse("SELECT * FROM Article WHERE body MATCHES 'a b c' ORDER BY author DESC")?.rows()"#,
    ] {
        assert_eq!(indexes(query).unwrap(), ["Article(body.__words__, author desc)"]);
    }
    let error = indexes(r#"Gql::parse("SELECT * FROM Article WHERE author MATCHES :1")?.rows()"#)
        .unwrap_err();
    assert!(error.contains("src/main.rs:1") && error.contains("#[model(search)]"), "{error}");
}

#[test]
fn a_texts_words_are_not_multiplied_by_another_equality() {
    let search = "Article::query().filter(Article::BODY.matches(text))";
    let tagged = format!("{search}.filter(Article::TAGS.contains(tag))");
    assert!(indexes(&tagged).unwrap().is_empty());
    assert_eq!(
        indexes(&format!("{tagged}.order(Article::AUTHOR.desc())")).unwrap(),
        ["Article(body.__words__, author desc)", "Article(tags, author desc)"]
    );
}

#[test]
fn counting_groups_without_their_aggregate_fails_the_build() {
    let served =
        "Article::query().filter(Article::AUTHOR.eq(name)).count_by(Article::TAGS).limit(9)";
    assert!(indexes(served).unwrap().is_empty());
    for query in [
        "Article::query().count_by(Article::TAGS)",
        r#"Gql::parse("SELECT tags, COUNT(*) FROM Article GROUP BY tags")?.rows()"#,
    ] {
        let error = indexes(query).unwrap_err();
        assert!(
            error.contains("src/main.rs:1") && error.contains("aggregate(by(tags))"),
            "{error}"
        );
    }
}

#[test]
fn no_aggregate_is_suggested_that_cannot_be_declared() {
    for filter in ["Article::BODY.matches(text)", "Article::TAGS.contains(tag)"] {
        let query = format!("Article::query().filter({filter}).count_by(Article::TAGS)");
        let error = indexes(&query).unwrap_err();
        assert!(error.contains("ahead of time") && !error.contains("aggregate(by"), "{error}");
    }
}
