//! Job traces as people save them: from a script, a spreadsheet, `sacct` or `spillway history`.
//!
//! Whatever the form, the same jobs give the same `Trace`. Where a file could mean two things it is refused, with the
//! line and the fix; nothing is guessed in silence.

mod columns;
mod dates;
mod error;
mod instants;
mod numbers;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use spillway_engine::basics::needs::Needs;
use spillway_engine::basics::text::{count, digest, quote};
use spillway_engine::basics::time::{DAY, Time};

use self::columns::{Column, Role};
pub use self::error::TraceError;
use self::table::{Row, Table};

pub const MAX_TRACE_BYTES: u64 = 1 << 30;
/// A replay takes a step for each minute, so one wrong date must not ask for centuries of them.
const LONGEST_SPAN: Duration = DAY.saturating_mul(10 * 366);
const LONGEST_JOB: Duration = DAY.saturating_mul(366);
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
    pub task: Option<String>,
    pub tenant: Option<String>,
    pub needs: Needs,
}

impl Trace {
    pub fn read(bytes: &[u8]) -> Result<Trace, TraceError> {
        let mut table = Table::read(bytes)?;
        let mut notes = leave_out_what_did_not_run(&mut table);
        if table.rows.is_empty() {
            let why = notes.iter().map(|note| format!("; {note}")).collect::<String>();
            return Err(TraceError(format!("there is no job under the header{why}")));
        }
        let submit_column = table.column(Role::Submit).expect("a header has a submit column");
        let submits = instants::read(submit_column, &table.cells(submit_column))?;
        let durations = durations(&table)?;
        let first = submits.millis.iter().copied().min().unwrap_or_default();

        let mut jobs = Vec::with_capacity(table.rows.len());
        for (index, (row, duration)) in table.rows.iter().zip(durations).enumerate() {
            let submit = Duration::from_millis(submits.millis[index].abs_diff(first));
            if submit > LONGEST_SPAN {
                let earliest = &table.rows[submits.millis.iter().position(|at| *at == first).unwrap_or_default()];
                let complaint = format!("is over 10 years after the submit on line {}; correct one", earliest.line);
                return Err(row.cell(submit_column).error(submit_column, complaint));
            }
            let text = |role| table.text(row, role).map(str::to_owned);
            let (task, tenant, needs) = (text(Role::Task), text(Role::Tenant), needs(&table, row)?);
            jobs.push(Job { row: index, submit, duration, task, tenant, needs });
        }
        // Jobs of one instant are ordered by a digest, which follows neither the file's order nor their run times.
        jobs.sort_by_key(|job| job.submit);
        for tied in jobs.chunk_by_mut(|a, b| a.submit == b.submit) {
            tied.sort_by_cached_key(|job| {
                (
                    digest(format!("{:?}", (job.submit, job.duration))),
                    job.task.clone(),
                    job.tenant.clone(),
                    job.needs.gpus,
                )
            });
        }
        let is_damaged = |name: &&String| table.has_replacements && name.contains(char::REPLACEMENT_CHARACTER);
        if let Some(name) = jobs.iter().flat_map(|job| [&job.task, &job.tenant]).flatten().find(is_damaged) {
            let effect = "names that differ only in such letters count as one; save it as UTF-8 to tell them apart";
            notes.push(format!("the file is not UTF-8, so a name reads as {}, and {effect}", quote(name)));
        }
        let again =
            table.column(Role::SubmitAgain).and_then(|column| instants::read(column, &table.cells(column)).ok());
        let dated = [Some(&submits), again.as_ref()].into_iter().flatten().find(|instants| instants.dated);
        let start =
            dated.and_then(|dated| dated.millis.iter().min()).map_or(UNDATED_START, |at| Time(at.unsigned_abs()));
        Ok(Trace { jobs, start, clock_at_start: if submits.numeric { first } else { 0 }, notes })
    }

    /// From the first submit to the last.
    pub fn span(&self) -> Duration {
        self.jobs.last().map_or(Duration::ZERO, |job| job.submit)
    }
}

/// A scheduler's log also lists the steps of jobs, and jobs that never started or have not ended.
fn leave_out_what_did_not_run(table: &mut Table) -> Vec<String> {
    let mut left_out: BTreeMap<&str, usize> = BTreeMap::new();
    let is_slurms = table.column(Role::JobId).is_some_and(Column::is_slurms);
    let ids = table.rows.iter().filter_map(|row| table.text(row, Role::JobId)).filter(|_| is_slurms);
    let jobs: BTreeSet<String> = ids.map(str::to_owned).collect();
    let is_step = |id: &str| id.split_once('.').is_some_and(|(job, _)| jobs.contains(job));
    for row in std::mem::take(&mut table.rows) {
        let lacks = |role| table.column(role).is_some() && table.text(&row, role).is_none();
        let state = table.text(&row, Role::State).unwrap_or_default().to_lowercase();
        let never_ran = table.text(&row, Role::Duration).is_none_or(|text| text.chars().all(|c| "0:.".contains(c)));
        let why = if table.text(&row, Role::JobId).is_some_and(is_step) {
            "for a step of a job"
        } else if (lacks(Role::Start) && never_ran) || matches!(state.as_str(), "pending" | "waiting" | "queued") {
            "for a job that never started"
        } else if (lacks(Role::End) && table.column(Role::Duration).is_none()) || state == "running" {
            "for a job that has not ended"
        } else {
            table.rows.push(row);
            continue;
        };
        *left_out.entry(why).or_default() += 1;
    }
    left_out.into_iter().map(|(why, rows)| format!("left out {}, each {why}", count(rows, "row"))).collect()
}

fn durations(table: &Table) -> Result<Vec<Duration>, TraceError> {
    let (column, millis) = match (table.column(Role::Duration), table.column(Role::Start), table.column(Role::End)) {
        (Some(column), _, _) => (column, numbers::durations(column, &table.cells(column))?),
        (None, Some(start), Some(end)) => {
            let (from, to) = (instants::read(start, &table.cells(start))?, instants::read(end, &table.cells(end))?);
            (end, from.millis.iter().zip(to.millis).map(|(from, to)| to.saturating_sub(*from)).collect())
        }
        _ => unreachable!("a header has a duration, or a start and an end"),
    };
    let check = |(row, millis): (&Row, i64)| match u64::try_from(millis).map(Duration::from_millis) {
        Ok(duration) if duration <= LONGEST_JOB => Ok(duration),
        Ok(_) => Err(row.cell(column).error(column, "makes the job run for over a year; check the column's unit")),
        Err(_) => Err(row.cell(column).error(column, "makes the job end before it starts")),
    };
    table.rows.iter().zip(millis).map(check).collect()
}

fn needs(table: &Table, row: &Row) -> Result<Needs, TraceError> {
    let mut needs = Needs::default();
    if let (Some(column), Some(json)) = (table.column(Role::Needs), table.text(row, Role::Needs)) {
        let complaint =
            |error| row.cell(column).error(column, format!("is not the needs of a submit, as JSON: {error}"));
        needs = serde_json::from_str(json).map_err(complaint)?;
    }
    Ok(Needs { gpus: gpus(table, row)?.or(needs.gpus), ..needs })
}

/// A count, or Slurm's `cpu=4,gres/gpu=2` or `gpu:a100:2`. Part of a GPU counts as one.
fn gpus(table: &Table, row: &Row) -> Result<Option<u32>, TraceError> {
    if let (Some(column), Some(text)) = (table.column(Role::Gpus), table.text(row, Role::Gpus)) {
        let gpus = text.replace(',', ".").parse::<f64>().ok().filter(|gpus| (0.0..=1e6).contains(gpus));
        let complaint = || row.cell(column).error(column, "is not a number of GPUs");
        return gpus.map(|gpus| Some(gpus.ceil() as u32)).ok_or_else(complaint);
    }
    let is_gpu = |part: &&str| part.starts_with("gres/gpu=") || part.trim_start_matches("gres/").starts_with("gpu:");
    let part = table.text(row, Role::Resources).and_then(|text| text.split(',').find(is_gpu));
    Ok(part.and_then(|part| part.rsplit(['=', ':']).next()?.parse().ok()))
}
