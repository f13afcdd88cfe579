//! Counts each aggregate's entities again, and compares that with its totals.

use foldhash::HashMap;

use super::Verifier;
use crate::catalogue::{Aggregate, Catalogue, IndexState, Kind, TOTALS};
use crate::database::{Database, EntityScan, Gets};
use crate::values::{AnyKey, Error, ErrorKind, Result, Stored};
use crate::write::{Total, aggregate_of};

/// One group of one aggregate.
#[derive(Default)]
struct Group {
    /// Its total, from before the entities were read.
    stored: Option<Stored>,
    counted: Total,
    /// One of its entities.
    member: Option<AnyKey>,
}

impl Verifier<'_> {
    /// It holds all of one aggregate's groups in memory.
    pub(super) async fn verify_totals(&mut self, catalogue: &Catalogue) -> Result<()> {
        let Some(totals) = catalogue.kinds.get(TOTALS) else { return Ok(()) };
        self.verify_own_kind(TOTALS, totals).await?;

        for (name, kind) in catalogue.user_kinds() {
            for aggregate in &kind.aggregates {
                if aggregate.state != IndexState::Ready {
                    continue;
                }
                let mut groups = self.read_totals(totals, aggregate).await?;
                self.report.totals += groups.len() as u64;
                self.count_again(kind, aggregate, &mut groups).await?;
                self.compare_totals(name, aggregate, groups).await?;
            }
        }
        Ok(())
    }

    async fn read_totals(
        &self,
        totals: &Kind,
        aggregate: &Aggregate,
    ) -> Result<HashMap<AnyKey, Group>> {
        let mut groups = HashMap::default();
        let mut scan = EntityScan::new(self.view.clone(), totals.keys());
        while let Some(batch) = scan.next().await? {
            for (key, stored) in batch {
                if aggregate_of(&key) == Some(aggregate.id) {
                    groups.insert(key, Group { stored: Some(stored), ..Group::default() });
                }
            }
        }
        Ok(groups)
    }

    async fn count_again(
        &self,
        kind: &Kind,
        aggregate: &Aggregate,
        groups: &mut HashMap<AnyKey, Group>,
    ) -> Result<()> {
        let mut scan = EntityScan::new(self.view.clone(), kind.keys());
        while let Some(entities) = scan.next().await? {
            for (key, stored) in entities {
                // An entity that cannot be read has been reported.
                let Ok(share) = aggregate.share_of(&key, &stored) else { continue };
                for group in share.groups {
                    let group = groups.entry(group).or_default();
                    group.counted.add(share.total);
                    group.member.get_or_insert_with(|| key.clone());
                }
            }
        }
        Ok(())
    }

    /// Where a view is no snapshot, a group that was written meanwhile may differ, and is passed
    /// over.
    async fn compare_totals(
        &mut self,
        name: &str,
        aggregate: &Aggregate,
        groups: HashMap<AnyKey, Group>,
    ) -> Result<()> {
        let differs = |(_, group): &(AnyKey, Group)| {
            Total::decode(group.stored.as_ref().map(Stored::borrowed)).ok() != Some(group.counted)
        };
        let mut doubtful = Vec::from_iter(groups.into_iter().filter(differs));
        doubtful.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let keys: Vec<_> = doubtful.iter().map(|(key, _)| key.clone()).collect();
        let mut latest = Gets::new(&*self.view, &keys);
        for (key, Group { stored, member, .. }) in doubtful {
            let mut is_wrong = latest.next().await? == stored;
            // A total that was absent both times may have come and gone.
            if is_wrong
                && stored.is_none()
                && let Some(member) = &member
            {
                let check = async |tx: &Database| lacks_total(tx, aggregate, &key, member).await;
                is_wrong = self.db.retry(self.db.store.settings.deadline, check).await?;
            }
            if is_wrong {
                let problem = if member.is_some() {
                    "is wrong for a group of this entity"
                } else {
                    "has a group with no entities"
                };
                let fault =
                    Error::new(ErrorKind::Corrupt, format!("{aggregate} of `{name}` {problem}"));
                self.report.fault(fault.with_key(member.as_ref().unwrap_or(&key)));
                self.report
                    .faulty_aggregates
                    .insert(aggregate.id, (name.to_owned(), aggregate.clone()));
            }
        }
        Ok(())
    }
}

/// Whether an entity is in a group that has no total, in an aggregate that the store still keeps.
async fn lacks_total(
    tx: &Database,
    aggregate: &Aggregate,
    group: &AnyKey,
    member: &AnyKey,
) -> Result<bool> {
    let Some(stored) = tx.get_one(member).await? else { return Ok(false) };
    Ok(tx.pending()?.catalogue.aggregate(aggregate.id).is_some()
        && aggregate.share_of(member, &stored)?.groups.contains(group)
        && tx.get_one(group).await?.is_none())
}
