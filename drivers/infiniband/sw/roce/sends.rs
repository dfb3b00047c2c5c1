// SPDX-License-Identifier: GPL-2.0

//! The provider's send queue.

use soft_transport::{SendRequest, Status};
use verbs::{
    ring::{End, Ring},
    SendQueue,
};

use crate::abi::SendWqe;

pub(crate) struct Sends {
    ring: Ring,
    max_sge: u32,
    max_inline: u32,
    /// The next request to pop.
    next: u32,
    /// The oldest that is not retired.
    oldest: u32,
    /// Whether a producer index out of range was reported.
    broken: bool,
}

impl Sends {
    pub(crate) fn new(ring: Ring, max_sge: u32, max_inline: u32) -> Self {
        Self {
            ring,
            max_sge,
            max_inline,
            next: 0,
            oldest: 0,
            broken: false,
        }
    }
}

impl SendQueue for Sends {
    fn pop(&mut self, data: &mut [u8]) -> Option<SendRequest> {
        let (Some(producer), false) = (self.ring.load(End::Producer), self.broken) else {
            let first = !core::mem::replace(&mut self.broken, true);
            return first.then_some(SendRequest::invalid(0, Status::LocalOperation));
        };
        if self.ring.distance(self.oldest, producer) <= self.ring.distance(self.oldest, self.next) {
            return None;
        }
        let slot = self.ring.slot(self.next);
        self.next = self.ring.after(self.next);
        let (wqe, body) = (slot.load::<SendWqe>(), slot.skip(size_of::<SendWqe>()));
        let request = wqe.decode(self.max_sge, self.max_inline, || body.load());
        let Some(room) = data.get_mut(..request.data.size()) else {
            return Some(SendRequest::invalid(request.id, Status::LocalOperation));
        };
        body.read(room);
        Some(request)
    }

    fn retire(&mut self) {
        self.oldest = self.ring.after(self.oldest);
        self.ring.store(End::Consumer, self.oldest);
    }

    fn reset(&mut self) {
        self.next = self.ring.load(End::Producer).unwrap_or(0);
        (self.oldest, self.broken) = (self.next, false);
        self.ring.store(End::Consumer, self.oldest);
    }
}
