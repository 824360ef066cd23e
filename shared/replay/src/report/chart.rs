//! Two kinds of SVG chart. Colours come from the page's style sheet, by class.

use maud::{Markup, html};

const MARGIN_LEFT: f64 = 64.0;
const MARGIN_RIGHT: f64 = 20.0;
const MARGIN_TOP: f64 = 28.0;
const MARGIN_BOTTOM: f64 = 44.0;

pub struct Axis {
    pub title: String,
    pub low: f64,
    pub high: f64,
}

impl Axis {
    /// From a little below the lowest value, but not below zero, to a little above the highest.
    fn around(title: &str, values: impl Iterator<Item = f64>) -> Axis {
        let (low, high) = values.fold((f64::MAX, 0.0f64), |(low, high), value| (low.min(value), high.max(value)));
        let margin = ((high - low) * 0.12).max(high * 0.002).max(0.01);
        Axis { title: title.to_owned(), low: (low - margin).max(0.0), high: high + margin }
    }

    fn part(&self, value: f64) -> f64 {
        (value - self.low) / (self.high - self.low)
    }

    /// Round values, each with its label.
    fn ticks(&self, most: f64) -> impl Iterator<Item = (f64, String)> {
        let least = (self.high - self.low) / most;
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|times| times * power).into_iter().find(|step| *step >= least);
        let step = step.unwrap_or(10.0 * power);
        let decimals = (-step.log10()).ceil().max(0.0) as usize;
        let numbers = (self.low / step).ceil() as i64..=(self.high / step).floor() as i64;
        numbers.map(move |number| (number as f64 * step, format!("{:.decimals$}", number as f64 * step)))
    }
}

struct Frame {
    width: f64,
    height: f64,
    across: Axis,
    up: Axis,
}

impl Frame {
    fn x(&self, value: f64) -> f64 {
        MARGIN_LEFT + self.across.part(value) * (self.width - MARGIN_LEFT - MARGIN_RIGHT)
    }

    fn y(&self, value: f64) -> f64 {
        self.height - MARGIN_BOTTOM - self.up.part(value) * (self.height - MARGIN_TOP - MARGIN_BOTTOM)
    }

    fn points(&self, points: impl Iterator<Item = (f64, f64)>) -> String {
        points.map(|(x, y)| format!("{:.1},{:.1} ", self.x(x), self.y(y))).collect()
    }

    fn draw(&self, description: &str, marks: Markup) -> Markup {
        let Frame { width, height, across, up } = self;
        let (right, bottom) = (width - MARGIN_RIGHT, height - MARGIN_BOTTOM);
        html! {
            svg viewBox={ "0 0 " (width) " " (height) } role="img" aria-label=(description) {
                @for (value, label) in up.ticks(6.0) {
                    @let y = tenths(self.y(value));
                    path.grid d={ "M" (MARGIN_LEFT) " " (y) "H" (right) } {}
                    text x=(MARGIN_LEFT - 8.0) y=(y) dy="4" text-anchor="end" { (label) }
                }
                @for (value, label) in across.ticks(width / 64.0) {
                    @let x = tenths(self.x(value));
                    path.axis d={ "M" (x) " " (bottom) "v4" } {}
                    text x=(x) y=(bottom) dy="18" text-anchor="middle" { (label) }
                }
                path.axis d={ "M" (MARGIN_LEFT) " " (bottom) "H" (right) } {}
                text x=((MARGIN_LEFT + right) / 2.0) y=(height) dy="-6" text-anchor="middle" { (across.title) }
                text x="0" y="14" { (up.title) }
                (marks)
            }
        }
    }
}

fn tenths(pixels: f64) -> String {
    format!("{pixels:.1}")
}

/// Each series is a class and its values at even steps across. The first is filled.
pub fn over_time(description: &str, across: Axis, unit: &str, series: &[(&str, Vec<f64>)]) -> Markup {
    let high = series.iter().flat_map(|(_, values)| values).copied().fold(5.0, f64::max) * 1.05;
    let frame = Frame { width: 960.0, height: 280.0, across, up: Axis { title: unit.to_owned(), low: 0.0, high } };
    let Axis { low, high, .. } = frame.across;
    let line = |values: &[f64]| {
        let at = |index: usize| low + (high - low) * (index as f64 + 0.5) / values.len() as f64;
        frame.points(values.iter().enumerate().map(|(index, value)| (at(index), *value)))
    };
    let floor = frame.points([(high, 0.0), (low, 0.0)].into_iter());
    let marks = html! {
        @for (position, (class, values)) in series.iter().enumerate() {
            @if position == 0 {
                polygon class=(class) points={ (line(values)) (floor) } {}
            } @else {
                polyline class=(class) points=(line(values)) {}
            }
        }
    };
    frame.draw(description, marks)
}

pub struct Point {
    pub label: String,
    pub wait_minutes: f64,
    pub dollars: f64,
    /// Shown when the pointer rests on it.
    pub detail: String,
}

/// Cost against wait. The points of `curve` are joined, and `others` stand alone.
pub fn trade_off(description: &str, curve: &[Point], others: &[Point]) -> Markup {
    let all = || curve.iter().chain(others);
    let across = Axis::around("mean wait, minutes", all().map(|point| point.wait_minutes));
    let up = Axis::around("cost, dollars", all().map(|point| point.dollars));
    let frame = Frame { width: 470.0, height: 340.0, across, up };
    let line = frame.points(curve.iter().map(|point| (point.wait_minutes, point.dollars)));
    let centre = |point: &Point| (frame.x(point.wait_minutes), frame.y(point.dollars));
    let mut taken: Vec<Area> = all().map(centre).map(|(x, y)| Area { x: x - 4.0, y: y + 4.0, width: 8.0 }).collect();
    // A label goes on the first side where it covers nothing. If there is none, the pointer still shows it.
    let mut place_label = |point: &Point| {
        let ((x, y), width) = (centre(point), 6.4 * point.label.chars().count() as f64);
        let sides = [-6.0, 15.0, -19.0, 4.0].into_iter().flat_map(|down| [(7.0, down), (-7.0 - width, down)]);
        let mut places = sides.map(|(right, down)| Area { x: x + right, y: y + down, width });
        let is_inside =
            |area: &Area| area.x > MARGIN_LEFT && area.x + width < frame.width && area.y < frame.y(frame.up.low);
        let area = places.find(|area| is_inside(area) && !taken.iter().any(|other| other.overlaps(area)))?;
        taken.push(area);
        Some(area)
    };
    let marks = html! {
        polyline.ours points=(line) {}
        @for (index, point) in all().enumerate() {
            @let class = if index < curve.len() { "ours" } else { "theirs" };
            @let (x, y) = centre(point);
            circle class=(class) cx=(tenths(x)) cy=(tenths(y)) r="4" { title { (point.detail) } }
            @if let Some(area) = place_label(point) {
                text class=(class) x=(tenths(area.x)) y=(tenths(area.y)) { (point.label) }
            }
        }
    };
    frame.draw(description, marks)
}

/// One line high, with its lower left corner at `x`, `y`.
#[derive(Clone, Copy)]
struct Area {
    x: f64,
    y: f64,
    width: f64,
}

impl Area {
    fn overlaps(&self, other: &Area) -> bool {
        self.x < other.x + other.width && other.x < self.x + self.width && (self.y - other.y).abs() < 12.0
    }
}
