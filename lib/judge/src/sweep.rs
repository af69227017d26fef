//! Values measured against message size on a group of nodes, and the limits that they were held to.

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::check::Status;
use crate::limit::Limit;
use crate::series::{Condition, Layout, Part, Row, Series};
use crate::subject::Kind;
use crate::unit::Unit;

/// One launch's judged results.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Sweep {
    pub suite: &'static str,
    pub test: String,
    pub nodes: Vec<String>,
    /// The environment variables that were swept, by name.
    #[serde(serialize_with = "as_map")]
    #[schemars(with = "std::collections::BTreeMap<String, String>")]
    pub settings: Vec<(String, String)>,
    pub status: Status,
    pub detail: String,
    /// Labelled facts of the launch, such as its command.
    #[serde(skip)]
    pub facts: Vec<(&'static str, String)>,
    /// As the tool printed them.
    #[serde(skip)]
    pub points: Vec<Point>,
    /// What was judged and is drawn: the means over the cycles.
    #[serde(skip)]
    pub curves: Vec<Curve>,
    pub gates: Vec<Gate>,
}

fn as_map<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

impl Sweep {
    /// `A=1 B=2`.
    pub fn settings_line(&self) -> String {
        settings_line(&self.settings)
    }

    /// The tool's table, and the judged curves with their limits.
    pub fn series(&self) -> Vec<Series> {
        let empty = |metric, unit, layout| Series {
            setup: self.settings_line(),
            parts: vec![Part::new(&self.nodes, None, Kind::Node)],
            ..Series::new(self.suite, &self.test, metric, unit, layout)
        };
        let speed = |metric| (metric, Unit::GigabytesPerSecond);
        let mut all = Vec::from(
            [speed("bus_bw"), speed("alg_bw"), ("time", Unit::Microseconds)]
                .map(|(metric, unit)| empty(metric, unit, Layout::Listing)),
        );
        for point in &self.points {
            for (series, value) in all.iter_mut().zip([point.bus_bw, point.alg_bw, point.time_us]) {
                let variant = format!("{} {}", point.variant, series.setup);
                let condition = Condition { size_bytes: Some(point.size_bytes), variant };
                series.push_under(condition, Row::new(0, Some(value), point.status));
            }
        }
        for curve in self.curves.iter().filter(|curve| curve.is_judged) {
            let mut series = empty("bus_bw", Unit::GigabytesPerSecond, Layout::Sizes);
            (series.variant, series.is_tracked) = (curve.data_type.clone(), true);
            for (class, mean) in (0..).zip(&curve.means) {
                let size_bytes = Some(mean.size_bytes);
                let mut gates =
                    self.gates.iter().filter(|gate| gate.name == "bus_bw" && gate.limit.is_some());
                let gate =
                    gates.find(|gate| gate.data_type == curve.data_type && gate.size_bytes == size_bytes);
                let (bound, source) = gate.map(|gate| (gate.limit, gate.source.clone())).unwrap_or_default();
                series.limits.push(Limit { class: String::new(), median: None, bound, source });
                let condition = Condition { size_bytes, variant: curve.data_type.clone() };
                series.push_under(
                    condition,
                    Row { class: Some(class), ..Row::new(0, Some(mean.bus_bw), self.status) },
                );
            }
            all.push(series);
        }
        all
    }
}

pub fn settings_line(settings: &[(String, String)]) -> String {
    Vec::from_iter(settings.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
}

#[derive(Clone, Debug)]
pub struct Point {
    pub size_bytes: u64,
    /// The placement, the type, and what else tells the rows of one size apart.
    pub variant: String,
    pub time_us: f64,
    pub alg_bw: f64,
    pub bus_bw: f64,
    /// Wrong elements; `None` where the data was not checked.
    pub wrong: Option<u64>,
    pub status: Status,
}

#[derive(Clone, Debug)]
pub struct Curve {
    pub data_type: String,
    pub in_place: bool,
    /// Limits apply to one placement only.
    pub is_judged: bool,
    /// By rising size.
    pub means: Vec<Mean>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mean {
    pub size_bytes: u64,
    pub time_us: f64,
    pub alg_bw: f64,
    pub bus_bw: f64,
}

pub fn placement(in_place: bool) -> &'static str {
    if in_place { "in-place" } else { "out-of-place" }
}

/// One enabled check at one size and type.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Gate {
    pub name: &'static str,
    pub data_type: String,
    /// `None` where the check as a whole could not be made.
    pub size_bytes: Option<u64>,
    pub value: Option<f64>,
    /// The least value that passes.
    pub limit: Option<f64>,
    pub unit: &'static str,
    pub status: Status,
    /// Where the limit comes from, or why there is none.
    pub source: String,
}

/// The swept settings of one test, the best first.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Ranking {
    pub test: String,
    /// What was compared.
    pub measure: String,
    pub places: Vec<Place>,
    /// The best settings as lines of a shell script; none where no launch was sound.
    pub exports: Vec<String>,
    pub remark: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Place {
    pub settings: String,
    /// `None` for settings under which the test broke.
    pub bus_bw: Option<f64>,
    pub status: Status,
}

/// Facts that are shown and not judged, for the nodes that have them in common.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Collected {
    pub test: String,
    pub nodes: Vec<String>,
    pub lines: Vec<String>,
}
