//! Articles and comments as a viewer sees them. What a page refers to is read in a few batches,
//! side by side.

use std::collections::{HashMap, HashSet};

use futures_util::future::{try_join, try_join_all, try_join3};
use kinstore::Result;
use kinstore::prelude::*;
use serde::Serialize;

use crate::auth::Viewer;
use crate::models::{Article, Comment, Favorite, Follow, User};

#[derive(Clone, Serialize)]
pub(crate) struct Profile {
    username: String,
    bio: Option<String>,
    image: Option<String>,
    following: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ArticleView {
    slug: String,
    title: String,
    description: String,
    /// A list leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) body: Option<String>,
    tag_list: Vec<String>,
    created_at: String,
    updated_at: String,
    favorited: bool,
    favorites_count: u64,
    author: Profile,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CommentView {
    id: i64,
    body: String,
    created_at: String,
    updated_at: String,
    author: Profile,
}

impl Profile {
    pub(crate) fn new(user: &User, following: bool) -> Self {
        let User { username, bio, image, .. } = user;
        Self { username: username.clone(), bio: bio.clone(), image: image.clone(), following }
    }
}

/// It leaves out an article whose author has just been deleted.
pub(crate) async fn articles(
    db: &Datastore,
    viewer: &Viewer,
    articles: Vec<Entity<Article>>,
) -> Result<Vec<ArticleView>> {
    let keys = Vec::from_iter(articles.iter().map(|article| article.key().clone()));
    let authors = articles.iter().map(|article| article.author.clone()).collect();
    let count = |key| Favorite::query().filter(Favorite::ARTICLE.eq(key)).count(db);
    let (profiles, favorites, counts) = try_join3(
        profiles(db, viewer, authors),
        db.get_map(viewer.keys_for(&keys, Favorite::key_of)),
        try_join_all(keys.iter().map(count)),
    )
    .await?;
    let favorites: HashSet<_> = favorites.values().map(|favorite| &favorite.article).collect();
    let view = |(article, favorites_count): (Entity<Article>, u64)| {
        let (key, article) = article.into_parts();
        Some(ArticleView {
            author: profiles.get(&article.author)?.clone(),
            slug: article.slug,
            title: article.title,
            description: article.description,
            body: None,
            tag_list: article.tags,
            created_at: time(article.created_at),
            updated_at: time(article.updated_at),
            favorited: favorites.contains(&key),
            favorites_count,
        })
    };
    Ok(articles.into_iter().zip(counts).filter_map(view).collect())
}

/// It leaves out a comment whose author has just been deleted.
pub(crate) async fn comments(
    db: &Datastore,
    viewer: &Viewer,
    comments: Vec<Entity<Comment>>,
) -> Result<Vec<CommentView>> {
    let authors = comments.iter().map(|comment| comment.author.clone()).collect();
    let profiles = profiles(db, viewer, authors).await?;
    let view = |comment: Entity<Comment>| {
        let (key, comment) = comment.into_parts();
        Some(CommentView {
            id: key.id().number()?,
            author: profiles.get(&comment.author)?.clone(),
            body: comment.body,
            created_at: time(comment.created_at),
            updated_at: time(comment.created_at),
        })
    };
    Ok(comments.into_iter().filter_map(view).collect())
}

async fn profiles(
    db: &Datastore,
    viewer: &Viewer,
    users: Vec<Key<User>>,
) -> Result<HashMap<Key<User>, Profile>> {
    let follows = viewer.keys_for(&users, Follow::key_of);
    let (users, follows) = try_join(db.get_map(users), db.get_map(follows)).await?;
    let followed: HashSet<_> = follows.values().map(|follow| &follow.followed).collect();
    let mut profiles = HashMap::new();
    for (key, user) in users {
        let profile = Profile::new(&user, followed.contains(&key));
        profiles.insert(key, profile);
    }
    Ok(profiles)
}

impl Viewer {
    /// The key that the viewer's follow or favorite of each of these would have. A guest has none.
    fn keys_for<M, T>(
        &self,
        keys: &[Key<M>],
        key_of: fn(&Key<User>, &Key<M>) -> Key<T>,
    ) -> Vec<Key<T>> {
        let Some(viewer) = &self.0 else { return Vec::new() };
        keys.iter().map(|key| key_of(viewer, key)).collect()
    }
}

/// Always with a fraction, which some clients expect.
fn time(time: Timestamp) -> String {
    format!("{time:.6}")
}
