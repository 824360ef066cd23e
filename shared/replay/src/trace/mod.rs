//! Job traces as people save them: from a script or a spreadsheet, `spillway history`, `sacct`, Nextflow, AWS Batch or
//! the Parallel Workloads Archive.
//!
//! Whatever the form, the same jobs give the same `Trace`. Where a file could mean two things it is refused, with the
//! line and the fix; nothing is guessed in silence.

mod asks;
mod batch;
mod clashes;
mod columns;
mod dates;
mod error;
mod instants;
mod log;
mod numbers;
mod rows;
mod sacct;
mod swf;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod times;
#[cfg(test)]
mod tools_tests;

use std::time::Duration;

use spillway_engine::basics::needs::Needs;
use spillway_engine::basics::text::{count, digest, quote};
use spillway_engine::basics::time::{DAY, Time};

pub use self::error::TraceError;
use self::log::{Log, Logged};

pub const MAX_TRACE_BYTES: u64 = 1 << 30;
/// A replay takes a step for each minute, so one wrong date must not ask for centuries of them.
const LONGEST_SPAN: Duration = DAY.saturating_mul(10 * 366);
/// Where a trace without dates begins, for pools with a schedule: midnight UTC on Monday 5 January 2026.
const UNDATED_START: Time = Time(1_767_571_200_000);

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// By submit time.
    pub jobs: Vec<Job>,
    /// When the first job was submitted.
    pub start: Time,
    /// What the file's own clock read then, in milliseconds. Zero if it gave dates.
    pub clock_at_start: i64,
    /// Why the jobs' needs cannot be known, if they cannot.
    pub unknown_needs: Option<String>,
    /// What was left out or assumed.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// Its place among the file's jobs, from 0.
    pub row: usize,
    /// Since the first job.
    pub submit: Duration,
    pub duration: Duration,
    /// For its start, where it really ran.
    pub waited: Option<Duration>,
    pub task: Option<String>,
    pub tenant: Option<String>,
    pub needs: Needs,
}

impl Trace {
    pub fn read(bytes: &[u8]) -> Result<Trace, TraceError> {
        let (text, has_replacements) = text::decode(bytes)?;
        let log = match &text::without_fences(&text) {
            text if batch::is_json(text) => batch::read(text)?,
            text if swf::is_swf(text) => swf::read(text)?,
            text => rows::read(text)?,
        };
        let mut trace = Trace::of(log)?;
        let names = trace.jobs.iter().flat_map(|job| [&job.task, &job.tenant]).flatten();
        if let Some(name) = names.filter(|_| has_replacements).find(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
            let effect = "names that differ only in such letters count as one; save it as UTF-8 to tell them apart";
            trace.notes.push(format!("the file is not UTF-8, so a name reads as {}, and {effect}", quote(name)));
        }
        Ok(trace)
    }

    fn of(mut log: Log) -> Result<Trace, TraceError> {
        let mut notes: Vec<String> = log.left_out().collect();
        let by_submit = |job: &&Logged| job.submit_ms;
        let (Some(first), Some(last)) = (log.jobs.iter().min_by_key(by_submit), log.jobs.iter().max_by_key(by_submit))
        else {
            let why = notes.iter().map(|note| format!("; {note}")).collect::<String>();
            return Err(TraceError(format!("there is no job to replay{why}")));
        };
        let since_first = |job: &Logged, first: i64| Duration::from_millis(job.submit_ms.abs_diff(first));
        if since_first(last, first.submit_ms) > LONGEST_SPAN {
            let (last, first) = (&last.place, &first.place);
            return Err(TraceError(format!(
                "the submit {last} is over 10 years after the submit {first}; correct one"
            )));
        }
        let first = first.submit_ms;
        notes.append(&mut log.notes);
        notes.extend(spanning_nodes(&log.jobs));

        let job = |(row, job): (usize, Logged)| {
            let (submit, Logged { duration, waited, task, tenant, needs, .. }) = (since_first(&job, first), job);
            Job { row, submit, duration, waited, task, tenant, needs }
        };
        let mut jobs: Vec<Job> = log.jobs.into_iter().enumerate().map(job).collect();
        // Jobs of one instant are ordered by a digest, which follows neither the file's order nor their run times.
        jobs.sort_by_key(|job| job.submit);
        for tied in jobs.chunk_by_mut(|a, b| a.submit == b.submit).filter(|tied| tied.len() > 1) {
            tied.sort_by_cached_key(|job| {
                let Needs { gpus, cpus, memory, .. } = job.needs;
                let times = digest(format!("{:?}", (job.submit, job.duration)));
                (times, job.task.clone(), job.tenant.clone(), gpus, cpus, memory)
            });
        }
        Ok(Trace {
            jobs,
            start: log.epoch.map_or(UNDATED_START, |epoch| Time(epoch.saturating_add(first).unsigned_abs())),
            clock_at_start: if log.is_numeric { first } else { 0 },
            unknown_needs: log.unknown_needs,
            notes,
        })
    }

    /// From the first submit to the last.
    pub fn span(&self) -> Duration {
        self.jobs.last().map_or(Duration::ZERO, |job| job.submit)
    }
}

fn spanning_nodes(jobs: &[Logged]) -> Option<String> {
    let spanning = || jobs.iter().filter(|job| job.nodes > 1);
    let most = spanning().map(|job| job.nodes).max()?;
    let hours: f64 = spanning().map(|job| f64::from(job.nodes - 1) * job.duration.as_secs_f64() / 3600.0).sum();
    Some(format!(
        "{} spanned up to {most} nodes, but a trial runs on one machine, which is asked for all that the job had; \
         the other nodes came to {hours:.1} hours",
        count(spanning().count(), "job")
    ))
}
