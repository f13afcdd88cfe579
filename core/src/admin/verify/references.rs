//! Seeing that no reference dangles.

use super::Verifier;
use crate::admin::constraints::Constraint;
use crate::catalogue::{IndexState, Kind};
use crate::database::IndexScan;
use crate::values::{AnyKey, Direction, Result};

impl Verifier<'_> {
    pub(super) async fn verify_references(&mut self, kind: &Kind) -> Result<()> {
        for reference in kind.references.iter().filter(|it| it.state == IndexState::Ready) {
            let constraint = Constraint::reference(reference, kind.expires.as_deref());
            let mut scan = IndexScan::new(kind.keys(), Direction::Ascending, false);
            while let Some(rows) = scan.next(&*self.view).await? {
                let keys: Vec<_> = rows.iter().map(|row| AnyKey::from_stored(row.entry)).collect();
                for refusal in constraint.apply(self.db, &keys).await? {
                    self.report.fault(refusal);
                }
            }
        }
        Ok(())
    }
}
