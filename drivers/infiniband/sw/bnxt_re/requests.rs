// SPDX-License-Identifier: GPL-2.0

//! Send, receive and shared receive queues.
//!
//! A WQE has no valid bit, and the provider stores it in any order and may abandon it. So a slot is
//! read only after a doorbell has covered it.

use core::any::Any;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc, SetOnce,
    },
};
use rdma::ib::Udata;
use soft_transport::{RecvRequest, SendRequest};
use verbs::{RecvQueue, SendQueue, Starter};

use crate::{cqe::Ticket, queues::QueueRegistration, ring::Ring, wqe::Wqe};

const STRIDE: usize = size_of::<Wqe>();

/// What the doorbell shares with a work queue.
pub(crate) struct Producer {
    /// The slot after the last WQE that was posted.
    index: Atomic<u32>,
    /// For a send queue.
    starter: SetOnce<Starter>,
}

impl Producer {
    /// Handles a doorbell. The provider's lock orders those of one queue. May sleep.
    #[inline]
    pub(crate) fn advance_to(&self, index: u32) {
        self.index.store(index, Release);
        if let Some(starter) = self.starter.as_ref() {
            starter.start();
        }
    }
}

/// A ring of WQEs.
pub(crate) struct WorkQueue {
    ring: Ring,
    pub(crate) producer: Arc<Producer>,
    consumer_index: u32,
}

impl WorkQueue {
    /// Pins the ring at `addr`, in which the provider leaves `spare_slots` empty, and raises `depth`
    /// to what it holds.
    pub(crate) fn new(
        addr: u64,
        depth: &mut u32,
        spare_slots: u32,
        udata: &Udata<'_>,
    ) -> Result<Self> {
        let ring = Ring::pin(udata, addr, *depth + spare_slots, STRIDE)?;
        *depth = crate::LIMITS.depth.min(ring.slots() - spare_slots);
        let producer = Producer {
            index: Atomic::new(0),
            starter: SetOnce::new(),
        };
        Ok(Self {
            ring,
            producer: Arc::new(producer, GFP_KERNEL_ACCOUNT)?,
            consumer_index: 0,
        })
    }

    #[inline]
    fn posted_count(&self) -> u32 {
        let producer_index = self.producer.index.load(Acquire);
        self.ring
            .index(producer_index.wrapping_sub(self.consumer_index))
    }

    /// Copies the oldest WQE out, and returns its index too.
    #[inline]
    fn pop(&mut self) -> Option<(Wqe, u32)> {
        if self.posted_count() == 0 {
            return None;
        }
        let index = self.consumer_index;
        self.consumer_index = self.ring.index(index + 1);
        Some((self.ring.at(index, STRIDE, 0)?.load(), index))
    }

    /// Starts over, as the provider does when its QP is reset.
    fn reset(&mut self) {
        self.producer.index.store(0, Relaxed);
        self.consumer_index = 0;
    }
}

pub(crate) struct Sends {
    pub(crate) queue: WorkQueue,
    /// Whether the last request makes no completion if it succeeds.
    pub(crate) after_unsignalled: bool,
    pub(crate) _registration: QueueRegistration,
}

impl SendQueue for Sends {
    fn pop(&mut self, data: &mut [u8]) -> Option<SendRequest> {
        let (wqe, index) = self.queue.pop()?;
        // On UD, the `ibv_wr_*` calls OR the length and the Q_Key into whatever the slot holds.
        if let Some(word) = self.queue.ring.long(index, STRIDE, Wqe::TAG_OFFSET) {
            word.store(0, Relaxed);
        }
        let (number, marked) = (self.queue.consumer_index, self.after_unsignalled);
        let request = wqe.send(Ticket { number, marked }.into(), data);
        self.after_unsignalled = !request.signalled;
        Some(request)
    }

    /// The provider frees slots as it polls.
    fn retire(&mut self) {}

    fn reset(&mut self) {
        // For the same calls, in the slots that were posted and never read.
        while self.pop(&mut []).is_some() {}
        self.queue.reset();
        self.after_unsignalled = false;
    }

    fn attach(&mut self, starter: Starter) {
        self.queue.producer.starter.populate(starter);
    }
}

pub(crate) struct Receives {
    pub(crate) queue: WorkQueue,
    pub(crate) is_shared: bool,
    pub(crate) _registration: QueueRegistration,
}

impl RecvQueue for Receives {
    fn pop(&mut self, list: &mut [u8]) -> Option<RecvRequest> {
        let ((wqe, _), marked) = (self.queue.pop()?, self.is_shared);
        Some(wqe.receive(|number| Ticket { number, marked }.into(), list))
    }

    fn waiting(&self) -> u32 {
        self.queue.posted_count()
    }

    fn reset(&mut self) {
        self.queue.reset();
    }

    fn hand_over(&mut self, _successor: &mut dyn Any) -> Result {
        Err(EOPNOTSUPP)
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}
