//! A case: what is given, what then happens, and the passes in between.

use std::collections::BTreeSet;

use spillway_engine::basics::time::{MINUTE, show};
use spillway_engine::config::PushedConfig;
use spillway_engine::model::group::Group;
use spillway_engine::model::group_state::GroupState;
use spillway_engine::model::mailbox::{AttemptReport, Ending, Status};
use spillway_engine::model::news::ProviderNews;
use spillway_engine::model::switch::{PoolMode, PoolSwitch};
use spillway_engine::model::worker::Worker;
use spillway_engine::plan::{self, Plan};
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::{Groups, Snapshot};

use super::given::{Given, ready_status};
use super::render::{self, Line};
use super::world::{NOW, World, config, mailbox, span};

pub struct Case {
    pub(super) world: World,
    /// The agents that have stopped writing their status.
    pub(super) silent: BTreeSet<String>,
    can_read_groups: bool,
    shows_upkeep: bool,
    shows_idle: bool,
    pub(super) text: String,
    /// Every allocation that has been ordered, oldest first.
    pub(super) allocations: Vec<String>,
}

impl Case {
    /// `keys` are those of `spillway.toml`, with `; ` between them.
    pub fn new(keys: &str) -> Case {
        let world = World::new(config(keys));
        Case {
            world,
            silent: BTreeSet::new(),
            can_read_groups: true,
            shows_upkeep: false,
            shows_idle: false,
            text: String::new(),
            allocations: Vec::new(),
        }
    }

    pub fn with(mut self, given: impl Given) -> Case {
        given.add_to(&mut self.world);
        self
    }

    pub fn record(mut self, key: Key, record: Record) -> Case {
        self.world.put(key, record);
        self
    }

    pub fn push(self, keys: &str) -> Case {
        let pushed = PushedConfig { config: config(keys), pushed_at: self.world.now };
        self.record(Key::config(), Record::Config(pushed))
    }

    pub fn switch(self, pool: &str, mode: PoolMode) -> Case {
        let switch = PoolSwitch { pool: pool.to_owned(), mode, at: self.world.now };
        self.record(Key::pool_switch(pool), Record::PoolSwitch(switch))
    }

    pub fn news(self, news: ProviderNews) -> Case {
        let record = Record::ProviderNews(news);
        self.record(Key::provider_news(&record.encode()), record)
    }

    pub fn worker(mut self, name: &str, change: impl FnOnce(&mut Worker)) -> Case {
        self.world.edit(Key::worker(name), Record::Worker, change);
        self
    }

    /// The worker's agent writes its status. A first one says that all is well, unless it is changed.
    pub fn status(self, name: &str, change: impl FnOnce(&mut Status)) -> Case {
        let key = Key::status(&mailbox(name));
        let first = || ready_status(&self.world.get(&Key::worker(name)).expect("a worker of the case"));
        let mut status = self.world.get(&key).unwrap_or_else(first);
        change(&mut status);
        self.record(key, Record::Status(status))
    }

    /// Every attempt on the worker ends.
    pub fn ends(self, name: &str, ending: Ending) -> Case {
        self.status(name, |status| status.attempts.iter_mut().for_each(|report| report.ending = Some(ending.clone())))
    }

    pub fn silence(mut self, name: &str) -> Case {
        self.silent.insert(mailbox(name));
        self
    }

    /// What Auto Scaling shows. Calls change it, but no machine comes or goes unless the case says so.
    pub fn group(mut self, name: &str, change: impl FnOnce(&mut Group)) -> Case {
        change(self.world.groups.get_mut(name).expect("a cloud pool"));
        self
    }

    pub fn group_state(mut self, name: &str, change: impl FnOnce(&mut GroupState)) -> Case {
        self.world.edit(Key::group(name), Record::Group, change);
        self
    }

    /// The scaler has not seen the group before.
    pub fn new_group(mut self, name: &str) -> Case {
        self.world.commit(&[Write::delete(Key::group(name))]);
        self
    }

    /// The record of the group can be made, but each later write of it collides.
    pub fn group_collides(mut self, name: &str) -> Case {
        self.world.colliding = Some(Key::group(name));
        self
    }

    pub fn groups_unreadable(self) -> Case {
        Case { can_read_groups: false, ..self }
    }

    /// Also shows bills, timers, deletions and when the plan wants to be woken.
    pub fn showing_upkeep(self) -> Case {
        Case { shows_upkeep: true, ..self }
    }

    /// Also shows why each idle machine stays.
    pub fn showing_idle(self) -> Case {
        Case { shows_idle: true, ..self }
    }

    /// A pass now and each minute, until just before the time is up.
    pub fn after(mut self, time: &str) -> Case {
        let end = self.world.now + span(time);
        while self.world.now < end {
            self.pass();
            self.world.now = end.min(self.world.now + MINUTE);
            self.beat();
        }
        self
    }

    /// A pass now, and none while the time goes by.
    pub fn away_for(mut self, time: &str) -> Case {
        self.pass();
        self.world.now = self.world.now + span(time);
        self.beat();
        self
    }

    /// What the passes did, and why each trial still waits. It also checks that a further pass would change nothing.
    pub fn finish(mut self) -> String {
        let (snapshot, wake) = self.pass();
        let again = run(&mut self.world.clone(), self.can_read_groups).1;
        let again: Vec<_> = again.iter().filter(|line| !matches!(line, Line::Wake(_))).collect();
        assert!(again.is_empty(), "after\n{}a second pass still does {again:?}", self.text);
        let explanation = plan::explain(&snapshot, self.world.now);
        let mut waits = render::waits(&snapshot, &explanation);
        let idle = explanation.by_worker.iter().filter(|_| self.shows_idle);
        waits.extend(idle.map(|(name, cause)| format!("keep {name} ({}): {cause}", cause.code())));
        for line in waits.into_iter().chain(wake.filter(|_| self.shows_upkeep)) {
            self.text += &format!("{line}\n");
        }
        if self.text.is_empty() { "nothing\n".to_owned() } else { self.with_short_names() }
    }

    pub(super) fn pass(&mut self) -> (Snapshot, Option<String>) {
        let (snapshot, lines) = run(&mut self.world, self.can_read_groups);
        let at = if self.world.now > NOW { format!("+{}: ", show(self.world.now.since(NOW))) } else { String::new() };
        let mut wake = None;
        for line in lines {
            match line {
                Line::Wake(text) => wake = Some(text),
                Line::Upkeep(_) if !self.shows_upkeep => {}
                Line::Action(text) | Line::Upkeep(text) => self.text += &format!("{at}{text}\n"),
            }
        }
        self.note_allocations(&snapshot);
        (snapshot, wake)
    }

    /// Each agent that is not silent writes a status that lists the attempts that it has been given.
    fn beat(&mut self) {
        self.beat_allocators();
        for worker in self.world.read().all_workers().filter(|worker| !self.silent.contains(&worker.mailbox)) {
            let key = Key::status(&worker.mailbox);
            let Some(mut status) = self.world.get::<Status>(&key) else { continue };
            let listed = |new: AttemptReport| {
                status.attempts.iter().find(|old| old.attempt == new.attempt).cloned().unwrap_or(new)
            };
            status.attempts = ready_status(worker).attempts.into_iter().map(listed).collect();
            self.world.put(key, Record::Status(status));
        }
    }
}

/// Does what the plan says until it says to rest, as the scaler does.
fn run(world: &mut World, can_read_groups: bool) -> (Snapshot, Vec<Line>) {
    let (mut snapshot, now, mut lines) = (world.read(), world.now, Vec::new());
    for _ in 0..100 {
        let (planned, mut one_by_one) = (plan::plan(&snapshot, now), snapshot.clone());
        one_by_one.workers.break_up_lookalikes();
        assert_eq!(planned, plan::plan(&one_by_one, now), "the samples do not stand for their lookalikes");
        match planned {
            Plan::Commit(changes) => {
                for change in changes {
                    if world.colliding.as_ref() == Some(&change.subject) && world.item(&change.subject).is_some() {
                        snapshot.set_aside.insert(change.subject);
                        continue;
                    }
                    let items = change.reads().iter().filter_map(|key| world.item(key).cloned()).collect();
                    let writes = change.complete(items, &snapshot.config, now).expect("its trials wait");
                    lines.extend(render::writes(&writes, world));
                    world.commit(&writes);
                    snapshot.apply(writes);
                }
            }
            Plan::ReadQueues(queues) => queues.iter().for_each(|queue| world.read_on(&mut snapshot, queue)),
            Plan::ReadGroups if can_read_groups => snapshot.groups = Groups::Read(world.groups.clone()),
            Plan::ReadGroups => snapshot.groups = Groups::Unknown,
            Plan::Call(calls) => {
                for (name, calls) in calls {
                    calls.iter().for_each(|call| world.groups.get_mut(&name).unwrap().apply(call));
                    lines.push(render::calls(&name, &calls));
                }
                snapshot.groups = Groups::Read(world.groups.clone());
            }
            Plan::Rest { wake_at } => {
                lines.extend(wake_at.map(|at| Line::Wake(format!("look again in {}", show(at.since(now))))));
                return (snapshot, lines);
            }
        }
    }
    panic!("the plan does not come to rest: {lines:#?}")
}
