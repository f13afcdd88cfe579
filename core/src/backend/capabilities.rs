//! The ways in which backends differ that core has to know of.

use std::time::Duration;

/// What a backend says of itself. The default is a store of one process that changes an entity and
/// its index entries together. Start from the default, and set what differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Other processes may have the store open too.
    pub is_shared: bool,
    /// For how long after the catalogue changes another process may answer queries by the old one.
    /// An index that is being dropped is still maintained for this long.
    pub lease: Duration,
    /// A view is one snapshot, whose indexes have exactly the entries that its entities have. If
    /// not, a scan may return stray and repeated entries, and core checks each against its entity.
    pub has_exact_entries: bool,
    /// Each entry of a built-in index is stored once for each direction, so `verify` reads both. If
    /// not, [`scan_descending`](super::scan_descending) serves descending scans.
    pub stores_both_directions: bool,
    /// The entries of an ancestor index are stored with their entity group. Each scan of such an
    /// index is then given an [ancestor](super::Scan::ancestor), and none crosses groups.
    pub partitions_by_group: bool,
    /// How many entries cost about as much to read as one.
    pub read_ahead: usize,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            is_shared: false,
            lease: Duration::ZERO,
            has_exact_entries: true,
            stores_both_directions: false,
            partitions_by_group: false,
            read_ahead: 4,
        }
    }
}
