//! Figures from the local stack. Name those wanted, as the Makefile lists them.

mod agent;
mod burst;
mod cluster;
mod cost;
mod files;
mod functions;
mod latency;
mod measure;
mod mix;
mod peers;
mod reads;
mod run;

use procfs::{Current, LoadAverage};

fn main() {
    for figure in std::env::args().skip(1).filter(|argument| !argument.starts_with('-')) {
        let (name, count) = figure.split_once('=').map_or((&*figure, None), |(name, n)| (name, n.parse().ok()));
        println!("\n## {name} (load average before: {:.2})\n", LoadAverage::current().unwrap().one);
        match name {
            "latency" => latency::run(count.unwrap_or(40)),
            "run" => run::run(count.unwrap_or(40)),
            "burst" => burst::run(count.unwrap_or(10_000)),
            "mix" => mix::run(count.unwrap_or(40)),
            "peers" => peers::run(count.unwrap_or(2000), ""),
            "noops" => peers::run(count.unwrap_or(2000), "Spillway"),
            "reads" => reads::run(count.unwrap_or(20_000)),
            "cluster" => cluster::run(count.unwrap_or(200)),
            "cost" => cost::run(count.unwrap_or(1000)),
            "files" => files::speed(count.unwrap_or(100)),
            "files-memory" => files::memory(count.unwrap_or(10_000)),
            "functions" => functions::run(count.unwrap_or(1000)),
            "agent" => agent::run(count.unwrap_or(40)),
            "resident" => agent::resident(count.unwrap_or(20)),
            _ => panic!("{name} is not a figure; the Makefile lists them, and each takes =COUNT"),
        }
    }
}
