//! The flags that make many trials of one, or tie it to others. Any verb that submits can take them.

mod grid;
mod numbering;
mod rows;
mod table;
mod value;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use spillway_engine::basics::text::{count, quote};
use spillway_engine::message::{MAX_ARRAY, Message};

use self::grid::Axis;
use self::numbering::Numbering;
use self::rows::{MAX_ROWS, Rows};
use super::lines::{self, Defaults};
use super::object::Object;
use super::outgoing::{Outgoing, refusal};
use super::parents;
use super::pieces::OnLine;
use crate::support::deployment::Deployment;
use crate::support::exit::bad_input;
use crate::support::{files, output};

/// The rows are held in memory.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// Of rows that are each an array.
const MAX_TRIALS: usize = 1_000_000;

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Sweeps and pipelines")]
pub struct SweepFlags {
    /// A trial for each row of a CSV or JSON Lines file, with the row as its input
    #[arg(long, value_name = "FILE")]
    each: Option<PathBuf>,
    /// A trial for each value; repeat it for every combination of several
    #[arg(long, value_name = "NAME=VALUES", value_parser = Axis::parse)]
    grid: Vec<Axis>,
    /// Columns of --each, or names of --grid, whose values are text even where they look like numbers
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    text: Vec<String>,
    /// This many trials, ID[0] and on, each with its SPILLWAY_INDEX
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_ARRAY)))]
    array: Option<u32>,
    /// Start once this trial, array or batch has succeeded; may be repeated
    #[arg(long, value_name = "ID", value_parser = super::id)]
    after: Vec<String>,
    /// Start once it has ended, however; may be repeated
    #[arg(long, value_name = "ID", value_parser = super::id)]
    after_any: Vec<String>,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Debug, Default, clap::Args)]
pub struct LimitFlags {
    /// At most this many trials of the batch run at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub max_running: Option<u32>,
    /// Hold the batch once this many of its trials have failed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub max_failures: Option<u32>,
}

/// The inputs of a batch: each row, with each point of the grid, over what `--input` gives.
pub struct Sweep {
    base: Object,
    file: Option<PathBuf>,
    rows: Vec<OnLine<Object>>,
    axes: Vec<(String, Vec<Box<RawValue>>)>,
    points: usize,
    array: usize,
}

impl SweepFlags {
    pub fn has_rows(&self) -> bool {
        self.each.is_some() || !self.grid.is_empty()
    }

    /// Adds the fields that every submit gets. Where they name a batch, they get its trials.
    pub async fn complete(&self, defaults: &mut Defaults, deployment: &Deployment) -> Result<()> {
        let LimitFlags { max_running, max_failures } = self.limits;
        for (key, number) in [("array", self.array), ("max_running", max_running), ("max_failures", max_failures)] {
            defaults.extend(number.map(|number| to_raw_value(&number)).transpose()?.map(|json| (key, json)));
        }
        for (key, names) in [("after", &self.after), ("after_any", &self.after_any)] {
            if !names.is_empty() {
                defaults.insert(key, to_raw_value(&parents::ids(deployment, names).await?)?);
            }
        }
        Ok(())
    }

    /// Reads and checks the rows and the grid, if there are any. It needs no deployment.
    pub fn sweep(&self, input: Option<&RawValue>) -> Result<Option<Sweep>> {
        if !self.has_rows() {
            return if self.text.is_empty() { Ok(None) } else { Err(bad_input("--text needs --each or --grid")) };
        }
        let base = input.map(|input| Object::parse(input.get())).transpose();
        let base = base.map_err(|_| bad_input("--input must be a JSON object, for --each and --grid to add to it"))?;
        let values =
            |axis: &Axis| Ok((axis.name.clone(), axis.values(self.text.contains(&axis.name)).map_err(bad_input)?));
        let axes: Vec<(String, Vec<_>)> = self.grid.iter().map(values).collect::<Result<_>>()?;
        let points = axes.iter().fold(1, |points: usize, (_, values)| points.saturating_mul(values.len()));
        let (base, array) = (base.unwrap_or_default(), self.array.unwrap_or(1) as usize);
        let mut sweep =
            Sweep { base, file: self.each.clone(), rows: vec![(1, Object::default())], axes, points, array };
        if let Some(path) = &self.each {
            sweep.rows = self.read(path, &sweep.base)?;
        }
        sweep.check(&self.text).map_err(bad_input)?;
        Ok(Some(sweep))
    }

    fn read(&self, path: &Path, base: &Object) -> Result<Vec<OnLine<Object>>> {
        let mut bytes = Vec::new();
        files::open(path, MAX_FILE_BYTES)?.read_to_end(&mut bytes).map_err(|error| files::unreadable(path, error))?;
        let is_json =
            match path.extension().map(|suffix| suffix.to_ascii_lowercase()).as_ref().and_then(|it| it.to_str()) {
                Some("json" | "jsonl" | "ndjson") => true,
                Some("csv" | "tsv") => bytes.trim_ascii_start().starts_with(b"{\""),
                _ => matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[')),
            };
        let Rows { rows, problems, notes } =
            if is_json { Rows::of_json(&bytes) } else { table::read(&bytes, &self.text, base) };
        if !problems.is_empty() {
            return Err(refusal(Some(path), problems));
        } else if rows.is_empty() {
            let advice = if is_json { "" } else { "; its first line names the columns" };
            return Err(bad_input(format!("{} has no rows{advice}", files::name_of(path))));
        }
        notes.iter().for_each(|note| output::note(format!("{}: {note}", files::name_of(path))));
        Ok(rows)
    }
}

impl Sweep {
    fn check(&self, as_text: &[String]) -> Result<(), String> {
        let is_column = |name: &str| self.rows.iter().any(|(_, row)| row.has(name));
        let axes = |name: &str| self.axes.iter().filter(|(own, _)| own == name).count();
        if let Some((name, _)) = self.axes.iter().find(|(name, _)| axes(name) > 1 || is_column(name)) {
            let other = if axes(name) > 1 { "another --grid" } else { "a column of --each" };
            return Err(format!("--grid and {other} both give {}", quote(name)));
        }
        if let Some(name) = as_text.iter().find(|name| axes(name) == 0 && !is_column(name)) {
            return Err(format!("--text names {}, which is no column and no name of --grid", quote(name)));
        }
        let inputs = self.rows.len().saturating_mul(self.points);
        let factors = self.file.iter().map(|_| self.rows.len()).chain(self.axes.iter().map(|(_, values)| values.len()));
        let factors = Vec::from_iter(factors.map(|factor| factor.to_string())).join(" × ");
        match inputs.saturating_mul(self.array) {
            _ if inputs > MAX_ROWS => {
                Err(format!("{factors} inputs are more than the limit of {MAX_ROWS}; split the sweep"))
            }
            ..=MAX_TRIALS => Ok(()),
            _ => Err(format!("{factors} arrays of {} are more than the limit of {MAX_TRIALS} trials", self.array)),
        }
    }

    /// The grid's last name changes fastest.
    fn inputs(&self) -> impl Iterator<Item = OnLine<Object>> {
        let input = |row: &Object, point: usize| {
            let mut input =
                Object(self.base.0.iter().filter(|(key, _)| !row.has(key)).chain(&row.0).cloned().collect());
            let mut stride = self.points;
            for (name, values) in &self.axes {
                stride /= values.len();
                input.set(name, &values[point / stride % values.len()]);
            }
            input
        };
        self.rows.iter().flat_map(move |(line, row)| (0..self.points).map(move |point| (*line, input(row, point))))
    }

    /// Adds a submit for each input, and returns their batch. It and their ids are named by `id` and `batch` of the
    /// defaults, either of which stands in for the other. `finish` adds what the defaults cannot say.
    pub async fn add_to(
        &self,
        outgoing: &mut Outgoing,
        mut defaults: Defaults,
        mut finish: impl FnMut(Message) -> Message,
        deployment: &Deployment,
    ) -> Result<String> {
        let name = |key| defaults.get(key).and_then(|json| serde_json::from_str::<String>(json.get()).ok());
        let batch = name("batch").or(name("id")).unwrap_or_else(|| lines::new_id("b"));
        let mut numbering = Numbering::read(deployment, &name("id").unwrap_or(batch.clone()), &batch).await?;
        defaults.insert("batch", to_raw_value(&json!(batch))?);
        defaults.remove("id");
        for (line, input) in self.inputs() {
            defaults.insert("input", RawValue::from_string(input.text())?);
            let mut message = lines::message("{}", &defaults).map(&mut finish);
            if let Ok(Message::Submit(submit)) = &mut message {
                numbering.name(submit);
            }
            outgoing.add(line, message)?;
            if outgoing.is_hopeless() {
                break;
            }
        }
        Ok(batch)
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Such as `3 trials`, or `3 arrays of 10`.
    pub fn describe(&self, submits: usize) -> String {
        if self.array == 1 { count(submits, "trial") } else { format!("{} of {}", count(submits, "array"), self.array) }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Verb {
        #[command(flatten)]
        flags: SweepFlags,
    }

    /// `FILE` stands for a file that holds `file`.
    fn inputs(line: &str, file: &str, input: Option<&str>) -> Result<String> {
        let saved = tempfile::NamedTempFile::new()?;
        std::fs::write(&saved, file)?;
        let line = format!("verb {}", line.replace("FILE", &saved.path().to_string_lossy()));
        let input = input.map(|input| RawValue::from_string(input.into()).unwrap());
        let sweep = Verb::try_parse_from(line.split(' '))?.flags.sweep(input.as_deref())?.unwrap();
        Ok(sweep.inputs().map(|(_, input)| input.text()).collect())
    }

    #[test]
    fn rows_and_the_grid_combine_over_the_input() {
        let grid = inputs("--grid a=1,2 --grid b=3.10,4 --text b", "", Some(r#"{"a":0,"z":1.50}"#)).unwrap();
        let point = |a, b| format!(r#"{{"a":{a},"z":1.50,"b":"{b}"}}"#);
        assert_eq!(grid, [point(1, "3.10"), point(1, "4"), point(2, "3.10"), point(2, "4")].concat());
        for file in ["x,y\n1,\n2,5\n", "{\"x\":1}\n{\"x\":2,\"y\":5}", "[{\"x\":1}, {\"x\":2,\"y\":5}]"] {
            let found = inputs("--each FILE --grid s=7", file, Some(r#"{"y":9}"#)).unwrap();
            assert_eq!(found, r#"{"y":9,"x":1,"s":7}{"x":2,"y":5,"s":7}"#);
        }
    }

    #[test]
    fn what_is_unclear_or_too_large_is_refused() {
        let tens = |axes| Vec::from_iter((0..axes).map(|n| format!("--grid a{n}=0,1,2,3,4,5,6,7,8,9"))).join(" ");
        for (line, file, input, cause) in [
            ("--grid a=1 --grid a=2", "", None, "another --grid"),
            ("--each FILE --grid a=2", "a\n1", None, "a column"),
            ("--each FILE --text b", "a\n1", None, "no column"),
            ("--each FILE", "a,b\n", None, "no rows"),
            ("--each FILE", "{}\n7\n{", None, "line 2: invalid type: integer `7`, expected an object"),
            ("--each FILE", "{\"a\":NaN}", None, "line 1: it is not JSON from \"NaN}\" on"),
            ("--grid a=1", "", Some("[1]"), "must be a JSON object"),
            (&tens(30), "", None, "limit of 100000;"),
            (&format!("{} --each FILE", tens(5)), "x\n1\n2", None, "2 × 10 × 10 × 10 × 10 × 10 inputs"),
            (&format!("{} --array 11", tens(5)), "", None, "limit of 1000000 trials"),
        ] {
            let error = inputs(line, file, input).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
