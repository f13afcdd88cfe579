use kinstore_azure_tables::TableRow;

#[derive(TableRow)]
enum Choice {
    One,
}

#[derive(TableRow)]
struct Pair(String, String);

fn main() {}
