//! Commands that stay up between trials. Each trial is a JSON line on stdin, and its answer a JSON line on stdout.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spillway_engine::basics::json::Json;
use spillway_engine::basics::text::quote;
use spillway_engine::basics::time::MINUTE;
use spillway_engine::message::MAX_OUTPUT_BYTES;
use spillway_engine::model::mailbox::{AttemptSpec, AttemptTask, Ending, Progress};

use super::{Folder, Run, exchange, output, ticks, unwritable};
use crate::attempt::Running;
use crate::container;
use crate::log::Transcript;
use crate::process::Pipe;
use crate::site::{Site, lock};

/// An unused resident gives its memory back after this long.
const KEPT_UNUSED: Duration = MINUTE.saturating_mul(30);
/// Room for the largest output, with an id whose every byte is escaped.
const LONGEST_ANSWER: usize = MAX_OUTPUT_BYTES + 4096;

struct Resident {
    /// The job that started it, without its input.
    spec: AttemptSpec,
    run: Run,
    used_at: Instant,
}

#[derive(Default)]
pub struct Residents(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// From the least recently used.
    residents: Vec<Resident>,
    /// The most attempts that have run at once. The agent is not told its slots, but it has at least this many.
    slots: usize,
}

/// Tenants never share a process, because it remembers what it has seen.
fn serves(started_for: &AttemptSpec, spec: &AttemptSpec) -> bool {
    let same_task = AttemptTask { timeout: spec.task.timeout, ..started_for.task.clone() } == spec.task;
    let kind = |spec: &AttemptSpec| (spec.task_name.clone(), spec.tenant.clone(), spec.gpus.clone(), spec.share);
    same_task && kind(started_for) == kind(spec)
}

impl Residents {
    fn take(&self, spec: &AttemptSpec) -> Option<Resident> {
        let residents = &mut lock(&self.0).residents;
        Some(residents.remove(residents.iter().position(|resident| serves(&resident.spec, spec))?))
    }

    /// A waiting resident holds a slot and GPUs that the scaler counts as free, so it yields to any other job.
    pub async fn make_room(&self, site: &Site, spec: &AttemptSpec) {
        let running = site.state().attempts.values().filter(|attempt| attempt.saved.report.ending.is_none()).count();
        let leaving = {
            let waiting = &mut *lock(&self.0);
            waiting.slots = waiting.slots.max(running);
            let in_the_way = |resident: &mut Resident| resident.spec.gpus.iter().any(|gpu| spec.gpus.contains(gpu));
            let mut leaving: Vec<Resident> = waiting.residents.extract_if(.., in_the_way).collect();
            let mut surplus = (waiting.residents.len() + running).saturating_sub(waiting.slots);
            let held: u64 = waiting.residents.iter().map(|resident| resident.spec.share.memory.mib).sum();
            if held + spec.share.memory.mib > site.state().hardware.memory_mib {
                surplus = waiting.residents.len();
            }
            leaving.extend(waiting.residents.drain(..surplus));
            leaving
        };
        dismiss(site, leaving).await;
    }

    pub async fn dismiss_unused(&self, site: &Site) {
        let unused =
            |resident: &mut Resident| resident.used_at.elapsed() > KEPT_UNUSED || resident.run.process.has_ended();
        let leaving = lock(&self.0).residents.extract_if(.., unused).collect();
        dismiss(site, leaving).await;
    }

    pub async fn dismiss_all(&self, site: &Site) {
        let leaving = std::mem::take(&mut lock(&self.0).residents);
        dismiss(site, leaving).await;
    }
}

async fn dismiss(site: &Site, residents: Vec<Resident>) {
    for Resident { spec, run, .. } in residents {
        tracing::info!(task = spec.task_name, "ending a resident command");
        let folder = run.folder.clone();
        run.end(site, &mut Transcript::unlogged(), None).await;
        folder.remove(site).await;
    }
}

#[derive(Serialize)]
struct Request<'a> {
    id: &'a str,
    attempt: u32,
    input: &'a Json,
    args: &'a [String],
    scratch: &'a str,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    id: String,
    output: Option<Json>,
    error: Option<String>,
    progress: Option<f64>,
    message: Option<String>,
}

pub async fn execute(attempt: &mut Running<'_>) -> Result<Ending, Ending> {
    let (site, spec) = (attempt.site, attempt.spec);
    let mut resident = site.residents.take(spec);
    if let Some(dead) = resident.take_if(|resident| resident.run.process.has_ended()) {
        dismiss(site, vec![dead]).await;
    }
    site.residents.make_room(site, spec).await;
    // A command may retire itself after so many trials, and have been on its way out when it was given this one.
    if let Some(resident) = resident
        && let Some(ending) = serve(attempt, resident.run).await
    {
        return Ok(ending);
    }
    let run = Run::start(attempt, Folder::create_unique(site, "resident").map_err(unwritable)?).await?;
    Ok(serve(attempt, run).await.unwrap_or(Ending::BadOutput("the resident command exited without an answer".into())))
}

/// `None` if the command exited with 0 and gave no answer.
async fn serve(attempt: &mut Running<'_>, mut run: Run) -> Option<Ending> {
    let (site, spec) = (attempt.site, attempt.spec);
    let folder = attempt.folder.insert(run.folder.clone()).clone();
    let conversation = converse(attempt, &mut run).await;
    let ending = match conversation {
        Ok(ending) => {
            site.disk.remove(folder.path.join(&spec.attempt.0)).await;
            let spec = AttemptSpec { input: Json::default(), args: Vec::new(), ..spec.clone() };
            attempt.folder = None;
            lock(&site.residents.0).residents.push(Resident { spec, run, used_at: Instant::now() });
            return Some(ending);
        }
        Err(cut) => {
            let own = run.end(site, &mut attempt.log, None).await;
            cut.or((own != Ending::Exited(0)).then_some(own))
        }
    };
    folder.remove(site).await;
    ending
}

/// Hands over the trial and waits for its answer. After an `Err` the command must go: it has ended, or why it must.
async fn converse(attempt: &mut Running<'_>, run: &mut Run) -> Result<Ending, Option<Ending>> {
    let spec = attempt.spec;
    run.folder.add_folder(&spec.attempt.0, attempt.site.settings.user.as_ref()).map_err(unwritable)?;
    let root = if run.container.is_some() { container::MOUNT.as_ref() } else { run.folder.path.as_path() };
    let scratch = root.join(&spec.attempt.0);
    let scratch = &scratch.to_string_lossy();
    let request = Request { id: &spec.trial, attempt: spec.number, input: &spec.input, args: &spec.args, scratch };
    // JSON has raw line breaks only between its tokens.
    let line = serde_json::to_string(&request).unwrap_or_default().replace(['\n', '\r'], " ");
    run.process.feed(line).await.map_err(|_| None)?;

    let mut listener = Listener { trial: &spec.trial, line: Vec::new(), is_text: false, progress: None, answer: None };
    let mut ticks = ticks();
    let mut runs = true;
    while runs && listener.answer.is_none() {
        let mut sink = |pipe, bytes: &[u8]| listener.hear(&mut attempt.log, pipe, bytes);
        tokio::select! {
            still = run.process.pump(&mut sink) => runs = still,
            ending = attempt.cutoff.reached() => return Err(Some(ending)),
            _ = ticks.tick() => attempt.note(listener.progress.take()),
        }
    }
    run.process.drain(&mut |pipe, bytes: &[u8]| listener.hear(&mut attempt.log, pipe, bytes));
    attempt.log.write(Pipe::Out, &listener.line);
    attempt.note(listener.progress);

    let answer = listener.answer.ok_or(None)?.map_err(Ending::BadOutput)?;
    if let Some(error) = answer.error {
        attempt.log.write(Pipe::Err, format!("{error}\n").as_bytes());
        return Ok(Ending::Exited(1));
    }
    attempt.output =
        output::parse(answer.output.as_ref().map_or("", Json::text).as_bytes()).map_err(Ending::BadOutput)?;
    Ok(Ending::Exited(0))
}

/// Picks the answers out of stdout. A line that opens as a JSON object is one, and all else goes to the log.
struct Listener<'a> {
    trial: &'a str,
    line: Vec<u8>,
    /// The current line is known to be no answer.
    is_text: bool,
    progress: Option<Progress>,
    answer: Option<Result<Answer, String>>,
}

impl Listener<'_> {
    fn hear(&mut self, log: &mut Transcript, pipe: Pipe, bytes: &[u8]) {
        if pipe == Pipe::Err {
            return log.write(pipe, bytes);
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            let mut opening = self.line.iter().take(64).filter(|byte| !byte.is_ascii_whitespace());
            let complete = piece.ends_with(b"\n");
            self.is_text |= self.answer.is_some()
                || match (opening.next(), opening.next()) {
                    (Some(b'{'), Some(b'"')) => false,
                    (Some(b'{') | None, None) => complete || self.line.len() > 64,
                    _ => true,
                };
            if !self.is_text && self.line.len() > LONGEST_ANSWER {
                self.answer = Some(Err(output::too_large()));
            } else if !self.is_text && !complete {
                continue;
            } else if self.is_text || !self.understand() {
                log.write(pipe, &self.line);
            }
            self.line.clear();
            self.is_text &= !complete;
        }
    }

    /// False if the line belongs in the log.
    fn understand(&mut self) -> bool {
        match serde_json::from_slice::<Answer>(&self.line) {
            Ok(answer) if answer.id != self.trial => return false,
            Ok(Answer { output: None, error: None, progress, message, .. })
                if progress.is_some() || message.is_some() =>
            {
                self.progress = Some(exchange::progress(progress, message.as_deref()));
            }
            Ok(answer) => self.answer = Some(Ok(answer)),
            Err(error) => {
                let line = String::from_utf8_lossy(&self.line);
                let advice = if error.is_data() { "; send JSON logs to stderr" } else { "" };
                let cause = output::explain(&line, &error);
                self.answer = Some(Err(format!("the answer {} cannot be read: {cause}{advice}", quote(line.trim()))));
            }
        }
        true
    }
}
