//! `explain`.

use kinstore::database::AnyQuery;

use crate::failure::Result;
use crate::input;
use crate::output::Output;
use crate::store::Store;

pub(crate) async fn run(
    store: &Store,
    gql: &str,
    analyze: bool,
    output: &mut Output,
) -> Result<()> {
    let query = AnyQuery::from(&input::statement(gql)?);
    let db = store.open_database().await?;
    let explanation = if analyze { db.analyze(&query).await? } else { db.explain(&query).await? };
    output.result(&explanation, || &explanation)
}
