// SPDX-License-Identifier: GPL-2.0

//! Queues in kernel memory, for requests that are posted by a call.

use core::any::Any;

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};
use rdma::ib::RecvWr;
use soft_transport::{Heap, RecvRequest, SendRequest, Sge};

use crate::{Accounted, RecvQueue, SendQueue};

/// The entries that one call of [`Fifo::retain_step`] examines.
const RETAIN_STEP_COUNT: usize = 256;

/// A ring of fixed capacity.
pub(crate) struct Fifo<T> {
    slots: KVVec<Option<T>>,
    head: usize,
    /// The slots in use, including the gap.
    len: usize,
    /// While entries are being removed: how many are kept so far, and the empty slots behind them.
    kept_count: usize,
    gap_len: usize,
}

impl<T: Copy> Fifo<T> {
    pub(crate) fn new(capacity: u32) -> Result<Self> {
        Ok(Self {
            slots: Accounted::array(None, capacity as usize)?,
            head: 0,
            len: 0,
            kept_count: 0,
            gap_len: 0,
        })
    }

    #[inline]
    pub(crate) fn waiting(&self) -> usize {
        self.len - self.gap_len
    }

    #[inline]
    fn slot(&self, position: usize) -> usize {
        let index = self.head + position;
        index.checked_sub(self.slots.len()).unwrap_or(index)
    }

    #[inline]
    pub(crate) fn push(&mut self, value: T) -> Option<()> {
        let slot = (self.len < self.slots.len()).then(|| self.slot(self.len))?;
        *self.slots.get_mut(slot)? = Some(value);
        self.len += 1;
        Some(())
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        match self.kept_count.checked_sub(1) {
            Some(kept_count) => self.kept_count = kept_count,
            None => {
                let gap_len = core::mem::take(&mut self.gap_len);
                (self.head, self.len) = (self.slot(gap_len), self.len - gap_len);
            }
        }
        self.len = self.len.checked_sub(1)?;
        let value = *self.slots.get(self.head)?;
        self.head = self.slot(1);
        value
    }

    /// Examines a bounded number of entries, and removes those that `keep` rejects. Returns whether
    /// it must be called again, with the same `keep`. Entries can be pushed and popped in between.
    pub(crate) fn retain_step(&mut self, keep: impl Fn(&T) -> bool) -> bool {
        for position in (self.kept_count + self.gap_len..self.len).take(RETAIN_STEP_COUNT) {
            let (from, to) = (self.slot(position), self.slot(self.kept_count));
            let value = self.slots.get(from).copied().flatten().filter(&keep);
            match self.slots.get_mut(to).filter(|_| value.is_some()) {
                Some(slot) => (*slot, self.kept_count) = (value, self.kept_count + 1),
                None => self.gap_len += 1,
            }
        }
        if self.kept_count + self.gap_len < self.len {
            return true;
        }
        (self.len, self.kept_count, self.gap_len) = (self.kept_count, 0, 0);
        false
    }

    fn clear(&mut self) {
        (self.len, self.kept_count, self.gap_len) = (0, 0, 0);
    }
}

struct Ring<T> {
    /// Each request, and the length of its data.
    requests: Fifo<(T, usize)>,
    data: KVVec<u8>,
    data_size: usize,
    /// Requests that were popped, and still count against the depth.
    unretired: usize,
}

impl<T> Ring<T> {
    #[inline]
    fn data(&mut self, slot: usize) -> &mut [u8] {
        let range = slot * self.data_size..(slot + 1) * self.data_size;
        self.data.get_mut(range).unwrap_or(&mut [])
    }
}

/// A queue that is posted to in any context. A clone is the other end.
#[derive(Clone)]
pub(crate) struct Posted<T>(Arc<SpinLockIrq<Ring<T>>>);

impl<T: Copy + Unpin> Posted<T> {
    /// A queue of `depth` requests, each with `data_size` bytes of list or inline data.
    pub(crate) fn new(depth: u32, data_size: usize) -> Result<Self> {
        let ring = Ring {
            requests: Fifo::new(depth)?,
            data: Accounted::array(0, depth as usize * data_size)?,
            data_size,
            unretired: 0,
        };
        Arc::pin_init(new_spinlock_irq!(ring), GFP_KERNEL_ACCOUNT).map(Self)
    }

    /// Queues `request` with `len` bytes of data, which `fill` writes.
    #[inline]
    pub(crate) fn post(&self, request: T, len: usize, fill: impl FnOnce(&mut [u8])) -> Result {
        let mut ring = self.0.lock();
        let waiting = ring.requests.waiting();
        if waiting + ring.unretired >= ring.requests.slots.len() {
            return Err(ENOMEM);
        }
        let slot = ring.requests.slot(waiting);
        fill(ring.data(slot).get_mut(..len).ok_or(EINVAL)?);
        ring.requests.push((request, len)).ok_or(ENOMEM)
    }

    #[inline]
    fn take(&self, data: &mut [u8], until_retired: bool) -> Option<T> {
        let mut ring = self.0.lock();
        let slot = ring.requests.head;
        let (request, len) = ring.requests.pop()?;
        ring.unretired += usize::from(until_retired);
        if let (Some(to), Some(from)) = (data.get_mut(..len), ring.data(slot).get(..len)) {
            to.copy_from_slice(from);
        }
        Some(request)
    }

    fn clear(&self) {
        let mut ring = self.0.lock();
        ring.requests.clear();
        ring.unretired = 0;
    }
}

impl SendQueue for Posted<SendRequest> {
    fn pop(&mut self, data: &mut [u8]) -> Option<SendRequest> {
        self.take(data, true)
    }

    fn retire(&mut self) {
        let mut ring = self.0.lock();
        ring.unretired = ring.unretired.saturating_sub(1);
    }

    fn reset(&mut self) {
        self.clear();
    }
}

impl Posted<RecvRequest> {
    /// A queue of `depth` receives, each of up to `max_sge` entries.
    pub(crate) fn receives(depth: u32, max_sge: u32) -> Result<Self> {
        Self::new(depth, max_sge as usize * Sge::SIZE)
    }

    #[inline]
    pub(crate) fn post_receive(&self, wr: &RecvWr<'_>) -> Result {
        let request = RecvRequest {
            id: wr.id,
            entries: Some(u16::try_from(wr.list.count())?),
        };
        let list = wr.list.as_bytes();
        self.post(request, list.len(), |room| room.copy_from_slice(list))
    }
}

impl RecvQueue for Posted<RecvRequest> {
    fn pop(&mut self, list: &mut [u8]) -> Option<RecvRequest> {
        self.take(list, false)
    }

    fn waiting(&self) -> u32 {
        self.0.lock().requests.waiting() as u32
    }

    fn reset(&mut self) {
        self.clear();
    }

    fn hand_over(&mut self, _successor: &mut dyn Any) -> Result {
        Err(EOPNOTSUPP)
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}
