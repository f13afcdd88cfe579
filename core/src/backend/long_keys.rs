//! Scans for a backend whose own keys are shorter than an entry can be.
//!
//! Such a backend keys each row by the first bytes of its entry, the *prefix*, and a hash of the
//! whole. It keeps the whole entry in the row. Rows that share a prefix then lie together, but in
//! no order.

use super::Scan;

/// Puts pages of such rows in order, for one [`Scan`].
///
/// Read the range from the prefix of the scan's start through the prefix of its end. While
/// [`wanted`](Self::wanted) gives a number, read a page of about that many rows and
/// [add](Self::add_page) it. `E` is a whole entry, and `R` whatever else the row has.
#[derive(Debug)]
pub struct LongKeyScan<'a, E, R> {
    scan: Scan<'a>,
    prefix_length: usize,
    rows: Vec<(E, R)>,
    /// Whether the range goes on after those rows.
    has_more: bool,
}

impl<'a, E: AsRef<[u8]>, R> LongKeyScan<'a, E, R> {
    /// For rows that are keyed by the first `prefix_length` bytes of their entries.
    pub fn new(scan: Scan<'a>, prefix_length: usize) -> Self {
        Self { scan, prefix_length, rows: Vec::new(), has_more: true }
    }

    /// How many rows to read next, or nothing once there are enough.
    pub fn wanted(&self) -> Option<usize> {
        let closed = &self.rows[..self.closed_rows()];
        let usable = closed.iter().filter(|(entry, _)| self.is_in_range(entry)).count();
        if usable >= self.scan.limit || !self.has_more {
            return None;
        }
        // Pages double while they bring nothing usable.
        let missing = self.scan.limit - usable;
        let unusable = self.rows.len() - usable;
        Some(missing.max(unusable))
    }

    /// Adds the next rows, in the backend's order, and says whether the range goes on after them.
    pub fn add_page(&mut self, rows: impl IntoIterator<Item = (E, R)>, has_more: bool) {
        self.rows.extend(rows);
        self.has_more = has_more;
    }

    /// The first rows of the scan's range, in the order of their entries, and whether it may have
    /// more. They may be more than its limit.
    pub fn finish(mut self) -> (Vec<(E, R)>, bool) {
        self.rows.truncate(self.closed_rows());
        let mut rows = std::mem::take(&mut self.rows);
        rows.retain(|(entry, _)| self.is_in_range(entry));
        rows.sort_by(|(a, _), (b, _)| a.as_ref().cmp(b.as_ref()));
        (rows, self.has_more)
    }

    /// How many of the rows are *closed*, meaning that no unread row can sort before them. The rows
    /// that share the last row's prefix are still open, since the next page may have more with that
    /// prefix.
    fn closed_rows(&self) -> usize {
        if !self.has_more {
            return self.rows.len();
        }
        let last_prefix =
            self.rows.last().and_then(|(entry, _)| entry.as_ref().get(..self.prefix_length));
        let Some(prefix) = last_prefix else { return self.rows.len() };
        let open =
            self.rows.iter().rev().take_while(|(entry, _)| entry.as_ref().starts_with(prefix));
        self.rows.len() - open.count()
    }

    fn is_in_range(&self, entry: &E) -> bool {
        (self.scan.start..self.scan.end).contains(&entry.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{IndexClass, IndexRef};

    #[test]
    fn rows_come_in_order_however_those_with_one_prefix_are_shuffled() {
        const PREFIX: usize = 2;
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut entry = || Vec::from_iter((0..random.usize(1..5)).map(|_| random.u8(..3)));
            let start = entry();
            let sorted = std::collections::BTreeSet::from_iter((0..40).map(|_| entry()));
            let mut stored = Vec::from_iter(sorted.clone());
            random.shuffle(&mut stored);
            stored.sort_by_key(|entry| entry[..entry.len().min(PREFIX)].to_vec());

            let index = IndexRef { id: 1, class: IndexClass::Composite };
            let scan = Scan { limit: random.usize(1..9), ..Scan::first(index, &start) };
            let mut long_key_scan = LongKeyScan::new(scan, PREFIX);
            let mut unread = stored.into_iter();
            while let Some(wanted) = long_key_scan.wanted() {
                let page = Vec::from_iter(unread.by_ref().take(wanted).map(|entry| (entry, ())));
                long_key_scan.add_page(page, unread.len() > 0);
            }
            let (rows, has_more) = long_key_scan.finish();

            let expected = Vec::from_iter(sorted.range(start.clone()..));
            assert!(
                rows.iter().map(|(entry, ())| entry).eq(expected[..rows.len()].iter().copied())
            );
            assert!(if has_more { rows.len() >= scan.limit } else { rows.len() == expected.len() });
        }
    }
}
