// SPDX-License-Identifier: GPL-2.0

//! A ring in the process's own memory, any byte of which it may change at any time.

use kernel::{prelude::*, sync::atomic::Atomic};
use rdma::{
    ib::Udata,
    mm::{Span, UserPages, PAGE_SIZE},
};

/// A power of two of slots, pinned. Dropping it sleeps.
pub(crate) struct Ring {
    pages: UserPages,
    slots: u32,
}

impl Ring {
    /// Pins the ring at `addr`, sized as the provider does for `entries`, with `bytes` for each slot.
    pub(crate) fn pin(udata: &Udata<'_>, addr: u64, entries: u32, bytes: usize) -> Result<Self> {
        // So that no slot straddles two pages.
        if addr % PAGE_SIZE as u64 != 0 {
            return Err(EINVAL);
        }
        let slots = entries.next_power_of_two();
        let pages = udata.pin(addr, u64::from(slots) * bytes as u64, true)?;
        Ok(Self { pages, slots })
    }

    #[inline]
    pub(crate) fn slots(&self) -> u32 {
        self.slots
    }

    /// The slot that `position` comes to.
    #[inline]
    pub(crate) fn index(&self, position: u32) -> u32 {
        position & (self.slots - 1)
    }

    /// The bytes from `offset` in the slot at `position`, if each takes `stride`.
    #[inline]
    pub(crate) fn at(&self, position: u32, stride: usize, offset: usize) -> Option<Span<'_>> {
        let start = self.index(position) as usize * stride + offset;
        self.pages.span(start as u64)
    }

    /// The eight bytes there.
    #[inline]
    pub(crate) fn long(&self, position: u32, stride: usize, offset: usize) -> Option<&Atomic<u64>> {
        self.at(position, stride, offset)?.long()
    }
}
