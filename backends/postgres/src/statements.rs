//! The SQL that the backend sends. Only the schema's quoted name is ever put into its text.
//!
//! Each read also returns the stamp of the [`EPOCH`] row, so a process learns of a changed
//! catalogue from the very snapshot that it reads.

use kinstore_core::backend::BATCH_BYTES;

use crate::rows::{ABOVE_ANY_HASH, EPOCH, SHORT_BYTES};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Statement {
    /// Given a schema's name: whether it exists, whether it has the store's table, whether it has
    /// anything, and whether it has a commit function that writes to this schema.
    Survey,
    /// Given keys: the key, stamp and entity of each row that exists.
    GetFew,
    /// Given keys and a number of bytes: the position, stamp and entity of each of the first keys,
    /// until they come to those bytes. The epoch has the position 0.
    GetMany,
    /// See [`scan`].
    Scan { form: ScanForm, is_backwards: bool },
    /// Given a range's bounds and a limit: the last key of the first rows, how many they are, the
    /// sum of their stamps, the length of their longest key, and the catalogue's stamp. Without
    /// stamps, whose sum is then 0, the server may need only its index.
    Count { has_stamps: bool },
    /// Calls the function in `schema.sql`.
    Commit,
    /// Given a commit's stamp: the writes that it refused, or null if it has not landed and now
    /// never will.
    Resolve,
    /// Given keys, an id and seconds: reserves those rows unless another has any, and says whether
    /// it did.
    Reserve,
    /// Given keys and an id: gives up that reservation.
    Unreserve,
    /// Given stamps: deletes their receipts.
    DeleteReceipts,
    /// Deletes some receipts that nobody can still be waiting for, and counts them.
    DeleteOldReceipts,
    /// Given a key: the first four bytes of the first key from there on.
    NextIndex,
    /// Given two keys: deletes some of the first rows between them, and gives their count and the
    /// last key.
    DeleteRange,
}

/// The ways to scan, from the cheapest to the one that can read anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ScanForm {
    /// Only the keys of short rows, for which the server may need only its index.
    Keys,
    /// Short rows, with only the entities that they carry.
    Plain,
    /// Short rows, each with its entity.
    Joined,
    /// Long rows too.
    Long,
}

impl ScanForm {
    /// Whether it can take an entity from the entity's own row.
    pub(crate) fn joins(self) -> bool {
        matches!(self, Self::Joined | Self::Long)
    }
}

/// A planner that could see the limit might choose to read the whole range and sort it.
const LIMIT: &str = "(SELECT $3)";
/// The columns of a read that needs no stamps. The index has the key, and the stamp is given as 0.
const KEY_ALONE: &str = "key, 0::bigint AS stamp";
/// The most rows that a scan returns. Those of a plain scan are small, so this bounds their bytes.
pub(crate) const MOST_SCANNED: usize = 1_024;
/// The most rows that one statement counts.
pub(crate) const MOST_COUNTED: usize = 8_192;
/// The most rows that one statement of a clean-up deletes.
const DELETED_ROWS: usize = 5_000;

impl Statement {
    /// What a span calls it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::GetFew | Self::GetMany => "get",
            Self::Scan { .. } | Self::NextIndex => "scan",
            Self::Count { .. } => "count",
            Self::Commit => "commit",
            Self::Resolve => "receipt",
            Self::Reserve | Self::Unreserve => "reservation",
            Self::Survey | Self::DeleteReceipts | Self::DeleteOldReceipts | Self::DeleteRange => {
                "upkeep"
            }
        }
    }

    pub(crate) fn text(self, schema: &str, is_behind_pooler: bool) -> String {
        let table = format!("{schema}.kinstore");
        let range = RangeSql { table: &table, is_behind_pooler };
        match self {
            Self::Survey => "\
                WITH named AS (SELECT oid FROM pg_namespace WHERE nspname = $1)
                SELECT EXISTS (SELECT FROM named),
                    EXISTS (SELECT FROM pg_class, named WHERE relname = 'kinstore' AND relnamespace = named.oid),
                    EXISTS (
                        SELECT FROM pg_depend, named
                        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = named.oid
                            AND classid <> 'pg_default_acl'::regclass
                    ),
                    EXISTS (
                        SELECT FROM pg_proc, named WHERE proname = 'commit_1' AND pronamespace = named.oid
                            AND 'search_path=' || quote_ident($1) || ', pg_temp' = ANY (proconfig)
                    )"
                .to_owned(),
            Self::GetFew => format!("SELECT key, stamp, entity FROM {table} WHERE key = ANY ($1)"),
            Self::GetMany => format!(
                "SELECT position, stamp, entity FROM (
                    SELECT position, stamp, entity,
                        sum(octet_length(entity)) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS bytes
                    FROM unnest($1) WITH ORDINALITY AS wanted (key, position)
                    LEFT JOIN LATERAL (SELECT stamp, entity FROM {table} WHERE key = wanted.key LIMIT 1) stored ON true
                ) found WHERE coalesce(bytes, 0) - coalesce(octet_length(entity), 0) < $2
                UNION ALL SELECT 0, stamp, NULL FROM {table} WHERE key = {}",
                literal(EPOCH)
            ),
            Self::Scan { form, is_backwards } => scan(range, form, is_backwards),
            Self::Count { has_stamps } => {
                let columns = if has_stamps { "key, stamp" } else { KEY_ALONE };
                let page = range.first_rows(columns, "", "ASC", LIMIT, MOST_COUNTED);
                format!(
                    "SELECT (array_agg(key ORDER BY key DESC))[1], count(*),
                    (coalesce(sum(stamp), 0) % 9223372036854775808)::bigint, max(length(key)),
                    (SELECT stamp FROM {table} WHERE key = {})
                FROM ({page}) page",
                    literal(EPOCH)
                )
            }
            Self::Commit => {
                let parameters = Vec::from_iter((1..=22).map(|number| format!("${number}")));
                format!("SELECT * FROM {schema}.commit_1({})", parameters.join(", "))
            }
            Self::Resolve => format!(
                "INSERT INTO {schema}.receipts (stamp) VALUES ($1)
                ON CONFLICT (stamp) DO UPDATE SET stamp = excluded.stamp RETURNING refused"
            ),
            // These two lock every row in order before they change any, as a commit does.
            Self::Reserve => format!(
                "WITH locked AS (
                    SELECT key, reserved_by <> $2 AND reserved_until >= now() AS is_taken
                    FROM {table} WHERE key = ANY ($1) ORDER BY key FOR UPDATE
                ), reserved AS (
                    UPDATE {table} SET reserved_by = $2, reserved_until = now() + $3 * interval '1 second'
                    WHERE key = ANY (ARRAY(SELECT key FROM locked)) AND NOT EXISTS (SELECT FROM locked WHERE is_taken)
                ) SELECT NOT EXISTS (SELECT FROM locked WHERE is_taken)"
            ),
            Self::Unreserve => format!(
                "UPDATE {table} SET reserved_by = NULL, reserved_until = NULL WHERE key = ANY (ARRAY(
                    SELECT key FROM {table} WHERE key = ANY ($1) AND reserved_by = $2 ORDER BY key FOR UPDATE
                ))"
            ),
            Self::DeleteReceipts => format!("DELETE FROM {schema}.receipts WHERE stamp = ANY ($1)"),
            Self::DeleteOldReceipts => format!(
                "WITH deleted AS (
                    DELETE FROM {schema}.receipts WHERE stamp = ANY (ARRAY(
                        SELECT stamp FROM {schema}.receipts WHERE written_at < now() - interval '1 day'
                        LIMIT {DELETED_ROWS}
                    )) RETURNING 1
                ) SELECT count(*) FROM deleted"
            ),
            Self::NextIndex => {
                format!("SELECT substring(key FOR 4) FROM {table} WHERE key >= $1 ORDER BY key LIMIT 1")
            }
            Self::DeleteRange => format!(
                "WITH deleted AS (
                    DELETE FROM {table} WHERE key = ANY (ARRAY({})) RETURNING key
                ) SELECT count(*) OVER (), key FROM deleted ORDER BY key DESC LIMIT 1",
                range.first_rows("key", "", "ASC", &format!("(SELECT {DELETED_ROWS})"), DELETED_ROWS)
            ),
        }
    }
}

/// Writes the SQL that reads the rows whose stored keys are from `$1` up to `$2`.
#[derive(Clone, Copy)]
struct RangeSql<'a> {
    table: &'a str,
    is_behind_pooler: bool,
}

impl RangeSql<'_> {
    /// A `SELECT` that walks the index for the first `limit` rows, which are never more than
    /// `most`. The `condition` is empty, or starts with `AND`.
    fn first_rows(
        self,
        columns: &str,
        condition: &str,
        order: &str,
        limit: &str,
        most: usize,
    ) -> String {
        let table = self.table;
        if !self.is_behind_pooler {
            return format!(
                "SELECT {columns} FROM {table} WHERE key >= $1 AND key < $2 {condition}
                ORDER BY key {order} LIMIT {limit}"
            );
        }
        // No setting of ours steers the planner here. If it saw that the range is wide, it would
        // expect a tenth of that to be read, and might scan the whole table. The outer limit keeps
        // its estimate below that at which the server compiles a statement, which takes far longer
        // than running it.
        format!(
            "SELECT {columns} FROM (
                SELECT * FROM {table} WHERE key >= (SELECT $1) AND key < (SELECT $2) {condition}
                ORDER BY key {order} LIMIT {limit}
            ) first ORDER BY key {order} LIMIT {most}"
        )
    }
}

/// Reads the first rows of a range.
///
/// It is given the range's stored bounds, a limit and, unless it reads only keys, whether entities
/// are wanted. A form that joins is also given the id of the kind, and the long form then the
/// range's whole bounds.
///
/// Each row is a whole key, a stamp and an entity. A form that joins adds the length of the
/// entity's key and the stamp of its row, and stops at [`BATCH_BYTES`]. A short form gives a long
/// row's stored key. The epoch's row has no key.
fn scan(range: RangeSql<'_>, form: ScanForm, is_backwards: bool) -> String {
    let table = range.table;
    let order = if is_backwards { "DESC" } else { "ASC" };
    let epoch = format!("FROM {table} WHERE key = {}", literal(EPOCH));
    let first_rows = |columns| range.first_rows(columns, "", order, LIMIT, MOST_SCANNED);
    let entity_key = "$5 || substring(page.whole FROM length(page.whole) - page.key_length + 1)";
    let (page, entity_key) = match form {
        ScanForm::Keys => {
            let page = first_rows(KEY_ALONE);
            return format!(
                "SELECT *, NULL::bytea FROM ({page}) page UNION ALL SELECT NULL, stamp, NULL {epoch}"
            );
        }
        ScanForm::Plain => {
            let page = first_rows("key, stamp, CASE WHEN $4 THEN entity END");
            return format!("({page}) UNION ALL SELECT NULL, stamp, NULL {epoch}");
        }
        ScanForm::Joined => {
            let page = first_rows("key AS whole, stamp, key_length, entity");
            (page, entity_key.to_owned())
        }
        ScanForm::Long => {
            let reached = rows_within_reach(range, is_backwards);
            let page = format!(
                "SELECT coalesce(long_key, key) AS whole, stamp, key_length, entity FROM ({reached}) reached
                ORDER BY whole {order} LIMIT {LIMIT}"
            );
            let stored_key = format!(
                "CASE WHEN length({entity_key}) <= {SHORT_BYTES} THEN {entity_key}
                ELSE substring({entity_key} FOR {SHORT_BYTES}) || sha256({entity_key}) END"
            );
            (page, stored_key)
        }
    };
    format!(
        "SELECT whole, stamp, entity, key_length, entity_stamp FROM (
            SELECT *, sum(length(whole) + coalesce(length(entity), 0))
                OVER (ORDER BY whole {order} ROWS UNBOUNDED PRECEDING) AS bytes
            FROM (
                SELECT page.whole, page.stamp, page.key_length, stored.stamp AS entity_stamp,
                    CASE WHEN $4 THEN coalesce(page.entity, stored.entity) END AS entity
                FROM ({page}) page LEFT JOIN LATERAL (
                    SELECT stamp, entity FROM {table}
                    WHERE $4 AND page.entity IS NULL AND key = {entity_key} LIMIT 1
                ) stored ON true
            ) joined
        ) sized WHERE bytes - length(whole) - coalesce(length(entity), 0) < {BATCH_BYTES}
        UNION ALL SELECT NULL, stamp, NULL, NULL, NULL {epoch}"
    )
}

/// Selects the rows among which a range's first by whole key must be: its first by stored key, and
/// the long rows that start as the last of those does.
fn rows_within_reach(range: RangeSql<'_>, is_backwards: bool) -> String {
    let (order, reverse) = if is_backwards { ("DESC", "ASC") } else { ("ASC", "DESC") };
    let in_range = "AND (long_key IS NULL OR long_key >= $6 AND long_key < $7)";
    let nearest = range.first_rows("key", in_range, order, LIMIT, MOST_SCANNED);
    let last = format!("FROM ({nearest}) nearest ORDER BY key {reverse} LIMIT 1");
    let start = format!("substring(key FOR {SHORT_BYTES})");
    let reach = if is_backwards {
        format!("key >= (SELECT {start} {last})")
    } else {
        let above = literal(&ABOVE_ANY_HASH);
        let bound =
            format!("CASE WHEN length(key) > {SHORT_BYTES} THEN {start} || {above} ELSE key END");
        format!("key <= (SELECT {bound} {last})")
    };
    // A limit that the planner cannot see makes it walk the index, even if it limits nothing.
    let no_limit = "(SELECT NULL::bigint)";
    range.first_rows("*", &format!("{in_range} AND {reach}"), order, no_limit, i32::MAX as usize)
}

/// Bytes as SQL, in a form that means the same whatever `standard_conforming_strings` is.
pub(crate) fn literal(bytes: &[u8]) -> String {
    let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    format!("decode('{digits}', 'hex')")
}
