//! A trial's log, by the page. The stream comes from the trial's record, so a tenant can reach only its own.

use spillway_aws::logs::{Line, Logs, Stream};
use spillway_control::store::{Store, read};
use spillway_control::view::{LogLine, LogPage, Stamp};
use spillway_engine::model::trial::Trial;
use spillway_engine::table::key::Key;

use crate::Answer;
use crate::parameters::Parameters;

pub(crate) async fn page(store: &impl Store, logs: &Logs, asked: &Parameters) -> Result<Answer, Answer> {
    let (id, number) = (asked.required("id")?, asked.number("attempt", u32::MAX)?);
    let (after, tail) = (asked.owned("after"), asked.number("tail", 10_000)?);
    if after.is_some() && (tail.is_some() || number.is_none()) {
        return Err(Answer::error(400, "after goes with the attempt that it came from, and without tail"));
    }
    let trial = read::<Trial>(store, &Key::trial(id)).await?.map(|stored| stored.value);
    let is_theirs = |trial: &Trial| asked.get("tenant").is_none_or(|tenant| trial.tenant == tenant);
    let trial = trial.filter(is_theirs).ok_or_else(|| Answer::no_trial(id))?;
    let attempt = match (number, trial.attempts.iter().rfind(|it| number.is_none_or(|number| it.number == number))) {
        (_, Some(attempt)) => attempt,
        (None, None) => return Ok(Answer::ok(&LogPage { at_end: true, ..LogPage::default() })),
        (Some(number), None) => {
            return Err(Answer::error(404, format!("the trial has no attempt {number} on record")));
        }
    };
    let stream = Stream::attempt(&attempt.worker, &attempt.id);
    let page = match tail {
        Some(count) => logs.tail(&stream, count as u16).await,
        None => logs.read(&stream, after).await,
    };
    let page = page.map_err(|error| {
        Answer::error(if error.to_string().contains("InvalidParameterException") { 400 } else { 503 }, error)
    })?;
    let lines = page.lines.into_iter().map(|Line { at, text }| LogLine { at: Stamp(at), text }).collect();
    Ok(Answer::ok(&LogPage { attempt: Some(attempt.number), lines, next: page.next, at_end: page.at_end }))
}
