//! Reading the first rows of a range of an index, in one statement.
//!
//! Most ranges can be read by a cheap [form](ScanForm) of statement. If its rows show that they
//! need another, the range is read again, and the process remembers that form for the index.

use std::sync::Arc;

use kinstore_core::Result;
use kinstore_core::backend::{BATCH_BYTES, IndexClass, IndexRef, Row, Rows, Scan, Stored};
use kinstore_core::manifest::Direction;
use tokio_postgres::types::Type;

use crate::connection::{Connection, Parameter, column, only_row};
use crate::failure::{damaged, from_driver};
use crate::request::{Read, Request};
use crate::rows::{ID_BYTES, Range, RangeRead, SHORT_BYTES, successor, whole_key};
use crate::statements::{MOST_COUNTED, MOST_SCANNED, ScanForm, Statement};
use crate::store::Edition;

/// The first rows of a range, in the order in which it was read.
pub(crate) struct Page {
    pub(crate) rows: Vec<Scanned>,
    has_more: bool,
    /// How many rows were only counted, and come before `rows`.
    skipped: usize,
    /// The part of the range that was read, and what it held.
    pub(crate) covered: RangeRead,
}

pub(crate) struct Scanned {
    pub(crate) whole_key: Vec<u8>,
    stamp: i64,
    stored: Option<Stored>,
    /// If the entity came from its own row, the length of its key and the stamp of that row.
    pub(crate) joined: Option<Joined>,
}

#[derive(Clone, Copy)]
pub(crate) struct Joined {
    pub(crate) key_length: usize,
    pub(crate) stamp: i64,
}

impl Page {
    fn new(request: &PageRequest, mut rows: Vec<Scanned>) -> Self {
        // SQL promises no order for the rows of a union.
        rows.sort_by(|a, b| a.whole_key.cmp(&b.whole_key));
        if request.is_backwards {
            rows.reverse();
        }
        let bytes: usize = rows.iter().map(Scanned::size).sum();
        let has_more = rows.len() >= request.limit.min(MOST_SCANNED) || bytes >= BATCH_BYTES;

        let mut range = request.range.clone();
        if has_more && let Some(last) = rows.last() {
            if request.is_backwards {
                range.start = last.whole_key.clone();
            } else {
                range.end = successor(&last.whole_key);
            }
        }
        let covered = RangeRead::new(range, rows.iter().map(|row| row.stamp));
        Self { rows, has_more, skipped: 0, covered }
    }

    pub(crate) fn to_rows(&self, scan: &Scan<'_>) -> Rows {
        let mut rows = Rows::default();
        rows.reserve(1, self.rows.iter().map(|row| row.size() + 8).sum());
        for row in &self.rows {
            let entry = row.whole_key.get(ID_BYTES + scan.shared..).unwrap_or_default();
            rows.push(Row { entry, stored: row.stored.as_ref().map(Stored::borrowed) });
        }
        rows.set_more(self.has_more);
        rows.set_skipped(self.skipped);
        rows
    }
}

impl Scanned {
    fn size(&self) -> usize {
        self.whole_key.len() + self.stored.as_ref().map_or(0, |stored| stored.as_bytes().len())
    }
}

/// A read of a range of the entries as they are stored, from its start or from its end.
pub(crate) struct PageRequest {
    edition: Arc<Edition>,
    index: IndexRef,
    range: Range,
    is_backwards: bool,
    /// This field and the next two are as in [`Scan`].
    limit: usize,
    entities: bool,
    is_count: bool,
    /// Otherwise the rows' stamps may be given as 0, and no commit can check [`Page::covered`].
    needs_stamps: bool,
}

impl PageRequest {
    pub(crate) fn new(edition: Arc<Edition>, scan: &Scan<'_>, from: Direction) -> Self {
        let id = scan.index.id;
        Self {
            edition,
            index: scan.index,
            range: Range { start: whole_key(id, scan.start), end: whole_key(id, scan.end) },
            is_backwards: from == Direction::Descending,
            limit: scan.limit,
            entities: scan.entities,
            is_count: scan.is_count,
            needs_stamps: false,
        }
    }

    /// Also reads the rows' stamps, by which a transaction's commit checks what it has read.
    pub(crate) fn with_stamps(self) -> Self {
        Self { needs_stamps: true, ..self }
    }
}

impl Request for PageRequest {
    type Found = Page;

    async fn read(&self, connection: &mut Connection) -> Result<Read<Page>> {
        read_page(connection, self).await
    }
}

async fn read_page(connection: &mut Connection, request: &PageRequest) -> Result<Read<Page>> {
    let mut form = first_form(request);
    if request.is_count
        && !form.joins()
        && let Some(counted) = Box::pin(count_rows(connection, request)).await?
    {
        return Ok(counted);
    }
    loop {
        let Read { catalogue_stamp, found: rows } = read_rows(connection, request, form).await?;
        match needed_form(request, &rows) {
            Some(needed) if needed > form => {
                request.edition.scan_forms.write().insert(request.index.id, needed);
                form = needed;
            }
            _ => return Ok(Read { catalogue_stamp, found: Page::new(request, rows) }),
        }
    }
}

/// Counts the first rows of a range on the server. It gives nothing if any of them is long.
async fn count_rows(
    connection: &mut Connection,
    request: &PageRequest,
) -> Result<Option<Read<Page>>> {
    let range = &request.range;
    let limit = request.limit.min(MOST_COUNTED) as i64;
    let statement = Statement::Count { has_stamps: request.needs_stamps };
    let parameters: [Parameter<'_>; 3] =
        [(&range.start, Type::BYTEA), (&range.end, Type::BYTEA), (&limit, Type::INT8)];
    let reply = connection.query(statement, &parameters).await.map_err(from_driver)?;
    let row = only_row(&reply)?;
    let longest: Option<i32> = column(row, 3)?;
    if longest > Some(SHORT_BYTES as i32) {
        return Ok(None);
    }
    let count: i64 = column(row, 1)?;
    let has_more = count == limit;
    let mut covered = RangeRead { range: range.clone(), count, sum: column(row, 2)? };
    let mut rows = Vec::new();
    if has_more {
        let whole_key: Vec<u8> = column(row, 0)?;
        covered.range.end = successor(&whole_key);
        rows.push(Scanned { whole_key, stamp: 0, stored: None, joined: None });
    }
    let page = Page { skipped: count as usize - rows.len(), rows, has_more, covered };
    Ok(Some(Read { catalogue_stamp: column(row, 4)?, found: page }))
}

/// The cheapest form that may do, as far as can be told before any row is read.
fn first_form(request: &PageRequest) -> ScanForm {
    let remembered = request.edition.scan_forms.read().get(&request.index.id).copied();
    if request.range.has_long_bound() || remembered == Some(ScanForm::Long) {
        return ScanForm::Long;
    }
    // An entity's own row may be large, and a built-in index carries no entity.
    let may_carry = matches!(request.index.class, IndexClass::Composite | IndexClass::Ancestor);
    if request.entities && (!may_carry || remembered.is_some()) {
        return ScanForm::Joined;
    }
    if request.entities || request.needs_stamps { ScanForm::Plain } else { ScanForm::Keys }
}

/// The form that these rows call for, if they cannot be read without a join.
fn needed_form(request: &PageRequest, rows: &[Scanned]) -> Option<ScanForm> {
    if rows.iter().any(|row| row.whole_key.len() > SHORT_BYTES) {
        Some(ScanForm::Long)
    } else if request.entities && rows.iter().any(|row| row.stored.is_none()) {
        Some(ScanForm::Joined)
    } else {
        None
    }
}

async fn read_rows(
    connection: &mut Connection,
    request: &PageRequest,
    form: ScanForm,
) -> Result<Read<Vec<Scanned>>> {
    let PageRequest { edition, range, .. } = request;
    let low = range.low();
    let high = range.high();
    let limit = request.limit.min(MOST_SCANNED) as i64;
    let kind = whole_key(edition.kind_id(request.index.id).unwrap_or(0), &[]);
    let parameters: [Parameter<'_>; 7] = [
        (&low, Type::BYTEA),
        (&high, Type::BYTEA),
        (&limit, Type::INT8),
        (&request.entities, Type::BOOL),
        (&kind, Type::BYTEA),
        (&range.start, Type::BYTEA),
        (&range.end, Type::BYTEA),
    ];
    let parameters = match form {
        ScanForm::Keys => &parameters[..3],
        ScanForm::Plain => &parameters[..4],
        ScanForm::Joined => &parameters[..5],
        ScanForm::Long => &parameters[..],
    };
    let statement = Statement::Scan { form, is_backwards: request.is_backwards };
    let rows = connection.query(statement, parameters).await.map_err(from_driver)?;

    let mut catalogue_stamp = None;
    let mut found = Vec::with_capacity(rows.len());
    for row in rows {
        let stamp = column(&row, 1)?;
        let Some(whole_key) = column(&row, 0)? else {
            catalogue_stamp = Some(stamp);
            continue;
        };
        let entity: Option<&[u8]> = column(&row, 2)?;
        let stored = entity.map(Stored::from_bytes).transpose()?.map(Stored::to_shared);
        let joined = if form.joins() { joined_of(&row)? } else { None };
        found.push(Scanned { whole_key, stamp, stored, joined });
    }
    Ok(Read { catalogue_stamp: catalogue_stamp.ok_or_else(|| damaged("the catalogue"))?, found })
}

fn joined_of(row: &tokio_postgres::Row) -> Result<Option<Joined>> {
    let Some(stamp) = column(row, 4)? else { return Ok(None) };
    let key_length: i16 = column(row, 3)?;
    Ok(Some(Joined { key_length: key_length.unsigned_abs().into(), stamp }))
}
