//! `indexes`.

use std::path::Path;

use kinstore::manifest::{IndexDefinition, IndexFile};
use kinstore::{Datastore, IndexPlan, IndexState, IndexStatus, limits};

use crate::arguments::Indexes;
use crate::consent::Consent;
use crate::failure::{Failure, Result};
use crate::output::{Output, say};
use crate::store::Store;
use crate::table::Table;
use crate::{input, progress};

pub(crate) async fn run(command: Indexes, store: &Store, output: &mut Output) -> Result<()> {
    match command {
        Indexes::Status => {
            let (indexes, mut table) = (store.open().await?.indexes().await?, Table::new(output));
            indexes.iter().try_for_each(|it| {
                table.row(it, || ["index", "type", "state"].into_iter().zip(describe(it)))
            })?;
            table.finish()
        }
        Indexes::Plan { file } => {
            let (wanted, db) = (read(&file)?, store.open().await?);
            let plan = db.plan_indexes(&wanted).await?;
            if plan == IndexPlan::default() {
                say("the store has just the file's indexes");
            }
            output.result(&plan, || steps(&plan))
        }
        Indexes::Prune { file, consent } => {
            let wanted = read(&file)?;
            prune(&store.open().await?, &wanted, &consent).await
        }
        Indexes::Apply { file } => {
            let indexes = read(&file)?;
            let db = store.open_or_create().await?;
            let plan = db.plan_indexes(&indexes).await?;
            // Those that are there too, since a program that is still opening may yet take them back.
            let possible = indexes.iter().filter(|index| !plan.blocked.contains(index));
            db.add_indexes(&Vec::from_iter(possible.cloned())).await?;
            db.build_indexes().await?;
            let others = "the file's other indexes are ready";
            db.add_indexes(&plan.blocked)
                .await
                .map_err(|error| Failure::from(error).noting(others))?;
            say(format_args!("indexes ready: {}", indexes.len()));
            Ok(())
        }
        Indexes::Check { manifest, gql } => check(&read(&manifest)?, &gql, output),
        Indexes::Show { file } => {
            let indexes = read(&file)?;
            output.result(&indexes, || {
                indexes.iter().map(|it| it.summary() + "\n").collect::<String>()
            })
        }
    }
}

fn read(path: &Path) -> Result<Vec<IndexDefinition>> {
    let file = IndexFile::parse(&input::text(path, limits::MANIFEST_BYTES)?);
    Ok(file.map_err(|error| Failure::from(error).within(input::name(path)))?.indexes())
}

fn check(indexes: &[IndexDefinition], gql: &str, output: &mut Output) -> Result<()> {
    let missing = input::statement(gql)?.missing_indexes(indexes)?;
    if missing.is_empty() {
        say("the indexes serve this query");
        return Ok(());
    }
    output.text(missing.iter().fold("indexes:\n".to_owned(), |yaml, it| yaml + &it.to_string()))?;
    Err(Failure::missing_index("this query needs an index that the file lacks"))
}

fn describe(index: &IndexStatus) -> [String; 3] {
    let state = match (index.state, index.progress) {
        (IndexState::Building, Some((done, total))) => format!("building, {done} of {total}"),
        (IndexState::Building, None) => "building".to_owned(),
        (IndexState::Ready, _) => "ready".to_owned(),
        (IndexState::Dropping, _) => "dropping".to_owned(),
        (other, _) => format!("{other:?}").to_lowercase(),
    };
    [
        index.definition.summary(),
        if index.built_in { "built-in" } else { "composite" }.to_owned(),
        state,
    ]
}

fn steps(plan: &IndexPlan) -> String {
    let build = plan.missing.iter().map(|index| ("build", index));
    let finish = plan.building.iter().map(|index| ("finish", &index.definition));
    let blocked = plan
        .blocked
        .iter()
        .map(|index| ("cannot build, until a model indexes its properties:", index));
    let drop = plan.unused.iter().map(|index| ("drop", &index.definition));
    build
        .chain(finish)
        .chain(drop)
        .chain(blocked)
        .map(|(step, index)| format!("{step:6}  {}\n", index.summary()))
        .collect()
}

async fn prune(db: &Datastore, wanted: &[IndexDefinition], consent: &Consent) -> Result<()> {
    let unused = db.plan_indexes(wanted).await?.unused;
    if !unused.is_empty() {
        let listed: String =
            unused.iter().map(|it| format!("  {}\n", it.definition.summary())).collect();
        consent.ask(format_args!("{listed}A program that still uses one of these will have its queries refused. Drop them?"))?;
        let _spinner = progress::spinner("Dropping");
        db.drop_indexes(&unused).await?;
    }
    say(format_args!("indexes dropped: {}", unused.len()));
    Ok(())
}
