//! A table that is only appended to. With random row keys, writers need no coordination.

use jiff::Timestamp;
use kinstore_azure_tables::{Client, TableRow};
use uuid::Uuid;

#[derive(TableRow)]
struct Message {
    #[row(partition_key)]
    channel: String,
    #[row(row_key)]
    id: Uuid,
    text: String,
    sent: Timestamp,
}

pub(crate) async fn run(client: &Client) -> anyhow::Result<()> {
    let messages = client.create_table_if_missing("Message").await?.typed::<Message>();
    for text in ["Hello", "Ahoj"] {
        let id = Uuid::new_v4();
        let sent = Timestamp::now();
        messages.insert(Message { channel: "lobby".into(), id, text: text.into(), sent }).await?;
    }
    println!("The lobby has {} messages", messages.partition("lobby").all().await?.len());
    Ok(())
}
