// SPDX-License-Identifier: GPL-2.0

//! A process that posts as a provider does, and also writes anything anywhere.

use core::cell::RefCell;

use rdma::{mm::SharedMemory, sync::Arc};
use simulator::Choices;
use soft_transport::Sge;

/// What a field of an entry usually holds.
#[derive(Clone, Copy)]
pub(super) enum Value {
    Below(usize),
    OneOf(&'static [u64]),
    Address,
    Key,
    Length,
}

/// The offset, the size and the value of each field that matters.
pub(super) type Format = &'static [(usize, usize, Value)];

/// A ring, as its provider sees it. Memory is named by its place in [`Process`].
#[derive(Clone, Copy)]
pub(super) struct Queue {
    pub(super) format: Format,
    pub(super) memory: usize,
    /// The offset of the first slot, and the size and number of slots.
    pub(super) slots: (usize, usize, usize),
    pub(super) publish: Publish,
    pub(super) posted: usize,
}

/// How the driver learns of an entry.
#[derive(Clone, Copy)]
pub(super) enum Publish {
    /// By the index of the next slot, at this offset.
    Index(usize),
    /// By the count of entries, at the front of this memory.
    Doorbell(usize),
}

/// The memory that a process shares with the driver, in the order in which it came.
#[derive(Default)]
pub(super) struct Process(pub(super) RefCell<Vec<Arc<SharedMemory>>>);

impl Process {
    pub(super) fn store(&self, memory: usize, offset: usize, bytes: &[u8]) {
        self.0.borrow()[memory].span().skip(offset).write(bytes);
    }

    /// Posts an entry that names `region`, and may be damaged.
    pub(super) fn post(&self, queue: &mut Queue, choices: &mut Choices<'_>, region: Sge) {
        let (first, size, count) = queue.slots;
        let mut entry = vec![0; size + 64];
        for &(offset, size, value) in queue.format {
            let value = match value {
                Value::Below(limit) => choices.below(limit) as u64,
                Value::OneOf(values) => choices.pick(values),
                Value::Address => region.addr + 8 * choices.number(1),
                Value::Key => region.key.into(),
                Value::Length => choices.pick(&[8, 8, 0, 30, 1500]),
            };
            entry[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        (0..choices.pick(&[0, 0, 1, 3])).for_each(|_| choices.damage(&mut entry, size.min(256)));
        let slot = queue.posted % count;
        self.store(queue.memory, first + slot * size, &entry[..size]);
        queue.posted += 1;
        let (memory, offset, value) = match queue.publish {
            Publish::Index(offset) => (queue.memory, offset, queue.posted % count),
            Publish::Doorbell(memory) => (memory, 0, queue.posted),
        };
        self.store(memory, offset, &(value as u32).to_le_bytes());
    }

    /// Stores a word, often on an index or a doorbell.
    pub(super) fn scribble(&self, choices: &mut Choices<'_>) {
        let memory = choices.below(self.0.borrow().len());
        let offset = match choices.below(3) {
            0 => choices.pick(&[0, 4, 64, 128, 256]),
            1 => 4 * choices.below(256),
            _ => 4 * choices.below(self.0.borrow()[memory].span().size() / 4),
        };
        let value = match choices.flag() {
            true => choices.word(),
            false => choices.below(32) as u32,
        };
        self.store(memory, offset, &value.to_le_bytes());
    }
}
