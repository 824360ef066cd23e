//! A comparison as people read it: a table for the terminal, and one self-contained page.

mod chart;
mod page;
mod sweep;

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use spillway_engine::basics::text::count;
use spillway_engine::basics::time::show;

pub use self::page::page;
pub use self::sweep::Sweep;
use super::{Comparison, Score};

const HEADINGS: [&str; 7] = ["cost", "of it idle", "median wait", "mean wait", "p95 wait", "peak machines", "waste"];

fn cells(score: &Score) -> [String; 7] {
    [
        dollars(score.cost_dollars),
        dollars(score.idle_cost_dollars),
        minutes(score.median_wait_s),
        minutes(score.mean_wait_s),
        minutes(score.p95_wait_s),
        score.peak_machines.to_string(),
        format!("{:.0} s", score.waste_s),
    ]
}

fn minutes(seconds: f64) -> String {
    format!("{:.1} min", seconds / 60.0)
}

fn dollars(amount: f64) -> String {
    let plain = format!("{:.2}", amount.abs());
    let mut grouped = plain.clone();
    (1..plain.len() - 3).rev().skip(2).step_by(3).for_each(|at| grouped.insert(at, ','));
    format!("${grouped}")
}

impl Comparison {
    fn setting(&self) -> String {
        let [span, boot] = [self.span_s, self.boot_s].map(|seconds| show(Duration::from_secs_f64(seconds)));
        format!("{} over {span}, with a boot of {boot} and a wait_cost of {}.", count(self.jobs, "job"), self.wait_cost)
    }

    fn verdict(&self) -> String {
        let (ours, best) = (&self.ours().score, &self.hindsight().score);
        let side = |difference: f64| if difference <= 0.0 { "less" } else { "more" };
        let (cost, wait) = (ours.cost_dollars - best.cost_dollars, ours.mean_wait_s - best.mean_wait_s);
        let waste = (ours.waste_s - best.waste_s) / best.waste_s.max(1.0);
        format!(
            "Against the best fixed idle timeout, Spillway costs {} {}, waits {} {} on average, and wastes {:.0}% {}.",
            dollars(cost),
            side(cost),
            if wait.abs() < 60.0 { format!("{:.0} s", wait.abs()) } else { minutes(wait.abs()) },
            side(wait),
            waste.abs() * 100.0,
            side(waste),
        )
    }

    pub fn table(&self) -> String {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header([""].into_iter().chain(HEADINGS).collect::<Vec<_>>());
        table.add_rows(self.rules.iter().map(|rule| [&[rule.name.clone()][..], &cells(&rule.score)].concat()));
        for column in table.column_iter_mut() {
            let alignment = if column.index == 0 { CellAlignment::Left } else { CellAlignment::Right };
            column.set_padding((0, 2)).set_cell_alignment(alignment);
        }
        let text = format!("{}\n\n{}\n\n{}\n{WASTE}\n{PEERS}\n", self.setting(), table.trim_fmt(), self.verdict());
        text + &self.notes.iter().map(|note| format!("Note: {note}.\n")).collect::<String>()
    }
}

const WASTE: &str = "Waste is, per job, the billed seconds that ran nothing plus wait_cost times the seconds waited.";
const PEERS: &str = "The other rules are models of what those systems document, not their code.";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_are_grouped_by_thousands() {
        let shown = [0.5, 999.994, 999.996, -1_234_567.0].map(dollars);
        assert_eq!(shown, ["$0.50", "$999.99", "$1,000.00", "$1,234,567.00"]);
    }
}
