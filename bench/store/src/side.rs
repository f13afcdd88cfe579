//! What each side of the comparison does, and how its tasks are run.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::hint::black_box;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use crate::data::{Product, Row};

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));

/// One call, as a program would make it. Each write is durable. Reads give owned structs.
#[derive(Clone)]
pub enum Op {
    Get(String, i64),
    /// The latest ten of a guestbook.
    Latest(String),
    /// As `Latest`, from the text of a statement.
    Parsed(String),
    /// The ten that follow `Latest`, whose last result had this date.
    NextPage(String, i64),
    /// The latest ten by an author.
    ByAuthor(String),
    /// The latest ten by any of three.
    ByAuthors([String; 3]),
    /// How many greetings an author has.
    Count(String),
    /// The ids and dates of the latest hundred of a guestbook.
    Dates(String),
    /// Every greeting, in any order.
    Stream,
    /// The first ten products of a colour and a size, which are indexed apart.
    Both(i64, i64),
    /// The first ten products with a tag.
    Tagged(String),
    Put(Row),
    /// Reads a greeting and stores it with this one's author and text, atomically.
    Update(Row),
    Delete(String, i64),
    /// In one commit.
    PutMany(Vec<Row>),
    DeleteMany(Vec<(String, i64)>),
}

impl Op {
    pub fn is_write(&self) -> bool {
        matches!(
            self,
            Self::Put(_)
                | Self::Update(_)
                | Self::Delete(..)
                | Self::PutMany(_)
                | Self::DeleteMany(_)
        )
    }
}

/// Where results go. In runs that are not timed they are hashed, to compare the sides.
#[derive(Default)]
pub struct Sink {
    is_checking: bool,
    pub results: u64,
    digest: u64,
    pub last_date: i64,
}

impl Sink {
    pub fn checking() -> Self {
        Self { is_checking: true, ..Self::default() }
    }

    pub fn greeting(&mut self, id: i64, author: Option<&str>, content: &str, date: i64) {
        self.last_date = date;
        self.value((id, author, content, date));
    }

    pub fn product(&mut self, id: i64, colour: i64, size: i64, name: &str, tags: &[String]) {
        self.value((id, colour, size, name, tags));
    }

    /// A result whose place among the others counts.
    pub fn value(&mut self, value: impl Hash) {
        self.unordered((self.results, value));
    }

    pub fn values(&mut self, values: impl IntoIterator<Item: Hash>) {
        for value in values {
            self.value(value);
        }
    }

    /// Fails unless there are results, and the same ones as on the first side that was checked.
    /// That side sets `expected`.
    pub fn check(&self, expected: &mut Option<u64>, row: &str, side: &str) -> Result<()> {
        let expected = *expected.get_or_insert(self.digest);
        if self.results == 0 || self.digest != expected {
            return Err(format!(
                "{row}: {side} returned other results than the first side, or none"
            )
            .into());
        }
        Ok(())
    }

    /// A result that may come in any place among the others.
    pub fn unordered(&mut self, value: impl Hash) {
        self.results += 1;
        if self.is_checking {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            self.digest = self.digest.wrapping_add(hasher.finish());
        } else {
            black_box(value);
        }
    }
}

/// A library that blocks. Its tasks are threads.
pub trait Blocking: Sized + Sync + 'static {
    /// What one thread has to itself.
    type Session: Send;

    fn open(path: &Path, cache_bytes: usize) -> Result<Self>;
    fn stock(&self, products: &[Product]) -> Result<()>;
    /// Starts a session for one task. A task that `is_alone` may use the whole cache.
    fn session(&self, is_alone: bool) -> Result<Self::Session>;
    fn run(&self, session: &mut Self::Session, op: Op, sink: &mut Sink) -> Result<()>;
}

/// An async library. Its tasks share one Tokio runtime.
pub trait Async: Sized + Send + Sync + 'static {
    fn open(path: &Path, cache_bytes: usize) -> impl Future<Output = Result<Self>>;
    fn stock(&self, products: &[Product]) -> impl Future<Output = Result<()>>;
    /// Fetches what these calls need from earlier calls, such as cursors. It is not timed.
    fn prepare(&mut self, _ops: &[Op]) -> impl Future<Output = Result<()>> {
        async { Ok(()) }
    }
    fn run(&self, op: Op, sink: &mut Sink) -> impl Future<Output = Result<()>> + Send;
}

/// An open store of either sort.
pub trait Store {
    fn stock(&self, products: &[Product]) -> Result<()>;
    fn prepare(&mut self, ops: &[Op]) -> Result<()>;
    /// Runs the tasks at once, and gives the elapsed time and the first task's results.
    fn run(&self, tasks: Vec<Vec<Op>>, sink: fn() -> Sink) -> Result<(Duration, Sink)>;
}

pub type Opener = fn(&Path, usize) -> Result<Box<dyn Store>>;

struct Threads<T>(T);
struct Tasks<T>(Arc<T>);

pub fn blocking<T: Blocking>(path: &Path, cache_bytes: usize) -> Result<Box<dyn Store>> {
    Ok(Box::new(Threads(T::open(path, cache_bytes)?)))
}

pub fn asynchronous<T: Async>(path: &Path, cache_bytes: usize) -> Result<Box<dyn Store>> {
    Ok(Box::new(Tasks(Arc::new(RUNTIME.block_on(T::open(path, cache_bytes))?))))
}

impl<T: Blocking> Store for Threads<T> {
    fn stock(&self, products: &[Product]) -> Result<()> {
        self.0.stock(products)
    }

    fn prepare(&mut self, _: &[Op]) -> Result<()> {
        Ok(())
    }

    fn run(&self, tasks: Vec<Vec<Op>>, sink: fn() -> Sink) -> Result<(Duration, Sink)> {
        let sessions: Vec<_> =
            tasks.iter().map(|_| self.0.session(tasks.len() == 1)).collect::<Result<_>>()?;
        let task = |ops: Vec<Op>, mut session| {
            let started = Instant::now();
            let mut sink = sink();
            ops.into_iter().try_for_each(|op| self.0.run(&mut session, op, &mut sink))?;
            Ok((started..Instant::now(), sink))
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = tasks
                .into_iter()
                .zip(sessions)
                .map(|(ops, session)| scope.spawn(move || task(ops, session)))
                .collect();
            overall(
                threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread panicked")?),
            )
        })
    }
}

impl<T: Async> Store for Tasks<T> {
    fn stock(&self, products: &[Product]) -> Result<()> {
        RUNTIME.block_on(self.0.stock(products))
    }

    fn prepare(&mut self, ops: &[Op]) -> Result<()> {
        let store = Arc::get_mut(&mut self.0).ok_or("a task is still running")?;
        RUNTIME.block_on(store.prepare(ops))
    }

    fn run(&self, tasks: Vec<Vec<Op>>, sink: fn() -> Sink) -> Result<(Duration, Sink)> {
        let spawn = |ops: Vec<Op>| {
            let store = self.0.clone();
            RUNTIME.spawn(async move {
                let started = Instant::now();
                let mut sink = sink();
                for op in ops {
                    store.run(op, &mut sink).await?;
                }
                Ok((started..Instant::now(), sink))
            })
        };
        let tasks: Vec<_> = tasks.into_iter().map(spawn).collect();
        overall(tasks.into_iter().map(|task| RUNTIME.block_on(task)?))
    }
}

/// The time from the first task's start to the last one's end, and the first task's results.
fn overall(
    tasks: impl Iterator<Item = Result<(std::ops::Range<Instant>, Sink)>>,
) -> Result<(Duration, Sink)> {
    let (spans, sinks): (Vec<_>, Vec<_>) = tasks.collect::<Result<_>>()?;
    let start = spans.iter().map(|span| span.start).min();
    let end = spans.iter().map(|span| span.end).max();
    let elapsed = end.zip(start).map(|(end, start)| end - start).unwrap_or_default();
    Ok((elapsed, sinks.into_iter().next().unwrap_or_default()))
}
