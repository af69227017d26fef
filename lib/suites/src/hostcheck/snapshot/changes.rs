//! A node's counters and kernel log at one moment, and what changed in them since an earlier one.

use std::collections::BTreeMap;

use cvs_judge::Kind;
use cvs_model::host::{AerCounts, ErrorCounts, Host, KernelEvent};
use cvs_model::reading::{Gap, GapKind, Reading};
use cvs_model::site_row::SiteRow;
use cvs_model::snapshot::{Changes, Counters, DeviceChanges, Line, LogChanges, Owner, Snapshot, Source};
use itertools::chain;

use super::links;
use crate::hostcheck::checks::{errors, kernel_log as log_check};
use crate::hostcheck::kernel_log;

/// A node as it is now.
pub struct Now<'a> {
    pub host: &'a Host,
    pub nic_counters: &'a [Counters],
    pub log: &'a Reading<String>,
    /// Log lines that hold one of these are passed over.
    pub ignored: &'a [String],
    pub site_rows: &'a [SiteRow],
}

impl Now<'_> {
    pub fn snapshot(&self) -> Snapshot {
        let host = self.host;
        let gpus = host.gpus.iter().flatten().map(|gpu| Counters {
            source: Source::GpuEcc,
            device: gpu.place.address.clone(),
            owner: Owner::Gpu(gpu.place.address.clone()),
            line: Line::default(),
            values: gpu.ecc.as_ref().map_err(Gap::from).and_then(|blocks| {
                by_name(blocks.iter().filter_map(|(block, counts)| Some((block, counts.as_ref().ok()?))))
            }),
        });
        let memory = Counters {
            source: Source::HostEcc,
            device: "memory".into(),
            owner: Owner::Node,
            line: Line::default(),
            values: host.system.memory_errors.as_ref().map_err(Gap::from).and_then(|all| by_name(all.iter())),
        };
        let functions = host.pci.iter().map(|(address, function)| Counters {
            source: Source::Pcie,
            device: address.clone(),
            owner: errors::sole_device_below(host, address).map_or(Owner::Node, owner),
            line: Line::default(),
            values: function.aer.clone().map(|AerCounts { corrected, nonfatal, fatal }| {
                let names = ["corrected", "uncorrectable_nonfatal", "uncorrectable_fatal"].map(String::from);
                names.into_iter().zip([corrected, nonfatal, fatal]).collect()
            }),
        });
        Snapshot {
            boot_id: host.system.boot_id.clone().ok(),
            uptime_seconds: host.system.uptime_seconds,
            counters: chain!(gpus, [memory], functions, self.nic_counters.iter().cloned()).collect(),
            log_position: self.records().map(|records| records[records.len() - 1].0 + 1),
        }
    }

    /// `whole_ecc` keeps the GPUs' counters that did not move too, for a table of them.
    pub fn changes_since(&self, before: &Snapshot, whole_ecc: bool) -> Changes {
        let after = self.snapshot();
        let restarted =
            before.boot_id.as_ref().zip(after.boot_id.as_ref()).is_some_and(|(then, now)| then != now);
        let position = before.log_position.clone().map(|position| if restarted { 0 } else { position });
        let seconds = after.uptime_seconds.zip(before.uptime_seconds).map(|(now, then)| now - then);
        Changes {
            restarted,
            seconds: seconds.filter(|_| !restarted),
            kernel_log: position.and_then(|position| self.log_since(position)),
            ..of_counters(&before.counters, &after.counters, whole_ecc)
        }
    }

    /// The log's lines with their numbers: `/dev/kmsg`'s own, or in a saved `dmesg` their places.
    fn records(&self) -> Reading<Vec<(u64, &str)>> {
        let log = self.log.as_ref()?;
        let mut records =
            Vec::from_iter(log.lines().filter_map(|line| Some((kernel_log::sequence(line)?, line))));
        if records.is_empty() {
            records = (0..).zip(log.lines()).collect();
        }
        (!records.is_empty()).then_some(records).ok_or(absent("the kernel log is empty"))
    }

    fn log_since(&self, position: u64) -> Reading<LogChanges> {
        let records = self.records()?;
        let events = self.events(records.iter().filter(|record| record.0 >= position).map(|record| record.1));
        let owned = |event: &KernelEvent| {
            (log_check::part_of(self.host, event, &events).map_or(Owner::Node, owner), event.clone())
        };
        let overwritten = records[0].0.saturating_sub(position);
        Ok(LogChanges { events: events.iter().map(owned).collect(), overwritten })
    }

    pub(super) fn events<'t>(&self, lines: impl Iterator<Item = &'t str>) -> Vec<KernelEvent> {
        // Text with no kernel line is refused as a whole log, but is just what a quiet test adds to one.
        kernel_log::classify("", &Vec::from_iter(lines).join("\n"), self.ignored, self.site_rows)
            .map_or(Vec::new(), |log| log.events)
    }
}

/// Of the NICs alone.
pub fn link_changes(before: &[Counters], after: &[Counters], seconds: f64) -> Changes {
    Changes { seconds: Some(seconds), is_of_links_alone: true, ..of_counters(before, after, false) }
}

fn of_counters(before: &[Counters], after: &[Counters], whole_ecc: bool) -> Changes {
    let key = |counters: &Counters| (counters.source, counters.device.clone());
    let mut pairs = BTreeMap::from_iter(before.iter().map(|then| (key(then), (Some(then), None))));
    for now in after {
        pairs.entry(key(now)).or_insert((None, None)).1 = Some(now);
    }
    let (mut watched, mut devices, mut of_links) = (BTreeMap::new(), Vec::new(), Vec::new());
    for ((source, device), (then, now)) in pairs {
        let was_readable = then.is_some_and(|then| then.values.is_ok());
        let counters = compare(then, now).map(|mut counters| {
            *watched.entry(source).or_default() += 1;
            of_links.extend(then.filter(|_| source.is_of_a_link()));
            counters.retain(|name, (then, now)| match source.is_of_a_link() {
                true => links::is_of_note(name, *then, *now),
                false => then != now || (whole_ecc && source == Source::GpuEcc),
            });
            counters
        });
        let is_of_note = match (&counters, source) {
            (Ok(counters), _) => !counters.is_empty(),
            // A node need not have ethtool.
            (Err(_), Source::Ethtool) => was_readable,
            (Err(gap), _) => was_readable || !gap.is_absent(),
        };
        if let Some(Counters { owner, line, .. }) = then.or(now).filter(|_| is_of_note) {
            devices.push(DeviceChanges {
                source,
                device,
                owner: owner.clone(),
                line: *line,
                was_readable,
                counters,
            });
        }
    }
    let links = (!of_links.is_empty()).then(|| links::seen(of_links.into_iter()));
    let kernel_log = Err(absent("it was not read"));
    Changes { restarted: false, seconds: None, links, is_of_links_alone: false, watched, devices, kernel_log }
}

fn absent(reason: &str) -> Gap {
    Gap::new(GapKind::Absent, reason)
}

fn owner((part, name): (Kind, &str)) -> Owner {
    match part {
        Kind::Gpu => Owner::Gpu(name.into()),
        Kind::Nic => Owner::Nic(name.into()),
        _ => Owner::Node,
    }
}

/// `umc corrected`, `umc uncorrectable`...
fn by_name<'a>(
    blocks: impl Iterator<Item = (&'a String, &'a ErrorCounts)>,
) -> Reading<BTreeMap<String, u64>> {
    let values = BTreeMap::from_iter(blocks.flat_map(|(block, counts)| {
        let names = ["corrected", "uncorrectable", "deferred"].map(|kind| format!("{block} {kind}"));
        names.into_iter().zip([counts.corrected, counts.uncorrected, counts.deferred])
    }));
    (!values.is_empty()).then_some(values).ok_or(absent("the driver shows no ECC counter"))
}

fn compare(then: Option<&Counters>, now: Option<&Counters>) -> Reading<BTreeMap<String, (u64, u64)>> {
    let now = now.ok_or(absent("the device is gone"))?.values.as_ref()?;
    let then = then.ok_or(absent("the device is new"))?.values.as_ref()?;
    let pair = |(name, then): (&String, &u64)| {
        let now =
            now.get(name).ok_or_else(|| Gap::new(GapKind::Failed, format!("{name} is not readable")))?;
        Ok((name.clone(), (*then, *now)))
    };
    then.iter().map(pair).collect()
}
