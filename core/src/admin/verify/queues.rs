//! Checks the subscriptions' queues. One that its index lacked would never be delivered.

use super::Verifier;
use crate::catalogue::{Catalogue, QUEUES};
use crate::database::EntityScan;
use crate::values::Result;
use crate::write::Queue;

impl Verifier<'_> {
    pub(super) async fn verify_queues(&mut self, catalogue: &Catalogue) -> Result<()> {
        let Some(kind) = catalogue.kinds.get(QUEUES) else { return Ok(()) };
        // The report counts only users' entities and entries.
        let users = [self.report.entities, self.report.entries];
        self.verify_kind(QUEUES, kind).await?;
        [self.report.entities, self.report.entries] = users;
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
