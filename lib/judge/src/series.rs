//! Judged values of one metric, whatever the suite: what every table, chart and export is made from.

use std::collections::BTreeMap;
use std::fmt;

use cvs_model::health::Trace;
use cvs_model::hostlist;
use serde::Serialize;

use crate::check::Status;
use crate::limit::{Better, Limit};
use crate::speeds::Standings;
use crate::subject::Kind;
use crate::unit::Unit;

/// What the rows are of, which decides how they are drawn and summed up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    /// Each direction between two parts.
    Pairs,
    /// Groups of nodes, nodes, or their devices.
    Groups,
    /// For each of those groups, the sum of the transfers whose mean it has.
    Sums,
    /// Each NIC, by the run that decided its status.
    Nics,
    /// Each GPU, or each of its links.
    Gpus,
    /// One launch at rising sizes, as the mean of its cycles.
    Sizes,
    /// Each training run as a whole.
    Runs,
    /// Every result as a tool gave it. Only the CSV has these.
    #[default]
    Listing,
    /// Each part's one figure, which `measures` derives from the others. No suite gives these.
    Figures,
}

/// What describes the values is serialised, for the page's templates.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Series {
    pub suite: &'static str,
    pub test: String,
    pub metric: String,
    pub unit: Unit,
    #[serde(skip)]
    pub better: Better,
    pub size_bytes: Option<u64>,
    pub variant: String,
    /// What else must be equal for values to be compared: the GPU's model, or the swept variables.
    pub setup: String,
    pub queue_pairs: Option<u32>,
    pub rail: Option<String>,
    /// How a value was taken, for the reader.
    pub method: String,
    #[serde(skip)]
    pub layout: Layout,
    /// Both directions of a pair ran at once, so their sum means something.
    pub is_simultaneous: bool,
    /// Baselines, sign-offs and trends follow it from run to run.
    pub is_tracked: bool,
    #[serde(skip)]
    pub parts: Vec<Part>,
    /// Empty where every row has the size and the variant of the series.
    #[serde(skip)]
    pub conditions: Vec<Condition>,
    #[serde(skip)]
    pub rows: Rows,
    pub limits: Vec<Limit>,
}

/// What a value is of: a node, a device in one, or a group of nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    /// Empty for the far end of a link within a node.
    pub nodes: Vec<String>,
    pub device: Option<String>,
    /// What the device, or else the rail, is.
    pub kind: Kind,
    /// From the top of the topology down to the leaf.
    pub switches: Vec<String>,
    /// Its name in a chart. It also tells apart the groups that have the same nodes.
    pub label: String,
}

/// The size and the variant of some rows, such as those of one training step.
#[derive(Clone, Debug)]
pub struct Condition {
    pub size_bytes: Option<u64>,
    pub variant: String,
}

/// The numbers index the tables of the series.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub part: u32,
    pub peer: Option<u32>,
    pub condition: u32,
    /// Into the limits.
    pub class: Option<u16>,
    /// `None` where it was planned and not measured.
    pub value: Option<f64>,
    /// The first value, where a retest followed it.
    pub first: Option<f32>,
    pub status: Status,
}

/// At half the size of a row each, since 1,024 nodes give a million for each rail.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    all: Vec<Stored>,
    /// By row.
    firsts: BTreeMap<usize, f32>,
}

/// Where a row has `None`, this has the largest number. A value may be NaN, as a loss is.
#[derive(Clone, Copy, Debug)]
struct Stored {
    part: u32,
    peer: u32,
    condition: u32,
    class: u16,
    value: f64,
    has_value: bool,
    status: Status,
}

impl Rows {
    pub fn push(&mut self, Row { part, peer, condition, class, value, first, status }: Row) {
        first.inspect(|&first| _ = self.firsts.insert(self.all.len(), first));
        let (peer, class) = (peer.unwrap_or(u32::MAX), class.unwrap_or(u16::MAX));
        self.all.push(Stored {
            part,
            peer,
            condition,
            class,
            value: value.unwrap_or_default(),
            has_value: value.is_some(),
            status,
        });
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row> + Clone {
        let mut firsts = self.firsts.iter().peekable();
        self.all.iter().enumerate().map(move |(index, own)| Row {
            part: own.part,
            peer: Some(own.peer).filter(|&peer| peer != u32::MAX),
            condition: own.condition,
            class: Some(own.class).filter(|&class| class != u16::MAX),
            value: own.has_value.then_some(own.value),
            first: firsts.next_if(|first| *first.0 == index).map(|first| *first.1),
            status: own.status,
        })
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}

impl FromIterator<Row> for Rows {
    fn from_iter<T: IntoIterator<Item = Row>>(rows: T) -> Rows {
        let rows = rows.into_iter();
        let mut all = Rows { all: Vec::with_capacity(rows.size_hint().0), ..Rows::default() };
        rows.for_each(|row| all.push(row));
        all
    }
}

impl Part {
    pub fn new(nodes: &[String], device: Option<&String>, kind: Kind) -> Part {
        Part { nodes: nodes.into(), device: device.cloned(), kind, ..Part::default() }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hostlist::fold(&self.nodes))?;
        self.device.iter().try_for_each(|device| write!(formatter, " {device}"))
    }
}

impl Row {
    /// A judged row, where the series has the parts and the classes of the speeds.
    pub fn of(standings: &Standings, index: usize) -> Row {
        let own = standings.speeds.rows[index];
        let row = Row::new(own.part as usize, standings.value(index), standings.of(index).status());
        let first = standings.first(index).map(|first| first as f32);
        Row { peer: own.peer, class: Some(own.class as u16), first, ..row }
    }

    pub fn new(part: usize, value: Option<f64>, status: Status) -> Row {
        Row { part: part as u32, peer: None, condition: 0, class: None, value, first: None, status }
    }
}

impl Series {
    pub fn new(
        suite: &'static str,
        test: &str,
        metric: &str,
        unit: impl Into<Unit>,
        layout: Layout,
    ) -> Series {
        let (test, metric, unit) = (test.into(), metric.into(), unit.into());
        Series { suite, test, metric, better: unit.better(), unit, layout, ..Series::default() }
    }

    /// Adds a part with one row.
    pub fn push(&mut self, part: Part, value: Option<f64>, status: Status) {
        self.rows.push(Row::new(self.parts.len(), value, status));
        self.parts.push(part);
    }

    /// Adds a row of the last part, under a condition of its own.
    pub fn push_under(&mut self, condition: Condition, row: Row) {
        let (part, number) = (self.parts.len() as u32 - 1, self.conditions.len() as u32);
        self.rows.push(Row { part, condition: number, ..row });
        self.conditions.push(condition);
    }

    pub fn part(&self, row: &Row) -> &Part {
        &self.parts[row.part as usize]
    }

    pub fn size_of(&self, row: &Row) -> Option<u64> {
        self.conditions.get(row.condition as usize).map_or(self.size_bytes, |own| own.size_bytes)
    }

    pub fn limit_of(&self, row: &Row) -> Option<&Limit> {
        self.limits.get(usize::from(row.class?))
    }

    pub fn bound_of(&self, row: &Row) -> Option<f64> {
        self.limit_of(row)?.bound
    }

    /// Whether the two differ at most in their metric and layout.
    pub fn is_of_the_same_results(&self, other: &Series) -> bool {
        (self.suite, &self.test, self.size_bytes, &self.variant, &self.rail)
            == (other.suite, &other.test, other.size_bytes, &other.variant, &other.rail)
    }

    /// The rows that stand for the series. Of groups those are the judged ones, and a node's total before its devices.
    pub fn main_rows(&self) -> impl Iterator<Item = Row> {
        let is_whole = |row: &Row| self.part(row).device.is_none();
        let has_totals = (self.layout == Layout::Groups).then(|| self.rows.iter().any(|row| is_whole(&row)));
        self.rows
            .iter()
            .filter(move |row| has_totals.is_none_or(|totals| row.class.is_some() && is_whole(row) == totals))
    }
}

/// One sensor of one GPU through a test.
pub struct Telemetry {
    pub test: String,
    pub node: String,
    pub trace: Trace,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_back_as_they_went_in() {
        let bare = Row::new(7, None, Status::Unknown);
        let full = Row {
            peer: Some(0),
            condition: 3,
            class: Some(0),
            first: Some(1.5),
            ..Row::new(1, Some(0.0), Status::Fail)
        };
        let given = [bare, full, bare, Row { first: Some(2.5), value: Some(f64::NAN), ..full }];
        assert_eq!(format!("{:?}", Vec::from_iter(Rows::from_iter(given).iter())), format!("{given:?}"));
    }
}
