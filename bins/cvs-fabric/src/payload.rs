//! Message buffers whose content is known, so that every message can be checked once the clock has stopped.

/// The messages that are in flight at once may take this much memory, unless one alone is larger.
const WINDOW_BYTES: usize = 128 << 20;
/// Words in the block that a payload repeats. It is prime, so that data which lands in the wrong place shows.
const BLOCK_WORDS: u64 = 8191;

pub struct Payloads {
    seed: u64,
    size: usize,
    outgoing: Vec<u8>,
    /// One slot for each message in flight, so that none is overwritten before it is checked.
    incoming: Vec<Vec<u8>>,
    /// The block of the current peer.
    expected: Vec<u8>,
}

impl Payloads {
    pub fn new(seed: u64, rank: u32, size: usize, most_slots: usize) -> Payloads {
        let block = block(seed, rank);
        let mut outgoing = block.repeat(size.div_ceil(block.len()));
        outgoing.truncate(size);
        let slots = (WINDOW_BYTES / size.max(1)).clamp(1, most_slots);
        // Ones and not zeros, so that the pages are touched now.
        Payloads { seed, size, outgoing, incoming: vec![vec![u8::MAX; size]; slots], expected: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn slots(&self) -> usize {
        self.incoming.len()
    }

    pub fn expect_from(&mut self, peer: u32) {
        self.expected = block(self.seed, peer);
    }

    /// What to send, and where to receive `count` messages, each of `length` bytes.
    pub fn buffers(&mut self, count: usize, length: usize) -> (&[u8], impl Iterator<Item = &mut [u8]>) {
        (&self.outgoing[..length], self.incoming[..count].iter_mut().map(move |slot| &mut slot[..length]))
    }

    /// Counts the wrong messages, and wipes the slots so that one that never arrives is wrong too.
    pub fn check(&mut self, count: usize, length: usize) -> usize {
        let mut wrong = 0;
        for slot in &mut self.incoming[..count] {
            let is_right = slot[..length]
                .chunks(self.expected.len())
                .all(|chunk| *chunk == self.expected[..chunk.len()]);
            wrong += usize::from(!is_right);
            slot[..length].fill(u8::MAX);
        }
        wrong
    }
}

/// SplitMix64's output, which differs for every run and sender.
fn block(seed: u64, sender: u32) -> Vec<u8> {
    let word = |index: u64| {
        let mut word =
            seed.wrapping_add((u64::from(sender) * BLOCK_WORDS + index).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (word ^ word >> 31).to_le_bytes()
    };
    let mut block = Vec::from_iter((0..BLOCK_WORDS).map(word)).concat();
    // Even a message of one byte differs from a wiped slot.
    block[0] &= 0x7f;
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deliver(sender: &mut Payloads, receiver: &mut Payloads) {
        let size = sender.size();
        receiver.buffers(2, size).1.for_each(|slot| slot.copy_from_slice(sender.buffers(0, size).0));
    }

    #[test]
    fn a_flipped_bit_a_lost_message_and_another_senders_data_are_all_wrong() {
        for size in [1, 8, 65_528, 200_001] {
            let [mut sender, mut stranger, mut receiver] =
                [0, 1, 2].map(|rank| Payloads::new(7, rank, size, 2));
            receiver.expect_from(0);
            deliver(&mut sender, &mut receiver);
            assert_eq!(receiver.check(2, size), 0);
            assert_eq!(receiver.check(2, size), 2, "nothing was delivered");
            deliver(&mut stranger, &mut receiver);
            assert_eq!(receiver.check(2, size), 2);
            deliver(&mut sender, &mut receiver);
            receiver.incoming[1][size - 1] ^= 1;
            assert_eq!(receiver.check(2, size), 1);
        }
    }
}
