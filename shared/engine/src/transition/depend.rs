//! A trial is linked to its parents, learns how they ended, and joins its queue or fails. See `model::dependency`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::array::put_head;
use super::element::begin_elements;
use super::end::end;
use super::herald::{herald_later, withdraw_notices};
use super::writes::{put_entry, put_trial, tell, tend};
use crate::basics::time::{Span, Time};
use crate::model::array::Outstanding;
use crate::model::dependency::{Link, PATIENCE, Parent, Stall};
use crate::model::reason::Cause;
use crate::model::trial::{Code, Outcome, Trial, TrialState};
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Expected, Versioned, Write};

/// A link is two items and perhaps two more for its parent, and all of a step's go into one transaction.
pub const LINKS_A_STEP: usize = 24;

/// What was read of a parent that has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    /// The trial that stands for the name.
    pub id: String,
    /// Its record. For a member that is not made yet, that of its array.
    pub holder: Versioned<Trial>,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// It waits for others and is not linked to them all, so it may be part of a cycle.
    Unlinked,
    Pending,
    Succeeded,
    /// `id` is itself, or a member of it. An array is not over while other members are left.
    Fell {
        id: String,
        cancelled: bool,
        is_over: bool,
    },
}

impl Standing {
    /// Of a trial that is no array, or of a member that its array has yet to make.
    pub fn of(trial: &Trial) -> Standing {
        let fell = |cancelled| Standing::Fell { id: trial.id.clone(), cancelled, is_over: true };
        match &trial.state {
            TrialState::Succeeded(_) => Standing::Succeeded,
            TrialState::Failed(_) => fell(false),
            TrialState::Cancelled(_) => fell(true),
            _ if trial.is_unlinked() => Standing::Unlinked,
            _ => Standing::Pending,
        }
    }

    /// An array is judged by its elements and not by its own outcome, which no retry changes.
    pub fn of_array(head: &Trial, has_open: bool, unsuccessful: Option<Outstanding>) -> Standing {
        let is_over = !has_open && head.array.as_ref().is_some_and(|array| array.ended >= array.size);
        match unsuccessful {
            Some(Outstanding { id, is_cancelled, .. }) => Standing::Fell { id, cancelled: is_cancelled, is_over },
            None if is_over => Standing::Succeeded,
            None if head.is_unlinked() => Standing::Unlinked,
            None => Standing::Pending,
        }
    }
}

/// What a look at some of a trial's links comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Review {
    /// Whatever it waits for will tell it.
    Waits,
    /// It joins its queue, or fails.
    Decided,
    /// None of these holds it up, and nothing would tell it if none of the others did.
    ReadOn,
}

/// What a parent means for its child.
enum Verdict {
    Met,
    Open,
    Fatal(Cause),
}

fn verdict(child: &Trial, parent: &Parent, seen: &Sighting) -> Verdict {
    match &seen.standing {
        _ if seen.holder.value.tenant != child.tenant => {
            Verdict::Fatal(Cause::DependencyForeign { id: parent.id.clone() })
        }
        _ if seen.holder.value.id == child.id => Verdict::Fatal(Cause::DependencyCycle { id: parent.id.clone() }),
        Standing::Succeeded => Verdict::Met,
        Standing::Fell { is_over: true, .. } if parent.any_end => Verdict::Met,
        Standing::Fell { id, cancelled, .. } if !parent.any_end => {
            Verdict::Fatal(Cause::DependencyFailed { id: id.clone(), cancelled: *cancelled })
        }
        _ => Verdict::Open,
    }
}

fn never_came(id: &str) -> Cause {
    Cause::DependencyMissing { id: id.to_owned(), waited: Span(PATIENCE) }
}

/// Links the child to its next parents, which `seen` has in their order, each as it stands if it has come.
/// `is_announced` says that a notice for the name at which it stalled is still in force.
pub fn link(
    child: &Versioned<Trial>,
    seen: &[(Parent, Option<Sighting>)],
    is_announced: bool,
    retention: Duration,
    now: Time,
) -> Vec<Write> {
    let Some(before) = child.value.blocked_by() else { return Vec::new() };
    let link_at = |place: usize| {
        let (name, seen) = &seen[place];
        let parent = Parent { id: seen.as_ref().map_or(&name.id, |seen| &seen.id).clone(), any_end: name.any_end };
        Link { child: child.value.id.clone(), position: before.linked + place as u32, parent }
    };
    let fail = |cause| {
        let fallen = (0..seen.len()).map(|place| fall(&link_at(place), retention, now));
        fallen.chain(doom(child, cause, retention, now)).collect()
    };
    let verdicts = seen.iter().map(|(parent, seen)| seen.as_ref().map(|seen| verdict(&child.value, parent, seen)));
    let verdicts: Vec<Option<Verdict>> = verdicts.collect();
    // A retry names the retries that it comes back with first. Until those are in, their originals look like failures.
    let judged = if child.value.retry_of.is_some() { 1 } else { seen.len() };
    if let Some(Some(Verdict::Fatal(cause))) =
        verdicts.iter().take(judged).find(|it| matches!(it, Some(Verdict::Fatal(_))))
    {
        return fail(cause.clone());
    }

    let (mut after, mut writes, mut holders) = (before.clone(), Vec::new(), BTreeMap::new());
    after.stall = None;
    let misses_any = seen.iter().any(|(_, seen)| seen.is_none());
    for (place, ((name, seen), verdict)) in seen.iter().zip(verdicts).enumerate() {
        let (Some(seen), Some(verdict)) = (seen, verdict) else {
            if now.since(*after.missed_at.get_or_insert(now)) >= PATIENCE && !is_announced {
                return fail(never_came(&name.id));
            }
            after.stall = Some(Stall::Missing(name.id.clone()));
            break;
        };
        match verdict {
            Verdict::Fatal(_) => break,
            Verdict::Met => after.linked += 1,
            Verdict::Open => {
                let link = link_at(place);
                writes.extend(
                    [link.awaited_key(), link.dependant_key()].map(|key| Write::put(key, Record::Link(link.clone()))),
                );
                let holder = &seen.holder.value;
                mark_parent(holders.entry(&holder.id).or_insert_with(|| (&seen.holder, holder.clone())), seen);
                after.linked += 1;
                // Not by its standing: an array may have lost a member, and still be part of a cycle.
                if holder.is_unlinked() {
                    after.stall = Some(Stall::Behind(holder.id.clone()));
                    // Its patience runs meanwhile, or the waits along a chain would add up.
                    after.missed_at = after.missed_at.or(misses_any.then_some(now));
                    break;
                }
            }
        }
    }
    if after == *before {
        return Vec::new();
    }
    // A parent that is marked already is not written to, so that a fan-out shares no item. It may thus end unnoticed
    // at this very moment, and the caller must `review` these links afterwards.
    let is_free = after.is_linked() && before.linked == 0 && writes.is_empty();
    for (stored, marked) in holders.into_values().filter(|(stored, marked)| stored.value != *marked) {
        let is_heralded =
            marked.state == TrialState::Running || marked.array.is_some() && marked.blocked_by().is_none();
        if is_heralded && marked.has_dependants && !stored.value.has_dependants {
            writes.push(herald_later(&marked.id, now));
        }
        writes.push(put_trial(marked, Expected::Version(stored.version)));
    }
    if after.is_linked() && child.value.has_dependants {
        writes.push(tell(&child.value.id, Expected::Version(child.version), now));
    }
    let linked =
        Versioned { version: child.version, value: Trial { after: Some(Box::new(after)), ..child.value.clone() } };
    writes.extend(if is_free {
        release(linked, now)
    } else {
        vec![put_trial(linked.value, Expected::Version(child.version))]
    });
    writes
}

/// An array that has ended tells of each retry's end unasked.
fn mark_parent((_, holder): &mut (&Versioned<Trial>, Trial), seen: &Sighting) {
    match &mut holder.array {
        Some(array) if seen.id != holder.id => array.has_named_members = true,
        _ if holder.state.outcome().is_none() => holder.has_dependants = true,
        _ => {}
    }
}

/// Acts on how the parents of these links stand. The child must have been read before the links, and `are_all` says
/// that it has no others.
pub fn review(
    child: &Versioned<Trial>,
    links: &[(Link, Option<Sighting>)],
    are_all: bool,
    retention: Duration,
    now: Time,
) -> (Vec<Write>, Review) {
    let Some(after) = child.value.blocked_by() else { return (Vec::new(), Review::Decided) };
    let (mut writes, mut is_open) = (Vec::new(), false);
    for (link, seen) in links {
        // A linked parent is missing only if its retention ran out before the scaler came to it.
        let missing = || Verdict::Fatal(never_came(&link.parent.id));
        match seen.as_ref().map_or_else(missing, |seen| verdict(&child.value, &link.parent, seen)) {
            Verdict::Met => writes.extend(unlink(link)),
            Verdict::Open => is_open = true,
            Verdict::Fatal(cause) => return (doom(child, cause, retention, now), Review::Decided),
        }
    }
    // Two parents that end together each find the other ended, so at least one of their reviews gets here.
    if is_open || !after.is_linked() {
        (writes, Review::Waits)
    } else if are_all {
        ([writes, release(child.clone(), now)].concat(), Review::Decided)
    } else {
        (writes, Review::ReadOn)
    }
}

fn release(child: Versioned<Trial>, now: Time) -> Vec<Write> {
    let (expect, trial) = (Expected::Version(child.version), Trial { ready_at: Some(now), ..child.value });
    let mut writes = withdraw_notices(&trial);
    if trial.array.is_some() {
        writes.push(tend(&trial.id, expect, now));
        writes.extend(trial.has_dependants.then(|| herald_later(&trial.id, now)));
    } else {
        writes.push(put_entry(&trial));
        writes.extend(begin_elements(&trial));
    }
    writes.push(put_trial(trial, expect));
    writes
}

/// Fails a trial that still waits for others. An array's members are each made, and fail alike.
pub fn doom(child: &Versioned<Trial>, cause: Cause, retention: Duration, now: Time) -> Vec<Write> {
    let (mut trial, expect) = (child.value.clone(), Expected::Version(child.version));
    let outcome = Outcome { at: now, code: Code::NotStarted, reason: cause.into(), exit_code: None };
    let Some(array) = &mut trial.array else { return end(trial, expect, outcome, None, retention) };
    array.fate = Some(outcome);
    put_head(trial, expect, now)
}

fn unlink(link: &Link) -> [Write; 2] {
    [Write::delete(link.awaited_key()), Write::delete(link.dependant_key())]
}

fn fall(link: &Link, retention: Duration, now: Time) -> Write {
    Write::put(link.fallen_key(), Record::Link(link.clone())).expiring(now + retention)
}

/// Takes back links of a trial that will never run, or that is no more.
pub fn abandon(links: &[Link], retention: Duration, now: Time) -> Vec<Write> {
    links.iter().flat_map(|link| unlink(link).into_iter().chain([fall(link, retention, now)])).collect()
}

/// The rest of what a trial leaves behind once it no longer waits for others.
pub fn clear_up(trial: &Trial, retention: Duration) -> Vec<Write> {
    let Some(after) = trial.after.as_ref().filter(|_| trial.blocked_by().is_none()) else { return Vec::new() };
    let pages = trial.state.outcome().into_iter().flat_map(|outcome| {
        after.pages.iter().map(move |start| Write::expire(Key::parents(&trial.id, *start), outcome.at + retention))
    });
    pages.chain(if trial.ready_at.is_none() { withdraw_notices(trial) } else { Vec::new() }).collect()
}
