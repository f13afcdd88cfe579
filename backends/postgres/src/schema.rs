//! Finding the store in its schema, or creating it there.

use kinstore_core::backend::Catalogue;
use kinstore_core::{Error, ErrorKind, Result};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::connection::{Connection, column};
use crate::failure::from_driver;
use crate::rows::{CATALOGUE, EPOCH, FORMAT};
use crate::statements::{Statement, literal};

/// The format row has this and then the number of the layout. The catalogue names its own format.
const LAYOUT_PREFIX: &str = "kinstore layout ";
const LAYOUT: u32 = 1;
/// PostgreSQL silently cuts a longer name short.
const NAME_BYTES: usize = 63;

/// A schema's name as an SQL identifier.
pub(crate) fn quote(name: &str) -> Result<String> {
    let problem = if name.is_empty() || name.len() > NAME_BYTES {
        "a schema's name has from 1 to 63 bytes"
    } else if name.contains(char::is_control) {
        "a schema's name has no control characters"
    } else if name.starts_with("pg_") || name == "$user" {
        "PostgreSQL reserves the schema name `$user`, and those that start with `pg_`"
    } else {
        return Ok(format!("\"{}\"", name.replace('"', "\"\"")));
    };
    Err(Error::new(ErrorKind::Invalid, problem))
}

/// Returns once the schema holds a store that this release can use. It changes only an empty
/// schema.
pub(crate) async fn find_or_create(
    connection: &mut Connection,
    name: &str,
    may_create: bool,
) -> Result<()> {
    let rows =
        connection.query(Statement::Survey, &[(&name, Type::TEXT)]).await.map_err(from_driver)?;
    let survey = rows.first().ok_or_else(foreign)?;
    let exists: bool = column(survey, 0)?;
    let has_table: bool = column(survey, 1)?;
    let has_anything: bool = column(survey, 2)?;
    let has_own_function: bool = column(survey, 3)?;
    if has_table {
        check_layout(connection).await?;
        if has_own_function { Ok(()) } else { Err(renamed(&quote(name)?)) }
    } else if has_anything {
        Err(foreign())
    } else if may_create {
        create(connection, &quote(name)?, exists).await
    } else {
        Err(Error::new(ErrorKind::NotFound, "there is no store there"))
    }
}

async fn check_layout(connection: &mut Connection) -> Result<()> {
    let keys = [FORMAT];
    let rows = connection.query(Statement::GetFew, &[(&&keys[..], Type::BYTEA_ARRAY)]).await;
    let rows = rows.map_err(from_driver).map_err(|error| match error.kind() {
        // The table has other columns.
        ErrorKind::Incompatible => foreign(),
        _ => error,
    })?;
    let line: Option<&[u8]> = rows.first().and_then(|row| row.try_get(2).ok());
    let line = String::from_utf8_lossy(line.unwrap_or_default());
    match line.strip_prefix(LAYOUT_PREFIX).and_then(|number| number.parse().ok()) {
        Some(LAYOUT) => Ok(()),
        Some(other) => {
            let message = format!(
                "it has layout {other}, and this kinstore reads only layout {LAYOUT}; upgrade kinstore"
            );
            Err(Error::new(ErrorKind::Incompatible, message))
        }
        None => Err(foreign()),
    }
}

/// The statements of one message are one transaction, so the store appears whole or not at all.
async fn create(connection: &mut Connection, schema: &str, exists: bool) -> Result<()> {
    // Even `IF NOT EXISTS` takes a right to the database that the schema's owner may lack.
    let create_schema = if exists { String::new() } else { format!("CREATE SCHEMA {schema};") };
    let script = format!(
        "{create_schema}
        SET LOCAL search_path = {schema}, pg_temp;
        {}
        INSERT INTO kinstore (stamp, key, entity) VALUES (0, {}, {}), (0, {}, {}), (0, {}, NULL)",
        include_str!("schema.sql"),
        literal(FORMAT),
        literal(format!("{LAYOUT_PREFIX}{LAYOUT}").as_bytes()),
        literal(CATALOGUE),
        literal(&Catalogue::default().to_bytes()?),
        literal(EPOCH),
    );
    let Err(error) = connection.script(&script).await else { return Ok(()) };
    let lost_race = [
        SqlState::UNIQUE_VIOLATION,
        SqlState::DUPLICATE_SCHEMA,
        SqlState::DUPLICATE_TABLE,
        SqlState::DUPLICATE_OBJECT,
    ];
    if error.code().is_some_and(|code| lost_race.contains(code)) {
        return Err(Error::new(ErrorKind::Unavailable, "another process is creating the store"));
    }
    Err(from_driver(error))
}

/// The function finds its tables by the schema's name, which another store may have by now.
fn renamed(schema: &str) -> Error {
    let message = format!(
        "its function `commit_1` is missing, or belongs to another schema; if the schema has been renamed, \
        run `ALTER FUNCTION {schema}.commit_1 SET search_path = {schema}, pg_temp`"
    );
    Error::new(ErrorKind::Incompatible, message)
}

fn foreign() -> Error {
    let message =
        "the schema holds something other than a kinstore store; name another with `?schema=`";
    Error::new(ErrorKind::Incompatible, message)
}
