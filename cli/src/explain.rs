//! `explain`.

use kinstore::database::AnyQuery;

use crate::failure::Result;
use crate::input;
use crate::output::Output;
use crate::store::Store;

pub(crate) async fn run(store: &Store, gql: &str, output: &mut Output) -> Result<()> {
    let query = AnyQuery::from(&input::statement(gql)?);
    let explanation = store.open_database().await?.explain(&query).await?;
    output.result(&explanation, || &explanation)
}
