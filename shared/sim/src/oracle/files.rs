//! The promise that a trial sees the whole of the files of the attempts that counted, and its own latest checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use spillway_engine::basics::time::Time;
use spillway_engine::model::files::{Address, Source};
use spillway_engine::model::mailbox::AttemptSpec;
use spillway_engine::model::trial::Trial;
use spillway_engine::table::record::Record;

use super::lineage::{is_success, members, story, submit_of};
use crate::coverage::Recovery;
use crate::world::World;
use crate::world::bucket::{Folder, Manifest, Object};
use crate::world::pipelines::Pipelines;
use crate::world::promise::Invariant;
use crate::world::seen::SKEW;

/// Contents by path.
type Files = BTreeMap<String, String>;

/// What the command of its last attempt left.
fn output_of(world: &World, trial: &Trial) -> Files {
    trial.attempts.last().and_then(|last| world.seen.pipelines.outputs.get(&last.id)).cloned().unwrap_or_default()
}

/// The prefix that users are told holds the last attempt's files and nothing else. A success has one, if it left any.
pub(super) fn written(world: &mut World, record: &Record) {
    let Record::Trial(trial) = record else { return };
    if trial.files.is_some() || is_success(trial) {
        let found = trial.files.as_ref().map(|files| world.buckets.under(&files.address())).unwrap_or_default();
        let is_right = found == output_of(world, trial);
        world.require(is_right, Invariant::Order, || format!("{} ends with the files {found:?}", trial.id));
    }
}

/// A command is about to start with these inputs.
pub fn fetched(world: &mut World, spec: &AttemptSpec, inputs: &Files) {
    let trial = &world.seen.trials[&spec.trial];
    let (mut expected, mut parents) = (Files::new(), Vec::new());
    for (name, source) in submit_of(world, trial).into_iter().flat_map(|submit| &submit.files) {
        match source {
            Source::S3(address) if address.is_folder() => expected.extend(within(name, world.buckets.under(address))),
            Source::S3(address) => expected.extend(world.buckets.content(address).map(|it| (name.clone(), it))),
            Source::Trial { trial: id } => {
                let of_members = world.seen.recorded(id).into_iter().flat_map(members).enumerate();
                let mut folders = Vec::from_iter(of_members.map(|(index, member)| (format!("{name}/{index}"), member)));
                folders.extend(folders.is_empty().then(|| (name.clone(), id.clone())));
                for (path, id) in folders {
                    let files_of = |parent: &Trial| within(&path, output_of(world, parent));
                    let got = inputs.iter().filter(|(file, _)| file.starts_with(&format!("{path}/")));
                    let got = Files::from_iter(got.map(|(file, content)| (file.clone(), content.clone())));
                    let parent = that_count(world, &id, trial).into_iter().find(|parent| files_of(parent) == got);
                    expected.extend(parent.map_or([(path.clone(), format!("the files of {id}"))].into(), files_of));
                    parents.extend(parent.filter(|_| !got.is_empty()));
                }
            }
        }
    }
    let has_left_more = |parent: &&Trial| {
        parent.attempts.iter().filter(|it| world.seen.pipelines.outputs.contains_key(&it.id)).count() > 1
    };
    let reached = [
        (!parents.is_empty(), Recovery::FilesPassedOn),
        (parents.iter().any(has_left_more), Recovery::PartialPassedOver),
    ];
    reached.into_iter().filter(|(is_so, _)| *is_so).for_each(|(_, recovery)| world.coverage.count(recovery));
    world.require(expected == *inputs, Invariant::Order, || {
        format!("{} is given {inputs:?}, and not {expected:?}", spec.trial)
    });
}

fn within(folder: &str, files: Files) -> Files {
    files.into_iter().map(|(name, content)| (format!("{folder}/{name}"), content)).collect()
}

/// The successes that stand for this name, less those whose own retry had succeeded before the child was queued.
fn that_count<'a>(world: &'a World, name: &str, child: &Trial) -> Vec<&'a Trial> {
    let is_replaced = |trial: &Trial| {
        let retries = trial.retried_as.iter().flat_map(|id| story(world, id));
        retries
            .filter(|it| is_success(it))
            .filter_map(|it| it.state.outcome())
            .any(|end| Some(end.at + SKEW) < child.ready_at)
    };
    story(world, name).into_iter().filter(|trial| is_success(trial) && !is_replaced(trial)).collect()
}

/// It does not start, for one of its inputs.
pub fn refused(world: &mut World, spec: &AttemptSpec, cause: &str) {
    let has_cause = submit_of(world, &world.seen.trials[&spec.trial]).is_some_and(Pipelines::lacks_a_source);
    world.require(has_cause, Invariant::Order, || format!("{} cannot have its files: {cause}", spec.trial));
}

/// A command is about to start with this checkpoint, which was looked for from `began` on.
pub fn restored(world: &mut World, spec: &AttemptSpec, checkpoint: Option<&Files>, began: Time) {
    let number_if_whole = |(address, object): (&Address, &Object)| {
        let (writer, _) =
            object.writer.as_ref().filter(|(it, folder)| it.trial == spec.trial && *folder == Folder::Checkpoint)?;
        let root = address.key.strip_suffix("manifest.json").filter(|_| object.written_at < began)?;
        let there = world.buckets.under(&Address::new(&address.bucket, format!("{root}files/")));
        let listed: Manifest = serde_json::from_str(&object.content).ok()?;
        (writer.number < spec.number && listed.keys().all(|name| there.contains_key(name))).then_some(writer.number)
    };
    let latest = world.buckets.0.iter().filter_map(number_if_whole).max();
    // Each of its two files names the trial and the attempt, and lies in a folder of that very checkpoint.
    let parts = checkpoint.into_iter().flatten().map(|(path, content)| (path.split('/').next(), content));
    let number = match Vec::from_iter(BTreeSet::from_iter(parts))[..] {
        [(_, content)] => content.strip_prefix(&format!("{} ", spec.trial)).and_then(|it| it.parse::<u32>().ok()),
        _ => None,
    };
    let is_right = number >= latest && checkpoint.is_none_or(|files| files.len() == 2 && number.is_some());
    checkpoint.inspect(|_| world.coverage.count(Recovery::CheckpointRestored));
    world.require(is_right, Invariant::Checkpoints, || {
        format!("{} gets back {checkpoint:?}, and attempt {latest:?} has stored one", spec.trial)
    });
}
