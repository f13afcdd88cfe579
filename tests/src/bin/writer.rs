//! `writer URL WRITERS COMMITS`: appends to the ledger, and says how each commit began and ended.

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, writers, commits] =
        <[String; 4]>::try_from(Vec::from_iter(std::env::args())).map_err(|_| "usage")?;
    let (db, commits) = (kinstore_tests::open(&url).await?, commits.parse()?);
    let mut tasks = tokio::task::JoinSet::new();
    for writer in 1..=writers.parse()? {
        let db = db.clone();
        tasks.spawn(async move {
            for _ in 0..commits {
                println!("begin");
                match kinstore_tests::append(&db, writer).await {
                    Ok(number) => println!("done {writer} {number}"),
                    Err(error) => println!("failed {:?}", error.kind()),
                }
            }
        });
    }
    tasks.join_all().await;
    Ok(())
}
