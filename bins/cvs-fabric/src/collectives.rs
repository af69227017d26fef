//! MPI's collectives within one group of ranks, timed in batches and checked between them.

use std::time::Instant;

use cvs_model::record::Figure;
use cvs_ranks::Ranks;
use cvs_suites::fabric::{Load, Test};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use crate::exchange::{median_batch, with_cpu_wait};
use crate::pattern::Pattern;
use crate::payload;

pub fn measure(test: Test, load: Load, seed: u64, group: &SimpleCommunicator, ranks: &Ranks) -> Figure {
    let (rank, size, words) =
        (group.rank() as usize, group.size() as usize, (load.bytes as usize).div_ceil(4));
    let for_each = (words / size).max(1);
    let words = if test == Test::AllToAll { for_each * size } else { words };
    let input = Vec::from_iter(Pattern::of(seed, rank).piece(0, words));
    let mut outputs = vec![vec![0; words]; payload::slots(load, true)];
    let sum = Pattern::sum(seed, size);
    let is_right = |output: &[u32], root: usize| {
        let output = output.iter().copied();
        match test {
            Test::AllToAll => {
                output.eq((0..size).flat_map(|from| Pattern::of(seed, from).piece(rank, for_each)))
            }
            Test::Broadcast => output.eq(Pattern::of(seed, root).piece(0, words)),
            _ => output.eq(sum.piece(0, words)),
        }
    };
    let (slots, mut first_root, mut wrong) = (outputs.len(), 0, 0);
    let mut batch = |count: usize| {
        // The root moves on each time, so that every rank sends, and none can run ahead of the others.
        let roots = (0..size).cycle().skip(first_root);
        first_root = (first_root + count) % size;
        for (output, root) in outputs[..count].iter_mut().zip(roots.clone()) {
            if test == Test::Broadcast && root == rank {
                output.copy_from_slice(&input)
            } else {
                output.fill(u32::MAX)
            }
        }
        ranks.progress();
        group.barrier();
        let started = Instant::now();
        for (output, root) in outputs[..count].iter_mut().zip(roots.clone()) {
            match test {
                Test::AllReduce => group.all_reduce_into(&input[..], &mut output[..], SystemOperation::sum()),
                Test::Broadcast => group.process_at_rank(root as i32).broadcast_into(&mut output[..]),
                Test::AllToAll => group.all_to_all_into(&input[..], &mut output[..]),
                _ => group.barrier(),
            }
            ranks.progress_while_timing();
        }
        let timed = started.elapsed();
        wrong += outputs[..count].iter().zip(roots).filter(|(output, root)| !is_right(output, *root)).count();
        timed
    };
    batch(slots);
    let (value, cpu_wait) = with_cpu_wait(|| median_batch(load.times, slots, &mut batch));
    Figure { value, cpu_wait, wrong, size_bytes: load.bytes, ..Figure::default() }
}
