//! `spillway run --uv`: a script goes with the folder, builds its environment on the worker, and then runs the command.

use std::fs;
use std::path::Path;

use anyhow::Result;
use spillway_engine::basics::text::digest;
use spillway_files::{Attachment, Meter, Tree};

use crate::support::exit::bad_input;
use crate::support::files::read_config;
use crate::verbs::trials::attach::Attachments;

const SCRIPT: &str = "spillway-uv.sh";
const LOCK: &str = "uv.lock";
const PROJECT: &str = "pyproject.toml";
const REQUIREMENTS: &str = "requirements.txt";

/// The file that declares the environment, of those that are sent. `text` reads one.
fn source(text: impl Fn(&str) -> Option<String>) -> Result<&'static str, String> {
    let settings = text(PROJECT).map(|text| text.parse::<toml::Table>()).transpose();
    let settings = settings.map_err(|error| format!("{PROJECT} is not TOML: {}", error.message()))?.unwrap_or_default();
    let project = settings.get("project");
    let has_dependencies = project.is_some_and(|it| it.get("dependencies").or(it.get("dynamic")).is_some());
    match (text(LOCK), text(REQUIREMENTS)) {
        (Some(_), _) if !settings.is_empty() => Ok(LOCK),
        (Some(_), None) => Err(format!("{LOCK} is of no use without its {PROJECT}")),
        (_, Some(_)) if !has_dependencies => Ok(REQUIREMENTS),
        _ if project.is_some() => Ok(PROJECT),
        _ => Err(format!("no {REQUIREMENTS} is sent from this folder, and no {PROJECT} that has a [project] table")),
    }
}

/// What to say of a Python command that could not import a module.
pub fn advice(root: &Path) -> Option<String> {
    let source = source(|name| read_config(&root.join(name)).ok()).ok()?;
    Some(format!("with --uv, it would run in the environment of {source}"))
}

/// Attaches the script, and returns the words that go before the command.
pub async fn attach(root: &Path, tree: &Tree, spool: &Path, attachments: &mut Attachments) -> Result<Vec<String>> {
    let bytes = |name: &str| fs::read(root.join(name)).ok().filter(|_| tree.entries.contains_key(name));
    let text = |name: &str| Some(String::from_utf8_lossy(&bytes(name)?).into_owned());
    let source = source(text).map_err(|cause| bad_input(format!("--uv: {cause}")))?;
    let deciding = [LOCK, PROJECT, REQUIREMENTS, ".python-version", "uv.toml"].map(text);
    let name = format!("env-{}", &digest(format!("{deciding:?}"))[..12]);

    fs::write(spool.join(SCRIPT), include_str!("uv.sh"))?;
    attachments.add_local(SCRIPT.to_owned(), Attachment::read(&spool.join(SCRIPT), &Meter::default()).await?)?;
    Ok(vec!["sh".to_owned(), format!("../{SCRIPT}"), source.to_owned(), name])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_that_names_the_dependencies_declares_the_environment() {
        let (full, bare, tools) = ("[project]\ndependencies = []", "\u{feff}[project]\r\nname = 'a'", "[tool.ruff]");
        for (project, others, expected) in [
            (Some(full), &[LOCK, REQUIREMENTS][..], Ok(LOCK)),
            (Some(full), &[REQUIREMENTS], Ok(PROJECT)),
            (Some(bare), &[REQUIREMENTS], Ok(REQUIREMENTS)),
            (Some(bare), &[], Ok(PROJECT)),
            (Some(tools), &[REQUIREMENTS], Ok(REQUIREMENTS)),
            (Some(tools), &[], Err("[project] table")),
            (Some("[project"), &[], Err("is not TOML")),
            (None, &[LOCK], Err("without its pyproject.toml")),
        ] {
            let text = |name: &str| if name == PROJECT { project } else { others.contains(&name).then_some("") };
            match (source(|name| text(name).map(str::to_owned)), expected) {
                (Err(cause), Err(words)) => assert!(cause.contains(words), "{cause}"),
                (found, expected) => assert_eq!(found, expected.map_err(str::to_owned)),
            }
        }
    }
}
