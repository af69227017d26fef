//! NVIDIA's Xids and SXids, each with its recovery.

use cvs_judge::Gravity;
use cvs_model::site_row::Log::Kernel;
use cvs_model::site_row::Part::{Gpu, Node};

use super::patterns::{number, words};
use super::remedies::*;
use super::row::Role::{Cause, Echo};
use super::row::{List, Row, from};

const XIDS: Row = from("NVIDIA's Xid catalogue, October 2025", &[Kernel], "hostcheck");
const SXIDS: Row = from("NVIDIA's Fabric Manager User Guide 1.3", &[Kernel], "hostcheck");
const MILD: &str = "nvidia-xid";
const CLEAN_UP: u32 = 45;
const RECOVERY_CHANGED: u32 = 154;

const fn mild(numbers: &'static [u32], meaning: &'static str, advice: &'static str) -> Row {
    XIDS.hint(MILD, Gpu, &[], meaning, advice).numbered(List::Xid, numbers)
}

/// The GPU may only follow another.
const fn mild_echo(numbers: &'static [u32], meaning: &'static str, advice: &'static str) -> Row {
    Row { name: "nvidia-xid-echo", role: Echo, ..mild(numbers, meaning, advice) }
}

const fn fatal(numbers: &'static [u32], meaning: &'static str, advice: &'static str) -> Row {
    XIDS.row("nvidia-xid-fatal", Cause, Gpu, &[], meaning, advice).numbered(List::Xid, numbers).lasting()
}

const fn of_a_switch(numbers: &'static [u32], meaning: &'static str, advice: &'static str) -> Row {
    SXIDS.hint(MILD, Gpu, &[], meaning, advice).numbered(List::Sxid, numbers)
}

const NVLINK_FAILED: Row = fatal(&[74, 136, 155], "NVLink failed", RESET_ALL);
const RECOVERED: Row = mild(&[], "the GPU has recovered", NOTHING);
const NO_ACTION: Row = mild(
    &[142, 166, 168, 170],
    "an error",
    "NVIDIA has no action for this Xid. If jobs fail on the GPU, send the vendor nvidia-bug-report.sh's output.",
);
/// The catalogue asks for no action, and the GPU is fit for work until then.
pub const RESET_PENDING: Row = Row {
    name: "gpu-reset-pending",
    ..mild(
        &[63, 160],
        "bad memory or a bad channel will be retired at the GPU's next reset",
        "Reset the GPU, or reboot, once its jobs have ended. It may work until then.",
    )
};

/// Those of NVLink 5 are here as when they are not fatal. An NVSwitch's line itself says whether it is.
#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    NO_ACTION,
    mild(&[8], "the GPU stopped processing", RESTART_THE_JOB),
    mild(&[11, 25, 32, 80], "a corrupt command stream", RESTART_THE_JOB),
    mild(&[13, 69], "an exception in a kernel", RESTART_THE_JOB),
    mild(&[31], "a bad memory access", RESTART_THE_JOB),
    mild(&[39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135], "a copy engine's error", RESTART_THE_JOB),
    mild(&[60, 68, 82, 83, 84, 86, 88, 89, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 139], "a video or image engine's error", RESTART_THE_JOB),
    mild(&[43, 44], "a channel was reset after a job's fault", NOTHING),
    mild(&[37, 38, 66, 67, 141, 152, 153, 159], "an error that the driver handles", NOTHING),
    mild(&[106, 107], "a test message", NOTHING),
    RESET_PENDING,
    mild(&[92], "many corrected memory errors", WATCH),
    mild(&[93, 157, 161], "the GPU could not record a retired part", NOTHING),
    mild(&[94], "a memory error that hit only one job", "Run the job again, and reset the GPU when it is idle."),
    mild(&[121], "a corrected error on the link to the CPU", WATCH),
    mild(&[137], "a forbidden access over NVLink", RESTART_THE_JOB),
    mild(&[78], "a virtual GPU did not start", UPDATE),
    mild(&[162, 163, 164, 165], "news of power smoothing", NOTHING),
    mild_echo(&[CLEAN_UP], "a job's work was cleaned up, as when it is killed", "Act on any other Xid. If it comes alone and often, restart the fabric manager."),
    mild_echo(&[144, 145, 146, 147, 148, 149, 150], "an NVLink error", "Act on any fatal Xid of this GPU or another. If there is none and it keeps coming, check the links."),
    fatal(&[46, 109, 158], "the GPU timed out", RESET),
    fatal(&[62, 110, 119, 120, 169], "the GPU's firmware stopped", RESET),
    fatal(&[143], "the GPU did not start", RESET),
    fatal(&[151], "its keys could not be changed", REBOOT),
    fatal(&[156], "a part of the GPU was retired", RESET),
    fatal(&[48, 95, 140, 171, 172], "an uncorrectable memory error", GPU_MEMORY),
    fatal(&[64], "bad memory could not be retired", "Drain the node and reset the GPU. If its row remapping has failed, return the GPU."),
    NVLINK_FAILED,
    fatal(&[54], "its power cable is not connected", RESEAT),
    fatal(&[79, 167, 173], "the GPU fell off the bus", RESEAT),
    XIDS.row("nvidia-recovery-needed", Echo, Gpu, &[], "the driver asks for a recovery", "Drain the node, and do what the line says.").numbered(List::Xid, &[RECOVERY_CHANGED]),

    SXIDS.hint(MILD, Gpu, &["sxid * non fatal"], "an NVSwitch had an error that is not fatal", NOTHING),
    of_a_switch(&[11012, 11021, 11022, 11023, 12021, 12023, 15008, 15011, 19049, 19055, 19057, 19059, 19062, 19065, 19068, 19071, 24001, 24002, 24003],
        "an NVSwitch corrected an error", WATCH),
    of_a_switch(&[20001, 20009, 20012, 22012, 22013], "a link of an NVSwitch had errors", "If it keeps coming, have the link's connectors checked."),
    of_a_switch(&[11004, 12028], "an NVSwitch refused a packet", "Restart the job or the guest, and check the fabric manager's partitions."),
    of_a_switch(&[10001, 10002], "the host could not reach a register of an NVSwitch", "If a fatal error follows, act on that."),
    of_a_switch(&[19084], "an NVSwitch's management lost its heartbeat", RESET_ALL),
    of_a_switch(&[10004, 10005], "an NVSwitch was too hot", COOLING),
    SXIDS.row("nvswitch-fatal", Cause, Node, &["sxid * fatal"], "an NVSwitch or one of its ports failed", RESET_ALL).numbered(List::Sxid, &[
        10003, 11001, 11009, 11013, 11018, 11019, 11020, 12001, 12002, 12020, 12022, 12024, 12025, 12026, 12027, 12030, 12031, 12032, 14017, 15001, 15006, 15009,
        15010, 15012, 15013, 19047, 19048, 19054, 19056, 19058, 19060, 19061, 19063, 19064, 19066, 19067, 19069, 19070, 20034, 22003, 22011, 23001, 23002, 23003,
        23004, 23005, 23006, 23007, 23008, 23009, 23010, 23011, 23012, 23013, 23014, 23015, 23016, 23017, 24004, 24005, 24006, 24007,
    ]),
];

fn numbered(list: List, number: u32) -> Option<&'static Row> {
    ROWS.iter().find(|row| row.numbers.is_some_and(|own| own.0 == list && own.1.contains(&number)))
}

/// The number and the row of the Xid in a line in lower case.
pub fn xid(lower: &str) -> Option<(u32, &'static Row)> {
    let (number, words) = (number(List::Xid, lower)?, words(lower));
    // An excerpt may have lost the Xid that a clean-up follows.
    let earlier = words.windows(3).find(|three| three[..2] == ["previous", "xid"]);
    let earlier = earlier.and_then(|three| three[2].parse().ok()).filter(|_| number == CLEAN_UP);
    let number = earlier.unwrap_or(number);
    let row = match number {
        144..=150 if words.contains(&"fatal") && !words.contains(&"non") => &NVLINK_FAILED,
        // Of these two, only the fatal ones end a job's work.
        149 | 150 if earlier.is_some() => &NVLINK_FAILED,
        RECOVERY_CHANGED if words.last() == Some(&"none") => &RECOVERED,
        _ => numbered(List::Xid, number).unwrap_or(&NO_ACTION),
    };
    Some((number, row))
}

/// The same for an SXid, whose line is as grave as `gravity`.
pub fn sxid(lower: &str, gravity: Gravity) -> Option<(u32, &'static Row)> {
    let number = number(List::Sxid, lower)?;
    let is_as_grave = |row: &&Row| row.gravity == gravity;
    let any = || ROWS.iter().filter(|row| !row.patterns.is_empty()).find(is_as_grave);
    Some((number, numbered(List::Sxid, number).filter(is_as_grave).or_else(any)?))
}
