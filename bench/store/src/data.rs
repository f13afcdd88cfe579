//! The greetings that every side stores, and the order in which they are asked for.

use std::hash::{DefaultHasher, Hash, Hasher};

pub const PER_BOOK: i64 = 100;

#[derive(Clone, Debug)]
pub struct Row {
    pub id: i64,
    pub book: String,
    pub author: Option<String>,
    pub content: String,
    /// Microseconds.
    pub date: i64,
}

#[derive(Clone, Copy)]
pub struct Data {
    pub entities: i64,
}

impl Data {
    pub fn books(self) -> i64 {
        (self.entities / PER_BOOK).max(1)
    }

    /// Greetings arrive in order of time, spread over the guestbooks.
    pub fn book_of(self, id: i64) -> String {
        format!("book-{}", fastrand::Rng::with_seed(id as u64).i64(0..self.books()))
    }

    /// A greeting, as it is after `revision` edits.
    pub fn row(self, id: i64, revision: u64) -> Row {
        let mut random = fastrand::Rng::with_seed((id as u64) << 20 ^ revision);
        let author = (random.u8(..10) > 0).then(|| format!("author-{}", random.u32(..5_000)));
        let length = random.usize(40..160);
        let content =
            (0..length).map(|_| if random.u8(..6) == 0 { ' ' } else { random.lowercase() });
        let date = 1_700_000_000_000_000 + id * 1_000_000 + revision as i64;
        Row { id, book: self.book_of(id), author, content: content.collect(), date }
    }
}

/// Numbers from 1 to `most`, all equally likely.
pub fn uniform(most: i64, seed: u64) -> impl Iterator<Item = i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || random.i64(1..=most))
}

/// Numbers from 1 to `most` with Zipf's skew (exponent 1), the popular ones scattered among them.
pub fn skewed(most: i64, seed: u64) -> impl Iterator<Item = i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || (most as f64).powf(random.f64()) as i64 * 7_919 % most + 1)
}

/// Sums up what a side returned, so that the sides can be compared.
#[derive(Default)]
pub struct Digest(DefaultHasher);

impl Digest {
    pub fn add(&mut self, id: i64, author: Option<&str>, content: &str, date: i64) {
        (id, author, content, date).hash(&mut self.0);
    }

    pub fn finish(&self) -> u64 {
        self.0.finish()
    }
}
