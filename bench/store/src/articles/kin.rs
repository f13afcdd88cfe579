//! kinstore, through its typed API with its default settings.

use std::path::Path;

use futures_util::future::try_join_all;
use kinstore::prelude::*;

use super::data::{self, LIKED, PAGE, Read};
use super::{Store, Write};
use crate::side::{RUNTIME, Result, Sink};

#[derive(Model)]
#[model(aggregate(by(tags)), aggregate(by(author), sum(likes)), index(author, desc(likes)))]
struct Article {
    author: i64,
    #[model(search, indexed = false)]
    title: String,
    tags: Vec<String>,
    likes: i64,
    date: i64,
}

#[derive(Model)]
struct Booking {
    room: i64,
}

#[derive(Model)]
struct Vote {
    choice: i64,
    voter: i64,
}

#[derive(Model)]
#[model(aggregate(by(choice)))]
struct CountedVote {
    choice: i64,
    voter: i64,
}

pub fn open(scheme: &str, path: &Path) -> Result<Box<dyn Store>> {
    let manifest = kinstore::manifest!(Article, Booking, Vote, CountedVote);
    let url = format!("{scheme}:{}", path.display());
    Ok(Box::new(RUNTIME.block_on(kinstore::open(url, manifest))?))
}

impl Store for Datastore {
    fn put(&mut self, articles: Vec<data::Article>) -> Result<()> {
        let pairs =
            articles.into_iter().map(|data::Article { id, author, title, tags, likes, date }| {
                (Article::key(id), Article { author, title, tags, likes, date })
            });
        RUNTIME.block_on(self.put_many(pairs))?;
        Ok(())
    }

    fn read(&self, reads: &[Read], sink: &mut Sink) -> Result<()> {
        RUNTIME.block_on(async {
            for read in reads {
                run(self, read, sink).await?;
            }
            Ok(())
        })
    }

    fn write(&mut self, write: Write, numbers: Vec<Vec<i64>>) -> Result<()> {
        let tasks = numbers
            .into_iter()
            .map(|numbers| RUNTIME.spawn(write_each(self.clone(), write, numbers)));
        RUNTIME.block_on(try_join_all(tasks))?.into_iter().collect()
    }
}

async fn write_each(db: Datastore, write: Write, numbers: Vec<i64>) -> Result<()> {
    for number in numbers {
        let book = async move |tx: &Transaction| {
            if Booking::query().filter(Booking::ROOM.eq(number)).count(tx).await? == 0 {
                tx.insert(Booking { room: number }).await?;
            }
            Ok::<_, kinstore::Error>(())
        };
        match write {
            Write::Book => db.transaction(book).await?,
            Write::Vote => _ = db.insert(Vote { choice: 1, voter: number }).await?,
            Write::CountedVote => _ = db.insert(CountedVote { choice: 1, voter: number }).await?,
        }
    }
    Ok(())
}

async fn run(db: &Datastore, read: &Read, sink: &mut Sink) -> Result<()> {
    let latest = || Article::query().order(Article::DATE.desc()).limit(PAGE);
    let by = |author: &i64| Article::query().filter(Article::AUTHOR.eq(author));
    let titled = |word: &str, prefix: &str| Article::TITLE.matches(&format!("{word} {prefix}"));
    let mut page = Vec::new();
    match read {
        Read::Feed(authors) => {
            page = latest().filter(Article::AUTHOR.is_in(authors)).fetch(db).await?
        }
        Read::Liked { before } => {
            let liked = Article::DATE.lt(before).and(Article::LIKES.ge(LIKED));
            page = latest().filter(liked).allow_filtering().fetch(db).await?;
        }
        Read::MostLikes { author } => sink.value(by(author).max(db, Article::LIKES).await?),
        Read::CountTagged(tag) => {
            let count = Article::query().filter(Article::TAGS.contains(tag)).count(db).await?;
            sink.value(count as i64);
        }
        Read::SumOfLikes { author } => sink.value(by(author).sum(db, Article::LIKES).await?),
        Read::PopularTags => {
            let tags = Article::query().count_by(Article::TAGS).limit(PAGE).fetch(db).await?;
            sink.values(tags.into_iter().map(|(tag, count)| (tag, count as i64)));
        }
        Read::Search(word, prefix) => {
            page = Article::query().filter(titled(word, prefix)).limit(PAGE).fetch(db).await?;
        }
        Read::SearchLatest(word, prefix) => {
            page = latest().filter(titled(word, prefix)).fetch(db).await?
        }
    }
    sink.values(page.into_iter().map(plain));
    Ok(())
}

fn plain(entity: Entity<Article>) -> data::Article {
    let id = entity.key().id().number().unwrap_or_default();
    let Article { author, title, tags, likes, date } = entity.into_inner();
    data::Article { id, author, title, tags, likes, date }
}
