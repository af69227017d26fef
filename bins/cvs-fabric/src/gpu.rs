//! This rank's GPUs. One that gives an error is out of that test, and one that fails is out of all that follow.

mod collective;
mod copies;
#[allow(unsafe_code)]
mod direct;
mod mover;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cvs_gpu::{Collectives, Device, Error, Gpu};
use cvs_model::record::Trouble;
use cvs_node::placement;
use cvs_suites::fabric::{Carrier, Settings, Test};

pub use collective::collective;
pub use copies::copies;
pub use mover::GpuMover;

/// What the watchdog needs to name a GPU that does not answer.
#[derive(Default)]
pub struct AtWork {
    /// 1 more than the index of the GPU that a call is waiting for, where it waits for nothing else.
    call: AtomicUsize,
    test_and_addresses: Mutex<(&'static str, Vec<String>)>,
    unsaved: Mutex<Vec<Trouble>>,
}

impl AtWork {
    pub fn take_troubles(&self) -> Vec<Trouble> {
        std::mem::take(&mut self.unsaved.lock().expect("a panic aborts"))
    }

    pub fn hung(&self, seconds: u64) -> Option<Trouble> {
        let (test, addresses) = &*self.test_and_addresses.lock().ok()?;
        let device = addresses.get(self.call.load(Relaxed).checked_sub(1)?).cloned();
        Some(Trouble {
            test: (*test).into(),
            device,
            message: format!("it gave no answer for {seconds} s"),
            is_fault: true,
        })
    }
}

/// Some builds of RCCL do not start without this. No other thread may have started.
#[allow(unsafe_code)]
pub fn prepare_environment() {
    const KEEP_SCRATCH: &str = "HSA_NO_SCRATCH_RECLAIM";
    if std::env::var_os(KEEP_SCRATCH).is_none() {
        // SAFETY: there is no other thread to read the environment.
        unsafe { std::env::set_var(KEEP_SCRATCH, "1") };
    }
}

/// Called before MPI starts, since some look for a GPU's context only then.
pub fn find(settings: &Settings, patience: Duration) -> cvs_gpu::Result<Vec<Device>> {
    if !settings.tests.iter().any(|test| test.uses_gpus()) {
        return Ok(Vec::new());
    }
    let devices = cvs_gpu::devices_within(patience)?;
    if settings.gpudirect {
        // An error comes again when the first test opens it.
        let _ = devices[0].open();
    }
    Ok(devices)
}

struct Member {
    address: String,
    device: Option<Device>,
    opened: OnceCell<Gpu>,
    has_failed: Cell<bool>,
    is_out: Cell<bool>,
}

#[derive(Clone)]
pub struct Gpus(Rc<State>);

struct State {
    members: Vec<Member>,
    /// Why the node shows none.
    absence: Option<String>,
    library: OnceCell<cvs_gpu::Result<Collectives>>,
    cpus: Vec<usize>,
    at_work: Arc<AtWork>,
}

impl Gpus {
    /// `own` has the addresses that the plan gives this rank, and `failed` those of them that failed in an earlier launch.
    pub fn new(
        found: cvs_gpu::Result<Vec<Device>>,
        own: &[String],
        failed: &[String],
        cpus: Vec<usize>,
        at_work: Arc<AtWork>,
    ) -> Gpus {
        let member = |address: &String| Member {
            address: address.clone(),
            device: found.iter().flatten().find(|device| device.address == *address).cloned(),
            opened: OnceCell::new(),
            has_failed: failed.contains(address).into(),
            is_out: false.into(),
        };
        let members = own.iter().map(member).collect();
        at_work.test_and_addresses.lock().expect("a panic aborts").1 = own.to_vec();
        let absence = found.err().map(|error| error.message);
        Gpus(Rc::new(State { members, absence, library: OnceCell::new(), cpus, at_work }))
    }

    /// Opens the GPUs, and notes all that keeps this rank or one of them out of the test.
    pub fn begin(&self, test: Test, settings: &Settings, patience: Duration) {
        self.0.at_work.test_and_addresses.lock().expect("a panic aborts").0 = test.name();
        for (index, member) in self.0.members.iter().enumerate() {
            member.is_out.set(false);
            let other = |message: &str| Err(Error { message: message.into(), is_device_fault: false });
            self.call(index, || match (&member.device, member.opened.get()) {
                _ if member.has_failed.get() => other("it failed in an earlier test"),
                (None, _) => other("it is no longer visible"),
                (Some(device), None) => device.open().map(|gpu| *member.opened.get_or_init(|| gpu)),
                (_, Some(gpu)) => Ok(*gpu),
            });
        }
        let vendor = self.0.members.iter().find_map(|member| Some(member.device.as_ref()?.vendor()));
        let obstacle = match (vendor, test.carrier()) {
            (None, _) => self.0.absence.clone(),
            (Some(vendor), Carrier::Nccl) => self
                .0
                .library
                .get_or_init(|| Collectives::load(vendor, patience))
                .clone()
                .err()
                .map(|error| error.message),
            (Some(vendor), _) if settings.gpudirect && test.is_pairwise() => direct::obstacle(vendor),
            _ => None,
        };
        obstacle.into_iter().for_each(|message| self.give_up(message));
    }

    pub fn take_troubles(&self) -> Vec<Trouble> {
        self.0.at_work.take_troubles()
    }

    fn note(&self, device: Option<String>, Error { message, is_device_fault }: Error) {
        let test = self.0.at_work.test_and_addresses.lock().expect("a panic aborts").0.into();
        self.0.at_work.unsaved.lock().expect("a panic aborts").push(Trouble {
            test,
            device,
            message,
            is_fault: is_device_fault,
        });
    }

    /// Takes all of them out of the test, for a reason that is no one GPU's.
    fn give_up(&self, message: String) {
        self.0.members.iter().for_each(|member| member.is_out.set(true));
        self.note(None, Error { message, is_device_fault: false });
    }

    fn count(&self) -> usize {
        self.0.members.len()
    }

    /// `None` if it is out.
    fn get(&self, index: usize) -> Option<Gpu> {
        self.0.members.get(index).filter(|member| !member.is_out.get())?.opened.get().copied()
    }

    fn device(&self, index: usize) -> Option<&Device> {
        self.0.members[index].device.as_ref()
    }

    fn library(&self) -> Option<Collectives> {
        self.0.library.get()?.as_ref().ok().copied()
    }

    /// Makes a call that waits for one GPU alone, unless that GPU is out.
    fn call<T>(&self, index: usize, call: impl FnOnce() -> cvs_gpu::Result<T>) -> Option<T> {
        let member = self.0.members.get(index).filter(|member| !member.is_out.get())?;
        self.0.at_work.call.store(index + 1, Relaxed);
        let result = call();
        self.0.at_work.call.store(0, Relaxed);
        let take_out = |error: Error| {
            member.is_out.set(true);
            member.has_failed.set(member.has_failed.get() || error.is_device_fault);
            self.note(Some(member.address.clone()), error);
        };
        result.map_err(take_out).ok()
    }

    /// The result of a call of RCCL or NCCL. Its error may be the peer's doing, so the GPU stays in the test.
    fn with_a_peer<T>(&self, index: usize, result: cvs_gpu::Result<T>) -> Option<T> {
        result.map_err(|error| self.note(Some(self.0.members[index].address.clone()), error)).ok()
    }

    /// Runs `work` on the CPUs beside a GPU, so that the host memory which it takes is beside it too.
    fn beside<T>(&self, index: usize, work: impl FnOnce() -> T) -> T {
        let (before, device) =
            (placement::own_cpus(), format!("/sys/bus/pci/devices/{}", self.0.members[index].address));
        // Where the job may not use those CPUs, it stays where it is.
        let _ = placement::pin(&placement::near(&device, &self.0.cpus));
        let result = work();
        let _ = placement::pin(&before);
        result
    }
}
