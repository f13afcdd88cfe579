//! What every side stores, and what is asked of a side.

pub type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// How many guestbooks there are, and how many authors.
pub const BOOKS: i64 = 1_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: i64,
    pub book: String,
    pub author: Option<String>,
    pub content: String,
    /// Microseconds. No two are equal.
    pub date: i64,
}

/// Greetings arrive in order of time, spread over the guestbooks.
pub fn row(id: i64) -> Row {
    let mut random = fastrand::Rng::with_seed(!(id as u64));
    let author =
        (random.u8(..10) > 0).then(|| format!("author-{}", random.i64(..).rem_euclid(BOOKS)));
    let length = random.usize(40..160);
    let content = (0..length).map(|_| random.lowercase()).collect();
    Row { id, book: book_of(id), author, content, date: 1_700_000_000_000_000 + id * 1_000 }
}

pub fn book_of(id: i64) -> String {
    format!("book-{}", fastrand::Rng::with_seed(id as u64).i64(0..BOOKS))
}

/// One task's client. A peer's client has a connection of its own, so it pays for no pool.
pub trait Client: Send + 'static {
    fn get(&mut self, book: &str, id: i64) -> impl Future<Output = Result<Option<Row>>> + Send;

    fn latest_ten(&mut self, book: &str) -> impl Future<Output = Result<Vec<Row>>> + Send;

    fn insert(&mut self, row: Row) -> impl Future<Output = Result<()>> + Send;

    fn insert_many(&mut self, rows: Vec<Row>) -> impl Future<Output = Result<()>> + Send;
}

/// An ordinary table with the indexes that kinstore keeps for the same model.
pub fn create_table(schema: &str) -> String {
    format!(
        r#"CREATE SCHEMA {schema};
        CREATE TABLE {schema}.greetings (
            id bigint PRIMARY KEY,
            book text COLLATE "C" NOT NULL,
            author text COLLATE "C",
            content text NOT NULL,
            date bigint NOT NULL
        );
        CREATE INDEX ON {schema}.greetings (author);
        CREATE INDEX ON {schema}.greetings (date);
        CREATE INDEX ON {schema}.greetings (author, date DESC);
        CREATE INDEX ON {schema}.greetings (book, date DESC);"#
    )
}
