// SPDX-License-Identifier: GPL-2.0

//! Packets that wait for a page.
//!
//! An RNR NAK would do for a reliable connection that has retries left, but any other would lose
//! its message to a fault. So packets are kept, in order, up to a bound.

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::mm::allocate_or_reclaim;
use soft_transport::{Body, Counter, Header, Packet, Payload, Refusal, Service};

use crate::{
    device::Device,
    memory::{Faults, Session},
    net::{Arrival, Budget},
};

const HALF_BYTES: usize = 8 << 20;
const PROCESS_BYTES: usize = 64 << 20;

struct Parked {
    header: Header,
    span: u32,
    arrival: Arrival,
    data: KVec<u8>,
}

/// The memory that a packet of `len` bytes takes.
fn cost(len: usize) -> usize {
    len + size_of::<Parked>()
}

/// The packets of one half.
pub(super) struct Backlog {
    packets: RBTree<u64, Parked>,
    next: u64,
    bytes: usize,
    /// Includes `bytes`, and those of the process's other backlogs.
    process_bytes: Option<Arc<Atomic<usize>>>,
}

impl Default for Backlog {
    fn default() -> Self {
        Self {
            packets: RBTree::new(),
            next: 0,
            bytes: 0,
            process_bytes: None,
        }
    }
}

impl Backlog {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Keeps a copy of a packet, charged to the account in force, or drops and counts it.
    #[cold]
    pub(super) fn park(
        &mut self,
        device: &Device,
        faults: &mut Faults,
        packet: &Packet<'_, Session<'_>>,
        arrival: &Arrival,
    ) -> Result<(), Refusal> {
        if self.is_empty() {
            self.process_bytes = faults.get_queued_bytes().cloned();
        }
        if self.keep(packet, arrival)? {
            return Ok(());
        }
        let mut kept = 0;
        // Fragmented memory has no room for a whole train, but may have for its packets.
        if let Payload::Train(train) = &packet.payload {
            let width = train.piece(0).len();
            for index in 0..packet.span {
                let psn = packet.header.psn.plus(index);
                let single = Packet {
                    header: Header {
                        psn,
                        ..packet.header
                    },
                    span: 1,
                    payload: Payload::Bytes(train.piece(index as usize * width)),
                };
                kept += u32::from(self.keep(&single, arrival)?);
            }
        }
        device.count(Counter::BacklogFull, (packet.span - kept).into());
        Ok(())
    }

    /// Returns whether there was room.
    fn keep(
        &mut self,
        packet: &Packet<'_, Session<'_>>,
        arrival: &Arrival,
    ) -> Result<bool, Refusal> {
        let len = packet.payload.size() as usize;
        let Some(process_bytes) = &self.process_bytes else {
            return Ok(false);
        };
        let room = self.bytes < HALF_BYTES && process_bytes.load(Relaxed) < PROCESS_BYTES;
        let allocate_data = || allocate_or_reclaim(|flags| KVec::from_elem(0, len, flags));
        let Some(Ok(mut data)) = room.then(allocate_data) else {
            return Ok(false);
        };
        packet.payload.read(&mut data).map_err(Refusal::Source)?;
        let mut header = packet.header;
        // Each page may be slow, so the requester must hear of the progress between two faults.
        header.ack_request |= header.service == Service::Rc
            && matches!(header.body, Body::Send(..) | Body::Write { .. });
        let parked = Parked {
            header,
            span: packet.span,
            arrival: *arrival,
            data,
        };
        let inserted = allocate_or_reclaim(|flags| {
            self.packets.try_create_and_insert(self.next, parked, flags)
        });
        if inserted.is_ok() {
            self.next += 1;
            self.bytes += cost(len);
            process_bytes.add(cost(len), Relaxed);
        }
        Ok(inserted.is_ok())
    }

    /// Offers the packets to `take` until it refuses one. Returns whether the budget ran out first.
    #[cold]
    pub(super) fn replay(
        &mut self,
        _device: &Device,
        mut take: impl FnMut(&Packet<'_, Session<'_>>, &Arrival) -> Result<(), Refusal>,
    ) -> bool {
        let mut budget = Budget::RUN;
        while let Some((&position, parked)) = self.packets.iter().next() {
            if budget.is_spent() {
                return true;
            }
            let packet = Packet {
                header: parked.header,
                span: parked.span,
                payload: Payload::Bytes(&parked.data),
            };
            if take(&packet, &parked.arrival).is_err() {
                break;
            }
            budget.spend(packet.payload.size());
            let freed = cost(parked.data.len());
            self.packets.remove(&position);
            self.release_bytes(freed);
        }
        false
    }

    fn release_bytes(&mut self, bytes: usize) {
        self.bytes -= bytes;
        if let Some(process_bytes) = &self.process_bytes {
            process_bytes.fetch_sub(bytes, Relaxed);
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.release_bytes(self.bytes);
    }
}
