//! What is stored. Every reference cascades, so deleting a user or an article leaves nothing of it.

#![allow(missing_docs, reason = "most fields are those of the RealWorld specification")]

use kinstore::prelude::*;

pub const MOST_TAGS: usize = 20;

#[derive(Model, Default)]
pub struct User {
    #[model(unique, validate = username)]
    pub username: String,
    #[model(indexed = false, validate = email)]
    pub email: String,
    /// Two addresses that differ only in case are one.
    #[model(unique, computed = |user: &User| user.email.to_lowercase())]
    pub lowercase_email: String,
    #[model(indexed = false)]
    pub password_hash: String,
    #[model(indexed = false, validate = optional_text)]
    pub bio: Option<String>,
    #[model(indexed = false, validate = optional_text)]
    pub image: Option<String>,
}

/// It is under the follower, with the id of the user who is followed.
#[derive(Model)]
#[model(parent = User, on_delete = cascade)]
pub struct Follow {
    #[model(on_delete = cascade)]
    pub followed: Key<User>,
}

#[derive(Model, Clone)]
#[model(input = NewArticle, aggregate(by()), aggregate(by(tags)), aggregate(by(author)))]
pub struct Article {
    #[model(unique)]
    pub slug: String,
    #[model(indexed = false, validate = text::<200>)]
    pub title: String,
    #[model(indexed = false, validate = text::<500>)]
    pub description: String,
    #[model(indexed = false, validate = text::<100_000>)]
    pub body: String,
    #[model(validate = tags)]
    pub tags: Vec<String>,
    /// A search may find one word in the title and another among the tags.
    #[model(search, indexed = false, computed = Self::keywords)]
    pub keywords: String,
    #[model(on_delete = cascade)]
    pub author: Key<User>,
    #[model(auto_now_add)]
    pub created_at: Timestamp,
    #[model(auto_now, indexed = false)]
    pub updated_at: Timestamp,
}

/// It is under the user, with the id of the article.
#[derive(Model)]
#[model(parent = User, on_delete = cascade, aggregate(by(article)))]
pub struct Favorite {
    #[model(on_delete = cascade)]
    pub article: Key<Article>,
    /// A copy of the article's time, which never changes, to sort by.
    pub published_at: Timestamp,
}

#[derive(Model)]
#[model(parent = Article, on_delete = cascade, input = NewComment)]
pub struct Comment {
    #[model(indexed = false, validate = text::<10_000>)]
    pub body: String,
    #[model(on_delete = cascade)]
    pub author: Key<User>,
    #[model(auto_now_add)]
    pub created_at: Timestamp,
}

/// It tells a follower of a new article. It is under the follower, with the id of the article.
#[derive(Model)]
#[model(parent = User, on_delete = cascade)]
pub struct Notification {
    #[model(on_delete = cascade)]
    pub article: Key<Article>,
    #[model(expires)]
    pub expires_at: Timestamp,
}

/// What tokens are signed with, unless the environment has a secret.
#[derive(Model, Clone)]
pub struct Secret {
    #[model(indexed = false)]
    pub bytes: Vec<u8>,
}

impl Follow {
    pub fn key_of(follower: &Key<User>, followed: &Key<User>) -> Key<Self> {
        follower.child(followed.id())
    }
}

impl Favorite {
    pub fn key_of(user: &Key<User>, article: &Key<Article>) -> Key<Self> {
        user.child(article.id())
    }
}

impl Article {
    fn keywords(&self) -> String {
        format!("{} {} {}", self.title, self.description, self.tags.join(" "))
    }
}

/// Text that is not blank, and has at most `MOST` characters.
pub(crate) fn text<const MOST: usize>(text: &str) -> Result<(), String> {
    if text.trim().is_empty() {
        return Err("can't be blank".to_owned());
    }
    if text.chars().count() > MOST {
        return Err(format!("is too long (maximum is {MOST} characters)"));
    }
    Ok(())
}

fn optional_text(value: &Option<String>) -> Result<(), String> {
    value.as_deref().map_or(Ok(()), text::<2_000>)
}

/// Front ends put a name in a URL's path as it is.
fn username(name: &str) -> Result<(), String> {
    text::<64>(name)?;
    let is_special = |letter: char| letter.is_control() || "/\\?#%".contains(letter);
    if name.contains(is_special) || name.trim() != name || matches!(name, "." | "..") {
        return Err("is invalid".to_owned());
    }
    Ok(())
}

pub(crate) fn email(address: &str) -> Result<(), String> {
    text::<254>(address)?;
    let (mailbox, domain) = address.rsplit_once('@').unwrap_or_default();
    let is_special = |letter: char| letter.is_control() || letter.is_whitespace();
    if mailbox.is_empty() || domain.is_empty() || address.contains(is_special) {
        return Err("is invalid".to_owned());
    }
    Ok(())
}

fn tags(tags: &[String]) -> Result<(), String> {
    if tags.len() > MOST_TAGS {
        return Err(format!("is too long (maximum is {MOST_TAGS} tags)"));
    }
    tags.iter().try_for_each(|tag| text::<64>(tag))
}
