// SPDX-License-Identifier: GPL-2.0

//! The provider's side of each command.

use core::mem::offset_of;

use kernel::prelude::*;
use rdma::{ib::Udata, uapi::rxe_queue_buf};
use soft_transport::Sge;
use verbs::{
    ring::{Ring, RingHeader, RingProvider},
    NewQp, SendQueue,
};

use crate::{
    abi::{MmapInfo, RecvWqe, SendWqe},
    sends::Sends,
    PROFILE,
};

const HEADER: RingHeader = RingHeader {
    size: size_of::<rxe_queue_buf>(),
    producer: offset_of!(rxe_queue_buf, producer_index),
    consumer: offset_of!(rxe_queue_buf, consumer_index),
};

/// A context, which has no state of its own.
pub(crate) struct Rxe;

impl RingProvider for Rxe {
    type Receive = RecvWqe;
    type Offer = MmapInfo;

    /// The provider wants powers of two, and reads them from the front.
    fn ring(entries: u32, entry_size: usize, udata: &Udata<'_>) -> Result<(Ring, MmapInfo)> {
        let mask = (entries + 1).next_power_of_two() - 1;
        let slot_size = entry_size.next_power_of_two();
        let ring = Ring::new(HEADER, mask, slot_size, udata)?;
        ring.span().write([slot_size.ilog2(), mask].as_bytes());
        let info = MmapInfo {
            offset: ring.offset(),
            size: ring.span().size() as u32,
            pad: 0,
        };
        Ok((ring, info))
    }

    fn create_sends(
        qp: &mut NewQp,
        receives: MmapInfo,
        udata: &Udata<'_>,
    ) -> Result<Option<KBox<dyn SendQueue>>> {
        let cap = &mut qp.cap;
        // The provider writes one entry, or an atomic write's word, whatever the sizes. What the
        // slot has room for beyond that is offered as inline data, since applications that asked
        // for none use it on `rdma_rxe`.
        cap.send_sge = cap.send_sge.max(1);
        let room = cap.send_sge * Sge::SIZE as u32;
        cap.inline = cap.inline.max(room).min(PROFILE.limits.inline);
        let entry_size = size_of::<SendWqe>() + cap.inline as usize;
        let (ring, info) = Self::ring(cap.send_depth, entry_size, udata)?;
        cap.send_depth = ring.capacity();
        udata.reply(&[receives, info])?;
        let sends = Sends::new(ring, cap.send_sge, cap.inline);
        Ok(Some(KBox::new(sends, GFP_KERNEL_ACCOUNT)?))
    }

    fn create_ah(number: u32, udata: &Udata<'_>) -> Result {
        udata.reply(&number)
    }
}
