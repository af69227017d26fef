//! Launches against each other: the slow one among equals, and the best of the swept settings.

use std::collections::BTreeMap;

use cvs_judge::check::Status;
use cvs_judge::pairwise::Better;
use cvs_judge::sweep::{Place, Ranking};
use cvs_model::size;

use super::outcome::{Outcome, SLOW};
use super::signatures::Blame;
use super::soundness::Problem;

/// Below this share of the median a node is slow. Published runs of healthy ones agree within a few per cent.
const LEAST_OF_MEDIAN: f64 = 0.9;
/// The table has two decimals, so a difference of less than this may be rounding.
const LEAST_DIFFERENCE: f64 = 0.015;
/// Settings that are closer than this may swap places in another run.
const NOISE: f64 = 0.02;

/// The median of those near the value that a `share` of all beat, which holds when half of them are slow.
pub fn healthy_median(mut values: Vec<f64>, share: f64) -> f64 {
    let good = Better::Higher.ranked(&mut values, share).unwrap_or(0.0);
    values.retain(|&value| value >= good * LEAST_OF_MEDIAN);
    Better::Higher.ranked(&mut values, 0.5).unwrap_or(0.0)
}

pub fn is_slow(value: f64, median: f64) -> bool {
    value < median * LEAST_OF_MEDIAN && median - value > LEAST_DIFFERENCE
}

/// Each outcome that is slower than those of the same case, GPU and shape, with the problem that this is.
pub fn stragglers(outcomes: &[Outcome], status: Status) -> Vec<(usize, Problem)> {
    let mut equals: BTreeMap<_, Vec<(usize, f64)>> = BTreeMap::new();
    for (index, outcome) in outcomes.iter().enumerate() {
        let (Outcome { case, ranks, gpu, sweep, .. }, Some((size, bus_bw))) = (outcome, outcome.peak())
        else {
            continue;
        };
        let key =
            (size, &case.test, &sweep.curves[0].data_type, &case.setting, ranks, gpu, sweep.nodes.len());
        equals.entry(key).or_default().push((index, bus_bw));
    }
    let mut stragglers = Vec::new();
    for ((size, ..), peers) in equals {
        let median = healthy_median(peers.iter().map(|peer| peer.1).collect(), 0.25);
        for &(index, value) in peers.iter().filter(|peer| is_slow(peer.1, median)) {
            let summary = format!(
                "slower than its peers: {value:.2} GB/s at {} against a median of {median:.2}",
                size::format(size)
            );
            let advice = "Run cvs run hostcheck on it: look at its XGMI and PCIe links, and for other users of its GPUs.";
            let problem = Problem::new(SLOW, status, Blame::Unclear, summary, advice);
            stragglers.push((index, Problem { bar: Some(median * LEAST_OF_MEDIAN), ..problem }));
        }
    }
    stragglers
}

/// One ranking for each test and type that ran under several settings.
pub fn rankings(outcomes: &[&Outcome]) -> Vec<Ranking> {
    let mut tests: BTreeMap<_, BTreeMap<_, Vec<&Outcome>>> = BTreeMap::new();
    for outcome in
        outcomes.iter().filter(|outcome| !outcome.case.is_transport() && outcome.sweep.status != Status::Skip)
    {
        let key = (&outcome.case.test, &outcome.case.data_type);
        tests.entry(key).or_default().entry(&outcome.case.setting).or_default().push(outcome);
    }
    tests.retain(|_, settings| settings.keys().any(|setting| !setting.is_empty()));
    let rank = |((test, data_type), settings): ((&String, &String), BTreeMap<_, Vec<&Outcome>>)| {
        let largest =
            settings.values().flatten().filter_map(|outcome| outcome.peak()).map(|peak| peak.0).max();
        let mut places =
            Vec::from_iter(settings.into_values().map(|groups| (place(&groups, largest), groups[0])));
        places.sort_by(|a, b| {
            Better::Higher.best_first(a.0.bus_bw.unwrap_or(-1.0), b.0.bus_bw.unwrap_or(-1.0))
        });
        let export = |(name, value): &(String, String)| {
            format!("export {name}={}", shlex::try_quote(value).unwrap_or_default())
        };
        let best = places.first().filter(|best| best.0.bus_bw.is_some()).map(|best| best.1);
        let is_close = |place: &Place| {
            place.bus_bw.zip(places[0].0.bus_bw).is_some_and(|(own, best)| own >= best * (1.0 - NOISE))
        };
        let close = places.iter().filter(|place| is_close(&place.0)).count();
        Ranking {
            test: format!("{test} {data_type}").trim_end().into(),
            measure: format!(
                "GB/s of bus bandwidth at {}",
                largest.map_or("the largest size".into(), size::format)
            ),
            exports: best.iter().flat_map(|best| &best.case.setting).map(export).collect(),
            remark: (close > 1)
                .then(|| format!("The first {close} are within {}%, which may be noise.", NOISE * 100.0)),
            places: places.into_iter().map(|place| place.0).collect(),
        }
    };
    tests.into_iter().map(rank).collect()
}

/// Where each node ran alone, a setting has their median, and none unless all of them were sound.
fn place(groups: &[&Outcome], size: Option<u64>) -> Place {
    let value = |outcome: &&Outcome| outcome.peak().filter(|peak| Some(peak.0) == size).map(|peak| peak.1);
    let values: Option<Vec<f64>> = groups.iter().map(value).collect();
    let settings = groups[0].sweep.settings_line();
    Place {
        settings: if settings.is_empty() { "(nothing set)".into() } else { settings },
        bus_bw: values.and_then(|mut values| Better::Higher.ranked(&mut values, 0.5)),
        status: groups.iter().map(|outcome| outcome.sweep.status).max().unwrap_or(Status::Unknown),
    }
}
