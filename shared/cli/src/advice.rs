//! Every command that Spillway tells a person to run, in a message, on the page or in its help, must run as typed.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Command, CommandFactory};
use regex_lite::Regex;

/// Why the argument parser refuses what follows `spillway`, if it does.
fn refusal(parser: &Command, line: &str) -> Option<String> {
    let word = Regex::new(r"'[^']*'|\S+").unwrap();
    let words = word.find_iter(line).map(|word| word.as_str());
    let words = words.take_while(|word| !["|", ">", "&", "&&", "#"].contains(word)).map(|word| word.trim_matches('\''));
    let error = parser.clone().try_get_matches_from(["spillway"].into_iter().chain(words)).err()?;
    (error.kind() != ErrorKind::DisplayHelp).then(|| format!("spillway {line}: {error}"))
}

/// The commands between backticks in a source file, outside its comments and tests. What is filled in reads as `1`.
fn advice_in(source: &str) -> Vec<String> {
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code = product.lines().map(str::trim).filter(|line| !line.starts_with("//") && !line.starts_with('*'));
    let code = code.collect::<Vec<_>>().join("\n").replace("\\\n", "");
    let (command, filled) = (Regex::new(r"`spillway ([^`]*?)\\?`").unwrap(), Regex::new(r"\$?\{[^}]*\}").unwrap());
    command.captures_iter(&code).map(|found| filled.replace_all(&found[1], "1").into_owned()).collect()
}

/// A word in capitals would have to be replaced first.
fn fault_of(parser: &Command, advice: &str) -> Option<String> {
    // The verb itself is filled in where a name is unknown, with the kind of thing that it names.
    if let Some(rest) = advice.strip_prefix("1 ") {
        return ["pool", "worker", "task", "tenant"]
            .iter()
            .find_map(|verb| fault_of(parser, &format!("{verb} {rest}")));
    }
    let is_placeholder = |word: &str| word.len() > 1 && word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let placeholder = advice.split(' ').find(|word| is_placeholder(word));
    placeholder.map(|word| format!("spillway {advice}: fill in {word}")).or_else(|| refusal(parser, advice))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let product = paths.filter(|path| path.file_stem().is_some_and(|stem| stem != "tests") && !path.ends_with(file!()));
    let files = product.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|kind| kind == "rs" || kind == "js" || kind == "toml")).collect()
}

#[test]
fn advice_runs_as_typed() {
    let (parser, root) = (crate::Cli::command(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    let files = ["shared", "functions"].iter().flat_map(|folder| sources(&root.join(folder)));
    let advice: Vec<String> = files.flat_map(|path| advice_in(&fs::read_to_string(path).unwrap())).collect();
    assert!(advice.len() > 50, "{advice:?}");
    assert_eq!(Vec::from_iter(advice.iter().filter_map(|advice| fault_of(&parser, advice))).join("\n"), "");
}

#[test]
fn advice_that_would_not_run_is_found() {
    let source = "// `spillway nonsense`\n\"run `spillway pool \\\n resume {pool}`, `spillway pool resume`, \
                  `spillway pool resume POOL` or `spillway usage --sinse 7d`\"";
    let parser = crate::Cli::command();
    let faults = Vec::from_iter(advice_in(source).iter().map(|advice| fault_of(&parser, advice).is_some()));
    assert_eq!(faults, [false, true, true, true]);
}

#[test]
fn the_examples_of_each_verb_run_as_typed() {
    let (parser, example) = (crate::Cli::command(), Regex::new(r"(?m)^  .*?\bspillway ([^)\n]*)").unwrap());
    for verb in parser.get_subcommands() {
        let help = verb.get_after_help().map(ToString::to_string).unwrap_or_default();
        let lines = Vec::from_iter(example.captures_iter(&help).map(|found| found[1].to_owned()));
        assert!(!lines.is_empty(), "{} has no example", verb.get_name());
        lines.iter().for_each(|line| assert_eq!(refusal(&parser, line), None));
    }
}
