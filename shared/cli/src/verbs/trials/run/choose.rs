//! Which files of the folder are sent, and the refusal of one that is too large.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Result;
use spillway_engine::basics::text::{count, quote};
use spillway_engine::basics::units::Size;
use spillway_files::{Dir, MAX_ENTRIES, Tree, show_bytes};
use wildmatch::WildMatch;

use super::ignored;
use crate::support::exit::bad_input;
use crate::support::output::{self, clean};

pub const DEFAULT_OUTPUT: &str = "spillway-output";
/// At any depth. `.spillway` is the folder of a local stack.
const NEVER: [&str; 5] = [".git", ".hg", "__pycache__", ".spillway", DEFAULT_OUTPUT];
/// A folder that holds one of these is a Python environment, which works only where it was made.
const OF_ENVIRONMENTS: [&str; 2] = ["pyvenv.cfg", "conda-meta/history"];
const MOST_NAMED: usize = 5;

#[derive(Clone, Debug, clap::Args)]
pub struct Rules {
    /// Do not send this path, or those that match it, with * for any text; may be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Refuse a folder that holds more than this
    #[arg(long, value_name = "SIZE", value_parser = Size::parse, default_value = "512MiB")]
    max_size: Size,
}

struct Walk<'a> {
    root: &'a Path,
    excluded: Vec<WildMatch>,
    ignored: BTreeSet<String>,
    /// By path. A folder or a link has no bytes.
    bytes: BTreeMap<String, u64>,
    unnamable: Vec<String>,
}

/// `root` has no link in it. Nothing under `output` is sent either. It blocks.
pub fn choose(root: &Path, output: &Path, rules: &Rules) -> Result<Tree> {
    let pattern = |text: &String| WildMatch::new(text.trim_start_matches("./").trim_end_matches('/'));
    let output = output.canonicalize().ok().and_then(|path| Some(path.strip_prefix(root).ok()?.to_str()?.to_owned()));
    let (excluded, ignored) = (rules.exclude.iter().map(pattern).collect(), output.into_iter().collect());
    let mut walk = Walk { root, excluded, ignored, bytes: BTreeMap::new(), unnamable: Vec::new() };
    walk.look_in("", false)?;
    walk.check_size(rules.max_size)?;

    let tree = Tree::of(Dir::open(root, None)?, root, walk.bytes.keys().map(String::as_str));
    let causes = tree.refused.iter().map(ToString::to_string).chain(tree.skipped.clone()).chain(walk.unnamable);
    let causes = Vec::from_iter(causes);
    causes.iter().take(MOST_NAMED).for_each(|cause| output::note(format!("not sent: {}", clean(cause))));
    if causes.len() > MOST_NAMED {
        output::note(format!("not sent: {} more", causes.len() - MOST_NAMED));
    }
    Ok(tree)
}

impl Walk<'_> {
    /// `prefix` is empty or ends in `/`. `is_covered` says whether git has been asked about a folder that holds this one.
    fn look_in(&mut self, prefix: &str, is_covered: bool) -> Result<()> {
        let folder = self.root.join(prefix);
        let ignored = if ignored::is_repository(&folder) || prefix.is_empty() && ignored::is_within_repository(&folder)?
        {
            Some(ignored::by_repository(&folder)?)
        } else {
            (!is_covered && folder.join(".gitignore").is_file()).then(|| ignored::by_patterns(&folder)).transpose()?
        };
        let is_covered = is_covered || ignored.is_some();
        self.ignored.extend(ignored.into_iter().flatten().map(|path| format!("{prefix}{path}")));

        let unreadable =
            |error| bad_input(format!("cannot read {}: {error}; --exclude leaves it out", folder.display()));
        for entry in fs::read_dir(&folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let name = entry.file_name();
            let path = format!("{prefix}{}", name.to_string_lossy());
            if self.bytes.len() > MAX_ENTRIES {
                break;
            } else if self.leaves_out(&path, &name.to_string_lossy()) {
                continue;
            } else if name.to_str().is_none() {
                self.unnamable.push(format!("the name {} is not UTF-8", quote(&path)));
                continue;
            }
            // It has just gone.
            let Ok(found) = entry.metadata() else { continue };
            if found.is_dir() && OF_ENVIRONMENTS.iter().any(|mark| entry.path().join(mark).exists()) {
                continue;
            }
            self.bytes.insert(path.clone(), if found.is_file() { found.len() } else { 0 });
            if found.is_dir() {
                self.look_in(&format!("{path}/"), is_covered)?;
            }
        }
        Ok(())
    }

    fn leaves_out(&self, path: &str, name: &str) -> bool {
        NEVER.contains(&name) || self.ignored.contains(path) || self.excluded.iter().any(|it| it.matches(path))
    }

    fn check_size(&self, limit: Size) -> Result<()> {
        let total = self.bytes.values().fold(0, |sum: u64, bytes| sum.saturating_add(*bytes));
        let (problem, named, remedy) = if self.bytes.len() > MAX_ENTRIES {
            let named = self.largest(|_| 1, |files| count(files as usize, "file"));
            (format!("more than {MAX_ENTRIES} files"), named, "put them in an archive")
        } else if total > limit.mib.saturating_mul(1 << 20) {
            let problem = format!("{}, which is more than {limit}", show_bytes(total));
            (problem, self.largest(|bytes| bytes, show_bytes), "send it once with --attach, or raise --max-size")
        } else {
            return Ok(());
        };
        Err(bad_input(format!(
            "nothing was sent, as {} holds {problem}:{named}\n\
             Leave out what the command does not need, with .gitignore or --exclude. As for the rest, {remedy}",
            self.root.display()
        )))
    }

    /// A line for each of the heaviest things at the top. One that makes up nearly all of its folder stands for that.
    fn largest(&self, weigh: fn(u64) -> u64, show: fn(u64) -> String) -> String {
        let within = |prefix: &str| {
            let mut weights = BTreeMap::<&str, u64>::new();
            for (path, bytes) in self.bytes.iter().filter(|(path, _)| path.starts_with(prefix)) {
                let end = path[prefix.len()..].find('/').map_or(path.len(), |at| prefix.len() + at + 1);
                let weight = weights.entry(&path[..end]).or_default();
                *weight = weight.saturating_add(weigh(*bytes));
            }
            let mut weights = Vec::from_iter(weights);
            weights.sort_by_key(|(_, weight)| Reverse(*weight));
            weights
        };
        let top = within("");
        let least = top.first().map_or(0, |(_, weight)| weight / 100);
        let line = |&(mut path, mut weight): &(&str, u64)| {
            while path.ends_with('/')
                && let Some(&inner) = within(path).first().filter(|(_, inner)| *inner > weight / 10 * 9)
            {
                (path, weight) = inner;
            }
            format!("\n  {:>12}  {}", show(weight), clean(path))
        };
        top.iter().take(MOST_NAMED).filter(|(_, weight)| *weight > least).map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs a script in an empty folder, and says what would be sent of `within`.
    fn chosen(script: &str, within: &str, exclude: &[&str]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let script = format!("put() {{ for f; do mkdir -p \"$(dirname $f)\"; echo > $f; done; }}; {script}");
        assert!(Command::new("sh").args(["-ec", &script]).current_dir(&folder).status()?.success());
        let root = folder.path().join(within).canonicalize()?;
        let rules = Rules { exclude: exclude.iter().map(|it| (*it).to_owned()).collect(), max_size: Size { mib: 100 } };
        Ok(Vec::from_iter(choose(&root, &root.join("out"), &rules)?.entries.into_keys()).join(" "))
    }

    #[test]
    fn what_git_ignores_is_left_out_with_or_without_a_repository() {
        let files = "put a.py a.log data/x src/b.py src/b.log; printf '*.log\\r\\n/data/\\r\\n' > .gitignore";
        for setup in ["true", "git init -q"] {
            assert_eq!(chosen(&format!("{files}; {setup}"), "", &[]).unwrap(), ".gitignore a.py src src/b.py");
        }
        let repository = format!("{files}; git init -q; git add -f src/b.log; put src/c.log data/y.log");
        assert_eq!(chosen(&repository, "src", &[]).unwrap(), "b.log b.py");
        assert_eq!(chosen(&repository, "data", &[]).unwrap(), "x y.log");
        let nested = "git init -q; put lib/a lib/b; cd lib; git init -q; echo a > .git/info/exclude";
        assert_eq!(chosen(nested, "", &[]).unwrap(), "lib lib/b");
    }

    #[test]
    fn environments_outputs_and_what_leads_out_stay_here() {
        let script = "put a env/pyvenv.cfg __pycache__/a out/a spillway-output/a in/w.ckpt tmp/a
            mkdir empty; ln -s a link; ln -s .. up; mkfifo pipe";
        assert_eq!(chosen(script, "", &["*.ckpt", "./tmp/"]).unwrap(), "a empty in link");
    }

    #[test]
    fn a_refusal_names_what_is_large() {
        let script = "put a runs/1/a data/a; truncate -s 9G runs/1/model; truncate -s 1G data/b data/c";
        let refusal = chosen(script, "", &[]).unwrap_err().to_string();
        let lines = Vec::from_iter(refusal.lines().map(str::trim));
        assert!(lines[0].ends_with("more than 100MiB:") && lines[3].contains("--exclude"), "{refusal}");
        assert!(lines[1].ends_with("GB  runs/1/model") && lines[2].ends_with("GB  data/"), "{refusal}");
    }
}
