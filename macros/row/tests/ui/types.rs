use kinstore_azure_tables::TableRow;

#[derive(TableRow)]
struct Customer {
    #[row(partition_key)]
    region: String,
    #[row(row_key)]
    id: String,
    tags: Vec<String>,
}

fn main() {}
