//! The child process that works one GPU. It prints what it finds, and a line at least every few seconds.

mod memory;
mod products;

use std::time::{Duration, Instant};

use cvs_gpu::{Device, DeviceBuffer, Gpu, Result};
use cvs_model::health::{ComplaintKind, Reading};
use cvs_model::host::slot;
use cvs_model::terminal::say;
use cvs_node::placement;
use cvs_suites::health::log::reading;
use serde::{Deserialize, Serialize};

use memory::Pattern;
use products::Products;

pub const MARK: &str = "@cvs-health ";
/// A long check goes through all its parts in about this time, again and again.
const CYCLE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Flags {
    /// Without it, list the GPUs.
    #[arg(long)]
    gpu: Option<i32>,
    /// Only copy to this one.
    #[arg(long)]
    peer: Option<i32>,
    #[arg(long, default_value = "0")]
    matrix: usize,
    #[arg(long, default_value = "0")]
    milliseconds: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Seen {
    pub index: i32,
    pub address: String,
    pub model: String,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    Gpus(Vec<Seen>),
    Reading(Reading),
    Complaint(ComplaintKind, String),
    /// What was computed, and the checksum of the answer.
    Answer(String, String),
    Alive,
    Done,
}

impl Word {
    fn tell(&self) {
        say(&format!("{MARK}{}", serde_json::to_string(self).expect("a word is plain data")));
    }
}

fn tell_speed(metric: &str, variant: &str, value: f64, unit: &str) {
    Word::Reading(Reading {
        is_comparable: true,
        ..reading(metric, variant, cvs_model::record::rounded(value), unit)
    })
    .tell();
}

fn tell_wrong(text: String) {
    Word::Complaint(ComplaintKind::WrongData, text).tell();
}

fn tell_error(error: &cvs_gpu::Error) {
    Word::Complaint(
        if error.is_device_fault { ComplaintKind::Failed } else { ComplaintKind::Refused },
        error.to_string(),
    )
    .tell();
}

/// The calls a second in each of some batches that take `time` in all. `work` makes a number of calls, and waits.
fn rates(time: Duration, mut work: impl FnMut(u32) -> Result<()>) -> Result<Vec<f64>> {
    let (started, batch) = (Instant::now(), (time / 5).min(Duration::from_secs(1)));
    work(1)?;
    let (mut rates, mut calls) = (Vec::new(), 1);
    while rates.len() < 3 || started.elapsed() < time {
        let batch_started = Instant::now();
        work(calls)?;
        let rate = f64::from(calls) / batch_started.elapsed().as_secs_f64();
        rates.push(rate);
        calls = ((rate * batch.as_secs_f64()) as u32).clamp(1, 100 * calls);
        Word::Alive.tell();
    }
    Ok(rates)
}

pub fn run(flags: &Flags) -> u8 {
    match cvs_gpu::devices().and_then(|devices| work(flags, devices)) {
        Ok(()) => {}
        Err(error) => tell_error(&error),
    }
    if flags.gpu.is_some() {
        Word::Done.tell();
    }
    0
}

fn work(flags: &Flags, mut devices: Vec<Device>) -> Result<()> {
    devices.sort_by_key(Device::index);
    let device = |index: Option<i32>| devices.iter().find(|device| Some(device.index()) == index);
    let Some(own) = device(flags.gpu) else {
        let seen = |device: &Device| Seen {
            index: device.index(),
            address: format!("{}.0", slot(&device.address)),
            model: device.model.clone(),
        };
        let lost = || Word::Complaint(ComplaintKind::Failed, "it is no longer among the GPUs".into());
        flags.gpu.map_or_else(|| Word::Gpus(devices.iter().map(seen).collect()), |_| lost()).tell();
        return Ok(());
    };
    let _ = placement::pin(&placement::near(
        &format!("/sys/bus/pci/devices/{}", own.address),
        &placement::own_cpus(),
    ));
    let (gpu, bytes, time) =
        (own.open()?, 4 * flags.matrix * flags.matrix, Duration::from_millis(flags.milliseconds));
    let mut pattern = Pattern::new(&gpu, bytes)?;
    if let Some(peer) = device(flags.peer) {
        let peer = peer.open()?;
        // Without it the copies go through the host, which their speed will show.
        let _ = gpu.reach(&peer);
        tell_speed("peer_copy_bw", "", copy_rate(&gpu, &peer, &mut pattern, 1, time)?, "GB/s");
        return Ok(());
    }
    // The rest still tells something of a GPU that has no such library.
    let mut products = Products::new(&gpu, flags.matrix).inspect_err(tell_error).ok();
    let cycles = time.div_duration_f64(CYCLE).ceil().max(1.0) as u32;
    let started = Instant::now();
    for cycle in 1..=cycles {
        // Each byte is read and written. Four blocks outgrow the largest cache.
        tell_speed(
            "memory_bw",
            "",
            2.0 * copy_rate(&gpu, &gpu, &mut pattern, 4, (time / cycles / 20).min(Duration::from_secs(2)))?,
            "GB/s",
        );
        let tested = pattern.test(&gpu, cycle, time / cycles / 20)?;
        Word::Reading(reading("memory_tested", "", tested as f64 / 1e9, "GB")).tell();
        let left = (time / cycles * cycle).saturating_sub(started.elapsed()).max(time / cycles / 4);
        products.iter_mut().try_for_each(|products| products.work(left))?;
    }
    Ok(())
}

/// The best batch, in GB/s, of copies of `blocks` times the pattern's size. What arrives is checked.
fn copy_rate(from: &Gpu, to: &Gpu, pattern: &mut Pattern, blocks: usize, time: Duration) -> Result<f64> {
    let bytes = blocks * pattern.bytes();
    let (mut source, mut target): (DeviceBuffer, _) = (from.allocate(bytes)?, to.allocate(bytes)?);
    pattern.fill(&mut source, 0)?;
    pattern.fill(&mut target, 1)?;
    let best = rates(time, |times| source.copy_to(&mut target, times))?.into_iter().fold(0.0, f64::max);
    if !pattern.is_in(&target, 0)? {
        tell_wrong("a copy did not arrive as it was sent".into());
    }
    Ok(best * bytes as f64 / 1e9)
}
