//! Cursors forged with a right checksum, which only this crate can make.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::*;
use crate::backend::{Deadline, Rows, Scan, View};
use crate::catalogue::{Catalogue, IndexClass, IndexState};
use crate::exec::Context;
use crate::exec::cursors::Cursors;
use crate::exec::run::Run;
use crate::planning::{Gql, IndexFile};
use crate::values::{AnyKey, Column, ErrorKind, Stored, Value};

/// An empty store that notes the ranges asked of it.
#[derive(Default)]
struct Ranges(Mutex<Vec<Asked>>);

/// An index's id, a start and an end.
type Asked = (u32, Vec<u8>, Vec<u8>);

#[async_trait]
impl View for Ranges {
    fn catalogue(&self) -> Arc<Catalogue> {
        Arc::default()
    }

    async fn get_many(&self, keys: &[AnyKey], _: usize) -> Result<Vec<Option<Stored>>> {
        Ok(vec![None; keys.len()])
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        self.0.lock().push((scan.index.id, scan.start.to_vec(), scan.end.to_vec()));
        Ok(Rows::default())
    }
}

#[test]
fn no_position_makes_a_query_read_outside_its_ranges() {
    let yaml = "indexes:
        - {kind: A, ancestor: yes, properties: [{name: a}, {name: b, direction: desc}]}
        - {kind: A, ancestor: yes, properties: [{name: a}, {name: b}, {name: __key__, direction: desc}]}";
    let (indexes, mut catalogue) =
        (IndexFile::parse(yaml).unwrap().indexes(), Catalogue::default());
    for index in &indexes {
        catalogue.add_index("A", None, IndexClass::Ancestor, &index.properties, IndexState::Ready);
    }
    catalogue.add_index(
        "A",
        None,
        IndexClass::BuiltIn,
        &[Column::new("a", Direction::Ascending)],
        IndexState::Ready,
    );
    let (indexes, catalogue): (Arc<[_]>, _) = (indexes.into(), Arc::new(catalogue));
    let sorted = "ANCESTOR IS KEY('P', 1) AND a IN (1, 2) AND b > 3 AND b != 5 ORDER BY a, b DESC";
    let queries = [
        (sorted, Walk::Forward),
        (sorted, Walk::Backward),
        ("ANCESTOR IS KEY('P', 1)", Walk::Forward),
        ("a < 7 OR a = 9", Walk::Forward),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (conditions, walk) in queries {
        let spec =
            Gql::parse(&format!("SELECT * FROM A WHERE {conditions}")).unwrap().outline().unwrap();
        let (view, namespace) = (Arc::new(Ranges::default()), Buffer::from_slice(&[0]));
        let (indexes, catalogue, pending) = (indexes.clone(), catalogue.clone(), Vec::new());
        let context = Context {
            spec: spec.into(),
            indexes,
            view: view.clone(),
            catalogue,
            capabilities: Default::default(),
            may_race: false,
            schema: None,
            expiry: None,
            predicate: None,
            namespace,
            pending,
            deadline: Deadline::after(Duration::MAX),
            tally: &Default::default(),
            used_indexes: &Default::default(),
        };
        let plan = context.plan(walk).unwrap();
        let read_from = |bytes: Vec<u8>, side| {
            let cursor = Cursors::new(&context, &plan).at(&Cut {
                bytes: bytes.into(),
                side,
                is_prefix: false,
            });
            let cut = Cursors::new(&context, &plan).cut_of(&cursor).unwrap();
            let run =
                async { Run::from(&context, &plan, Some(&cut), 10).await?.collect(false).await };
            let outcome = run.now_or_never().unwrap();
            assert!(outcome.is_ok() || outcome.is_err_and(|it| it.kind() == ErrorKind::Invalid));
            std::mem::take(&mut *view.0.lock())
        };
        let allowed =
            read_from(Vec::new(), if walk == Walk::Forward { Side::Before } else { Side::After });
        let mut scans = 0;
        for _ in 0..2_000 {
            let piece = |_| match random.u8(..4) {
                0 => vec![random.choice([0, 1, 0x10, 0x40, 0xff]).unwrap()],
                1 => AnyKey::new("P", random.i64(1..3)).child("A", 1).as_bytes().to_vec(),
                down => {
                    let number = Value::Integer(random.i64(0..10)).to_literal().unwrap();
                    ordered::encode(
                        number.get(),
                        [Direction::Ascending, Direction::Descending][usize::from(down % 2)],
                    )
                    .unwrap()
                    .to_vec()
                }
            };
            let bytes = (0..3).flat_map(piece).collect();
            for (index, start, end) in
                read_from(bytes, if random.bool() { Side::Before } else { Side::After })
            {
                assert!(
                    allowed.iter().any(|it| it.0 == index && it.1 <= start && end <= it.2),
                    "{conditions}"
                );
                scans += 1;
            }
        }
        assert!(scans > 100, "{conditions}: only {scans} scans");
    }
}
