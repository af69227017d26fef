//! RVS's lines and its closing table. It exits 0 after a failed action, so only these tell.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::health::ComplaintKind::{self, Error, Failed, NoLink, Refused, WrongData};
use cvs_model::health::Reading;
use itertools::Itertools;
use regex_lite::Regex;

use super::draft::{Draft, Expected, MOST_PARTS, Parser, number_after, number_before, reading};
use crate::health::cases::Tool;

#[rustfmt::skip]
pub const MARKS: [&str; 8] = [
    "[RESULT]", "[INFO  ]", "[ERROR ]", "RVS-ERROR", "ROCm Validation Suite", "RVS version", "\"srcgpu\"",
    "Supported GPUs available",
];
/// Each of their actions gives a result for every GPU.
const FOR_EACH_GPU: [&str; 8] = ["gst", "iet", "tst", "babel", "pebb", "pbqt", "gpup", "smqt"];

#[derive(Default)]
pub struct Rvs {
    action: String,
    /// By action.
    modules: BTreeMap<String, String>,
    /// The actions that gave a result, failed, and could not be judged here.
    answered: BTreeSet<String>,
    failed: BTreeSet<String>,
    refused: BTreeSet<String>,
    /// Those that broke off on an error of RVS's own.
    broken: BTreeSet<String>,
    /// By action and memory test. Those name no GPU.
    passes: BTreeMap<String, usize>,
    addresses: BTreeMap<String, String>,
    /// The ids in the summary's row before, whose addresses come next; or the GPUs of a record of JSON.
    pending: Vec<String>,
    /// The summary's actions that passed, and that failed.
    summary: [usize; 2],
    summed_up: BTreeSet<String>,
    has_ended: bool,
}

fn by_id(id: &str) -> String {
    format!("GPU id {}", id.trim())
}

/// The id and the address of a line of `rvs -g`, such as `0000:05:00.0 - GPU[ 2 - 28851] ...`.
fn listed(line: &str) -> Option<(String, String)> {
    let (address, rest) = line.split_once(" - GPU[")?;
    let domain = if address.matches(':').count() < 2 { "0000:" } else { "" };
    let id = rest.split_once(']')?.0.split_once('-')?.1;
    Some((by_id(id), format!("{domain}{}", address.trim().to_lowercase())))
}

pub fn listed_gpus(text: &str) -> BTreeMap<String, String> {
    text.lines().filter_map(listed).collect()
}

/// The actions of a configuration file.
pub fn actions_of(text: &str) -> Vec<String> {
    let name = Regex::new(r"(?m)^\s*-[ \t]*name[ \t]*:([^#\n]*)").expect("the pattern is valid");
    name.captures_iter(text).map(|found| found[1].trim().into()).collect()
}

impl Rvs {
    fn module(&self, action: &str) -> &str {
        self.modules.get(action).map_or("", String::as_str)
    }

    /// Those of `[GPU:: id]` and `[GPU:: node - id - address]`, or the one after the module's name.
    fn gpus(&mut self, text: &str) -> Vec<String> {
        let mut gpus = Vec::new();
        for inside in text.split("[GPU::").skip(1).filter_map(|rest| rest.split(']').next()) {
            let parts = Vec::from_iter(inside.split(" - "));
            gpus.push(by_id(parts[usize::from(parts.len() > 1)]));
            if let ([_, id, address], true) = (&parts[..], self.addresses.len() < MOST_PARTS) {
                self.addresses.insert(by_id(id), address.trim().to_lowercase());
            }
        }
        let second =
            text.split_whitespace().nth(1).filter(|word| word.len() > 2 && word.parse::<u32>().is_ok());
        gpus.extend(second.filter(|_| gpus.is_empty()).map(by_id));
        gpus
    }

    fn fail(&mut self, kind: ComplaintKind, action: &str, gpu: Option<&str>, text: &str, draft: &mut Draft) {
        let why_not = match self.module(action) {
            "peqt" if draft.expected.lacks_privilege => Some("peqt needs root; add --sudo"),
            "gst" | "iet" | "tst" if draft.expected.has_generic_targets && kind == Failed => {
                Some("RVS has only generic targets for this GPU, and it missed them")
            }
            _ => None,
        };
        match why_not {
            Some(reason) => draft.complain(Refused, None, None, reason),
            None => draft.complain(kind, gpu, None, format!("{action}: {text}").trim_start_matches(": ")),
        }
        let set = match why_not {
            Some(_) => &mut self.refused,
            None if kind == Error => &mut self.broken,
            None => &mut self.failed,
        };
        set.extend((set.len() < MOST_PARTS).then(|| action.into()));
    }

    fn result(&mut self, action: &str, text: &str, draft: &mut Draft) {
        let (gpus, lower) = (self.gpus(text), text.to_lowercase().replace(" :", ":").replace(": ", ":"));
        let gpu = gpus.first().map(String::as_str);
        let of_gpu =
            |metric: &str, value: f64, unit: &str| reading(metric, action, value, unit).between(gpu, None);
        let told = |label: &str| Some(lower.split_once(label)?.1.starts_with("true"));
        let verdict = ["met:", "pass:", "peqt "].into_iter().find_map(told);
        let mut is_a_result = verdict.is_some();
        if let Some((gflops, target)) = number_after(text, "GFLOPS")
            .zip(number_after(text, "Target GFLOPS").or(number_after(text, "Target stress")))
        {
            // Ramping towards a low target, it never shows what the GPU can do.
            draft.add(of_gpu("gflops", gflops, "GFLOPS").comparable_if(!draft.expected.has_generic_targets));
            draft.add(of_gpu("target_gflops", target, "GFLOPS"));
        } else if let Some(watts) = number_after(text, "Power(W)") {
            draft.add(of_gpu("power", watts, "W"));
        } else if let Some(gbps) = number_before(text, "GBps")
            .filter(|_| (text.contains("duration") || text.starts_with("a2a-p2p")) && !text.contains("(*)"))
        {
            let peer =
                gpus.get(1).cloned().or(number_after(text, "[CPU::").map(|cpu| format!("CPU {cpu:02}")));
            let metric = if gpus.len() > 1 { "link_bw" } else { "host_bw" };
            draft.add(Reading { peer, is_comparable: true, ..of_gpu(metric, gbps, "GB/s") });
            is_a_result = true;
        } else if text.contains("(not measured)") {
            draft.lacks(format!("a value that {action} did not measure"));
        } else if let (true, [from, to]) = (lower.contains("peers:"), &gpus[..]) {
            if lower.contains("peers:false") {
                draft.complain(NoLink, Some(from), Some(to), "RVS finds no link");
            }
            is_a_result = true;
        } else if let Some(bandwidth) = number_after(text, "bandwidth =") {
            draft.add(reading("lowest_memory_bw", action, bandwidth, "GB/s"));
        } else if let Some(test) = number_after(text, "mem Test")
            .filter(|_| lower.ends_with(":pass") && self.passes.len() < MOST_PARTS)
        {
            *self.passes.entry(format!("{action}, memory test {test}")).or_default() += 1;
            is_a_result = true;
        } else if let [module, _, name, rest @ ..] = &Vec::from_iter(text.split_whitespace())[..] {
            let count = rest.last().and_then(|count| count.parse().ok()).unwrap_or(f64::NAN);
            match (*module, *name, rest) {
                ("gm", _, ["violations", _]) => draft.add(of_gpu(&format!("{name}_violations"), count, "")),
                ("gpup", "simd_count", [_]) => draft.add(of_gpu(name, count, "").comparable_if(true)),
                _ => {}
            }
            is_a_result |= ["gm", "gpup", "pesm"].contains(module);
        }
        let said = text.rsplit("] ").next().unwrap_or(text);
        let has_errors = || {
            text.contains("ERROR:")
                || text.contains("FAIL")
                || number_after(text, "Number of errors") > Some(0.0)
        };
        if verdict == Some(false) {
            self.fail(Failed, action, gpu, said, draft);
        } else if text.contains("-check error") {
            // gst still goes on to say that the target was met.
            self.fail(WrongData, action, gpu, said, draft);
        } else if text.starts_with("mem") && has_errors() {
            let words = "a memory test found errors; RVS does not say on which GPU";
            self.fail(WrongData, action, None, words, draft);
        }
        if is_a_result {
            self.answer(action, &gpus, draft);
        }
    }

    fn answer(&mut self, action: &str, gpus: &[String], draft: &mut Draft) {
        self.answered.extend((self.answered.len() < MOST_PARTS).then(|| action.into()));
        if FOR_EACH_GPU.contains(&self.module(action)) {
            gpus.iter().take(1).for_each(|gpu| draft.cover(action, Some(gpu)));
        }
    }

    fn summary_row(&mut self, line: &str, draft: &mut Draft) {
        let cells = Vec::from_iter(line.split('|').map(str::trim).filter(|cell| !cell.is_empty()));
        let parts = Vec::from_iter(cells.iter().map(|cell| Vec::from_iter(cell.split(" - "))));
        match cells[..] {
            ["GPUs", count] => draft.count("gpus", count.parse().unwrap_or_default()),
            [action, module, result @ ("PASS" | "FAIL")] if self.summed_up.len() < MOST_PARTS => {
                self.modules.entry(action.into()).or_insert(module.to_lowercase());
                self.summary[usize::from(result == "FAIL")] += 1;
                self.summed_up.insert(action.into());
                self.has_ended = false;
                if result == "FAIL" && !self.failed.contains(action) && !self.broken.contains(action) {
                    self.fail(Failed, action, None, &format!("{module} failed"), draft);
                }
                draft.complaints += usize::from(result == "FAIL");
            }
            _ if parts.iter().all(|parts| parts.len() == 3) => self
                .addresses
                .extend(self.pending.drain(..).zip(parts.iter().map(|parts| parts[2].to_lowercase()))),
            _ if parts.iter().all(|parts| parts.len() == 2 && parts[1].trim().parse::<u32>().is_ok()) => {
                draft.transcript.model =
                    parts.first().map(|parts| parts[0].trim_start_matches("AMD Instinct ").into());
                self.pending = parts.iter().map(|parts| by_id(parts[1])).collect();
            }
            _ => {}
        }
    }

    /// A line with no prefix.
    fn plain(&mut self, line: &str, draft: &mut Draft) {
        let (action, words) = (self.action.clone(), Vec::from_iter(line.split_whitespace()));
        let packages =
            [("Missing packages", "missing_packages"), ("Version mismatch packages", "mismatched_packages")];
        if let Some((count, metric)) =
            packages.iter().find_map(|(label, metric)| Some((number_after(line, label)?, metric)))
        {
            draft.add(reading(metric, &action, count, ""));
            if count > 0.0 {
                self.fail(Failed, &action, None, line, draft);
            }
        } else if let Some((id, address)) = listed(line) {
            draft.cover("RVS's list", Some(&id));
            self.addresses.insert(id, address);
            self.has_ended |= self.modules.is_empty();
        } else if let [id, function, best, _, _, _] = words[..]
            && let (Ok(_), Ok(best)) = (id.parse::<u32>(), best.parse())
        {
            let speed = reading(&function.to_lowercase(), &action, best, "MB/s").comparable_if(true);
            draft.add(speed.between(Some(&by_id(id)), None));
            self.answer(&action, &[by_id(id)], draft);
        } else if let Some(id) = number_after(line, "\"srcgpu\"") {
            self.pending = vec![by_id(&id.to_string())];
        } else if let Some(gbps) = number_after(line, "\"throughput\"") {
            let [from, to] = [0, 1].map(|end| self.pending.get(end).map(String::as_str));
            draft.add(reading("link_bw", "", gbps, "GB/s").between(from, to));
        } else if let Some(id) = number_after(line, "\"dstgpu\"").filter(|_| self.pending.len() == 1) {
            self.pending.push(by_id(&id.to_string()));
        } else if words.concat().starts_with("\"pass\":\"false\"") {
            self.fail(Failed, &action, self.pending.first().cloned().as_deref(), "pass: false", draft);
        }
        if line.starts_with("Package ") || line.contains("packages") {
            self.answer(&action, &[], draft);
        }
    }
}

impl Parser for Rvs {
    fn read(&mut self, line: &str, draft: &mut Draft) {
        let has_prefix = ["[RESULT]", "[INFO", "[ERROR"].iter().any(|prefix| line.starts_with(prefix));
        let text = line.splitn(3, ']').nth(2).filter(|_| has_prefix).map(str::trim);
        let named = text.and_then(|text| text.strip_prefix('[')?.split_once(']'));
        let after = |label| Some(text?.strip_prefix(label)?.trim_start_matches([' ', ':']).to_owned());
        if line.contains("RVS-ERROR") || line.starts_with("[ERROR") || line.contains("Action failed to run") {
            // The line follows a failure that has been told better.
            let (action, is_an_echo) = (self.action.clone(), line.contains("Action failed to run"));
            if is_an_echo && (self.failed.contains(&action) || self.refused.contains(&action)) {
                draft.complaints += 1;
            } else if let Some(at) = line.find("reason:").filter(|_| self.broken.contains(&action)) {
                draft.explain(&line[at..]);
            } else {
                self.fail(Error, &action, None, text.unwrap_or(line), draft);
            }
        } else if let Some(name) = after("Action name") {
            self.action = name;
            self.modules
                .extend((self.modules.len() < MOST_PARTS).then(|| (self.action.clone(), String::new())));
        } else if let Some(module) = after("Module name").filter(|_| self.modules.contains_key(&self.action))
        {
            self.modules.insert(self.action.clone(), module);
            if FOR_EACH_GPU.contains(&self.module(&self.action)) {
                draft.cover(&self.action, None);
            }
        } else if let Some((action, text)) = named {
            let text = text.trim();
            // Of the detail, only memory errors count: the rest has values from the middle of an action.
            if !line.starts_with("[INFO") || (text.starts_with("mem") && !text.ends_with("PASS")) {
                self.result(action, text, draft);
            }
        } else if line.starts_with('|') {
            self.summary_row(line, draft);
        } else if line.starts_with("+--") || line.starts_with("+==") {
            self.has_ended = !self.summed_up.is_empty();
        } else if !has_prefix {
            self.plain(line, draft);
        }
    }

    fn is_over_at(&self, line: &str, marked: Option<Tool>) -> bool {
        self.has_ended && (line.contains("Action name") || marked.is_some_and(|tool| tool != Tool::Rvs))
    }

    fn finish(&mut self, draft: &mut Draft) -> String {
        // Before ROCm 7.1 there is no summary, and only the configuration says what was due.
        if !self.has_ended && (draft.expected.parts.is_empty() || !self.summed_up.is_empty()) {
            draft.lacks("RVS's closing summary".into());
        }
        let is_silent = |action: &&String| {
            !self.answered.contains(*action)
                && !self.refused.contains(*action)
                && self.module(action) != "pesm"
        };
        let unlisted =
            self.modules.keys().filter(|action| self.has_ended && !self.summed_up.contains(*action));
        let Expected { parts, is_a_level, .. } = draft.expected.clone();
        let of_memory = self.modules.keys().filter(|action| is_a_level && self.module(action) == "mem");
        for action in parts.iter().chain(of_memory).filter(is_silent).chain(unlisted) {
            draft.lacks(format!("a result of the action {action}"));
        }
        if !self.summed_up.is_empty() {
            draft.count("actions_passed", self.summary[0]);
            draft.count("actions_failed", self.summary[1]);
        }
        draft.transcript.counted.append(&mut self.passes);
        draft.transcript.rename(&self.addresses);
        match self.modules.values().all_equal_value() {
            Ok(module) if !module.is_empty() => format!("rvs_{module}"),
            _ => "rvs".into(),
        }
    }
}
