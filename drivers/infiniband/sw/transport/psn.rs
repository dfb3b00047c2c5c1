// SPDX-License-Identifier: GPL-2.0

//! Packet sequence numbers.

const MASK: u32 = (1 << 24) - 1;

/// A 24-bit sequence number, which wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    /// Takes the low 24 bits of `value`.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    /// The number as it appears on the wire.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The number `count` packets later.
    #[inline]
    pub const fn plus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    /// The number before this one.
    #[inline]
    pub const fn previous(self) -> Self {
        self.plus(MASK)
    }

    /// How many packets lie between `earlier` and this one.
    #[inline]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }

    /// Whether this is in the half of the sequence space that precedes `other`.
    #[inline]
    pub const fn is_before(self, other: Self) -> bool {
        self.since(other) > MASK / 2
    }
}
