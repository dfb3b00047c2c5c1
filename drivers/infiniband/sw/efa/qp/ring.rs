// SPDX-License-Identifier: GPL-2.0

//! A send or receive ring. The process fills it, and counts its entries in a doorbell.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed},
        Arc,
    },
};
use rdma::mm::{SharedMemory, TrapPage};

pub(super) struct Ring {
    pub(super) memory: Arc<SharedMemory>,
    /// Its bytes: 0 or a power of two.
    size: usize,
    /// Its first word is the count of entries that were posted.
    doorbell: Arc<TrapPage>,
    taken: u16,
    /// The doorbell at the start of this run, so that the process cannot prolong a run.
    posted: u16,
}

impl Ring {
    pub(super) fn new(size: u32, doorbell: &Arc<TrapPage>) -> Result<Self> {
        Ok(Self {
            memory: Arc::new(SharedMemory::new(size as usize)?, GFP_KERNEL_ACCOUNT)?,
            size: size as usize,
            doorbell: doorbell.clone(),
            taken: 0,
            posted: 0,
        })
    }

    /// Lets the run take what has been posted by now.
    #[inline]
    pub(super) fn look(&mut self) {
        let word = self.doorbell.span().word();
        self.posted = word.map_or(0, |word| u32::from_le(word.load(Acquire)) as u16);
    }

    /// Copies the next entry out.
    #[inline]
    pub(super) fn pop<const SIZE: usize>(&mut self) -> Option<[u8; SIZE]> {
        let mask = self
            .size
            .checked_sub(1)
            .filter(|_| self.taken != self.posted)?;
        let entry = self
            .memory
            .span()
            .skip((usize::from(self.taken) * SIZE) & mask)
            .load();
        self.taken = self.taken.wrapping_add(1);
        Some(entry)
    }

    /// Starts over, as the provider does, which leaves the doorbell to us.
    pub(super) fn reset(&mut self) {
        (self.taken, self.posted) = (0, 0);
        if let Some(word) = self.doorbell.span().word() {
            word.store(0, Relaxed);
        }
    }
}
