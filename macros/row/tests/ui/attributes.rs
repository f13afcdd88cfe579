use kinstore_azure_tables::TableRow;

#[derive(TableRow)]
#[row(rename_all = "kebab-case")]
struct Customer {
    #[row(partition)]
    region: String,
    #[row(row_key, rename = "Id")]
    id: String,
    #[row(skip, default)]
    cache: String,
}

fn main() {}
