//! Bills, budgets, old records, and when to look again.

use spillway_engine::basics::units::Dollars;
use spillway_engine::model::group::{Group, Instance, InstanceState};
use spillway_engine::model::ledger::Account;
use spillway_engine::model::mailbox::Condition;
use spillway_engine::model::news::{MachineNews, ProviderNews};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::case::{Case, NOW, base_worker, check, machine, trial};

/// A cent a second.
const GPU: &str = "pools.gpu = { idle_timeout = '1h', price_per_hour = 36 }";

fn shown(keys: &str) -> Case {
    Case::new(keys).showing_upkeep()
}

#[test]
fn bills() {
    let busy = || shown(GPU).with(machine("i-1", "gpu").running(trial("x")));
    let spent = |cents: u64, action: &str| {
        let billed = Dollars { micros: cents * 10_000 };
        let account = Account { tenant: "a".to_owned(), month: NOW.month(), billed, announced: None };
        Case::new(&format!("{GPU}; tenants.a = {{ monthly_budget = 100, budget_action = '{action}' }}"))
            .record(Key::account("a"), Record::Account(account))
            .with(machine("i-1", "gpu"))
            .with(trial("x"))
    };
    check(
        "bills",
        [
            ("a meter is left for half an hour", busy().after("29m 59s")),
            ("and then goes to the ledger", busy().after("30m")),
            ("an idle machine is overhead", shown(GPU).with(machine("i-1", "gpu")).after("30m")),
            (
                "unless it is a tenant's own",
                shown(&format!("{GPU}; tenants.a.dedicated = true"))
                    .with(machine("i-1", "gpu").owned_by("a"))
                    .after("30m"),
            ),
            (
                "a trial pays for its slot",
                shown(&format!("{}, slots = 4 }}", GPU.trim_end_matches(" }")))
                    .with(machine("i-1", "gpu").running(trial("x").needs(r#"{"gpus": 0}"#)))
                    .after("30m"),
            ),
            ("under 80% of a budget", spent(7999, "stop")),
            ("at 80%", spent(8000, "stop")),
            ("a running trial's meter counts", spent(9940, "stop").after("1m").with(trial("y"))),
            ("a budget that is spent", spent(10_000, "stop")),
            ("one that only warns", spent(10_000, "warn")),
        ],
    );
}

#[test]
fn tidying_and_waking() {
    let left = || {
        let case = shown("pools.rigs.base = true").with(base_worker("rig", "rigs"));
        case.status("rig", |status| status.condition = Condition::Left)
    };
    let notice = || shown("pools.rigs.base = true").with(trial("x").expected_in("1m"));
    let idle_for = |time| shown(GPU).with(machine("i-1", "gpu").idle_for(time));
    let listed = |group: &mut Group| {
        let (id, instance_type) = ("i-1".to_owned(), "g5.xlarge".to_owned());
        group.instances =
            vec![Instance { id, instance_type, state: InstanceState::Terminating, ..Instance::default() }];
    };
    let unlisted = |group: &mut Group| group.instances.clear();
    let ended = |age| {
        let news = ProviderNews::Machine { instance: "i-1".to_owned(), news: MachineNews::Ended, at: NOW };
        shown(GPU).with(machine("i-1", "gpu").aged(age)).group("gpu", listed).news(news)
    };
    check(
        "tidying_and_waking",
        [
            ("a worker that has gone is remembered", left().after("4m 59s")),
            ("for five minutes", left().after("5m")),
            (
                "a dead machine that one listing leaves out does not arrive again",
                ended("2h").after("6m").group("gpu", unlisted).after("1m").group("gpu", listed),
            ),
            ("it is forgotten after five minutes unlisted", ended("2h").after("2m").group("gpu", unlisted).after("5m")),
            ("but not while its launch can be looked up", ended("5m").group("gpu", unlisted).after("11m")),
            ("a notice is kept past its time", notice().after("15m 59s")),
            ("for 15 minutes", notice().after("16m")),
            ("a deadline that the schedule will meet", idle_for("58m 44s")),
            ("a nearer one is given to an agent", idle_for("58m 45s")),
            ("a timer never goes off at once", idle_for("59m 59s 990ms")),
            ("a booting machine's deadline", shown(GPU).with(machine("i-1", "gpu").booting_for("1m")).with(trial("x"))),
        ],
    );
}
