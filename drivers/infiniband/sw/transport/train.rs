// SPDX-License-Identifier: GPL-2.0

//! Consecutive packets from the middle of one message, which differ only in their number and data.
//!
//! They are nearly all of a bulk transfer. The state machines take them as one [`Packet`], so that
//! only the copy and the ICRC are paid for each.
//!
//! [`Packet`]: crate::Packet

use crate::wire::{BTH_SIZE, ICRC_SIZE};

/// What each of them has besides its data.
pub(crate) const OVERHEAD: usize = BTH_SIZE + ICRC_SIZE;

/// The data of received datagrams.
#[derive(Clone, Copy)]
pub struct Train<'a> {
    pub(crate) datagrams: &'a [&'a [u8]],
    /// The logarithm of the bytes of data in each.
    pub(crate) shift: u32,
}

impl<'a> Train<'a> {
    /// The bytes of data in all.
    #[inline]
    pub fn size(&self) -> usize {
        self.datagrams.len() << self.shift
    }

    /// The data from `offset` to the end of its datagram.
    #[inline]
    pub fn piece(&self, offset: usize) -> &'a [u8] {
        let datagram = self.datagrams.get(offset >> self.shift);
        let data = datagram.and_then(|datagram| datagram.get(within(offset, self.shift)));
        data.unwrap_or(&[])
    }
}

/// Room for the data of datagrams that lie back to back.
pub struct TrainRoom<'a> {
    pub(crate) datagrams: &'a mut [u8],
    pub(crate) shift: u32,
}

impl TrainRoom<'_> {
    /// The room from `offset` to the end of its datagram.
    #[inline]
    pub fn piece(&mut self, offset: usize) -> &mut [u8] {
        let start = (offset >> self.shift) * ((1 << self.shift) + OVERHEAD);
        let datagram = self.datagrams.get_mut(start..);
        let room = datagram.and_then(|datagram| datagram.get_mut(within(offset, self.shift)));
        room.unwrap_or(&mut [])
    }
}

#[inline]
fn within(offset: usize, shift: u32) -> core::ops::Range<usize> {
    BTH_SIZE + (offset & ((1 << shift) - 1))..BTH_SIZE + (1 << shift)
}
