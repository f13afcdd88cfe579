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
        Indexes::Status => status(&store.open().await?, output).await,
        Indexes::Plan { file } => {
            let wanted = read(&file)?;
            let db = store.open().await?;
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
            let wanted = read(&file)?;
            apply(&store.open_or_create().await?, &wanted).await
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

async fn status(db: &Datastore, output: &mut Output) -> Result<()> {
    let mut table = Table::new(output);
    for index in db.indexes().await? {
        table.row(&index, || cells(&index))?;
    }
    table.finish()
}

async fn apply(db: &Datastore, wanted: &[IndexDefinition]) -> Result<()> {
    let plan = db.plan_indexes(wanted).await?;
    // Indexes that the store has already are added too: a program that is still opening may yet
    // remove them.
    let buildable = wanted.iter().filter(|index| !plan.blocked.contains(index));
    db.add_indexes(&Vec::from_iter(buildable.cloned())).await?;
    db.build_indexes().await?;
    // The blocked indexes come last, so that the store's refusal of them holds up no other.
    if let Err(error) = db.add_indexes(&plan.blocked).await {
        return Err(Failure::from(error).noting("the file's other indexes are ready"));
    }
    say(format_args!("indexes ready: {}", wanted.len()));
    Ok(())
}

fn check(indexes: &[IndexDefinition], gql: &str, output: &mut Output) -> Result<()> {
    let missing = input::statement(gql)?.missing_indexes(indexes)?;
    if missing.is_empty() {
        say("the indexes serve this query");
        return Ok(());
    }
    let entries: String = missing.iter().map(ToString::to_string).collect();
    output.text(format_args!("indexes:\n{entries}"))?;
    Err(Failure::missing_index("this query needs an index that the file lacks"))
}

fn cells(index: &IndexStatus) -> [(&'static str, String); 3] {
    let state = match (index.state, index.progress) {
        (IndexState::Building, Some((done, total))) => format!("building, {done} of {total}"),
        (IndexState::Building, None) => "building".to_owned(),
        (IndexState::Ready, _) => "ready".to_owned(),
        (IndexState::Dropping, _) => "dropping".to_owned(),
        (other, _) => format!("{other:?}").to_lowercase(),
    };
    let ty = if index.built_in { "built-in" } else { "composite" };
    [("index", index.definition.summary()), ("type", ty.to_owned()), ("state", state)]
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
        let warning = "A program that still uses one of these will have its queries refused.";
        consent.ask(format_args!("{listed}{warning} Drop them?"))?;
        let _spinner = progress::spinner("Dropping");
        db.drop_indexes(&unused).await?;
    }
    say(format_args!("indexes dropped: {}", unused.len()));
    Ok(())
}
