// SPDX-License-Identifier: GPL-2.0

//! The receives that were taken from the queue, and wait for the rest of their SEND.

use soft_transport::{Heap, Nanos};

use super::FlowId;
use crate::{Address, Receive, RecvHost, Status};

/// How many SENDs can be part-way at once. One address can have half of them.
const CAPACITY: usize = 128;
/// After this long without a packet, a SEND loses its receive to another. If its sender lives, it
/// is told to start over.
const STALE: Nanos = 250_000_000;

/// A SEND: its flow, and the number of its first packet.
pub(super) type MessageId = (FlowId, u64);

#[derive(Clone, Copy, Default)]
pub(super) struct Assembly {
    /// `None` if the receive is free for any message.
    pub(super) message: Option<MessageId>,
    pub(super) receive: Receive,
    /// The length of the message, and how much of it is in place.
    pub(super) len: u32,
    pub(super) placed: u32,
    pub(super) heard_at: Nanos,
}

pub(super) struct Receives<H: Heap> {
    held: H::Array<Assembly>,
    count: usize,
}

impl<H: Heap> Receives<H> {
    pub(super) fn new() -> Result<Self, H::Error> {
        Ok(Self {
            held: H::array(Assembly::default(), CAPACITY)?,
            count: 0,
        })
    }

    pub(super) fn clear(&mut self) {
        self.count = 0;
    }

    /// Whether `source` holds as many assemblies as remain free, so that the rest are left to others.
    #[inline]
    fn has_full_share(&self, source: &Address) -> bool {
        let free_count = CAPACITY - self.count;
        let is_from_source = |held: &&Assembly| {
            held.message
                .is_some_and(|((peer, _), _)| peer.address == *source)
        };
        let held = self.held.iter().take(self.count);
        self.count >= free_count && held.filter(is_from_source).count() >= free_count
    }

    /// Takes out an assembly that `wanted` selects.
    pub(super) fn remove(&mut self, wanted: impl Fn(&Assembly) -> bool) -> Option<Assembly> {
        let held = self.held.get_mut(..self.count)?;
        let index = held.iter().rposition(wanted)?;
        self.count -= 1;
        held.swap(index, self.count);
        held.last().copied()
    }

    /// Keeps an assembly, whose receive came from [`Self::remove`] or [`Self::next`].
    pub(super) fn keep(&mut self, assembly: Assembly) {
        if let Some(place) = self.held.get_mut(self.count) {
            *place = assembly;
            self.count += 1;
        }
    }

    /// A receive for a new message from `source`. There is room to keep it.
    pub(super) fn next(
        &mut self,
        source: &Address,
        host: &mut impl RecvHost,
    ) -> Result<Receive, Status> {
        let now = host.now();
        match self
            .remove(|held| held.message.is_none() || now.saturating_sub(held.heard_at) > STALE)
        {
            Some(assembly) => Ok(assembly.receive),
            None if self.has_full_share(source) => Err(Status::Busy),
            None => host.next_receive().ok_or(Status::NotReady),
        }
    }
}
