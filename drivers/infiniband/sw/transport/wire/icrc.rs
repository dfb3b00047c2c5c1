// SPDX-License-Identifier: GPL-2.0

//! The invariant CRC (IBTA annex A17.3.3).
//!
//! A CRC is linear. So the envelope is summed once for a batch, the few bytes that differ from what
//! the ICRC covers are put right from tables, and each packet costs one pass where it lies.

use core::marker::PhantomData;

use super::{Envelope, ICRC_SIZE};

/// The CRC register after the eight bytes of ones that stand for InfiniBand's local route header.
const SEED: u32 = 0xdebb_20e3;

/// The byte of the BTH that holds the congestion bits.
const BTH_VARIANT: usize = 4;

const POLYNOMIAL: u32 = 0xedb8_8320;

/// What each byte of the IPv4 identification adds to the register at the end of the envelope.
static ID_HIGH: Effect = Effect::after(24);
static ID_LOW: Effect = Effect::after(23);

/// What to add to the register there, in place of flipping bits of the BTH's variant byte.
static VARIANT: Effect = Effect::after(-(BTH_VARIANT as i32));

/// Up to this many bytes, tables are faster than getting the vector unit ready.
const SHORT: usize = 128;

/// What each byte of a word adds to the register after that word.
static WORD: [Effect; 4] = [
    Effect::after(4),
    Effect::after(3),
    Effect::after(2),
    Effect::after(1),
];

/// What flipping bits of one byte does to the register at some distance from that byte.
struct Effect([u32; 256]);

impl Effect {
    #[expect(clippy::indexing_slicing, reason = "evaluated at compile time")]
    const fn after(bytes: i32) -> Self {
        let mut table = [0; 256];
        let mut flipped = 0;
        while flipped < table.len() {
            let mut crc = flipped as u32;
            let mut bits = 8 * bytes;
            while bits != 0 {
                crc = if bits > 0 {
                    (crc >> 1) ^ ((crc & 1) * POLYNOMIAL)
                } else {
                    ((crc ^ ((crc >> 31) * POLYNOMIAL)) << 1) | (crc >> 31)
                };
                bits -= bits.signum();
            }
            table[flipped] = crc;
            flipped += 1;
        }
        Self(table)
    }

    #[inline]
    fn of(&self, flipped: u8) -> u32 {
        self.0.get(usize::from(flipped)).copied().unwrap_or(0)
    }
}

/// The CRC-32 of IEEE 802.3.
pub trait Crc32 {
    /// Feeds `bytes` into the register `crc`, with no inversion before or after.
    fn update(crc: u32, bytes: &[u8]) -> u32;
}

#[inline]
fn update<C: Crc32>(crc: u32, bytes: &[u8]) -> u32 {
    if bytes.len() > SHORT || bytes.len() % WORD.len() != 0 {
        return C::update(crc, bytes);
    }
    let words = bytes
        .chunks_exact(WORD.len())
        .filter_map(<[u8]>::first_chunk);
    words.fold(crc, |crc, word| {
        let bytes = (crc ^ u32::from_le_bytes(*word)).to_le_bytes();
        WORD.iter()
            .zip(bytes)
            .fold(0, |sum, (effect, byte)| sum ^ effect.of(byte))
    })
}

/// Computes the ICRCs of the datagrams in one envelope.
pub struct Icrc<C> {
    envelope: Envelope,
    /// Whether all datagrams have the identification of the first.
    fixed_id: bool,
    /// A length of UDP payload, and the register after the first envelope for that length.
    prefix: (usize, u32),
    _crc: PhantomData<C>,
}

impl<C: Crc32> Icrc<C> {
    /// Starts on a batch.
    #[inline]
    pub fn new(envelope: &Envelope) -> Self {
        Self {
            envelope: *envelope,
            fixed_id: false,
            prefix: (0, 0),
            _crc: PhantomData,
        }
    }

    /// The ICRC of datagram number `index`, whose UDP payload is `covered` and the ICRC.
    #[inline]
    pub(super) fn compute(&mut self, covered: &[u8], index: u16) -> [u8; 4] {
        let len = covered.len() + ICRC_SIZE;
        if self.prefix.0 != len {
            self.prefix = (
                len,
                update::<C>(SEED, self.envelope.invariant(len).as_bytes()),
            );
        }
        let mut crc = self.prefix.1;
        if let Some(first) = self.envelope.id() {
            let id = first.wrapping_add(if self.fixed_id { 0 } else { index });
            let [high, low] = (id ^ first).to_be_bytes();
            crc ^= ID_HIGH.of(high) ^ ID_LOW.of(low);
        }
        crc ^= covered.get(BTH_VARIANT).map_or(0, |byte| VARIANT.of(!byte));
        (!update::<C>(crc, covered)).to_le_bytes()
    }

    /// Whether `icrc` is right for datagram number `index` of a received batch.
    #[inline]
    pub(super) fn verify(&mut self, covered: &[u8], index: u16, icrc: [u8; 4]) -> bool {
        if self.compute(covered, index) == icrc {
            return true;
        }
        if index == 0 || self.envelope.id().is_none() {
            return false;
        }
        // GRO merges datagrams whose identification is fixed as well as those where it rises, and
        // does not say which it saw.
        self.fixed_id = !self.fixed_id;
        self.compute(covered, index) == icrc
    }
}
