//! Isolation, fair share, limits and money.

use serde_json::json;
use spillway_engine::basics::time::{HOUR, MINUTE, SECOND};
use spillway_engine::config::TenantSettings;
use spillway_engine::model::ledger::Usage;
use spillway_sim::coverage::Fault;

use crate::deployment::{Deployment, assert_says, gpu, own_machines};

pub fn ledger(deployment: &Deployment) -> Vec<Usage> {
    let mut rows = Vec::new();
    deployment.world().table.visit("usage#", |item| rows.extend(item.record.clone().try_into().ok()));
    rows
}

fn charged_ms(deployment: &Deployment, tenant: Option<&str>) -> u64 {
    ledger(deployment).iter().filter(|row| row.tenant.as_deref() == tenant).map(|row| row.machine_ms).sum()
}

fn tenant(name: &str) -> serde_json::Value {
    json!({ "tenant": name })
}

#[test]
fn a_dedicated_tenant_neither_lends_nor_borrows_a_machine() {
    let mut deployment = Deployment::new(&format!("{}[tenants.own]\ndedicated = true", gpu(5, "idle_timeout = '20m'")));
    for (id, name) in [("a", "x"), ("b", "own"), ("c", "y"), ("d", "own")] {
        deployment.submit_with(id, 5, tenant(name));
        deployment.until_state(id, "succeeded");
    }
    assert_eq!(
        (deployment.worker_of("a"), deployment.worker_of("b")),
        (deployment.worker_of("c"), deployment.worker_of("d"))
    );
    assert_eq!(deployment.launches("gpu"), 2);
}

#[test]
fn tenants_share_a_full_pool_by_weight_whatever_their_priorities() {
    let mut deployment = Deployment::new(&format!("{}[tenants.heavy]\nweight = 3", gpu(4, "")));
    deployment.submit_many("light", 60, 60, json!({ "tenant": "light", "priority": 9 }));
    deployment.until(|d| d.count("light", "running") == 4);
    deployment.submit_many("heavy", 60, 60, tenant("heavy"));
    deployment.pass(MINUTE * 3);
    assert_eq!((deployment.count("heavy", "running"), deployment.count("light", "running")), (3, 1));
}

#[test]
fn more_tenants_than_machines_take_turns() {
    let mut deployment = Deployment::new(&gpu(1, ""));
    for name in ["a", "b", "c"] {
        deployment.submit_many(name, 20, 5, tenant(name));
        deployment.pass(SECOND);
    }
    deployment.until(|d| d.count("", "succeeded") == 12);
    assert_eq!(["a", "b", "c"].map(|name| deployment.count(name, "succeeded")), [4, 4, 4]);
}

#[test]
fn a_dedicated_tenant_over_its_share_gives_up_a_machine_when_its_trial_ends() {
    let mut deployment = Deployment::new(&format!("{}[tenant_defaults]\ndedicated = true", gpu(2, "")));
    deployment.submit_many("a", 30, 60, tenant("a"));
    deployment.until(|d| d.count("a", "running") == 2);
    deployment.submit_many("b", 10, 60, tenant("b"));
    assert!(deployment.until(|d| d.count("b", "running") == 1) <= SECOND * 140);
    deployment.until(|d| d.count("b", "succeeded") == 9);
    assert_eq!(deployment.launches("gpu"), 3);
}

#[test]
fn a_tenants_limits_hold_for_requests_too_and_change_without_a_deploy() {
    let mut deployment =
        Deployment::new(&format!("{}[tenant_defaults]\nmax_running = 2\n[tenants.b]\nmax_workers = 1", gpu(9, "")));
    deployment.submit_many("a", 5, 900, tenant("a"));
    deployment.submit_many("b", 5, 900, tenant("b"));
    deployment.pass(MINUTE * 3);
    assert_eq!(
        (deployment.count("a", "running"), deployment.count("b", "running"), deployment.launches("gpu")),
        (2, 1, 3)
    );
    assert_says(&deployment.why("a4"), "max_running = 2");
    assert_says(&deployment.why("b4"), "tenant is at max_workers = 1");

    deployment.world().set_tenant("a", TenantSettings { max_running: Some(4), ..TenantSettings::default() });
    deployment.world().set_tenant("b", TenantSettings { suspended: Some(true), ..TenantSettings::default() });
    deployment.pass(MINUTE * 3);
    assert_eq!((deployment.count("a", "running"), deployment.count("b", "running")), (4, 1));
    assert_says(&deployment.why("b4"), "suspended");
}

#[test]
fn a_shared_machine_is_charged_by_use_and_a_dedicated_one_whole() {
    let config = format!("{}[tenants.own]\ndedicated = true", gpu(2, "price_per_hour = 3.6"));
    let mut deployment = Deployment::new(&config);
    deployment.submit_with("shared", 100, tenant("shared"));
    deployment.submit_with("own", 100, tenant("own"));
    deployment.settle();
    let life_ms = |id| {
        let worker = deployment.worker_of(id);
        let instance = deployment.world().computers[&worker].instance.clone().unwrap();
        instance.ended_at.unwrap().0 - instance.launched_at.0
    };
    let near = |charged: u64, expected: u64| charged.abs_diff(expected) <= 12_000;
    let (own, shared, overhead) =
        [Some("own"), Some("shared"), None].map(|tenant| charged_ms(&deployment, tenant)).into();
    assert!(near(own, life_ms("own")) && near(shared + overhead, life_ms("shared")), "{own} {shared} {overhead}");
    assert!(shared.abs_diff(100_000) <= 2000, "{shared}");

    let event =
        deployment.events("succeeded").into_iter().find(|event| event.tenant.as_deref() == Some("shared")).unwrap();
    assert_eq!((event.cost.unwrap().micros, event.seconds), (shared, Some(100.0)));
    assert_eq!(event.instance_type.as_deref(), Some("g5.2xlarge"));
}

#[test]
fn a_budget_warns_once_then_starts_nothing_new_until_the_month_ends() {
    for (action, ran) in [("stop", 3), ("warn", 6)] {
        let tenants = format!("[tenants.a]\nmonthly_budget = 0.25\nbudget_action = '{action}'");
        let mut deployment = Deployment::new(&format!("{}{tenants}", gpu(1, "price_per_hour = 3.6")));
        // The simulation starts ten minutes before the end of a month.
        deployment.pass(MINUTE * 10);
        deployment.submit_many("t", 6, 100, tenant("a"));
        deployment.pass(HOUR);
        assert_eq!((deployment.count("t", "succeeded"), deployment.machines()), (ran, 0));
        assert_eq!((deployment.events("budget_warning").len(), deployment.events("budget_exceeded").len()), (1, 1));
    }
    let mut deployment =
        Deployment::new(&format!("{}[tenants.a]\nmonthly_budget = 0.05", gpu(1, "price_per_hour = 3.6")));
    deployment.submit_many("t", 2, 100, tenant("a"));
    deployment.pass(MINUTE * 9);
    let waiting = if deployment.state("t0") == "waiting" { "t0" } else { "t1" };
    assert_says(&deployment.why(waiting), "of a monthly_budget of $0.05");
    assert!(deployment.until_state(waiting, "running") < MINUTE * 4);
}

#[test]
fn a_tenant_at_its_limit_trades_a_pools_minimum_machine_for_the_type_that_it_needs() {
    let other = crate::deployment::pool("small", "g4dn.xlarge", 1, "min_workers = 1");
    let mut deployment =
        Deployment::new(&format!("{}{other}[tenants.a]\ndedicated = true\nmax_workers = 1", gpu(1, "")));
    for (id, model) in [("first", "T4"), ("second", "A10G")] {
        deployment.submit_with(id, 5, json!({ "tenant": "a", "needs": { "gpu": model } }));
        assert!(deployment.until_state(id, "succeeded") < MINUTE * 3);
    }
    deployment.settle();
}

#[test]
fn a_tenant_at_its_limit_takes_no_machine_before_the_one_that_it_loses_is_fenced() {
    let small = crate::deployment::pool("small", "g4dn.xlarge", 2, "min_workers = 2");
    let mut deployment = Deployment::new(&format!(
        "{}{small}[tenants.a]\ndedicated = true\nmax_workers = 2",
        gpu(1, "idle_timeout = '1h'")
    ));
    let on = |tenant, model| json!({ "tenant": tenant, "needs": { "gpu": model } });
    deployment.submit_with("long", 900, on("a", "T4"));
    deployment.submit_with("short", 5, on("a", "A10G"));
    deployment.until_state("short", "succeeded");
    // So that one plan sees both.
    deployment.world().outage(Fault::ScalerOutage, SECOND * 20);
    deployment.submit_with("evicts", 5, on("b", "A10G"));
    deployment.submit_with("spreads", 5, on("a", "T4"));
    assert!(deployment.until_state("spreads", "succeeded") < MINUTE * 2);
    deployment.until_state("evicts", "succeeded");
}

#[test]
fn a_tenant_is_not_told_whom_its_machine_made_room_for() {
    let tenants = "[tenants.ann]\ndedicated = true\n[tenants.bo]\ndedicated = true";
    let mut deployment = Deployment::new(&format!("{}{tenants}", gpu(1, "")));
    deployment.world().be_thorough();
    for tenant in ["ann", "bo"] {
        deployment.submit_with(&format!("of-{tenant}"), 5, json!({ "tenant": tenant }));
        deployment.until_state(&format!("of-{tenant}"), "succeeded");
    }
    deployment.pass(MINUTE * 10);
    assert!(deployment.decisions().iter().any(|decision| decision.reason.contains("tenant bo")));
    assert!(deployment.world().coverage.of(spillway_sim::coverage::Recovery::ViewKeptApart) >= 2);
}

#[test]
fn a_start_that_lands_late_takes_nobody_past_a_limit() {
    let limits = [("[tenants.default]\nmax_running = 1", json!({})), ("", json!({ "batch": "b", "max_running": 1 }))];
    for (config, fields) in limits {
        let mut deployment = Deployment::new(&own_machines("", config));
        // Each trial fits one worker only, so a pass that gives up on one start goes on to another trial.
        for site in ["east", "west"] {
            deployment.0.add_base_worker(site, "lab", "g5.2xlarge", [("site".into(), site.into())].into(), None);
            let mut fields = fields.clone();
            fields["needs"] = json!({ "labels": { "site": site } });
            deployment.submit_many(site, 60, 20, fields);
        }
        deployment.pass(SECOND * 10);
        deployment.world().odds[Fault::LandsLate as usize] = 0.5;
        deployment.pass(HOUR);
        deployment.world().odds[Fault::LandsLate as usize] = 0.0;
        deployment.settle();
        assert_eq!(deployment.count("", "succeeded"), 120);
    }
}
