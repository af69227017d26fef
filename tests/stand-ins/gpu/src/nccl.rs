//! NCCL's entry points. Ranks talk over Unix sockets, in a directory that the communicator's id names.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use crate::runtimes::export;
use crate::{SELECTED, at_speed, enqueue, gpu_of, has_fault, on_gpu, store};

const SYSTEM_ERROR: c_int = 2;
const INVALID_ARGUMENT: c_int = 4;
const UINT32: c_uint = 3;

#[repr(C)]
pub struct Id([u8; 128]);

pub struct Comm {
    directory: PathBuf,
    gpu: c_int,
    rank: c_int,
    size: c_int,
    listener: UnixListener,
    senders: Mutex<BTreeMap<c_int, Sender<Vec<u8>>>>,
    receivers: Mutex<BTreeMap<c_int, UnixStream>>,
}

impl Comm {
    /// On a sound GPU it never blocks: a thread for each peer does the writing.
    fn send(&self, peer: c_int, data: &[u8]) {
        while has_fault("lossy", self.gpu) {
            std::thread::park();
        }
        let connect = || {
            let (path, rank, (sender, messages)) =
                (self.directory.join(peer.to_string()), self.rank, channel::<Vec<u8>>());
            std::thread::spawn(move || {
                let mut socket = loop {
                    match UnixStream::connect(&path) {
                        Ok(socket) => break socket,
                        Err(_) => std::thread::sleep(Duration::from_millis(1)),
                    }
                };
                [rank.to_le_bytes().to_vec()]
                    .into_iter()
                    .chain(messages)
                    .try_for_each(|data| socket.write_all(&data))
            });
            sender
        };
        let _ = self.senders.lock().unwrap().entry(peer).or_insert_with(connect).send(data.to_vec());
    }

    fn receive(&self, peer: c_int, bytes: usize) -> Vec<u8> {
        let mut receivers = self.receivers.lock().unwrap();
        while !receivers.contains_key(&peer) {
            let (mut socket, mut rank) = (self.listener.accept().unwrap().0, [0; 4]);
            socket.read_exact(&mut rank).unwrap();
            receivers.insert(c_int::from_le_bytes(rank), socket);
        }
        let mut data = vec![0; bytes];
        // As with the real library, a peer that has gone is awaited for ever.
        while receivers.get_mut(&peer).unwrap().read_exact(&mut data).is_err() {
            std::thread::park();
        }
        data
    }

    /// Every rank gets every input of `input_bytes`, and `combine` makes its output of them.
    fn collective(
        &'static self,
        (from, input_bytes): (usize, usize),
        (to, output_bytes): (usize, usize),
        (kind, stream): (c_uint, usize),
        combine: impl FnOnce(Vec<Vec<u8>>) -> Option<Vec<u8>> + Send + 'static,
    ) -> c_int {
        let gpu = self.gpu;
        let buffers = on_gpu(gpu, from, input_bytes).zip(on_gpu(gpu, to, output_bytes));
        let Some((from, to)) = buffers.filter(|_| kind == UINT32 && gpu_of(stream) == gpu) else {
            return INVALID_ARGUMENT;
        };
        enqueue(gpu, move || {
            at_speed(gpu, input_bytes.max(output_bytes), || {
                (0..self.size).for_each(|peer| self.send(peer, from));
                let output = combine((0..self.size).map(|peer| self.receive(peer, input_bytes)).collect());
                output.inspect(|output| store(gpu, to, output));
            });
            0
        });
        0
    }

    fn point_to_point(
        &'static self,
        address: usize,
        bytes: usize,
        stream: usize,
        work: impl FnOnce(&mut [u8]) + Send + 'static,
    ) -> c_int {
        let Some(memory) = on_gpu(self.gpu, address, bytes).filter(|_| gpu_of(stream) == self.gpu) else {
            return INVALID_ARGUMENT;
        };
        enqueue(self.gpu, move || {
            at_speed(self.gpu, bytes, || work(memory));
            0
        });
        0
    }
}

fn sum(inputs: Vec<Vec<u8>>) -> Vec<u8> {
    let mut total = vec![0u32; inputs[0].len() / 4];
    for input in inputs {
        let words: Vec<u32> = bytemuck::pod_collect_to_vec(&input);
        total.iter_mut().zip(words).for_each(|(total, word)| *total = total.wrapping_add(word));
    }
    bytemuck::cast_slice(&total).to_vec()
}

fn new_id() -> Id {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let name = format!("clique-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
    let (directory, mut id) = (std::env::temp_dir().join(name), [0; 128]);
    // A lab's process ids recur.
    let _ = std::fs::remove_dir_all(&directory);
    std::fs::create_dir(&directory).unwrap();
    (&mut id[..]).write_all(directory.to_str().unwrap().as_bytes()).unwrap();
    Id(id)
}

fn join(size: c_int, id: Id, rank: c_int) -> Comm {
    let directory = PathBuf::from(CStr::from_bytes_until_nul(&id.0).unwrap().to_str().unwrap());
    let listener = UnixListener::bind(directory.join(rank.to_string())).unwrap();
    let (senders, receivers) = Default::default();
    Comm { directory, gpu: SELECTED.get(), rank, size, listener, senders, receivers }
}

export! {
    ncclGetUniqueId(place: *mut Id) => { place.write(new_id()); 0 };
    ncclCommInitRank(place: *mut *mut Comm, size: c_int, id: Id, rank: c_int) => {
        if has_fault("unreachable", SELECTED.get()) {
            return SYSTEM_ERROR;
        }
        place.write(Box::into_raw(Box::new(join(size, id, rank))));
        0
    };
    ncclCommDestroy(comm: *mut Comm) => { drop(Box::from_raw(comm)); 0 };
    ncclCommAbort(_comm: *mut Comm) => { crate::abort(); 0 };
    ncclCommGetAsyncError(comm: &Comm, place: *mut c_int) => { place.write(if has_fault("lossy", comm.gpu) { SYSTEM_ERROR } else { 0 }); 0 };
    ncclGroupStart | ncclGroupEnd () => 0;
    ncclSend(from: usize, bytes: usize, _kind: c_uint, peer: c_int, comm: &'static Comm, stream: usize) =>
        comm.point_to_point(from, bytes, stream, move |memory| comm.send(peer, memory));
    ncclRecv(to: usize, bytes: usize, _kind: c_uint, peer: c_int, comm: &'static Comm, stream: usize) =>
        comm.point_to_point(to, bytes, stream, move |memory| store(comm.gpu, memory, &comm.receive(peer, bytes)));
    ncclBroadcast(from: usize, to: usize, words: usize, kind: c_uint, root: c_int, comm: &'static Comm, stream: usize) =>
        comm.collective((from, 4 * words), (to, 4 * words), (kind, stream), move |mut all| Some(all.swap_remove(root as usize)));
    ncclReduce(from: usize, to: usize, words: usize, kind: c_uint, _sum: c_uint, root: c_int, comm: &'static Comm, stream: usize) =>
        comm.collective((from, 4 * words), (to, 4 * words), (kind, stream), move |all| (comm.rank == root).then(|| sum(all)));
    ncclAllReduce(from: usize, to: usize, words: usize, kind: c_uint, _sum: c_uint, comm: &'static Comm, stream: usize) =>
        comm.collective((from, 4 * words), (to, 4 * words), (kind, stream), |all| Some(sum(all)));
    ncclAllGather(from: usize, to: usize, words: usize, kind: c_uint, comm: &'static Comm, stream: usize) =>
        comm.collective((from, 4 * words), (to, 4 * words * comm.size as usize), (kind, stream), |all| Some(all.concat()));
    ncclReduceScatter(from: usize, to: usize, words: usize, kind: c_uint, _sum: c_uint, comm: &'static Comm, stream: usize) =>
        comm.collective((from, 4 * words * comm.size as usize), (to, 4 * words), (kind, stream), move |all| {
            sum(all).chunks(4 * words).nth(comm.rank as usize).map(<[u8]>::to_vec)
        });
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetErrorString(status: c_int) -> *const c_char {
    if status == SYSTEM_ERROR { c"unhandled system error" } else { c"invalid argument" }.as_ptr()
}
