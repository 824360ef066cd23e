//! `spillway submit`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Result;
use spillway_engine::basics::text::{count, quote};
use spillway_engine::config::Config;

use super::batch;
use super::fields::{Draft, FieldFlags};
use super::follow::{self, Sent, Waiting};
use super::lines;
use super::outgoing::{Outgoing, refusal};
use super::pieces::Pieces;
use crate::support::deployment::Common;
use crate::support::exit::bad_input;
use crate::support::{files, output};

/// The file is checked whole before anything is sent, so it takes as much room in the temporary folder.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// Submit a trial, a sweep, or the messages of a JSON Lines file
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Examples:
  spillway submit pose --input '{"video": "s3://b/k"}' --wait
  spillway submit score --attach walk.mp4=./walk.mp4 --attach poses=trial:t-42
  spillway submit train --id run-7 --gpus 1 --vram 20GiB -- --epochs 3
  spillway submit train --batch tune --grid lr=0.1,0.01 --grid seed=1,2,3 --max-failures 2
  spillway submit pose --batch class-7 --each subjects.csv --wait
  spillway submit train --id fit --array 1000 --max-running 50
  spillway submit plot --after fit
  spillway submit --file trials.jsonl --batch class-7

Each line of a file is a message, and the flags fill in what its submits leave out.
The whole file is checked before anything is sent."#)]
pub struct Args {
    /// A task of the config, or a JSON Lines file, or - for standard input
    #[arg(value_name = "TASK|FILE")]
    what: Option<String>,
    /// Added to the task's command, if it accepts_args. The whole command, if it has any_command
    #[arg(last = true, value_name = "ARGS")]
    trailing_args: Vec<String>,
    /// The task to run
    #[arg(long, short)]
    task: Option<String>,
    /// A JSON Lines file of messages, or - for standard input
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// One argument for the command; may be repeated
    #[arg(long = "arg", value_name = "ARG", allow_hyphen_values = true)]
    args: Vec<String>,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    fields: FieldFlags,
}

pub async fn run(mut args: Args) -> Result<()> {
    let deployment = args.common.open().await?;
    let config = deployment.config().await?;
    let inline = args.settle_source(&config)?;
    if args.fields.has_rows() && (inline.is_some() || args.file.is_some()) {
        return Err(bad_input("--each and --grid need a task, and no messages beside it"));
    }
    let words = [&args.args[..], &args.trailing_args].concat();
    let Draft { defaults, sweep, mut attachments } =
        args.fields.draft(&deployment, args.task.as_deref(), &words).await?;
    let (mut outgoing, mut attach) = (Outgoing::new(&config), |message| attachments.add_to(message));
    let sent = match (&sweep, &args.file) {
        (Some(sweep), _) => Sent::Batch(sweep.add_to(&mut outgoing, defaults, attach, &deployment).await?),
        (None, Some(path)) => {
            for piece in Pieces::new(files::open(path, MAX_FILE_BYTES)?) {
                let (line, text) = piece.map_err(|error| files::unreadable(path, error))?;
                // The parser counts lines from the start of the piece.
                let in_file = |problem: String| problem.replace(" at line 1 column ", " at column ");
                let message = text.and_then(|text| lines::message(&text, &defaults).map_err(in_file));
                outgoing.add(line, message.map(&mut attach))?;
                if outgoing.is_hopeless() {
                    break;
                }
            }
            Sent::Many
        }
        (None, None) => {
            outgoing.add(1, lines::message(inline.as_deref().unwrap_or("{}"), &defaults).map(attach))?;
            Sent::One
        }
    };
    let file = sweep.as_ref().map_or(args.file.as_deref(), |sweep| sweep.file());
    let repeats = outgoing.vet(&deployment).await?.map_err(|problems| refusal(file, problems))?;
    if let Some(path) = args.file.as_ref().filter(|_| outgoing.count() == 0) {
        return Err(bad_input(format!("{} holds no messages", files::name_of(path))));
    }
    attachments.upload(&deployment, &config).await?;
    outgoing.send(&deployment).await?;
    if let (Some(sweep), Sent::Batch(name)) = (&sweep, &sent) {
        output::note(format!("sent {} to batch {}", sweep.describe(outgoing.count()), quote(name)));
    } else if args.file.is_some() {
        output::note(format!("sent {}", count(outgoing.count(), "message")));
    }
    if repeats > 0 {
        output::note(format!("{} had been submitted before, and will not run again", count(repeats, "trial")));
    }
    if let Some(name) = args.fields.batch() {
        batch::note_hold(&deployment, name).await;
    }
    follow::report(&deployment, &mut outgoing, &args.waiting, args.common.json, sent).await
}

impl Args {
    /// Decides what the first argument is. Returns it if it is a message itself.
    fn settle_source(&mut self, config: &Config) -> Result<Option<String>> {
        let is_file = |what: &str| {
            let has_suffix = [".jsonl", ".ndjson", ".json"].iter().any(|suffix| what.ends_with(suffix));
            !config.tasks.contains_key(what)
                && (what == "-" || has_suffix || what.contains('/') || Path::new(what).is_file())
        };
        let both = |what: &str, flag: &str| bad_input(format!("{} and {flag} both say what to submit", quote(what)));
        match self.what.take() {
            Some(what) if what.trim_start().starts_with('{') => {
                return if self.file.is_some() { Err(both(&what, "--file")) } else { Ok(Some(what)) };
            }
            Some(what) if is_file(&what) && self.file.is_some() => return Err(both(&what, "--file")),
            Some(what) if is_file(&what) => self.file = Some(what.into()),
            Some(what) if self.task.is_some() => return Err(both(&what, "--task")),
            Some(what) => self.task = Some(what),
            None if self.task.is_some() || self.file.is_some() => {}
            None if !std::io::stdin().is_terminal() => self.file = Some("-".into()),
            None => {
                let tasks = Vec::from_iter(config.tasks.keys().cloned()).join(", ");
                return Err(bad_input(format!("name a task ({tasks}), or a file with --file")));
            }
        }
        Ok(None)
    }
}
