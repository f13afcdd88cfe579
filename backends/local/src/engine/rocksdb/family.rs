//! One column family of an open database.

use std::ops::Range;

use rocksdb::{ColumnFamily, DB, DBRawIterator, ReadOptions};

use crate::engine::Way;

#[derive(Clone, Copy)]
pub(super) struct Family<'a> {
    pub(super) db: &'a DB,
    pub(super) handle: &'a ColumnFamily,
}

impl<'a> Family<'a> {
    /// An iterator that keeps to a range, at the row that a scan meets first.
    pub(super) fn start_scan(
        self,
        range: Range<&[u8]>,
        way: Way,
        mut options: ReadOptions,
    ) -> DBRawIterator<'a> {
        options.set_iterate_upper_bound(range.end);
        if way == Way::Down {
            options.set_iterate_lower_bound(range.start);
        }
        let mut rows = self.db.raw_iterator_cf_opt(self.handle, options);
        match way {
            Way::Up => rows.seek(range.start),
            Way::Down => rows.seek_to_last(),
        }
        rows
    }
}
