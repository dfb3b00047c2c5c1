// SPDX-License-Identifier: GPL-2.0

//! The CRC-128 that private packets carry in place of the ICRC.
//!
//! The generator is x^128 + x^64 + x^49 + 1, which is x + 1 times a primitive polynomial. So at any
//! length it finds all errors of up to three bits, all of an odd number, and all bursts of up to
//! 128 bits. It is sparse enough to cost two shifts a word, with no table and no vector registers.

pub(super) const SIZE: usize = 16;

/// Bits count from the lowest of the first byte, and `bytes` is filled up to 64 of them with zeros.
#[inline]
pub(super) fn wide_crc(bytes: &[u8]) -> [u8; SIZE] {
    let (mut low, mut high) = (u64::MAX, u64::MAX);
    let mut feed = |part: &[u8]| {
        let short = || {
            part.iter()
                .rfold(0, |word, byte| (word << 8) | u64::from(*byte))
        };
        let out = low ^ part.try_into().map_or_else(|_| short(), u64::from_le_bytes);
        (low, high) = (high ^ out ^ (out << 15), out ^ (out >> 49));
    };
    // Blocks of a known length become straight code.
    let blocks = bytes.chunks_exact(128);
    let words = blocks.remainder().chunks_exact(8);
    blocks.for_each(|block| block.chunks_exact(8).for_each(&mut feed));
    let rest = words.remainder();
    words.for_each(&mut feed);
    if !rest.is_empty() {
        feed(rest);
    }
    (!((u128::from(high) << 64) | u128::from(low))).to_le_bytes()
}
