use kinstore_azure_tables::TableRow;

#[derive(TableRow)]
struct NoKeys {
    name: String,
}

#[derive(TableRow)]
struct TwoRowKeys {
    #[row(partition_key)]
    region: String,
    #[row(row_key)]
    id: String,
    #[row(row_key)]
    code: String,
}

fn main() {}
