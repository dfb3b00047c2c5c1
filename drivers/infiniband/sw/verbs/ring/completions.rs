// SPDX-License-Identifier: GPL-2.0

//! A ring of `struct ib_uverbs_wc`.

use core::any::Any;

use kernel::prelude::*;
use rdma::uapi;
use zerocopy_derive::Immutable;

use super::{End, Migration, Ring};
use crate::{CompletionQueue, Cqe, Full};

/// The least that a slot of [`Completions`] must hold.
pub(super) const COMPLETION_SIZE: usize = size_of::<UserWc>();

/// A completion queue that a process polls.
pub(super) struct Completions {
    ring: Ring,
    next: u32,
    /// How much it has taken over from its predecessor.
    migration: Migration,
}

impl Completions {
    /// Puts a new ring to use.
    pub(super) fn on(ring: Ring) -> Result<KBox<dyn CompletionQueue>> {
        let this = Self {
            ring,
            next: 0,
            migration: Migration::default(),
        };
        Ok(KBox::new(this, GFP_KERNEL_ACCOUNT)?)
    }
}

impl CompletionQueue for Completions {
    fn capacity(&self) -> u32 {
        self.ring.capacity()
    }

    fn push(&mut self, cqe: &Cqe) -> Result<(), Full> {
        let consumer = self.ring.load(End::Consumer).ok_or(Full)?;
        if self.ring.distance(consumer, self.next) == self.capacity() {
            return Err(Full);
        }
        self.ring
            .slot(self.next)
            .write(UserWc::from(cqe).as_bytes());
        self.next = self.ring.after(self.next);
        self.ring.store(End::Producer, self.next);
        Ok(())
    }

    fn precopy(&mut self, successor: &mut dyn Any) -> Result<bool> {
        let Self {
            ring, migration, ..
        } = successor.downcast_mut().ok_or(EINVAL)?;
        let oldest = self.ring.load(End::Consumer).ok_or(EINVAL)?;
        migration.copy_step(&self.ring, ring, (oldest, self.next))
    }

    fn hand_over(&mut self, successor: &mut dyn Any) -> Result {
        let Self {
            ring,
            next,
            migration,
        } = successor.downcast_mut().ok_or(EINVAL)?;
        let oldest = self.ring.load(End::Consumer).ok_or(EINVAL)?;
        (_, *next) = migration.finish(&self.ring, ring, (oldest, self.next))?;
        Ok(())
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}

/// `struct ib_uverbs_wc`.
#[derive(Immutable, IntoBytes)]
#[repr(C)]
struct UserWc {
    id: u64,
    status: u32,
    opcode: u32,
    vendor_error: u32,
    len: u32,
    extra: u32,
    qpn: u32,
    source_qpn: u32,
    flags: u32,
    pkey_index_and_lid: u32,
    service_level: u8,
    path_bits: u8,
    port: u8,
    reserved: u8,
}

static_assert!(size_of::<UserWc>() == size_of::<uapi::ib_uverbs_wc>());

impl From<&Cqe> for UserWc {
    #[inline]
    fn from(cqe: &Cqe) -> Self {
        let wc = cqe.encode();
        Self {
            id: wc.id,
            status: wc.status,
            opcode: wc.opcode,
            vendor_error: 0,
            len: wc.len,
            extra: wc.extra,
            qpn: cqe.qpn,
            source_qpn: wc.source_qpn,
            flags: wc.user_flags(),
            pkey_index_and_lid: 0,
            // Adapters put the kind of network header here, and UCX depends on it.
            service_level: cqe
                .origin
                .map_or(0, |origin| if origin.ipv6 { 3 } else { 2 }),
            path_bits: 0,
            port: rdma::ib::PORT as u8,
            reserved: 0,
        }
    }
}
