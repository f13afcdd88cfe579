use kinstore_suite::conformance::{Case, lines, path};

use crate::Shell;

/// The suite runs the whole corpus on every backend. This runs a part of it through the commands.
#[test]
fn the_commands_give_the_answers_of_the_corpus() {
    let stores = [
        "redb:store",
        #[cfg(feature = "rocksdb")]
        "rocksdb:store",
    ];
    for (dataset, store) in ["mixed", "lists"].into_iter().zip(stores.into_iter().cycle()) {
        let shell = Shell { environment: vec![("KINSTORE_URL", store.into())], ..Shell::new() };
        let file = |name| path(&format!("{dataset}/{name}")).display().to_string();
        shell.run(&["import", &file("entities.jsonl")]).ok();
        shell.run(&["indexes", "apply", &file("index.yaml")]).ok();
        for case in lines::<Case>(&format!("{dataset}/queries.jsonl")).iter().step_by(10) {
            let out = shell.pipe(&case.gql, &["query", "-", "--format", "json"]).ok();
            case.assert_answer(out.lines().map(str::to_owned));
        }
        assert!(shell.run(&["verify"]).ok().ends_with("faults: 0\n"));
    }
}
