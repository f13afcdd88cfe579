//! A site's worth of users and articles. A few users, tags and words are far more popular than the
//! rest.

use argon2::Argon2;
use argon2::password_hash::PasswordHasher;
use conduit::models::{Article, Comment, Favorite, Follow, NewArticle, User};
use fastrand::Rng;
use kinstore::prelude::*;

use crate::server::PASSWORD;

pub(crate) const USERS: i64 = 10_000;
pub(crate) const ARTICLES: i64 = 100_000;
const TAGS: i64 = 1_000;
const WORDS: i64 = 20_000;
const FOLLOWS_EACH: usize = 30;
const FAVORITES_EACH: usize = 20;
const COMMENTS: i64 = 200_000;

/// A number from 1 to `most`. Number `n` comes up about `1 / n` as often as the first.
pub(crate) fn skewed(random: &mut Rng, most: i64) -> i64 {
    ((most + 1) as f64).powf(random.f64()) as i64
}

pub(crate) fn tag(random: &mut Rng) -> String {
    format!("tag{}", skewed(random, TAGS))
}

pub(crate) fn words(random: &mut Rng, count: usize) -> String {
    let word = |_| {
        let mut spelling = Rng::with_seed(skewed(random, WORDS).cast_unsigned());
        String::from_iter((0..spelling.usize(3..10)).map(|_| spelling.lowercase()))
    };
    Vec::from_iter((0..count).map(word)).join(" ")
}

fn published_at(article: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + 60 * article).unwrap()
}

/// It goes straight to the store, since 10,000 sign-ups would time only the password hash.
pub(crate) async fn load(db: &Datastore) -> kinstore::Result<()> {
    let random = &mut Rng::with_seed(1);
    let hash = Argon2::default().hash_password(PASSWORD.as_bytes()).unwrap().to_string();
    let user = |id| User {
        username: format!("user{id}"),
        email: format!("user{id}@example.com"),
        password_hash: hash.clone(),
        ..User::default()
    };
    db.put_many((1..=USERS).map(|id| (User::key(id), user(id)))).await?;

    for first in (1..=ARTICLES).step_by(1_000) {
        db.put_many((first..first + 1_000).map(|id| (Article::key(id), article(random, id))))
            .await?;
    }
    let mut follows = Vec::new();
    let mut favorites = Vec::new();
    for user in (1..=USERS).map(User::key) {
        for _ in 0..FOLLOWS_EACH {
            let followed = User::key(skewed(random, USERS));
            follows.push((Follow::key_of(&user, &followed), Follow { followed }));
        }
        for _ in 0..FAVORITES_EACH {
            let id = skewed(random, ARTICLES);
            let favorite = Favorite { article: Article::key(id), published_at: published_at(id) };
            favorites.push((Favorite::key_of(&user, &favorite.article), favorite));
        }
    }
    db.put_many(follows).await?;
    db.put_many(favorites).await?;

    let comment = |id| {
        let author = User::key(random.i64(1..=USERS));
        let comment = Comment { body: words(random, 20), author, created_at: published_at(id) };
        (Article::key(random.i64(1..=ARTICLES)).child(id), comment)
    };
    db.put_many((1..=COMMENTS).map(comment)).await.map(drop)
}

fn article(random: &mut Rng, id: i64) -> Article {
    let article = NewArticle {
        slug: format!("article-{id}"),
        title: words(random, 5),
        description: words(random, 10),
        body: words(random, 300),
        tags: vec![tag(random), tag(random), tag(random)],
        author: User::key(random.i64(1..=USERS)),
    };
    Article { created_at: published_at(id), ..article.into() }
}
