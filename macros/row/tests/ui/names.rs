use kinstore_azure_tables::TableRow;

#[derive(TableRow)]
struct Customer {
    partition_key: String,
    timestamp: String,
    #[row(rename = "e-mail")]
    email: String,
    first_name: String,
    #[row(rename = "FirstName")]
    given_name: String,
}

fn main() {}
