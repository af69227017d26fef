//! One run between two NICs: whether it is sound, and if not, what it showed.

use std::collections::BTreeMap;
use std::fmt;

use cvs_model::ending::Ending;
use cvs_model::perftest::{Row, Side, Transcript};
use cvs_model::site_row::{Severity, SiteLine};

use super::faults;
use super::plan::Case;
use crate::catalogue::perftest::{
    CRASH, GARBLED, HUNG, LINK_DOWN, NO_DATA, NOT_ON_GPU, OTHER, PARTNER_GONE, UNITS,
};
use crate::catalogue::{self, Role};

pub const BANDWIDTH: &str = "bw_avg";
pub const MESSAGE_RATE: &str = "msg_rate";
pub const LATENCY: &str = "lat_avg";

pub type Values = BTreeMap<String, f64>;

pub fn unit_of(metric: &str) -> &'static str {
    match metric.split('_').next() {
        Some("bw") => "Gb/s",
        Some("lat") => "us",
        _ => "Mpps",
    }
}

impl Case {
    /// The one that is judged.
    pub(super) fn metric(&self) -> &'static str {
        if self.better() == cvs_judge::Better::Higher { BANDWIDTH } else { LATENCY }
    }
}

/// The largest message of RDMA.
const MOST_BYTES: u64 = 1 << 31;

#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: &'static catalogue::Row,
    /// perftest's line, or what else was seen.
    pub seen: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ({})", self.cause.meaning, self.seen)
    }
}

pub struct Trial {
    pub client: usize,
    pub server: usize,
    pub round: usize,
    pub is_retest: bool,
    pub is_repeat: bool,
    pub in_gpu_memory: bool,
    pub mtu: Option<u32>,
    pub values: Values,
    pub fault: Option<Fault>,
    /// The NICs that were seen to be at fault themselves.
    pub own_faults: Vec<(usize, Fault)>,
    /// What the site's rows warn of, each with its NIC.
    pub hints: Vec<(usize, SiteLine)>,
    /// The same pair's run the other way, which was no worse.
    pub reverse: Option<Box<Trial>>,
}

impl Trial {
    pub fn new(case: &Case, client: &Side, server: &Side) -> Trial {
        let faults = [client, server].map(|side| Some((side.nic(), fault_of(side)?)));
        let row = client.transcript.rows.iter().rfind(|row| row.size_bytes == case.size_bytes);
        // What ended the first end to fail says more than what the other then saw.
        let order =
            |(_, fault): &&(_, Fault)| (!faults::is_its_own(fault.cause), fault.cause.role == Role::Echo);
        let first = faults.iter().flatten().min_by_key(order);
        let is_whole = row.is_some() && [client, server].iter().all(|side| side.ending == Ending::Exited(0));
        let no_result = || (!is_whole).then(|| Fault { cause: &OTHER, seen: "it gave no result".into() });
        Trial {
            client: client.client,
            server: client.server,
            round: client.round,
            is_retest: client.is_retest,
            is_repeat: client.is_repeat,
            in_gpu_memory: client.transcript.has_gpu_buffer,
            mtu: client.transcript.mtu,
            values: row.map(|row| row.values.clone()).unwrap_or_default(),
            fault: first.map(|(_, fault)| fault.clone()).or_else(no_result),
            own_faults: faults
                .into_iter()
                .flatten()
                .filter(|(_, fault)| faults::is_its_own(fault.cause))
                .collect(),
            hints: [client, server]
                .iter()
                .flat_map(|side| hints(&side.transcript).map(|own| (side.nic(), own.clone())))
                .collect(),
            reverse: None,
        }
    }

    /// The worse of a pair's two directions stands for both.
    pub fn worse_of(self, other: Trial) -> Trial {
        let is_worse = other.sound_value(BANDWIDTH) < self.sound_value(BANDWIDTH);
        let (mut worse, mut better) = if is_worse { (other, self) } else { (self, other) };
        worse.own_faults.append(&mut better.own_faults);
        worse.hints.append(&mut better.hints);
        Trial { reverse: Some(Box::new(better)), ..worse }
    }

    pub fn sound_value(&self, metric: &str) -> Option<f64> {
        self.values.get(metric).copied().filter(|_| self.fault.is_none())
    }

    pub fn ends(&self) -> [usize; 2] {
        [self.client, self.server]
    }

    pub fn partner_of(&self, nic: usize) -> usize {
        self.client + self.server - nic
    }
}

fn fault_of(side: &Side) -> Option<Fault> {
    let fault = |cause, seen: String| Some(Fault { cause, seen });
    if side.lost_its_link {
        return fault(&LINK_DOWN, "the port left the active state during the run".into());
    }
    let shown = shown_by(&side.transcript, side.ending == Ending::Exited(0));
    match &side.ending {
        Ending::NotRun(error) => fault(&OTHER, error.clone()),
        _ if shown.as_ref().is_some_and(|shown| *shown.cause != PARTNER_GONE) => shown,
        Ending::Hung { seconds, .. } => fault(&HUNG, format!("it was stopped after {seconds} s")),
        Ending::Exited(status @ 129..) => fault(&CRASH, format!("it died of signal {}", status - 128)),
        _ if shown.is_some() => shown,
        Ending::Exited(0) if side.wanted_gpu_memory && !side.transcript.has_gpu_buffer => {
            fault(&NOT_ON_GPU, "its log names no GPU buffer".into())
        }
        Ending::Exited(status @ 1..) => fault(&OTHER, format!("it ended with status {status}")),
        _ => None,
    }
}

pub fn hints(transcript: &Transcript) -> impl Iterator<Item = &SiteLine> {
    transcript.site_lines.iter().filter(|own| own.row.severity == Severity::Warn)
}

/// What is wrong by the text alone.
pub fn shown_by(transcript: &Transcript, has_ended_well: bool) -> Option<Fault> {
    let fault = |(cause, line): (_, &String)| Fault { cause, seen: line.clone() };
    let of_site = transcript.site_lines.iter().map(|own| (catalogue::of_site(&own.row), &own.line));
    let all = of_site.filter(|(row, _)| row.is_an_error()).chain(faults::find(&transcript.errors));
    let known = all.min_by_key(|(row, _)| row.role == Role::Echo).map(fault);
    let first = known.clone().filter(|fault| *fault.cause != PARTNER_GONE);
    let complaint = transcript.errors.first().filter(|_| !has_ended_well).map(|line| fault((&OTHER, line)));
    first.or_else(|| transcript.rows.iter().find_map(fault_of_row)).or(known).or(complaint)
}

fn fault_of_row(row: &Row) -> Option<Fault> {
    let value = |metric| row.values.get(metric).copied();
    // The rate has six decimals.
    let most_gbit = value(MESSAGE_RATE).map(|rate| (rate + 1e-6) * row.size_bytes as f64 * 8e-3);
    let (cause, seen) = if row.size_bytes > MOST_BYTES {
        (&GARBLED, format!("a row of {} bytes", row.size_bytes))
    } else if row.iterations == 0
        || ![BANDWIDTH, MESSAGE_RATE, LATENCY].into_iter().filter_map(value).any(|value| value > 0.0)
    {
        (&NO_DATA, format!("a row of {} iterations and no value", row.iterations))
    } else if let Some((gbit, most)) =
        value(BANDWIDTH).zip(most_gbit).filter(|(gbit, most)| *gbit > 10.0 * most)
    {
        (&UNITS, format!("{gbit} Gb/s, where the message rate makes {most:.3}"))
    } else if value(BANDWIDTH).or(value(LATENCY)).is_none() {
        (&GARBLED, "a row with no average".into())
    } else {
        return None;
    };
    Some(Fault { cause, seen })
}
