//! The figures of `docs/figures.md`: the adaptive policy against the best fixed idle timeout, and the replay's speed.
//!
//! `make bench-policy TRACES=...` runs it.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use spillway_engine::basics::time::MINUTE;
use spillway_replay::trace::{Job, Trace};
use spillway_replay::{Comparison, Options, Scenario, replay};

const WAIT_COSTS: [f64; 3] = [0.25, 1.0, 4.0];

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> Outcome {
    let (files, figures): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|arg| Path::new(arg).is_file());
    let mut traces = Vec::new();
    for file in files {
        let name = Path::new(&file).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        traces.push((name, Trace::read(&std::fs::read(&file)?)?));
    }
    for figure in figures.iter().filter(|figure| *figure != "--bench") {
        match figure.as_str() {
            "waste" => waste(&traces)?,
            "halves" => waste(&traces.iter().flat_map(halves).collect::<Vec<_>>())?,
            "notices" => notices(&traces)?,
            "speed" => traces.iter().try_for_each(|(name, trace)| speed(name, trace, 1))?,
            "tenfold" => traces.iter().try_for_each(|(name, trace)| speed(name, trace, 10))?,
            other => return Err(format!("{other} is no file, nor one of: waste halves notices speed tenfold").into()),
        }
    }
    Ok(())
}

/// Spillway's waste, that as a part of the best fixed timeout's, and Spillway's mean wait.
fn compare(trace: &Trace, options: Options) -> Outcome<(f64, f64, f64)> {
    let comparison = Comparison::of(trace, &Scenario::new(trace, options)?, &|| ())?;
    let ours = &comparison.ours().score;
    Ok((ours.waste_s, ours.waste_s / comparison.hindsight().score.waste_s, ours.mean_wait_s))
}

fn waste(traces: &[(String, Trace)]) -> Outcome {
    println!("waste in seconds per trial, and against the best fixed timeout, at a wait_cost of {WAIT_COSTS:?}");
    let mut ratios = Vec::new();
    for (name, trace) in traces {
        print!("{name:24}");
        for wait_cost in WAIT_COSTS {
            let (waste, ratio, _) = compare(trace, Options { wait_cost: Some(wait_cost), ..Options::default() })?;
            print!("{waste:8.0} {ratio:.3}");
            ratios.push(ratio);
        }
        println!();
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!("geometric mean {mean:.3}, worst {:.3}", ratios.into_iter().fold(0.0, f64::max));
    Ok(())
}

/// Each half starts with no history.
fn halves((name, trace): &(String, Trace)) -> [(String, Trace); 2] {
    let (first, second) = trace.jobs.split_at(trace.jobs.len() / 2);
    [("first", first), ("second", second)].map(|(half, jobs)| {
        let jobs = jobs.iter().map(|job| Job { submit: job.submit - jobs[0].submit, ..job.clone() }).collect();
        (format!("{name}, {half} half"), Trace { jobs, ..trace.clone() })
    })
}

fn notices(traces: &[(String, Trace)]) -> Outcome {
    println!("with notices 5 minutes ahead and a tenth as many false ones, at a wait_cost of 4");
    for (name, trace) in traces {
        let options =
            Options { wait_cost: Some(4.0), notice: Some(MINUTE * 5), false_notices: 0.1, ..Options::default() };
        let (waste, ratio, wait) = compare(trace, options)?;
        println!("{name:24}{waste:8.0} {ratio:.3}   mean wait {wait:.1} s");
    }
    Ok(())
}

/// The trace is played `times` over, end to end.
fn speed(name: &str, trace: &Trace, times: u32) -> Outcome {
    let again =
        |round| trace.jobs.iter().map(move |job| Job { submit: job.submit + trace.span() * round, ..job.clone() });
    let trace = Trace { jobs: (0..times).flat_map(again).collect(), ..trace.clone() };
    let started = Instant::now();
    let passes = replay(&trace, &Scenario::new(&trace, Options::default())?, &|| ())?.passes;
    println!("{name:24}{:8} jobs {passes:9} passes {:8.1} s", trace.jobs.len(), started.elapsed().as_secs_f64());
    Ok(())
}
