//! The cluster's scheduler: it queues, starts and ends jobs, and sometimes does so unasked.

use std::time::Duration;

use spillway_control::agent::Departure;
use spillway_control::allocator::{Listed, Submitted};
use spillway_engine::basics::time::{MINUTE, SECOND};
use spillway_engine::model::allocator::{JobEnd, JobState, Request};

use crate::coverage::Fault;
use crate::oracle;
use crate::world::World;
use crate::world::cluster::{CAP, HOPELESS, Job, POOL, REFUSAL, said_of};
use crate::world::computer::{Computer, hardware_of};

/// Slurm's defaults.
const KILL_WAIT: Duration = SECOND.saturating_mul(30);
const MIN_JOB_AGE: Duration = MINUTE.saturating_mul(5);

impl World {
    pub(super) fn sbatch(&mut self, request: Request, allocation: String, job_name: String) -> Submitted {
        let room = if self.is_down(Fault::SubmitCapFilled) { 0 } else { self.cluster.site.submit_cap };
        if self.is_down(Fault::SubmitsRefused) {
            self.cluster.refusals.push(REFUSAL);
            return Submitted::Refused(REFUSAL.to_owned());
        }
        if self.cluster.count(Job::is_alive) >= room {
            self.cluster.refusals.push(CAP);
            return Submitted::Capped(CAP.to_owned());
        }
        oracle::submits(self, &allocation);
        let (id, wait) = (self.cluster.jobs.len(), self.seconds(self.cluster.site.wait.clone()));
        self.log(|| format!("{allocation}: job {id} is queued, for {wait:.0?} at least"));
        let job = Job {
            allocation,
            job_name,
            request,
            eligible_at: self.now() + wait,
            is_hopeless: self.is_down(Fault::JobsNeverStart),
            is_broken: false,
            started_at: None,
            fate: None,
            ended_at: None,
            is_forgotten: false,
        };
        self.cluster.jobs.push(job);
        self.after(wait, World::schedule_jobs);
        Submitted::Job(id.to_string())
    }

    /// With a job of the user's own, whose name is nearly one of the pool's.
    pub(super) fn squeue(&self) -> Vec<Listed> {
        let listed = self.cluster.jobs.iter().enumerate().filter_map(|(id, job)| {
            let state = match (job.ended_at, job.fate) {
                (Some(at), _) if job.is_forgotten || self.now().since(at) > MIN_JOB_AGE => return None,
                (Some(_), Some(how)) => JobState::Ended { how, said: said_of(how).to_owned(), output: None },
                _ if job.started_at.is_some() => JobState::Running,
                _ => {
                    let reason = if job.is_hopeless { HOPELESS } else { "Priority" };
                    JobState::Queued { reason: reason.to_owned(), is_hopeless: job.is_hopeless }
                }
            };
            Some(Listed { id: id.to_string(), job_name: job.job_name.clone(), state })
        });
        let job_name = "spillway-sim-mine-0123456789".to_owned();
        listed.chain([Listed { id: "foreign".to_owned(), job_name, state: JobState::Running }]).collect()
    }

    pub fn schedule_jobs(&mut self) {
        let now = self.now();
        let is_due = |job: &Job| job.is_queued() && !job.is_hopeless && job.eligible_at <= now;
        while self.cluster.count(Job::is_running) < self.cluster.site.nodes
            && let Some(id) = self.cluster.jobs.iter().position(is_due)
        {
            self.start_job(id);
        }
    }

    fn start_job(&mut self, id: usize) {
        let (now, is_broken, setup) = (self.now(), self.is_down(Fault::JobsBroken), self.seconds(0..=15));
        let hardware = hardware_of(self.cluster.site.like).expect("a site is like one of the types");
        let job = &mut self.cluster.jobs[id];
        (job.started_at, job.is_broken) = (Some(now), is_broken);
        let (name, request) = (job.allocation.clone(), job.request.clone());
        self.log(|| format!("{name}: job {id} starts"));
        self.after(request.time_limit.0, move |world| world.stop_job(id, JobEnd::TimeLimit, KILL_WAIT));
        // Its script may end at once, or hang.
        if is_broken && self.rng.bool() {
            self.after(setup, move |world| world.end_job(id, JobEnd::Exited));
        } else if !is_broken {
            let computer =
                Computer { time_limit: Some(request.usable() - setup), ..Computer::new(&name, POOL, hardware) };
            self.after(setup, move |world| {
                if world.cluster.jobs[id].fate.is_none() {
                    world.computers.insert(name.clone(), computer);
                    world.start_agent(&name);
                }
            });
        }
    }

    /// SIGTERM now, and SIGKILL after the grace.
    pub fn stop_job(&mut self, id: usize, how: JobEnd, grace: Duration) {
        let job = &mut self.cluster.jobs[id];
        if !job.is_alive() || job.fate.is_some() {
            return;
        }
        job.fate = Some(how);
        match self.computers.get_mut(&job.allocation).filter(|_| !grace.is_zero()) {
            Some(computer) => {
                computer.signal = Some(Departure::Signalled);
                self.after(grace, move |world| world.end_job(id, how));
            }
            None => self.end_job(id, how),
        }
    }

    pub(super) fn end_job(&mut self, id: usize, how: JobEnd) {
        let (now, name) = (self.now(), self.cluster.jobs[id].allocation.clone());
        if self.computers.contains_key(&name) {
            self.power_off(&name);
        }
        let job = &mut self.cluster.jobs[id];
        if job.is_alive() {
            let how = *job.fate.get_or_insert(how);
            job.ended_at = Some(now);
            self.log(|| format!("{name}: job {id} ends, {how:?}"));
            self.schedule_jobs();
        }
    }

    pub(super) fn scancel(&mut self, id: &str, is_by_order: bool) {
        let id = id.parse().ok().filter(|id| *id < self.cluster.jobs.len());
        oracle::cancels(self, id, is_by_order);
        id.into_iter().for_each(|id| self.stop_job(id, JobEnd::Cancelled, KILL_WAIT));
    }

    /// False if that is nothing that happens to a job, or there is none.
    pub(super) fn strike_job(&mut self, incident: Fault) -> bool {
        let (how, test): (_, fn(&Job) -> bool) = match incident {
            Fault::JobPreempted => (JobEnd::Preempted, Job::is_running),
            Fault::NodeFails => (JobEnd::NodeFailed, Job::is_running),
            Fault::JobCancelled => (JobEnd::Cancelled, Job::is_alive),
            Fault::JobForgotten => (JobEnd::Forgotten, Job::is_alive),
            _ => return false,
        };
        let ids = Vec::from_iter((0..self.cluster.jobs.len()).filter(|id| test(&self.cluster.jobs[*id])));
        let Some(id) = self.rng.choice(ids) else { return false };
        self.cluster.jobs[id].is_forgotten |= how == JobEnd::Forgotten;
        let has_grace = how == JobEnd::Cancelled || how == JobEnd::Preempted && self.rng.bool();
        self.log(|| format!("job {id}: {}", incident.text()));
        self.stop_job(id, how, if has_grace { KILL_WAIT } else { Duration::ZERO });
        true
    }
}
