//! The rows of the table: what is asked of each side in one round.

use crate::data::{COLOURS, Data, SIZES, TAGS, author, book, skewed, tag, uniform};
use crate::side::Op;

pub const TASKS: usize = 32;
/// A load, and the heavy updates and deletes, commit this many greetings at a time.
pub const BATCH: usize = 1_000;

/// Gives the calls of one round, whose number is the seed.
type Reads = fn(Data, u64) -> Vec<Op>;

/// Makes a call for each of the first `count` numbers.
fn each(count: usize, numbers: impl Iterator<Item = i64>, op: impl Fn(i64) -> Op) -> Vec<Op> {
    numbers.take(count).map(op).collect()
}

pub const READS: [(&str, Reads); 12] = [
    ("get, skewed", |data, seed| {
        each(100_000, skewed(data.entities, seed), |id| Op::Get(data.book_of(id), id))
    }),
    ("get, uniform", |data, seed| {
        each(100_000, uniform(data.entities, seed), |id| Op::Get(data.book_of(id), id))
    }),
    ("latest ten", |data, seed| {
        each(20_000, uniform(data.books(), seed), |number| Op::Latest(book(number)))
    }),
    ("next page", |data, seed| {
        each(20_000, uniform(data.books(), seed), |number| Op::NextPage(book(number), 0))
    }),
    ("equality and sort", |data, seed| {
        each(20_000, uniform(data.books(), seed), |number| Op::ByAuthor(author(number)))
    }),
    ("`IN`", |data, seed| {
        each(5_000, uniform(data.books(), seed), |number| {
            Op::ByAuthors([0, 3, 7].map(|step| author(1 + (number + step) % data.books())))
        })
    }),
    ("zigzag", |_, seed| {
        each(2_000, uniform(COLOURS * SIZES, seed), |number| {
            Op::Both(1 + number % COLOURS, 1 + (number - 1) / COLOURS)
        })
    }),
    ("list filter", |_, seed| each(10_000, uniform(TAGS, seed), |number| Op::Tagged(tag(number)))),
    ("count", |data, seed| {
        each(10_000, uniform(data.books(), seed), |number| Op::Count(author(number)))
    }),
    ("projection", |data, seed| {
        each(5_000, uniform(data.books(), seed), |number| Op::Dates(book(number)))
    }),
    ("GQL", |data, seed| {
        each(20_000, uniform(data.books(), seed), |number| Op::Parsed(book(number)))
    }),
    ("full stream, each", |_, _| vec![Op::Stream]),
];

/// A row of the table that writes. Its tasks run at once, and each call has its own greeting.
pub struct Writes {
    pub name: &'static str,
    pub tasks: usize,
    /// How many calls each task makes.
    pub calls: usize,
    /// Whether its greetings are new ones.
    pub inserts: bool,
    /// Makes a call, given a greeting's id and the revision to write.
    pub op: fn(Data, i64, u64) -> Op,
}

const PUT: fn(Data, i64, u64) -> Op = |data, id, revision| Op::Put(data.row(id, revision));
const UPDATE: fn(Data, i64, u64) -> Op = |data, id, revision| Op::Update(data.row(id, revision));

pub const WRITES: [Writes; 6] = [
    Writes { name: "put, one writer", tasks: 1, calls: 200, inserts: true, op: PUT },
    Writes { name: "update", tasks: 1, calls: 200, inserts: false, op: UPDATE },
    Writes {
        name: "delete",
        tasks: 1,
        calls: 100,
        inserts: false,
        op: |data, id, _| Op::Delete(data.book_of(id), id),
    },
    Writes { name: "put, 32 tasks", tasks: TASKS, calls: 25, inserts: true, op: PUT },
    Writes { name: "transaction, 32 tasks", tasks: TASKS, calls: 25, inserts: false, op: UPDATE },
    Writes {
        name: "90% queries, 32 tasks",
        tasks: TASKS,
        calls: 100,
        inserts: true,
        op: |data, id, revision| {
            if id % 10 == 0 { PUT(data, id, revision) } else { Op::Latest(data.book_of(id)) }
        },
    },
];
