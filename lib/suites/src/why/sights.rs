//! What a job's nodes show of its time: their kernel logs, their counters, and whether they started afresh.

use cvs_judge::{Event, Finding, Gravity, Observation, Seen, Status, Subject, Symptom};
use cvs_model::host::Host;
use cvs_model::job::{ErrorLine, Job, Sight};

use super::first_cause::said;
use crate::catalogue::jobs::{COUNTED_ERRORS, KERNEL_FAULT, OOM_KILLED, REBOOTED};
use crate::catalogue::{self, Log, kernel};
use crate::hostcheck::kernel_log::{row_of, status_of};
use crate::hostcheck::{self, Settings};

/// The host checks that read counters of errors.
pub const COUNTERS: [&str; 8] = [
    "gpu_ecc",
    "gpu_bad_pages",
    "xgmi_links",
    "nvlink",
    "rdma_errors",
    "pcie_aer",
    "host_ecc",
    "nvme_health",
];

#[derive(Default)]
pub struct Evidence {
    /// Each of these would end a job, and came while this one ran.
    pub causes: Vec<Event>,
    /// Faults whose time is not known.
    pub counted: Vec<Event>,
    pub hints: Vec<Event>,
    pub out_of_memory: Option<ErrorLine>,
    pub unread: Vec<Observation>,
}

/// The findings and the warnings of some host checks, as events of this row.
fn checked(node: &str, host: &Host, checks: &[&str], row: &str) -> [Vec<Event>; 2] {
    let settings =
        Settings { checks: checks.iter().map(|name| name.to_string()).collect(), ..Settings::default() };
    let (assessment, row) =
        (hostcheck::assess_node(node, host, &settings), catalogue::named(Log::Job, row, None));
    let event = |own: Finding| {
        let event = Event::new(
            own.subject(),
            Symptom::Defect,
            format!("{}: {}", row.meaning, own.summary),
            &own.advice,
        );
        Event { evidence: own.evidence, ..event.coded(row.code_in(Log::Job)) }
    };
    [assessment.findings, assessment.warnings].map(|all| all.into_iter().map(event).collect())
}

impl Evidence {
    pub fn of(job: &Job) -> Evidence {
        let mut all = Evidence::default();
        for (node, sight) in &job.sights {
            let gap = sight.as_ref().map_or_else(|why| Some(why.clone()), |sight| all.add(job, node, sight));
            let seen = if job.are_sights_owed { Seen::Unproven } else { Seen::NotApplicable };
            let words = |gap| format!("its kernel log of the job's time was not read: {gap}");
            all.unread.extend(gap.map(|gap| Observation::of_node(node, seen, words(gap))));
        }
        all
    }

    /// Gives what could not be read.
    fn add(&mut self, job: &Job, node: &str, Sight { booted, host }: &Sight) -> Option<String> {
        let [counted, _] = checked(node, host, &COUNTERS, COUNTED_ERRORS);
        self.counted.extend(counted);
        let slurm = job.slurm.as_ref()?;
        if Some(*booted) > slurm.start {
            let row = catalogue::named(Log::Job, REBOOTED, None);
            let event = Event::new(Subject::node(node), Symptom::Broke, row.meaning, row.advice);
            self.causes.extend(
                slurm.end.is_none_or(|end| *booted <= end).then(|| event.coded(row.code_in(Log::Job))),
            );
            return Some("it has started afresh since then".into());
        }
        let log = match &host.kernel_log {
            Err(gap) if gap.lacks_privilege() => return Some("only root may read it here".into()),
            Err(gap) => return Some(gap.reason.clone()),
            Ok(log) => log,
        };
        let [faults, hints] = checked(node, host, &["dmesg_driver_errors"], KERNEL_FAULT);
        // A job's own libraries can bring about a failure too.
        let is_the_nodes = log
            .events
            .iter()
            .any(|own| status_of(own) == Status::Fail && row_of(own).kind().excludes_nodes());
        if is_the_nodes { &mut self.causes } else { &mut self.hints }.extend(faults);
        self.hints.extend(hints);
        self.hints.iter_mut().for_each(|hint| hint.gravity = Gravity::Hint);
        let killed = log.events.iter().find(|own| own.kind == kernel::OUT_OF_MEMORY);
        let killed = killed.map(|own| said(OOM_KILLED, own.message.clone(), vec![node.into()]));
        self.out_of_memory = self.out_of_memory.take().or(killed);
        log.wrapped.then(|| "later lines have overwritten its start".into())
    }
}
