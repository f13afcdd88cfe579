//! Seeing that no reference dangles.

use super::Verifier;
use crate::admin::constraints::Constraint;
use crate::catalogue::{IndexState, Kind};
use crate::database::IndexScan;
use crate::values::Result;

impl Verifier<'_> {
    pub(super) async fn verify_references(&mut self, kind: &Kind) -> Result<()> {
        for reference in kind.references.iter().filter(|it| it.state == IndexState::Ready) {
            let constraint = Constraint::reference(reference, kind.expires.as_deref());
            let mut scan = IndexScan::of_entries(kind.keys());
            while let Some(keys) = scan.next_keys(&*self.view).await? {
                for refusal in constraint.apply(self.db, &keys).await? {
                    self.report.fault(refusal);
                }
            }
        }
        Ok(())
    }
}
