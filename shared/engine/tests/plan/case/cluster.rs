//! A case's cluster. Allocations are known by the order in which they were asked for, from 1, which is also their
//! jobs' id. Each step first lets the scaler have a pass.

use spillway_engine::basics::names::{allocator_mailbox, parts_of_allocation};
use spillway_engine::basics::time::Span;
use spillway_engine::model::allocator::{AllocatorOrders, AllocatorReport, JobEnd, JobReport, JobState};
use spillway_engine::model::cluster::ClusterState;
use spillway_engine::model::mailbox::{AttemptReport, Condition, Ending, Status};
use spillway_engine::model::worker::Worker;
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::snapshot::Snapshot;

use super::given::ready_status;
use super::pass::Case;
use super::world::{hardware, span};

impl Case {
    /// Each cluster pool gets an allocator, which keeps up its heartbeat and does only what the case says.
    pub fn with_allocators(mut self) -> Case {
        for pool in self.world.read().cluster_pools() {
            let report = AllocatorReport { host: "login-1".to_owned(), ..AllocatorReport::default() };
            self.world.put(Key::allocator_report(pool), Record::AllocatorReport(report));
        }
        self
    }

    pub fn allocator(mut self, pool: &str, change: impl FnOnce(&mut AllocatorReport)) -> Case {
        self.pass();
        self.world.edit(Key::allocator_report(pool), Record::AllocatorReport, change);
        self
    }

    pub fn silence_allocator(mut self, pool: &str) -> Case {
        self.silent.insert(allocator_mailbox(pool));
        self
    }

    pub fn cluster_state(mut self, pool: &str, change: impl FnOnce(&mut ClusterState)) -> Case {
        let mut state = self.world.get(&Key::cluster(pool)).unwrap_or_else(|| {
            let request = spillway_engine::model::allocator::Request::of(&self.world.pushed().config.pools[pool]);
            ClusterState::new(pool, request.expect("a cluster pool"))
        });
        change(&mut state);
        self.world.put(Key::cluster(pool), Record::Cluster(state));
        self
    }

    pub fn jobs(mut self, numbers: impl IntoIterator<Item = usize>, state: JobState) -> Case {
        self.pass();
        numbers.into_iter().for_each(|number| self.report(number, state.clone()));
        self
    }

    pub fn queued(self, numbers: impl IntoIterator<Item = usize>) -> Case {
        self.jobs(numbers, JobState::Queued { reason: "Resources".to_owned(), is_hopeless: false })
    }

    pub fn job_ends(self, number: usize, how: JobEnd, said: &str) -> Case {
        self.jobs([number], JobState::Ended { how, said: said.to_owned(), output: None })
    }

    fn report(&mut self, number: usize, state: JobState) {
        let (name, pool) = self.allocation(number);
        let is_job =
            !matches!(state, JobState::Ended { how: JobEnd::Refused | JobEnd::Capped | JobEnd::NotSubmitted, .. });
        self.world.edit(Key::allocator_report(&pool), Record::AllocatorReport, |report: &mut AllocatorReport| {
            report.jobs.retain(|job| job.name != name);
            report.jobs.push(JobReport { name, id: is_job.then(|| number.to_string()), state });
        });
    }

    /// Its job runs, and its agent asks to join, with the hardware of a `g5.xlarge`.
    pub fn joins(mut self, number: usize) -> Case {
        self = self.jobs([number], JobState::Running);
        let (name, pool) = self.allocation(number);
        let usable = self.world.get::<ClusterState>(&Key::cluster(&pool)).expect("a cluster").request.usable();
        let (session, hardware, time_left) = ("first".to_owned(), hardware("g5.xlarge"), Some(Span(usable)));
        let status = Status { session, pool, joining: true, hardware, time_left, ..Status::default() };
        self.record(Key::status(&name), Record::Status(status))
    }

    pub fn granted(self, number: usize) -> Case {
        self.joins(number).agent(number, |status| status.condition = Condition::Ready)
    }

    /// The allocation's agent writes a status that lists all that it has been given.
    pub fn agent(mut self, number: usize, change: impl FnOnce(&mut Status)) -> Case {
        self.pass();
        let name = self.allocation(number).0;
        let worker: Worker = self.world.get(&Key::worker(&name)).expect("it has joined");
        let time_left = worker.leaves_at.map(|at| Span(at.since(self.world.now)));
        let mut status = Status { time_left, ..ready_status(&worker) };
        change(&mut status);
        self.record(Key::status(&name), Record::Status(status))
    }

    /// The scaler has no pass between the agent's last status and the job's end.
    pub fn node_fails_after(mut self, number: usize, last: impl FnOnce(&mut Status)) -> Case {
        self = self.agent(number, last);
        self.report(number, JobState::Ended { how: JobEnd::NodeFailed, said: "NODE_FAIL".to_owned(), output: None });
        self
    }

    pub fn attempts_end(self, number: usize, ending: Ending, ran_for: &str) -> Case {
        let end = |it: &mut AttemptReport| (it.ending, it.ran_for) = (Some(ending.clone()), Span(span(ran_for)));
        self.agent(number, |status| status.attempts.iter_mut().for_each(end))
    }

    /// As a cancel would.
    pub fn trials_go(mut self, count: usize) -> Case {
        let (snapshot, _) = self.pass();
        let entries = snapshot.queues.values().flat_map(|queue| queue.entries.values());
        self.world.commit(&entries.take(count).map(|entry| Write::delete(entry.key())).collect::<Vec<_>>());
        self
    }

    /// What the case has shown so far is not what it is about.
    pub fn so_far_unshown(mut self) -> Case {
        self.pass();
        self.text.clear();
        self
    }

    fn allocation(&self, number: usize) -> (String, String) {
        let name = self.allocations.get(number - 1).unwrap_or_else(|| panic!("no allocation {number}:\n{}", self.text));
        (name.clone(), parts_of_allocation(name).expect("an allocation's name").0.to_owned())
    }

    pub(super) fn note_allocations(&mut self, snapshot: &Snapshot) {
        let all = snapshot.clusters.values().flat_map(|stored| &stored.value.allocations).map(|it| &it.name);
        let new: Vec<String> = all.filter(|name| !self.allocations.contains(name)).cloned().collect();
        self.allocations.extend(new);
    }

    pub(super) fn beat_allocators(&mut self) {
        for pool in self.world.read().allocators.keys().filter(|pool| !self.silent.contains(&allocator_mailbox(pool))) {
            let orders: Option<AllocatorOrders> = self.world.get(&Key::allocator_orders(pool));
            let is_ordered =
                |job: &JobReport| orders.iter().flat_map(|it| &it.allocations).any(|it| it.name == job.name);
            let forget = |report: &mut AllocatorReport| report.jobs.retain(is_ordered);
            self.world.edit(Key::allocator_report(pool), Record::AllocatorReport, forget);
        }
    }

    pub(super) fn with_short_names(&self) -> String {
        let numbered = self.allocations.iter().zip(1..);
        numbered.fold(self.text.clone(), |text, (name, n)| text.replace(name, &format!("{}@{n}", self.allocation(n).1)))
    }
}
