//! What the ranks give to a collective. It is linear, so each can work out a sum over all without their data.

use crate::payload::scrambled;

#[derive(Clone, Copy)]
pub struct Pattern(u32);

impl Pattern {
    pub fn of(seed: u64, rank: usize) -> Pattern {
        Pattern(scrambled(seed, rank as u64) as u32 | 1)
    }

    pub fn sum(seed: u64, ranks: usize) -> Pattern {
        Pattern((0..ranks).fold(0, |sum, rank| sum.wrapping_add(Pattern::of(seed, rank).0)))
    }

    /// Piece number `piece` of those of `words` words each.
    pub fn piece(self, piece: usize, words: usize) -> impl Iterator<Item = u32> {
        (piece * words..(piece + 1) * words).map(move |index| self.0.wrapping_mul((2 * index + 1) as u32))
    }
}
