// SPDX-License-Identifier: GPL-2.0

//! A ring that the driver shares with the adapter.

use kernel::{
    device::Bound,
    dma::Coherent,
    pci,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        barrier::{dma_mb, Read},
    },
};
use rdma::mm::Span;

/// Its entries have a phase bit, which is 1 on the first lap. It has one user at a time.
pub(crate) struct Ring {
    memory: Coherent<[u8]>,
    /// A power of two.
    depth: u16,
    entry_size: usize,
    /// The entries that the driver has made or taken.
    count: Atomic<u32>,
}

impl Ring {
    pub(crate) fn new(device: &pci::Device<Bound>, depth: u16, entry_size: usize) -> Result<Self> {
        let size = usize::from(depth) * entry_size;
        Ok(Self {
            memory: Coherent::zeroed_slice(device.as_ref(), size, GFP_KERNEL)?,
            depth: depth.is_power_of_two().then_some(depth).ok_or(EINVAL)?,
            entry_size,
            count: Atomic::new(0),
        })
    }

    pub(crate) fn address(&self) -> u64 {
        self.memory.dma_address()
    }

    /// The depth and the size of an entry, as a register takes them.
    pub(crate) fn shape(&self) -> u32 {
        u32::from(self.depth) | ((self.entry_size as u32) << 16)
    }

    pub(crate) fn entry_size(&self) -> usize {
        self.entry_size
    }

    pub(crate) fn count(&self) -> u32 {
        self.count.load(Relaxed)
    }

    /// That of the next entry.
    pub(crate) fn phase(&self) -> u8 {
        u8::from(self.count() & u32::from(self.depth) == 0)
    }

    fn next(&self) -> Span<'_> {
        let index = self.count() as usize % usize::from(self.depth);
        let entries = Span::of(&self.memory).skip(index * self.entry_size);
        entries.take(self.entry_size)
    }

    fn advance(&self) {
        self.count.store(self.count().wrapping_add(1), Relaxed);
    }

    pub(crate) fn push(&self, entry: &[u8]) {
        self.next().write(entry);
        self.advance();
    }

    /// Takes the next entry, if the lowest bit of its byte at `phase_at` says that it is there.
    pub(crate) fn pop<T: FromBytes + IntoBytes>(&self, phase_at: usize) -> Option<T> {
        let word = self.next().skip(phase_at & !3).word()?.load(Relaxed);
        (word.to_ne_bytes().get(phase_at % 4)? & 1 == self.phase()).then(|| {
            dma_mb(Read);
            let entry = self.next().load();
            self.advance();
            entry
        })
    }

    /// Takes at most a lap, so that no adapter can keep an interrupt handler running.
    pub(crate) fn drain<T: FromBytes + IntoBytes>(
        &self,
        phase_at: usize,
    ) -> impl Iterator<Item = T> + '_ {
        (0..self.depth).map_while(move |_| self.pop(phase_at))
    }
}
