//! `writer URL WRITERS COMMITS`: appends to the ledger, and says how each commit began and ended.
//! With `KINSTORE_TEST_CONSUMERS` set, it also consumes a subscription to the tallies.

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, writers, commits] =
        <[String; 4]>::try_from(Vec::from_iter(std::env::args())).map_err(|_| "usage")?;
    let (db, commits) = (kinstore_tests::open(&url).await?, commits.parse()?);
    if std::env::var_os("KINSTORE_TEST_CONSUMERS").is_some() {
        for _ in 0..4 {
            let db = db.clone();
            let mut tallies = db.subscribe("receipts").await?;
            tokio::spawn(async move {
                while let Ok(change) = tallies.next().await {
                    if let Err(error) = kinstore_tests::receive(&db, change).await {
                        println!("failed {:?}", error.kind());
                    }
                }
            });
        }
    }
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
