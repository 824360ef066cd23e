//! The release build of each function: its zip's size, the time from exec to its first poll, and its peak memory.

use std::collections::HashMap;
use std::io::Read;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::json;
use spillway_engine::basics::names;
use spillway_tests::{Stack, binary, repository_file};

use crate::burst;
use crate::measure::{memory_of, percentile};

const STARTS: usize = 50;

pub fn run(trials: usize) {
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" };
    let programs = binary("spillway").with_file_name("../lib/spillway").join(architecture);
    assert!(programs.is_dir(), "run `make dist`, and set SPILLWAY_BIN to the bin folder that it leaves in dist/");

    let stack = Stack::start(&format!("{}max_workers = 2\nslots = 32", burst::CONFIG));
    stack.send_all((0..trials).map(burst::submit));
    stack.tick("metrics");
    burst::Outcomes::default().wait_for(&stack, trials);
    let list = json!({"rawPath": "/trials", "requestContext": {"http": {"method": "GET"}}});
    assert!(stack.invoke("api", &list).contains("trial-"));

    println!("| function | zip | exec to first poll, median | p95 | peak memory after {trials} trials |");
    println!("|---|--:|--:|--:|--:|");
    let mut names: Vec<_> = repository_file("functions").read_dir().unwrap().map(|f| f.unwrap().file_name()).collect();
    names.sort();
    for name in names.iter().map(|name| name.to_str().unwrap()) {
        let zip = programs.join(name).join("bootstrap.zip").metadata().unwrap().len() as f64 / 1e6;
        let (bootstrap, variables) = (programs.join(name).join("bootstrap"), variables_of(&stack, name));
        let starts: Vec<_> = (0..STARTS).map(|_| start_millis(&stack, &bootstrap, &variables)).collect();
        let memory = stack.function_pids(name).into_iter().map(|pid| memory_of(pid).unwrap().peak).reduce(f64::max);
        let memory = memory.map_or("not run".to_owned(), |peak| format!("{peak:.0} MB"));
        let (median, p95) = (percentile(&starts, 0.5), percentile(&starts, 0.95));
        println!("| {name} | {zip:.1} MB | {median:.0} ms | {p95:.0} ms | {memory} |");
    }
}

/// Those that the template gives it.
fn variables_of(stack: &Stack, function: &str) -> HashMap<String, String> {
    let call = aws_sdk_lambda::Client::new(&stack.aws).get_function_configuration();
    let found = stack.block_on(call.function_name(names::function(&stack.name, function)).send()).unwrap();
    found.environment.unwrap().variables.unwrap()
}

fn start_millis(stack: &Stack, bootstrap: &Path, variables: &HashMap<String, String>) -> f64 {
    let runtime_api = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command: Command = stack.command(bootstrap);
    command.stdout(Stdio::null()).envs(variables).envs([
        ("AWS_LAMBDA_RUNTIME_API", runtime_api.local_addr().unwrap().to_string().as_str()),
        ("AWS_LAMBDA_FUNCTION_NAME", "bench"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
    ]);
    let began = Instant::now();
    let mut function = command.spawn().unwrap();
    let (mut connection, _) = runtime_api.accept().unwrap();
    let mut request = [0; 39];
    connection.read_exact(&mut request).unwrap();
    let took = began.elapsed();
    function.kill().unwrap();
    function.wait().unwrap();
    assert_eq!(&request, b"GET /2018-06-01/runtime/invocation/next");
    took.as_secs_f64() * 1e3
}
