// SPDX-License-Identifier: GPL-2.0

//! A ring of receives, each a header and a list.

use core::any::Any;

use kernel::prelude::*;
use rdma::mm::Span;
use soft_transport::{Data, RecvRequest};

use super::{End, Migration, Ring};
use crate::RecvQueue;

/// What stands in front of a receive's list.
pub trait ReceiveFormat: FromBytes + IntoBytes {
    /// The caller's identifier, and the number of entries in the list.
    fn decode(&self) -> (u64, u32);
}

/// A receive queue that a process posts to without a call.
pub(super) struct Receives {
    ring: Ring,
    next: u32,
    /// Whether a producer index out of range was reported.
    broken: bool,
    /// How much it has taken over from its predecessor.
    migration: Migration,
    read: fn(Span<'_>, &mut [u8]) -> RecvRequest,
}

impl Receives {
    /// Puts a new ring to use, whose slots begin with an `F`.
    pub(super) fn on<F: ReceiveFormat>(ring: Ring) -> Result<KBox<dyn RecvQueue>> {
        let this = Self {
            ring,
            next: 0,
            broken: false,
            migration: Migration::default(),
            read: read::<F>,
        };
        Ok(KBox::new(this, GFP_KERNEL_ACCOUNT)?)
    }
}

fn read<F: ReceiveFormat>(slot: Span<'_>, list: &mut [u8]) -> RecvRequest {
    let (id, entries) = slot.load::<F>().decode();
    let entries = u16::try_from(entries).ok().filter(|entries| {
        let room = list.get_mut(..Data::List(*entries).size());
        room.is_some_and(|room| slot.skip(size_of::<F>()).read(room) == room.len())
    });
    RecvRequest { id, entries }
}

impl RecvQueue for Receives {
    fn pop(&mut self, list: &mut [u8]) -> Option<RecvRequest> {
        let Some(producer) = self.ring.load(End::Producer) else {
            let first = !core::mem::replace(&mut self.broken, true);
            return first.then_some(RecvRequest {
                id: 0,
                entries: None,
            });
        };
        if producer == self.next {
            return None;
        }
        let request = (self.read)(self.ring.slot(self.next), list);
        self.next = self.ring.after(self.next);
        self.ring.store(End::Consumer, self.next);
        Some(request)
    }

    #[inline]
    fn waiting(&self) -> u32 {
        let producer = self.ring.load(End::Producer);
        producer.map_or(0, |producer| self.ring.distance(self.next, producer))
    }

    fn reset(&mut self) {
        (self.next, self.broken) = (self.ring.load(End::Producer).unwrap_or(0), false);
        self.ring.store(End::Consumer, self.next);
    }

    fn precopy(&mut self, successor: &mut dyn Any) -> Result<bool> {
        let Self {
            ring, migration, ..
        } = successor.downcast_mut().ok_or(EINVAL)?;
        let producer = self.ring.load(End::Producer).ok_or(EINVAL)?;
        migration.copy_step(&self.ring, ring, (self.next, producer))
    }

    fn hand_over(&mut self, successor: &mut dyn Any) -> Result {
        let Self {
            ring,
            next,
            migration,
            ..
        } = successor.downcast_mut().ok_or(EINVAL)?;
        let producer = self.ring.load(End::Producer).ok_or(EINVAL)?;
        (*next, _) = migration.finish(&self.ring, ring, (self.next, producer))?;
        Ok(())
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}
