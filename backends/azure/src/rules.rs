//! The rules that the protocol's safety rests on. The code that enforces one asks whether it
//! holds, so that the simulation can remove it and show a failure. Outside tests they always hold.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// Index rows are written before their entity.
    WriteAhead,
    /// An index row's key ends in a stamp, so a late delete cannot hit a newer row of the same
    /// entry.
    Stamps,
    /// A deleted entity leaves a row, since an absent row cannot refuse a late insert.
    Tombstones,
    /// An index row is removed only once its entity's sequence number has reached its stamp.
    SequenceFirst,
    /// An index batch fails if the kind has gained an index that its writer does not know.
    Fence,
    /// A writer reloads the catalogue if the entity was written under a later one.
    Generation,
    /// An index build rewrites absent entities too.
    RewriteAbsent,
    /// After a lost reply, a refused writer looks for its write id, in case it conflicted with
    /// itself.
    WriteIds,
    /// Readers check each index row against its entity.
    CheckRows,
    /// A transaction checks the head of every group that it queried, or read under that head.
    Validate,
    /// A transaction checks each row that it read without its group's head, and does not write.
    ValidateRows,
    /// A transaction scans again what it has queried without an ancestor.
    ValidateRanges,
    /// A marked entity's ancestor rows lead readers to it, and carry no copy.
    Pointers,
    /// A reader trusts a catalogue only for a while, which the dropping of an index waits out.
    Lease,
    /// An ancestor row that is to be deleted with its entity may be gone already.
    MissingRows,
    /// Vacuum deletes an index row only by its ETag, since an entity created anew repeats its
    /// stamps.
    StraysByEtag,
}

impl Rule {
    #[cfg(not(test))]
    pub(crate) const fn holds(self) -> bool {
        true
    }

    #[cfg(test)]
    pub(crate) fn holds(self) -> bool {
        REMOVED.get() != Some(self)
    }
}

#[cfg(test)]
thread_local! {
    pub(crate) static REMOVED: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}
