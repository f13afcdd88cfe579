//! Runs the example on Azurite, through the strict proxy.

use std::process::Command;

use kinstore_azure_testkit::{Paging, Proxy};

#[test]
fn the_example_runs_on_an_empty_account_and_then_again() {
    let proxy = Proxy::start().unwrap();
    let bystander = Proxy::start().unwrap();
    proxy.set_paging(Paging::WORST);
    for (tables, messages) in [("[]", 2), (r#"["Customers", "Message", "Readings"]"#, 4)] {
        let output = Command::new(env!("CARGO_BIN_EXE_azure-tables-example"))
            .env("AZURE_STORAGE_CONNECTION_STRING", proxy.connection_string())
            .env("HTTP_PROXY", bystander.endpoint())
            .env("NO_PROXY", "")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let expected = format!(
            "Tables: {tables}\n\
             Listed Štěpán C#, discount 0.2\n\
             Fetched Štěpán by the keys\n\
             Updated the discount to 0.25\n\
             A stale update was refused\n\
             Deleted Štěpán\n\
             The lobby has {messages} messages\n\
             roof at 2026-03-01T06:00:00Z: 1 °C\n\
             roof at 2026-03-01T07:00:00Z: 1.5 °C\n\
             roof at 2026-03-01T08:00:00Z: 2 °C\n"
        );
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    }
    assert!(bystander.take_requests().is_empty(), "plain HTTP went through HTTP_PROXY");
}
