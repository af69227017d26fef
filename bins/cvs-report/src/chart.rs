//! The geometry of a chart against message size, time or step. The template turns it into SVG.

use cvs_model::size;
use cvs_model::text::{figure, in_full};
use itertools::Itertools;
use serde_json::{Value, json};

/// The plot's edges in the drawing, which is 300 pixels high. Across, places are in percent.
const TOP: f64 = 30.0;
const BOTTOM: f64 = 260.0;
/// In percent, to each side of the size that a limit is for.
const LIMIT_REACH: f64 = 2.0;
const MOST_SIZE_LABELS: usize = 9;
/// The last is grey, and is shared by all further lines.
pub const HUES: usize = 8;

pub struct Quantity<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub is_logarithmic: bool,
}

pub struct Line {
    pub label: String,
    pub hue: usize,
    /// The others are dashed.
    pub is_judged: bool,
    /// By rising size.
    pub points: Vec<(u64, f64)>,
}

/// The size, unless it holds throughout; the value; and the name of the check.
pub type Limit<'a> = (Option<u64>, f64, &'a str);

fn extent(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    values.minmax().into_option()
}

/// Round values from under the least to over the most.
fn ticks(least: f64, most: f64, is_logarithmic: bool) -> Vec<f64> {
    if is_logarithmic {
        let (first, last) = (least.log10().floor() as i32, most.log10().floor() as i32 + 1);
        return (first..=last).map(|power| 10f64.powi(power)).collect();
    }
    let rough = if most > 0.0 { most } else { 0.01 } / 5.0;
    let decade = 10f64.powf(rough.log10().floor());
    let step = decade * [1.0, 2.0, 5.0].into_iter().find(|times| times * decade >= rough).unwrap_or(10.0);
    (0..=(most / step) as u32 + 1).map(|index| f64::from(index) * step).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Bytes,
    Seconds,
    Steps,
}

impl Axis {
    fn place(self, at: u64) -> f64 {
        if self == Axis::Bytes { (at.max(1) as f64).log2() } else { at as f64 }
    }

    fn text(self, at: u64) -> String {
        match self {
            Axis::Bytes => size::format(at),
            Axis::Seconds => format!("{}:{:02}:{:02}", at / 3600, at / 60 % 60, at % 60),
            Axis::Steps => at.to_string(),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Axis::Bytes => "Message size (bytes)",
            Axis::Seconds => "Time",
            Axis::Steps => "Step",
        }
    }

    fn labelled(self, first: f64, last: f64) -> Vec<u64> {
        let step = match self {
            Axis::Steps => (ticks(0.0, last - first, false)[1] as u64).max(1),
            Axis::Seconds => {
                let round =
                    [1, 5, 15, 60, 300, 900, 3600].into_iter().find(|&step| last / (step as f64) < 7.0);
                round.unwrap_or(last as u64 / 3600 / 6 * 3600 + 3600)
            }
            Axis::Bytes => {
                let powers = first as u32..=(last as u32).min(63);
                let step = powers.clone().count().div_ceil(MOST_SIZE_LABELS).max(1);
                return powers.rev().step_by(step).map(|power| 1 << power).collect();
            }
        };
        ((first as u64).next_multiple_of(step)..=last as u64).step_by(step as usize).collect()
    }
}

/// `None` where there is nothing to draw.
pub fn of(quantity: &Quantity, axis: Axis, lines: &[Line], mut limits: Vec<Limit>) -> Option<Value> {
    let is_drawable = |value: f64| value > 0.0 || !quantity.is_logarithmic;
    let points =
        |line: &Line| Vec::from_iter(line.points.iter().copied().filter(|point| is_drawable(point.1)));
    limits.retain(|limit| is_drawable(limit.1));
    limits.sort_by(|a, b| (a.0, a.2).cmp(&(b.0, b.2)).then(a.1.total_cmp(&b.1)));
    limits.dedup();

    let all = Vec::from_iter(lines.iter().flat_map(points));
    let places = all.iter().map(|point| point.0).chain(limits.iter().filter_map(|limit| limit.0));
    let (first, last) = extent(places.map(|at| axis.place(at)))?;
    let (first, last) = (first.floor(), last.ceil());
    let (first, last) = if first < last { (first, last) } else { ((first - 1.0).max(0.0), last + 1.0) };
    let (least, most) = extent(all.iter().map(|point| point.1).chain(limits.iter().map(|limit| limit.1)))?;
    let ticks = ticks(least, most, quantity.is_logarithmic);
    let scale = |value: f64| if quantity.is_logarithmic { value.log10() } else { value };
    let (floor, ceiling) = (scale(ticks[0]), scale(ticks[ticks.len() - 1]));
    let tenths = |position: f64| (position * 10.0).round() / 10.0;
    let x = |size: u64| tenths(100.0 * (axis.place(size) - first) / (last - first));
    let y = |value: f64| tenths(BOTTOM - (BOTTOM - TOP) * (scale(value) - floor) / (ceiling - floor));
    let mark = |size, value| json!({"x": x(size), "y": y(value), "text": format!("{} {} at {}", figure(value), quantity.unit, axis.text(size))});

    let line = |line: &Line| {
        let marks = Vec::from_iter(points(line).into_iter().map(|(size, value)| mark(size, value)));
        json!({"label": line.label, "hue": line.hue.min(HUES - 1), "is_judged": line.is_judged, "marks": marks})
    };
    let limit = |&(size, value, name): &Limit| {
        let [from, to] = size.map_or([0.0, 100.0], |size| [x(size) - LIMIT_REACH, x(size) + LIMIT_REACH]);
        let at = size.map(|size| format!(" at {}", axis.text(size))).unwrap_or_default();
        let text = format!("{} {}{at}", in_full(value), quantity.unit);
        json!({"name": name, "from": tenths(from), "to": tenths(to), "y": y(value), "text": text})
    };
    Some(json!({
        "title": format!("{} ({})", quantity.name, quantity.unit).trim_end_matches(" ()"),
        "axis": axis.name(),
        "edges": {"top": TOP, "bottom": BOTTOM},
        "x_ticks": Vec::from_iter(axis.labelled(first, last).into_iter().map(|at| json!({"at": x(at), "text": axis.text(at)}))),
        "y_ticks": Vec::from_iter(ticks.iter().map(|&tick| json!({"at": y(tick), "text": cvs_model::record::rounded(tick).to_string()}))),
        "lines": Vec::from_iter(lines.iter().map(line)),
        "limits": Vec::from_iter(limits.iter().map(limit)),
    }))
}
