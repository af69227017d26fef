//! `cvs-hostcheck snapshot`: reads the node's counters and log, and says what changed since it last did.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cvs_launch::flags::RunFlags;
use cvs_launch::identity::Identity;
use cvs_launch::{observer, task};
use cvs_model::plan::Purpose;
use cvs_model::record::Record;
use cvs_model::rundir::{self, StepDir};
use cvs_model::snapshot::{Description, Observation, Seen, Snapshot};
use cvs_model::terminal::say;
use cvs_node::detach::Finished;
use cvs_node::snapshot::{self, Request, Sample};
use cvs_suites::hostcheck::snapshot::{self as rules, Now, SUITE, Watch};

use crate::flags::SnapshotFlags;
use crate::show;

pub fn run(flags: &SnapshotFlags) -> Result<Finished> {
    let run_dir = RunFlags { out: flags.out.clone(), config: None, dry_run: false }.run_dir();
    let root = flags.target.root()?;
    let claim = flags.target.claim(SUITE, &flags.step, flags.timeout);
    let identity = Identity::find(claim, root.as_deref(), &run_dir)?;
    // A node that does not share the run directory keeps it on its own disk.
    let is_apart = flags.step.as_ref().is_some_and(|step| !StepDir::exists(&run_dir, step));
    let own_disk = std::env::temp_dir().join(format!("cvs-{}", flags.step.as_deref().unwrap_or_default()));
    let home = if is_apart { &own_disk } else { &run_dir };
    let path = rundir::snapshot_path(home, flags.step.as_deref(), &identity.node);
    let before = match previous(&path) {
        _ if flags.baseline => None,
        // The suite sees that this snapshot is missing, and must not lose the later ones too.
        Err(_) if flags.step.is_some() => None,
        before => before?,
    };

    let sample = snapshot::take(Request {
        rocm_path: task::variable("ROCM_PATH").filter(|_| root.is_none()),
        root: root.unwrap_or("/".into()),
        ethtool: true,
        firewall: before.is_none(),
        sudo: flags.sudo,
        deadline: flags.timeout,
    });
    let Sample { host, nic_counters, log, .. } = &sample;
    let now = Now { host, nic_counters, log, ignored: &flags.dmesg_ignore, site_rows: &flags.cause };
    let seen = match &before {
        Some(before) => Seen::Changes(now.changes_since(before, flags.ecc)),
        None => Seen::Baseline(Description {
            switches: cvs_launch::topology::of_this_node(&identity.node),
            ..rules::describe(&now, task::host_name(), sample.firewall.clone())
        }),
    };
    let observation = Observation { node: identity.node.clone(), during: flags.label.clone(), seen };
    let exit_code = if flags.step.is_some() {
        observer::send(&observation)?;
        0
    } else if before.is_none() {
        let (node, place) = (&identity.node, run_dir.display());
        say(&format!("{node}: the baseline is in {place}; take the next snapshot after your test"));
        0
    } else {
        report(flags, &run_dir, &identity, observation)?
    };
    // Last, so that changes which could not be reported are seen again.
    fs::create_dir_all(path.parent().unwrap_or(&run_dir))
        .and_then(|()| fs::write(&path, serde_json::to_vec(&now.snapshot())?))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Finished { exit_code, may_never_end: sample.left_a_read_blocked })
}

fn previous(path: &Path) -> Result<Option<Snapshot>> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    let damaged = || format!("cannot read {}; remove it to start from a new baseline", path.display());
    path.exists().then(read).transpose().with_context(damaged)
}

/// Saves the changes as a step of their own, and gives this node's verdict.
fn report(
    flags: &SnapshotFlags,
    run_dir: &Path,
    identity: &Identity,
    observation: Observation,
) -> Result<u8> {
    let &SnapshotFlags { ecc, nic_counters, sudo, .. } = flags;
    let watch = Watch { ecc, nic_counters, kernel_log: sudo, ..Watch::default() };
    let (_, mut writer) = identity.begin(run_dir, SUITE, Purpose::Sweep, &watch, Vec::new())?;
    writer.append(&Record::Snapshot(Box::new(observation.clone())))?;
    writer.finish()?;

    if let (Seen::Changes(changes), true) = (&observation.seen, flags.ecc) {
        say(&rules::ecc_table(&identity.node, &flags.label, changes, &watch).join("\n"));
    }
    let assessment = rules::assess(watch, &observation);
    show::verdict(identity, &assessment, run_dir);
    Ok(assessment.verdict().code())
}
