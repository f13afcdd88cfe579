//! The items that every side stores, and what is asked of them.

use std::sync::LazyLock;

use fastrand::Rng;

/// Prices are spread evenly from zero up to this.
pub const PRICES: i64 = 1_000_000_000;
/// How many results a range asks for.
pub const PAGE: usize = 20;
const PER_SHELF: i64 = 400;

/// Text is made of these, so that it compresses about as prose does.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut random = Rng::with_seed(1);
    let word = |_| (0..random.usize(2..10)).map(|_| random.lowercase()).collect();
    (0..2_000).map(word).collect()
});

/// A root entity of about 250 bytes. Its shelf and its price are indexed, apart and together.
#[derive(Clone, Hash)]
pub struct Item {
    pub id: i64,
    pub shelf: i64,
    pub price: i64,
    pub name: String,
    pub text: String,
}

#[derive(Clone, Copy)]
pub enum Read {
    Get {
        id: i64,
    },
    /// The cheapest page of a shelf, from a price up.
    OnShelf {
        shelf: i64,
        from: i64,
    },
    /// The most expensive page of all the items below a price.
    Cheaper {
        below: i64,
    },
    Count {
        from: i64,
        below: i64,
    },
    Stream,
}

#[derive(Clone, Copy)]
pub struct Stock {
    pub items: i64,
}

/// A row of the table.
pub struct Work {
    pub name: &'static str,
    /// How many reads a round has for each million items.
    calls: i64,
    /// Makes the read with this number. No two numbers give the same read.
    read: fn(Stock, i64) -> Read,
}

pub const READS: [Work; 5] = [
    Work {
        name: "get",
        calls: 50_000,
        read: |stock, number| Read::Get { id: stock.scattered(number) },
    },
    Work {
        name: "equality and range, 20 results",
        calls: 5_000,
        read: |stock, number| Read::OnShelf {
            shelf: number % stock.shelves(),
            from: price(number) / 10 * 9,
        },
    },
    Work {
        name: "descending range, 20 results",
        calls: 5_000,
        read: |_, number| Read::Cheaper { below: price(number) },
    },
    Work {
        name: "count of half",
        calls: 10,
        read: |_, number| {
            let from = price(number) / 2;
            Read::Count { from, below: from + PRICES / 2 }
        },
    },
    Work { name: "stream, each", calls: 0, read: |_, _| Read::Stream },
];

impl Stock {
    fn shelves(self) -> i64 {
        (self.items / PER_SHELF).max(1)
    }

    /// Maps `0..items` onto the ids in a scattered order. The factor is a prime, so none repeats.
    pub fn scattered(self, number: i64) -> i64 {
        number * 15_485_863 % self.items + 1
    }

    /// An item, as it is after `revision` overwrites. Each changes all of it.
    pub fn item(self, id: i64, revision: u64) -> Item {
        let mut random = Rng::with_seed(((id as u64) << 8) | revision);
        Item {
            id,
            shelf: random.i64(0..self.shelves()),
            price: random.i64(0..PRICES),
            name: words(&mut random, 3),
            text: words(&mut random, 28),
        }
    }
}

impl Work {
    fn calls(&self, stock: Stock) -> i64 {
        (self.calls * stock.items / 1_000_000).max(1)
    }

    /// The reads of a round. No other round has them, except for the stream.
    pub fn fresh(&self, stock: Stock, round: i64) -> Vec<Read> {
        let calls = self.calls(stock);
        let numbers = round * calls..(round + 1) * calls;
        numbers.map(|number| (self.read)(stock, number)).collect()
    }

    /// As many reads as a fresh round has, but each comes up to twenty times. Every round has the
    /// same ones.
    pub fn recurring(&self, stock: Stock) -> Vec<Read> {
        let calls = self.calls(stock);
        let distinct = (calls / 20).max(1);
        (0..calls).map(|number| (self.read)(stock, number % distinct)).collect()
    }
}

fn price(number: i64) -> i64 {
    Rng::with_seed(number as u64 | (1 << 62)).i64(0..PRICES)
}

fn words(random: &mut Rng, count: usize) -> String {
    // Squaring makes the first words the common ones.
    let word = |_| &*WORDS[(random.f64().powi(2) * WORDS.len() as f64) as usize];
    (0..count).map(word).collect::<Vec<_>>().join(" ")
}
