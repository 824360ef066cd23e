//! What a cluster pool's `submit_args` say: those that Spillway sets itself, and the hardware that they ask for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::basics::needs::{Needs, Unmet};
use crate::basics::text::quote;
use crate::basics::units::{Cpus, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(inline)]
pub enum Scheduler {
    Slurm,
    Pbs,
}

const OWN_TIME: &str = "set time_limit instead";
const OWN_NAME: &str = "Spillway knows its jobs by their names";
const OWN_FILES: &str = "Spillway reads each job's output from a folder of its own";
const ONE_JOB: &str = "each allocation is one batch job that starts by itself, once";

/// Each option in all its spellings, with why it cannot be given.
const SLURM_TAKEN: &[(&[&str], &str)] = &[
    (&["--time", "-t", "--time-min"], OWN_TIME),
    (&["--job-name", "-J"], OWN_NAME),
    (&["--output", "-o", "--error", "-e", "--chdir", "-D"], OWN_FILES),
    (&["--array", "-a", "--wrap", "--wait", "-W", "--hold", "-H", "--requeue", "--test-only"], ONE_JOB),
];
const PBS_TAKEN: &[(&[&str], &str)] =
    &[(&["-N"], OWN_NAME), (&["-o", "-e", "-j"], OWN_FILES), (&["-I", "-J", "-r", "-h", "-V", "-z"], ONE_JOB)];

/// What each allocation is asked to have. The cluster decides whatever is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Asked {
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    pub gpus: Option<u32>,
}

/// Each option with its value, whether that is written `--mem=1G`, `--mem 1G`, `-c4` or `-c 4`.
fn options(args: &[String]) -> impl Iterator<Item = (&str, &str)> {
    args.iter().enumerate().filter(|(_, arg)| arg.starts_with('-')).map(|(index, arg)| {
        let joined = if arg.starts_with("--") { arg.split_once('=') } else { arg.split_at_checked(2) };
        let next = || (arg.as_str(), args.get(index + 1).map_or("", String::as_str));
        joined.filter(|(_, value)| !value.is_empty()).unwrap_or_else(next)
    })
}

/// Why the arguments cannot be used, if they cannot.
pub(super) fn check(scheduler: Scheduler, args: &[String]) -> Result<(), String> {
    for arg in args {
        if arg.is_empty() || arg.contains(char::is_control) {
            return Err(format!("{} is empty or holds a control character", quote(arg)));
        }
        let is_line = arg.starts_with('-') && arg.split('=').next().is_some_and(|option| option.contains(' '));
        if is_line || arg.contains(" --") {
            let words: Vec<&str> = args.iter().flat_map(|arg| arg.split_whitespace()).collect();
            return Err(format!("no shell splits {} into words; write submit_args = {words:?}", quote(arg)));
        }
    }
    let takes_value = |arg: &String| arg.starts_with('-') && !(arg.starts_with("--") && arg.contains('='));
    let is_stray = |(index, arg): &(usize, &String)| {
        *arg == "--" || !arg.starts_with('-') && !index.checked_sub(1).is_some_and(|last| takes_value(&args[last]))
    };
    if let Some((_, stray)) = args.iter().enumerate().find(is_stray) {
        return Err(format!("{} is no option, so it would be taken for the job's script", quote(stray)));
    }
    let taken = match scheduler {
        Scheduler::Slurm => SLURM_TAKEN,
        Scheduler::Pbs => PBS_TAKEN,
    };
    for (option, value) in options(args) {
        if let Some((_, why)) = taken.iter().find(|(spellings, _)| spellings.contains(&option)) {
            return Err(format!("{option} cannot be given; {why}"));
        }
        if scheduler == Scheduler::Pbs && option == "-l" && value.split(',').any(|it| it.starts_with("walltime=")) {
            return Err(format!("walltime cannot be given; {OWN_TIME}"));
        }
    }
    Ok(())
}

impl Asked {
    pub fn by(scheduler: Scheduler, args: &[String]) -> Asked {
        match scheduler {
            Scheduler::Slurm => Asked::of_slurm(args),
            Scheduler::Pbs => Asked::of_pbs(args),
        }
    }

    /// Slurm gives no GPU that was not asked for. With several tasks or a whole node, it gives more than is written.
    fn of_slurm(args: &[String]) -> Asked {
        let mut asked = Asked { gpus: Some(0), ..Asked::default() };
        let mut has_tasks = false;
        // `gpu`, `gpu:2`, `gpu:a100` and `gpu:a100:2`.
        let count = |gpus: &str| gpus.rsplit(':').next().and_then(|count| count.parse().ok()).unwrap_or(1);
        for (option, value) in options(args) {
            match option {
                "--exclusive" => return Asked::default(),
                "--cpus-per-task" | "-c" => asked.cpus = value.parse().ok(),
                "--mem" => asked.memory = memory(value, "m").filter(|size| size.mib > 0),
                "--gpus" | "-G" | "--gpus-per-node" => asked.gpus = total(value.split(',').map(count)),
                "--gres" if value.split(',').all(|it| it.split(':').next() == Some("gpu")) => {
                    asked.gpus = total(value.split(',').map(count));
                }
                "--gres" | "--gpus-per-task" | "--gpus-per-socket" | "--tres-per-task" => asked.gpus = None,
                _ => has_tasks |= option == "-n" || option.starts_with("--ntasks"),
            }
        }
        Asked { cpus: asked.cpus.filter(|_| !has_tasks), ..asked }
    }

    /// A queue's defaults fill in what is left out. Several chunks may or may not share the agent's node.
    fn of_pbs(args: &[String]) -> Asked {
        let mut asked = Asked::default();
        let lists = options(args).filter(|(option, _)| *option == "-l").map(|(_, list)| list);
        for (name, value) in lists.flat_map(|list| list.split([',', ':'])).filter_map(|it| it.rsplit_once('=')) {
            match name.trim_start_matches("select=") {
                _ if value.contains('+') || value.starts_with("excl") => return Asked::default(),
                "select" if value.parse().is_ok_and(|chunks: u32| chunks > 1) => return Asked::default(),
                "ncpus" => asked.cpus = value.parse().ok(),
                "ngpus" => asked.gpus = value.parse().ok(),
                "mem" => asked.memory = memory(value, ""),
                _ => {}
            }
        }
        asked
    }

    /// The first need that no such allocation meets.
    pub fn unmet<'a>(&self, needs: &'a Needs) -> Option<Unmet<'a>> {
        let cpus = self.cpus.map(|cpus| Cpus::whole(cpus.into()));
        (needs.gpu_count().filter(|gpus| self.gpus.is_some_and(|asked| asked < *gpus)).map(Unmet::Gpus))
            .or_else(|| needs.cpus.filter(|wanted| cpus.is_some_and(|asked| asked < *wanted)).map(Unmet::Cpus))
            .or_else(|| needs.memory.filter(|wanted| self.memory.is_some_and(|it| it < *wanted)).map(Unmet::Memory))
    }

    /// Whether the arguments settle every one of these needs, either way.
    pub fn settles(&self, needs: &Needs) -> bool {
        (needs.gpu.is_none() && needs.vram.is_none())
            && (needs.gpus.unwrap_or(0) == 0 || self.gpus.is_some())
            && (needs.cpus.is_none() || self.cpus.is_some())
            && (needs.memory.is_none() || self.memory.is_some())
    }
}

fn total(mut counts: impl Iterator<Item = u32>) -> Option<u32> {
    counts.try_fold(0, u32::checked_add)
}

/// Both schedulers count in powers of two, however the unit is written.
fn memory(text: &str, default_unit: &str) -> Option<Size> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = if unit.is_empty() { default_unit } else { unit.trim_end_matches('b') };
    let power = ["m", "g", "t"].iter().position(|known| *known == unit)?;
    Some(Size { mib: number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use Scheduler::{Pbs, Slurm};

    fn words(line: &str) -> Vec<String> {
        line.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn hardware_is_read_in_each_spelling_and_never_guessed() {
        for (scheduler, line, cpus, gib, gpus) in [
            (Slurm, "--partition=gpu", None, None, Some(0)),
            (Slurm, "--gres=gpu -c4 --mem=16G", Some(4), Some(16), Some(1)),
            (Slurm, "--gres gpu:a100:2 -c 4 --mem 2048", Some(4), Some(2), Some(2)),
            (Slurm, "--gres=gpu:a100 --mem=0", None, None, Some(1)),
            (Slurm, "--gpus=a100:2,v100:1 --cpus-per-task=8 --ntasks=2", None, None, Some(3)),
            (Slurm, "--gres=shard:1", None, None, None),
            (Slurm, "--gpus-per-task=1", None, None, None),
            (Slurm, "-c 4 --exclusive --gres=gpu:1", None, None, None),
            (Pbs, "-q gpu -l select=1:ncpus=4:mem=2gb:ngpus=1", Some(4), Some(2), Some(1)),
            (Pbs, "-lselect=ncpus=4", Some(4), None, None),
            (Pbs, "-l select=2:ncpus=4", None, None, None),
            (Pbs, "-l select=1:ncpus=4 -l place=excl", None, None, None),
        ] {
            let expected = Asked { cpus, memory: gib.map(Size::gib), gpus };
            assert_eq!(Asked::by(scheduler, &words(line)), expected, "{line}");
        }
    }

    #[test]
    fn what_spillway_sets_and_what_is_no_option_are_refused() {
        for (scheduler, line) in [(Slurm, "-p gpu --account proj --tmp=1G -A x"), (Pbs, "-q gpu -l select=1 -W a=b")] {
            assert_eq!(check(scheduler, &words(line)), Ok(()));
        }
        for (scheduler, args, advice) in [
            (Slurm, words("--time=10"), OWN_TIME),
            (Slurm, words("-p gpu -t10"), OWN_TIME),
            (Slurm, words("-J mine"), OWN_NAME),
            (Slurm, words("--array=1-9"), ONE_JOB),
            (Slurm, words("--partition=gpu job.sh"), "job's script"),
            (Slurm, vec!["-p gpu".to_owned()], r#"["-p", "gpu"]"#),
            (Slurm, vec!["--partition=gpu --gres=gpu:1".to_owned()], "no shell splits"),
            (Slurm, vec!["--comment=a\nb".to_owned()], "control character"),
            (Pbs, words("-l ncpus=1,walltime=1:00:00"), OWN_TIME),
            (Pbs, words("-I"), ONE_JOB),
        ] {
            assert!(check(scheduler, &args).is_err_and(|problem| problem.contains(advice)), "{args:?}");
        }
    }
}
