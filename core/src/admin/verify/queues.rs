//! Checks the subscriptions' queues. A queue that is missing from the index would never be
//! delivered.

use super::Verifier;
use crate::catalogue::{Catalogue, QUEUES};
use crate::database::EntityScan;
use crate::values::Result;
use crate::write::Queue;

impl Verifier<'_> {
    pub(super) async fn verify_queues(&mut self, catalogue: &Catalogue) -> Result<()> {
        let Some(kind) = catalogue.kinds.get(QUEUES) else { return Ok(()) };
        self.verify_own_kind(QUEUES, kind).await?;
        let mut scan = EntityScan::new(self.view.clone(), kind.keys());
        while let Some(entities) = scan.next().await? {
            for (key, stored) in entities {
                if let Err(error) = Queue::decode(&stored) {
                    self.report.fault(error.with_key(&key));
                }
            }
        }
        Ok(())
    }
}
