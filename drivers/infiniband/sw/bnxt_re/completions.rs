// SPDX-License-Identifier: GPL-2.0

//! Completion queues, and their arming.

use core::any::Any;

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed, Release},
        Arc, SpinLockIrq,
    },
};
use rdma::ib::{Notify, Udata};
use verbs::{CompletionQueue, Cqe, Full, Notifier};

use crate::{abi::SPARE, cqe::Entry, queues::QueueRegistration, ring::Ring};

/// The phase of the first lap.
pub(crate) const FIRST_PHASE: u32 = 1;

/// A ring, and how far it is written.
pub(crate) struct Writer {
    ring: Ring,
    /// The number of entries so far, and up to the last that was solicited or failed.
    written: u64,
    urgent: u64,
}

impl Writer {
    pub(crate) fn new(addr: u64, entries: u32, udata: &Udata<'_>) -> Result<Self> {
        Ok(Self {
            ring: Ring::pin(udata, addr, entries + SPARE, Entry::SIZE)?,
            written: 0,
            urgent: 0,
        })
    }

    /// The provider zeroes the handle in each entry that it has read. Its doorbell comes too seldom.
    #[inline]
    fn is_unread(&self, position: u64) -> bool {
        let load = |offset| {
            let word = self.ring.long(position as u32, Entry::SIZE, offset);
            word.map_or(0, |word| u64::from_le(word.load(Acquire)))
        };
        load(Entry::handle_offset(load(Entry::TRAILER_OFFSET))) != 0
    }

    #[inline]
    fn write(&mut self, entry: &Entry) {
        let position = self.written as u32;
        let phase = FIRST_PHASE ^ u32::from(position & self.ring.slots() != 0);
        let Some(slot) = self.ring.at(position, Entry::SIZE, 0) else {
            return;
        };
        for (index, value) in entry.body.iter().enumerate() {
            if let Some(word) = slot.skip(index * size_of::<u64>()).long() {
                word.store(value.to_le(), Relaxed);
            }
        }
        if let Some(word) = slot.skip(Entry::TRAILER_OFFSET).long() {
            word.store((entry.trailer | u64::from(phase)).to_le(), Release);
        }
        self.written += 1;
    }

    /// Writes an entry, unless that would leave no room for the cut-off.
    #[inline]
    fn push(&mut self, entry: &Entry) -> Result<(), Full> {
        if self.is_unread(self.written + 1) {
            return Err(Full);
        }
        self.write(entry);
        Ok(())
    }

    fn capacity(&self) -> u32 {
        self.ring.slots() - SPARE
    }
}

/// A completion queue, as the core's queue and the doorbell share it.
#[pin_data]
pub(crate) struct Completions {
    #[pin]
    writer: SpinLockIrq<Writer>,
    notifier: Notifier,
}

impl Completions {
    pub(crate) fn new(writer: Writer, notifier: Notifier) -> Result<Arc<Self>> {
        let this = pin_init!(Self { writer <- new_spinlock_irq!(writer), notifier });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    /// Requests one event, for a process that has read up to slot `index`. As on an adapter, an
    /// unread entry raises it at once.
    pub(crate) fn arm(&self, notify: Notify, index: u32) {
        let writer = self.writer.lock();
        self.notifier.arm(notify);
        let unread = writer
            .ring
            .index((writer.written as u32).wrapping_sub(index));
        let last_matching = match notify {
            Notify::Next => writer.written,
            Notify::Solicited => writer.urgent,
        };
        if last_matching > writer.written.saturating_sub(unread.into()) {
            self.notifier.completed(notify);
        }
    }
}

/// What the core holds: the queue, or for a moment the ring that is to take over in it.
pub(crate) enum Queue {
    Live {
        queue: Arc<Completions>,
        _registration: QueueRegistration,
    },
    Successor(Writer),
}

impl Queue {
    #[inline]
    fn add(&self, earlier: Option<Entry>, entry: &Entry, urgency: Notify) -> Result<(), Full> {
        let Self::Live { queue, .. } = self else {
            return Err(Full);
        };
        let mut writer = queue.writer.lock();
        earlier.map_or(Ok(()), |earlier| writer.push(&earlier))?;
        writer.push(entry)?;
        if urgency == Notify::Solicited {
            writer.urgent = writer.written;
        }
        Ok(())
    }
}

impl CompletionQueue for Queue {
    fn capacity(&self) -> u32 {
        match self {
            Self::Live { queue, .. } => queue.writer.lock().capacity(),
            Self::Successor(writer) => writer.capacity(),
        }
    }

    fn push(&mut self, cqe: &Cqe) -> Result<(), Full> {
        let (earlier, entry) = Entry::encode(cqe);
        self.add(earlier, &entry, cqe.urgency())
    }

    fn push_terminal(&mut self, tag: u64) -> Result<(), Full> {
        self.add(None, &Entry::terminal(tag), Notify::Solicited)
    }

    /// The provider itself saves what lies in front of the cut-off, so anything fits. Its own
    /// mapping keeps the old ring.
    fn hand_over(&mut self, successor: &mut dyn Any) -> Result {
        let successor = successor.downcast_mut::<Self>().ok_or(EINVAL)?;
        let (Self::Live { queue, .. }, Self::Successor(writer)) = (&*self, &mut *successor) else {
            return Err(EINVAL);
        };
        let mut live_writer = queue.writer.lock();
        live_writer.write(&Entry::cut_off());
        core::mem::swap(&mut *live_writer, writer);
        drop(live_writer);
        core::mem::swap(self, successor);
        Ok(())
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}
