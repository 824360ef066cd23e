//! A batch's results, as pandas reads them.

use spillway_tests::{Stack, binary, repository_file};

const CONFIG: &str = r#"
    name = "results"
    tasks.echo.command = ["sh", "-c", 'cp "$SPILLWAY_INPUT" "$SPILLWAY_OUTPUT"']
    pools.cpu = { instance_types = ["c7i.large"], max_workers = 1, slots = 2 }
"#;

#[test]
fn pandas_reads_the_results_and_text_stays_text() {
    let stack = Stack::start(CONFIG);
    let script = repository_file("tests/tests/clients/results.py");
    let output =
        stack.command("timeout").args(["600", "python3"]).arg(script).arg(binary("spillway")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
