//! `spillway run`: a command and the current folder go to a worker, and its log, files and exit code come back.

mod choose;
mod folder;
mod ignored;
mod relay;
mod uv;
mod verdict;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use serde_json::value::to_raw_value;
use spillway_engine::basics::text::{count, quote};
use spillway_engine::basics::time::parse_duration;
use spillway_engine::config::Config;
use spillway_engine::message::{CancelRequest, Message, Target};
use spillway_engine::model::files::{WORKDIR, WORKDIR_PACKS};
use spillway_files::blocking;

use self::choose::{DEFAULT_OUTPUT, Rules, choose};
use self::folder::{Folder, Uploads};
use super::download::{self, Subject};
use super::fields::{Draft, FieldFlags};
use super::follow::{self, Sent, Waiting};
use super::outgoing::{Outgoing, refusal};
use super::poll::Poll;
use super::{batch, lines, show};
use crate::support::deployment::{Common, Deployment};
use crate::support::exit::{Exit, bad_input};
use crate::support::output::{self, clean};
use crate::support::signals;

/// Run a command on a worker as if it ran here, in a copy of this folder
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Examples:
  spillway run -- python train.py
  spillway run --uv --gpus 1 --output results -- python train.py --epochs 3
  spillway run --detach --attach data=s3://lab-data/walks/ -- sh job.sh
  spillway run --grid lr=0.1,0.01 -- python train.py

It sends this folder, less what git ignores, and follows the log. What the command writes to $SPILLWAY_OUTPUT_DIR
comes back, and nothing else does. It exits with the command's code. Ctrl-C cancels."#)]
pub struct Args {
    /// The program and its arguments. No shell reads them
    #[arg(required = true, last = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// A task that has any_command [default: the only one]
    #[arg(long, short)]
    task: Option<String>,
    /// Run it in the environment of uv.lock, pyproject.toml or requirements.txt, which each worker builds once
    #[arg(long)]
    uv: bool,
    /// Where the files of SPILLWAY_OUTPUT_DIR go. This folder is not sent
    #[arg(long, short, value_name = "DIR", default_value = DEFAULT_OUTPUT)]
    output: PathBuf,
    /// Print the trial's id, and leave it running
    #[arg(long, conflicts_with_all = ["wait", "wait_timeout"])]
    detach: bool,
    /// It waits anyway. This is for lines that were written for `submit`
    #[arg(long, short, hide = true)]
    wait: bool,
    /// Stop waiting after this long, and exit with 5. The trial goes on
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait_timeout: Option<Duration>,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    fields: FieldFlags,
}

/// What is ready to be sent.
struct Work {
    outgoing: Outgoing,
    ids: Vec<String>,
    shape: Sent,
    is_one_trial: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let config = deployment.config().await?;
    let task = task_for(args.task.as_deref(), &config).map_err(bad_input)?;
    if args.output.ancestors().any(|path| path.exists() && !path.is_dir()) {
        return Err(bad_input(format!(
            "--output: {} cannot be a folder, as a file is in the way",
            args.output.display()
        )));
    }
    let draft = args.fields.draft(&deployment, Some(task), &[]).await?;

    let mut signals = signals::to_stop(&[])?;
    let mut work = tokio::select! {
        work = prepare(&args, &deployment, &config, draft) => work?,
        _ = signals.next() => return Err(Exit::Interrupted.because("interrupted; nothing was submitted")),
    };
    let (ids, has_ended, is_interrupted) = (work.ids.clone(), Cell::new(false), Cell::new(false));
    let interruptions = async {
        signals.next().await;
        if has_ended.get() {
            return Err(Exit::Interrupted.because("interrupted; `spillway help download` says how to get the files"));
        }
        is_interrupted.set(true);
        cancel(&deployment, &ids).await?;
        output::note("cancelling; press Ctrl-C again not to wait for that");
        signals.next().await;
        Err(Exit::Interrupted.because("the cancel has been sent, and was not waited for"))
    };
    let mut interruptions = std::pin::pin!(interruptions);
    let ended = tokio::select! {
        ended = see_through(&args, &deployment, &mut work, &has_ended, &is_interrupted) => ended,
        left = &mut interruptions => return left,
    };
    // Whatever ended the wait, it must not take with it a cancel that was on its way.
    if is_interrupted.get() && !has_ended.get() {
        cancel(&deployment, &ids).await?;
        return Err(Exit::Interrupted.because("the cancel has been sent"));
    }
    ended
}

/// The task that was named, or the only one that will do. An error says what to add to the config.
fn task_for<'a>(named: Option<&'a str>, config: &'a Config) -> Result<&'a str, String> {
    let open = config.tasks.iter().filter(|(_, task)| task.takes_any_command());
    let open = Vec::from_iter(open.map(|(name, _)| name.as_str()));
    let problem = match (named, &open[..]) {
        (Some(name), _) if open.contains(&name) => return Ok(name),
        (None, [only]) => return Ok(only),
        (None, []) => "no task takes any command".to_owned(),
        (None, _) => "several tasks take any command".to_owned(),
        (Some(name), _) if config.tasks.contains_key(name) => format!("task {} runs only its own command", quote(name)),
        (Some(name), _) => format!("there is no task {}", quote(name)),
    };
    if !open.is_empty() {
        return Err(format!("{problem}; choose with --task from: {}", open.join(", ")));
    }
    let is_free = |name: &&str| !config.tasks.contains_key(*name) && !name.is_empty();
    let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let name = named.into_iter().filter(is_plain).chain(["python", "run"]).find(is_free).unwrap_or("any-command");
    Err(format!(
        "{problem}. Add these lines to spillway.toml, and run `spillway config push`:\n\n\
         [tasks.{name}]\nany_command = true\n\n\
         Whoever may submit can then run any code on the workers."
    ))
}

/// Checks everything, and uploads the folder.
async fn prepare(args: &Args, deployment: &Deployment, config: &Config, draft: Draft) -> Result<Work> {
    let Draft { mut defaults, sweep, mut attachments } = draft;
    if let Some(name) =
        attachments.names().find(|name| [WORKDIR, WORKDIR_PACKS].map(Some).contains(&name.split('/').next()))
    {
        return Err(bad_input(format!("the name {} is this folder's; write --attach NAME=SOURCE", quote(name))));
    }
    let root = std::env::current_dir().context("cannot find the current folder")?;
    let walk = {
        let (root, output, rules) = (root.clone(), args.output.clone(), args.rules.clone());
        blocking(move || choose(&root, &output, &rules))
    };
    let (tree, bucket) = futures::try_join!(walk, attachments.bucket(deployment))?;
    let spool = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
    let before = if args.uv { uv::attach(&root, &tree, spool.path(), &mut attachments).await? } else { Vec::new() };
    defaults.insert("args", to_raw_value(&[&before[..], &args.command].concat())?);
    let uploads = Uploads { deployment, config, bucket: &bucket, tenant: args.fields.tenant() };
    let folder = Folder::attach(&root, tree, &uploads, &spool, &mut attachments).await?;

    let is_one_trial = sweep.is_none() && !defaults.contains_key("array");
    let (mut outgoing, attach) = (Outgoing::new(config), |message| attachments.add_to(message));
    let shape = match &sweep {
        Some(sweep) => Sent::Batch(sweep.add_to(&mut outgoing, defaults, attach, deployment).await?),
        None => outgoing.add(1, lines::message("{}", &defaults).map(attach)).map(|()| Sent::One)?,
    };
    let file = sweep.as_ref().and_then(|sweep| sweep.file());
    let repeats = outgoing.vet(deployment).await?.map_err(|problems| refusal(file, problems))?;
    attachments.upload(deployment, config).await?;
    folder.note_sent();
    if repeats > 0 {
        output::note(format!("{} had been submitted before, and will not run again", count(repeats, "trial")));
    }
    let ids = outgoing.submits()?.map(|submit| Ok(submit?.1.id)).collect::<Result<_>>()?;
    Ok(Work { outgoing, ids, shape, is_one_trial })
}

async fn see_through(
    args: &Args,
    deployment: &Deployment,
    Work { outgoing, ids, shape, is_one_trial }: &mut Work,
    has_ended: &Cell<bool>,
    is_interrupted: &Cell<bool>,
) -> Result<()> {
    outgoing.send(deployment).await?;
    if let Some(name) = args.fields.batch() {
        batch::note_hold(deployment, name).await;
    }
    let (id, json) = (&ids[0], args.common.json);
    let waiting = Waiting { wait: !args.detach, wait_timeout: args.wait_timeout };
    if args.detach {
        return follow::report(deployment, outgoing, &waiting, json, shape.clone()).await;
    }
    let ended = if *is_one_trial {
        output::note(format!("submitted {}; only what it writes to $SPILLWAY_OUTPUT_DIR comes back", clean(id)));
        let mut poll = Poll::new(args.wait_timeout);
        follow::await_recorded(deployment, outgoing, &mut poll).await?;
        let trial = relay::until_ended(deployment, id, &poll, json).await?;
        let outcome = trial.state.outcome().context("the trial has not ended")?;
        if json {
            show::print(deployment, id, true).await?;
        } else if !args.uv && outcome.reason.contains("ModuleNotFoundError") {
            uv::advice(Path::new(".")).into_iter().for_each(output::note);
        }
        verdict::of(id, outcome, is_interrupted.get())
    } else {
        match follow::report(deployment, outgoing, &waiting, json, shape.clone()).await {
            Err(error) if !Exit::TrialFailed.is_of(&error) => return Err(error),
            Err(error) if is_interrupted.get() => Err(Exit::Interrupted.because(error)),
            ended => ended,
        }
    };
    has_ended.set(true);
    let subject = if let Sent::Batch(name) = shape { Subject::Batch(name) } else { Subject::Id(id) };
    match download::bring_back(deployment, subject, &args.output).await {
        Err(error) if ended.is_ok() => return Err(error),
        Err(error) => output::note(format!("error: {error:#}")),
        Ok(()) => {}
    }
    ended
}

async fn cancel(deployment: &Deployment, ids: &[String]) -> Result<()> {
    let (by, reason) = (std::env::var("USER").ok(), Some("its run was interrupted".to_owned()));
    let request =
        |id: &String| CancelRequest { target: Target::Trial(id.clone()), by: by.clone(), reason: reason.clone() };
    let sent = deployment.send(&Vec::from_iter(ids.iter().map(request).map(Message::Cancel))).await;
    sent.with_context(|| format!("nothing is cancelled, and it runs on; try `spillway cancel {}`", clean(&ids[0])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_task_that_will_do_it_says_what_to_write() {
        let chosen = |tasks: &str, named| {
            let config = Config::parse(&format!("name = 'a'\ntasks.python.command = ['a']\n{tasks}")).unwrap();
            task_for(named, &config).map_or_else(|error| error, str::to_owned)
        };
        let (one, two) = ("tasks.a.any_command = true", "tasks.a.any_command = true\ntasks.b.any_command = true");
        assert_eq!([chosen(one, None), chosen(two, Some("b"))], ["a", "b"]);
        for (tasks, named, words) in [
            ("", None, "\n[tasks.run]\nany_command = true\n"),
            ("", Some("python"), "runs only its own command"),
            ("", Some("gpu"), "\n[tasks.gpu]\nany_command = true\n"),
            (one, Some("python"), "--task from: a"),
            (two, None, "--task from: a, b"),
        ] {
            assert!(chosen(tasks, named).contains(words), "{}", chosen(tasks, named));
        }
    }
}
