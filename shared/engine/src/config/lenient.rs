//! Rewrites the other ways in which people write a setting into the one way that its type reads.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

type Value<'a> = Spanned<DeValue<'a>>;

/// No setting comes near it. The parser limits brackets and dots apart, and together they nest thousands deep.
const MAX_DEPTH: usize = 100;

pub(super) fn rewrite<'a>(root: &mut DeTable<'a>, source: &'a str) -> Result<(), (Range<usize>, String)> {
    if let Some(span) = root.values().find_map(|value| too_deep(value, MAX_DEPTH)) {
        return Err((span, format!("this is nested more than {MAX_DEPTH} deep")));
    }
    for (section, value) in entries(root) {
        let DeValue::Table(table) = value.get_mut() else { continue };
        match section {
            "pending_metric" => settings(table, source)?,
            "tasks" | "pools" => {
                for (_, value) in entries(table) {
                    if let DeValue::Table(table) = value.get_mut() {
                        settings(table, source)?;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn too_deep(value: &Value, room: usize) -> Option<Range<usize>> {
    match value.get_ref() {
        _ if room == 0 => Some(value.span()),
        DeValue::Table(table) => table.values().find_map(|inner| too_deep(inner, room - 1)),
        DeValue::Array(list) => list.iter().find_map(|inner| too_deep(inner, room - 1)),
        _ => None,
    }
}

fn entries<'t, 'a>(table: &'t mut DeTable<'a>) -> impl Iterator<Item = (&'t str, &'t mut Value<'a>)> {
    table.iter_mut().map(|(key, value)| (key.get_ref().as_ref(), value))
}

fn settings<'a>(table: &mut DeTable<'a>, source: &'a str) -> Result<(), (Range<usize>, String)> {
    for (key, value) in entries(table) {
        let span = value.span();
        let text = |text: &str| Spanned::new(span.clone(), DeValue::String(text.to_owned().into()));
        let rewritten = match (key, value.get_mut()) {
            ("needs", DeValue::Table(needs)) => {
                settings(needs, source)?;
                continue;
            }
            ("files", DeValue::Table(table)) => DeValue::Table(undotted(table)),
            ("labels" | "env" | "tags" | "dimensions", DeValue::Table(table)) => {
                *table = undotted(table);
                entries(table).for_each(|(_, value)| as_written(value, source));
                continue;
            }
            ("command" | "health_check" | "submit_args", DeValue::Array(words)) => {
                words.iter_mut().for_each(|word| as_written(word, source));
                continue;
            }
            ("price_per_hour", DeValue::Table(prices)) => DeValue::Table(undotted(prices)),
            (
                "instance_types" | "subnets" | "security_groups" | "policies" | "allowed_images" | "reads"
                | "submit_args",
                DeValue::String(one),
            ) => list([text(one)]),
            ("schedule", one @ DeValue::Table(_)) => list([Spanned::new(span.clone(), one.clone())]),
            ("health_check", DeValue::String(script)) => list(["sh", "-c", script].map(text)),
            ("setup", DeValue::Array(words)) => {
                words.iter_mut().for_each(|word| as_written(word, source));
                DeValue::String(script(words).map_err(|problem| (span.clone(), problem))?.into())
            }
            ("disk_size", DeValue::Integer(gib)) if gib.radix() == 10 => DeValue::String(format!("{gib}GiB").into()),
            _ => continue,
        };
        *value.get_mut() = rewritten;
    }
    Ok(())
}

fn list<'a, const N: usize>(values: [Value<'a>; N]) -> DeValue<'a> {
    DeValue::Array(values.into_iter().collect())
}

/// Where text is wanted, a number or a boolean stands for its spelling: `12.10` is not `12.1`.
fn as_written<'a>(value: &mut Value<'a>, source: &'a str) {
    if matches!(value.get_ref(), DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) | DeValue::Datetime(_)) {
        *value.get_mut() = DeValue::String(source[value.span()].into());
    }
}

/// To TOML, `g5.xlarge = 1.01` is a table inside a table. Here it is one key.
fn undotted<'a>(table: &DeTable<'a>) -> DeTable<'a> {
    let mut flat = DeTable::new();
    for (key, value) in table {
        match value.get_ref() {
            DeValue::Table(inner) => flat.extend(undotted(inner).into_iter().map(|(rest, value)| {
                (Spanned::new(rest.span(), format!("{}.{}", key.get_ref(), rest.get_ref()).into()), value)
            })),
            _ => flat.extend([(key.clone(), value.clone())]),
        }
    }
    flat
}

/// As everywhere in the file, a list is one program and its arguments.
fn script(words: &DeArray) -> Result<String, String> {
    let words: Option<Vec<&str>> = words.iter().map(|word| word.get_ref().as_str()).collect();
    match words.filter(|words| !words.first().is_some_and(|program| is_command_line(program))) {
        Some(words) => {
            Ok(words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" "))
        }
        None => {
            Err("a list is one program and its arguments; write several commands as one script, between ''' and '''"
                .into())
        }
    }
}

/// `python run.py` is a command line. `/opt/my tools/run` may be a program.
pub(super) fn is_command_line(program: &str) -> bool {
    program.split_once(char::is_whitespace).is_some_and(|(first, _)| !first.contains('/'))
}
