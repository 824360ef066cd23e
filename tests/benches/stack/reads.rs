//! What the scaler reads for one trial, and `spillway show` for one story, while many tenants wait.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use spillway_control::cloud::{Clock, SystemClock};
use spillway_control::store::{Store, read};
use spillway_engine::config::TenantSettings;
use spillway_engine::model::ledger::Account;
use spillway_engine::model::scaler::{Changed, Lease};
use spillway_engine::model::switch::TenantOverride;
use spillway_engine::model::trial::{Payload, Trial};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Expected, MAX_WRITES, Write};
use spillway_store::DynamoStore;
use spillway_tests::{Stack, wait_for_within, wait_until};

/// The tenants wait for a base worker that never joins, so that each sample meets the same queues.
const CONFIG: &str = r#"
name = "bench"
tasks.note.command = ["true"]
tasks.parked = { command = ["true"], needs = { labels = { site = "elsewhere" } } }
pools.lab.base = true
pools.gpu = { instance_types = ["g5.2xlarge"], min_workers = 1, max_workers = 1, idle_timeout = "1h" }
"#;
const SAMPLES: usize = 5;
const PATIENCE: Duration = Duration::from_secs(900);
/// The stream has delivered all by the time that the scaler has made no call for this long.
const QUIET: Duration = Duration::from_secs(2);

/// Calls, and the bytes of their answers.
type Cost = (usize, u64);

pub fn run(most: usize) {
    println!(
        "| Tenants waiting | The scaler, for one trial | A minute's healing | Both | `show`, waiting | `show`, running |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    for tenants in [1, 1000, 20_000].into_iter().filter(|tenants| *tenants <= most) {
        let stack = Stack::start(&format!("{CONFIG}tasks.long.command = ['sleep', '3600']"));
        let mut sent = 0;
        let mut run_one = || {
            sent += 1;
            stack.send(json!({ "id": format!("probe-{sent}"), "task": "note" }));
            stack.outcome(&format!("probe-{sent}"));
        };
        run_one();
        seed(&stack, tenants);
        run_one();
        let trial = median(|| reads_of(&stack, "spillway-bench-scaler", &mut run_one));
        let healing = median(|| reads_of(&stack, "spillway-bench-scaler", || stack.tick("scaler")));
        let waiting = median(|| reads_of(&stack, "root", || drop(stack.cli(&["show", "parked-0"]))));
        stack.send(json!({ "id": "long", "task": "long" }));
        stack.running("long");
        let running = median(|| reads_of(&stack, "root", || drop(stack.cli(&["show", "long"]))));
        let costs = [trial, healing, (trial.0 + healing.0, trial.1 + healing.1), waiting, running];
        let cells = costs.map(|(calls, bytes)| format!("{calls} calls, {:.1} KB", bytes as f64 / 1e3));
        println!("| {tenants} | {} |", cells.join(" | "));
    }
}

/// Each tenant gets a waiting trial, settings and an account. None of it wakes the scaler, which is told to read all.
fn seed(stack: &Stack, tenants: usize) {
    let (store, now) = (DynamoStore::new(&stack.aws, &stack.name), SystemClock.now());
    let records = |n: usize| {
        let (id, tenant) = (format!("parked-{n}"), format!("tenant-{n}"));
        let (task, settings) = ("parked".to_owned(), TenantSettings { weight: Some(2.0), ..Default::default() });
        let trial = Trial { id: id.clone(), task, tenant: tenant.clone(), submitted_at: now, ..Trial::default() };
        let account = Account { tenant: tenant.clone(), month: now.month(), ..Account::default() };
        [
            Write::put(trial.entry().key(), Record::Entry(trial.entry())),
            Write::put(Key::trial(&id), Record::Trial(trial)),
            Write::put(Key::payload(&id), Record::Payload(Payload::default())),
            Write::put(Key::account(&tenant), Record::Account(account)),
            Write::put(Key::tenant(&tenant), Record::Tenant(TenantOverride { tenant: tenant.clone(), settings })),
        ]
    };
    for writes in Vec::from_iter((0..tenants).flat_map(records)).chunks(MAX_WRITES) {
        stack.block_on(store.commit(writes)).unwrap();
    }
    wait_until("the scaler to be told", || {
        let stored = stack.block_on(read::<Lease>(&store, &Key::lease())).unwrap().unwrap();
        let write = Write::put(Key::lease(), Record::Lease(Lease { told: Changed::all(), ..stored.value }));
        stack.block_on(store.commit(&[write.expecting(Expected::Version(stored.version))])).is_ok()
    });
    stack.tick("scaler");
}

/// `None` if the schedule came in between.
fn reads_of(stack: &Stack, caller: &str, act: impl FnOnce()) -> Option<Cost> {
    stack.record_calls();
    until_quiet(stack);
    stack.record_calls();
    act();
    until_quiet(stack);
    let calls = stack.calls();
    let is_read = |action: &str| ["GetItem", "BatchGetItem", "Query"].contains(&action);
    let reads = Vec::from_iter(calls.iter().filter(|call| call.caller == caller && is_read(&call.action)));
    let is_undisturbed = calls.iter().all(|call| call.caller != "spillway-bench-metrics");
    is_undisturbed.then(|| (reads.len(), reads.iter().map(|call| call.response_bytes).sum()))
}

fn until_quiet(stack: &Stack) {
    let count = || stack.calls().iter().filter(|call| call.caller == "spillway-bench-scaler").count();
    wait_for_within(PATIENCE, "the scaler to rest", || {
        let before = count();
        sleep(QUIET);
        (count() == before).then_some(())
    });
}

/// By bytes.
fn median(sample: impl FnMut() -> Option<Cost>) -> Cost {
    let mut costs: Vec<Cost> = std::iter::repeat_with(sample).flatten().take(SAMPLES).collect();
    costs.sort_by_key(|(_, bytes)| *bytes);
    costs[SAMPLES / 2]
}
