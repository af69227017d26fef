//! The page's lists of findings, warnings and the like.

use cvs_judge::series::Layout;
use cvs_judge::{Assessment, Finding, Status};
use cvs_model::hostlist;
use cvs_model::rundir::Run;
use cvs_model::text::{printable, shortened};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::evidence;
use crate::table::Table;

/// Of one list; the JSON has all.
pub const MOST_ENTRIES: usize = 300;
/// Of one log, and of all together. Beyond that a finding gives only their paths.
const MOST_LOG_BYTES: (u64, usize) = (48 << 10, 3 << 20);
const MOST_LOGS_A_FINDING: usize = 4;
const MOST_LINKED_NODES: usize = 8;

/// The first `most` of a list, and how many more it has.
pub fn first_of<T>(all: impl IntoIterator<Item = T>, most: usize, show: impl FnMut(T) -> Value) -> Value {
    let mut all = all.into_iter().fuse();
    let shown = all.by_ref().take(most).map(show).collect_vec();
    json!({"shown": shown, "more": all.count()})
}

/// What is said of an entry wherever it is named.
pub fn in_brief(finding: &Finding) -> Value {
    json!({
        "place": shortened(&finding.place(), 2000),
        "checks": finding.checks.iter().map(|name| name.rsplit('/').next().unwrap_or(name)).join(", "),
        "summary": finding.summary,
    })
}

pub struct Entries<'a> {
    runs: &'a [Run],
    assessment: &'a Assessment,
    /// The `suite/test` of each heatmap, with its test.
    heatmaps: Vec<(String, &'a String)>,
    /// What is left for the text of logs.
    room: usize,
}

impl<'a> Entries<'a> {
    pub fn new(runs: &'a [Run], assessment: &'a Assessment, table: &'a Table) -> Entries<'a> {
        let maps = table.of(Layout::Pairs).map(|pairs| &pairs.about);
        let heatmaps = maps.map(|about| (format!("{}/{}", about.suite, about.test), &about.test));
        Entries { runs, assessment, heatmaps: heatmaps.unique().collect(), room: MOST_LOG_BYTES.1 }
    }

    pub fn list(&mut self, status: Status, findings: &[Finding]) -> Value {
        first_of(findings, MOST_ENTRIES, |finding| {
            let linked = finding.nodes.iter().filter(|_| finding.nodes.len() <= MOST_LINKED_NODES);
            let logs = if status >= Status::Unknown { self.logs(finding) } else { Vec::new() };
            let heatmaps = self.heatmaps.iter().filter(|(check, _)| finding.checks.contains(check));
            json!({
                "brief": in_brief(finding),
                "code": finding.code,
                "explanation": cvs_suites::explain::of(&finding.code).filter(|_| status >= Status::Warn),
                "evidence": finding.evidence,
                "left_out": finding.left_out,
                "drain": self.assessment.drain(finding),
                "nodes": linked.map(|node| printable(node)).collect_vec(),
                "host_list": hostlist::fold(&finding.nodes),
                "device": finding.device,
                "heatmaps": heatmaps.filter(|_| !finding.nodes.is_empty()).map(|map| map.1).collect_vec(),
                "advice": finding.advice,
                "logs": logs,
            })
        })
    }

    fn logs(&mut self, finding: &Finding) -> Vec<Value> {
        let nodes = finding.nodes.iter().take(MOST_LOGS_A_FINDING);
        let of_nodes = nodes.flat_map(|node| evidence::of_node(self.runs, node)).collect_vec();
        let behind = evidence::behind(&of_nodes, finding).into_iter().rev().filter(|log| log.is_there());
        let logs = behind.unique_by(|log| &log.path).take(MOST_LOGS_A_FINDING).map(|log| {
            let text = log.excerpt(MOST_LOG_BYTES.0).filter(|text| text.len() <= self.room);
            self.room -= text.as_ref().map_or(0, String::len);
            let text =
                text.map(|text| text.lines().map(|line| printable(&line.replace('\t', "    "))).join("\n"));
            json!({"path": format!("steps/{}/raw/{}", log.step, log.name), "text": text})
        });
        logs.collect()
    }
}
