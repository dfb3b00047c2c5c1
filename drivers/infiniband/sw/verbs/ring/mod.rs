// SPDX-License-Identifier: GPL-2.0

//! A ring that a process maps, of the kind that the rxe and hfi1verbs providers use.
//!
//! The process can write every byte of it. So the sizes and our own index are kept here and only
//! ever copied out, and its index is checked each time that it is read.

mod completions;
mod migration;
mod provider;
mod receives;

pub use provider::RingProvider;
pub use receives::ReceiveFormat;

use completions::{Completions, COMPLETION_SIZE};
use migration::Migration;
use receives::Receives;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};
use rdma::{
    ib::{Mapping, Udata},
    mm::{SharedMemory, Span},
};

/// What stands in front of the slots.
#[derive(Clone, Copy)]
pub struct RingHeader {
    /// Its length.
    pub size: usize,
    /// Where the producer's index lies.
    pub producer: usize,
    /// Where the consumer's index lies.
    pub consumer: usize,
}

/// One end of a ring.
#[derive(Clone, Copy)]
pub enum End {
    /// Where entries are added.
    Producer,
    /// Where they are taken.
    Consumer,
}

/// Slots of one size, of which one stays empty.
pub struct Ring {
    memory: Arc<SharedMemory>,
    mapping: Mapping,
    header: RingHeader,
    slots: u32,
    slot_size: usize,
}

impl Ring {
    /// A ring for exactly `entries`, which the caller of `udata` may map.
    pub fn new(
        header: RingHeader,
        entries: u32,
        slot_size: usize,
        udata: &Udata<'_>,
    ) -> Result<Self> {
        let slots = entries + 1;
        let memory = SharedMemory::new(header.size + slots as usize * slot_size)?;
        let memory = Arc::new(memory, GFP_KERNEL_ACCOUNT)?;
        Ok(Self {
            mapping: udata.context().offer(memory.clone())?,
            memory,
            header,
            slots,
            slot_size,
        })
    }

    /// The offset to pass to `mmap`.
    pub fn offset(&self) -> u64 {
        self.mapping.offset()
    }

    /// All of the memory.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        self.memory.span()
    }

    /// How many entries it holds.
    #[inline]
    pub fn capacity(&self) -> u32 {
        self.slots - 1
    }

    /// The index that follows `index`.
    #[inline]
    pub fn after(&self, index: u32) -> u32 {
        if index < self.capacity() {
            index + 1
        } else {
            0
        }
    }

    /// The slot at `index`.
    #[inline]
    pub fn slot(&self, index: u32) -> Span<'_> {
        let offset = self.header.size + index as usize * self.slot_size;
        self.span().skip(offset).take(self.slot_size)
    }

    #[inline]
    fn index(&self, end: End) -> Span<'_> {
        self.span().skip(match end {
            End::Producer => self.header.producer,
            End::Consumer => self.header.consumer,
        })
    }

    /// The index of the process's end, if it is in range.
    #[inline]
    pub fn load(&self, end: End) -> Option<u32> {
        Some(self.index(end).word()?.load(Acquire)).filter(|index| *index < self.slots)
    }

    /// Publishes the index of our end.
    #[inline]
    pub fn store(&self, end: End, index: u32) {
        if let Some(word) = self.index(end).word() {
            word.store(index, Release);
        }
    }

    /// The slots from index `from` up to `to`.
    #[inline]
    pub fn distance(&self, from: u32, to: u32) -> u32 {
        to.checked_sub(from).unwrap_or(to + self.slots - from)
    }
}
