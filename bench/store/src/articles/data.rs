//! A blog's articles, and the questions that its pages ask. Both are generated from seeds.

use fastrand::Rng;

pub const PAGE: usize = 20;
pub const FOLLOWED: usize = 200;
const TAGS: f64 = 1_000.0;
const WORDS: f64 = 20_000.0;

#[derive(Clone, Hash)]
pub struct Article {
    pub id: i64,
    pub author: i64,
    pub title: String,
    pub tags: Vec<String>,
    pub likes: i64,
    pub date: i64,
}

pub enum Read {
    /// The latest page by any of these authors.
    Feed(Vec<i64>),
    /// The latest page before a date, of the articles that have at least [`LIKED`] likes.
    Liked {
        before: i64,
    },
    MostLikes {
        author: i64,
    },
    CountTagged(String),
    SumOfLikes {
        author: i64,
    },
    PopularTags,
    /// The first page by id of the articles whose titles have this word, and a word with this
    /// prefix.
    Search(String, String),
    /// The same search, for the latest page.
    SearchLatest(String, String),
}

pub const LIKED: i64 = 80;

/// One row of the table.
pub struct Work {
    pub name: &'static str,
    pub calls: usize,
    /// Makes one read, given the number of articles.
    pub read: fn(i64, &mut Rng) -> Read,
}

pub const READS: [Work; 8] = [
    Work {
        name: "feed of 200 authors",
        calls: 50,
        read: |_, random| Read::Feed((0..FOLLOWED).map(|_| author(random)).collect()),
    },
    Work {
        name: "date range, filtered by likes",
        calls: 500,
        read: |articles, random| Read::Liked { before: random.i64(0..articles) },
    },
    Work {
        name: "max of an author",
        calls: 200,
        read: |_, random| Read::MostLikes { author: author(random) },
    },
    Work { name: "count of a tag", calls: 200, read: |_, random| Read::CountTagged(tag(random)) },
    Work {
        name: "sum of an author",
        calls: 200,
        read: |_, random| Read::SumOfLikes { author: author(random) },
    },
    Work { name: "popular tags", calls: 5, read: |_, _| Read::PopularTags },
    Work {
        name: "search",
        calls: 200,
        read: |_, random| Read::Search(word(random), prefix(random)),
    },
    Work {
        name: "search, latest first",
        calls: 200,
        read: |_, random| Read::SearchLatest(word(random), prefix(random)),
    },
];

impl Article {
    pub fn numbered(id: i64) -> Article {
        let mut random = Rng::with_seed(id as u64);
        let title = Vec::from_iter((0..4).map(|_| word(&mut random))).join(" ");
        let mut tags = vec![tag(&mut random), tag(&mut random)];
        tags.dedup();
        Article {
            id,
            author: author(&mut random),
            title,
            tags,
            likes: random.i64(0..100),
            date: id,
        }
    }
}

/// One of 1,000 authors, whatever the size of the blog.
fn author(random: &mut Rng) -> i64 {
    random.i64(0..1_000)
}

/// A number `n` below `limit`, with a chance that falls as `1 / n`, as that of words and tags does.
fn skewed(random: &mut Rng, limit: f64) -> u64 {
    limit.powf(random.f64()) as u64
}

fn tag(random: &mut Rng) -> String {
    format!("tag{}", skewed(random, TAGS))
}

fn word(random: &mut Rng) -> String {
    let mut letters = Rng::with_seed(skewed(random, WORDS));
    (0..letters.usize(3..8)).map(|_| letters.lowercase()).collect()
}

fn prefix(random: &mut Rng) -> String {
    word(random)[..3].to_owned()
}
