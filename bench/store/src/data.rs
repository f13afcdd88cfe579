//! What every side stores, and the order in which it is asked for.

pub const PER_BOOK: i64 = 100;
pub const COLOURS: i64 = 12;
pub const SIZES: i64 = 9;
pub const TAGS: i64 = 300;

#[derive(Clone, Debug)]
pub struct Row {
    pub id: i64,
    pub book: String,
    pub author: Option<String>,
    pub content: String,
    /// Microseconds. No two are equal.
    pub date: i64,
}

/// What the queries without a composite index run on. There is one for every ten greetings.
pub struct Product {
    pub id: i64,
    pub colour: i64,
    pub size: i64,
    pub name: String,
    pub tags: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Data {
    pub entities: i64,
}

impl Data {
    /// How many guestbooks there are, and how many authors.
    pub fn books(self) -> i64 {
        (self.entities / PER_BOOK).max(1)
    }

    /// Greetings arrive in order of time, spread over the guestbooks.
    pub fn book_of(self, id: i64) -> String {
        book(fastrand::Rng::with_seed(id as u64).i64(1..=self.books()))
    }

    /// A greeting, as it is after `revision` edits. An edit changes its author and its text.
    pub fn row(self, id: i64, revision: u64) -> Row {
        let mut random = fastrand::Rng::with_seed(((id as u64) << 20) ^ revision ^ (1 << 60));
        let author = (random.u8(..10) > 0).then(|| author(random.i64(1..=self.books())));
        let length = random.usize(40..160);
        let content = text(&mut random, length);
        let date = 1_700_000_000_000_000 + id * 1_000_000;
        Row { id, book: self.book_of(id), author, content, date }
    }

    pub fn products(self) -> Vec<Product> {
        let mut random = fastrand::Rng::with_seed(1);
        let product = |id| Product {
            id,
            colour: random.i64(1..=COLOURS),
            size: random.i64(1..=SIZES),
            name: text(&mut random, 30),
            // Each tag has its own remainder modulo 3, so the three differ.
            tags: (0..3).map(|part| tag(1 + part + 3 * random.i64(0..TAGS / 3))).collect(),
        };
        (1..=self.entities / 10).map(product).collect()
    }
}

pub fn book(number: i64) -> String {
    format!("book-{number}")
}

pub fn author(number: i64) -> String {
    format!("author-{number}")
}

pub fn tag(number: i64) -> String {
    format!("tag-{number}")
}

fn text(random: &mut fastrand::Rng, length: usize) -> String {
    (0..length).map(|_| if random.u8(..6) == 0 { ' ' } else { random.lowercase() }).collect()
}

/// Numbers from 1 to `most`, all equally likely.
pub fn uniform(most: i64, seed: u64) -> impl Iterator<Item = i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || random.i64(1..=most))
}

/// Maps consecutive numbers to distant ones from 1 to `most`, by multiplying with a prime.
pub fn scattered(number: i64, most: i64) -> i64 {
    number * 7_919 % most + 1
}

/// Numbers from 1 to `most` with Zipf's skew (exponent 1), the popular ones scattered among them.
pub fn skewed(most: i64, seed: u64) -> impl Iterator<Item = i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let rank = (most as f64).powf(random.f64()) as i64;
        scattered(rank, most)
    })
}
