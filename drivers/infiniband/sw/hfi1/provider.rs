// SPDX-License-Identifier: GPL-2.0

//! The hfi1verbs provider's side of each command, and its formats: `include/uapi/rdma/rvt-abi.h`.
//!
//! It maps receives and completions, and posts sends by system call. It works out the size of each
//! ring for itself from what it asked for, so no size is ever rounded.

use kernel::prelude::*;
use rdma::ib::Udata;
use verbs::{
    ring::{ReceiveFormat, Ring, RingHeader, RingProvider},
    NewQp, SendQueue,
};

/// The head and the tail of `struct rvt_cq_wc` and `struct rvt_rwq`.
const HEADER: RingHeader = RingHeader {
    size: 8,
    producer: 0,
    consumer: 4,
};

/// `struct rvt_rwqe`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct RecvWqe {
    id: u64,
    entries: u8,
    _padding: [u8; 7],
}

impl ReceiveFormat for RecvWqe {
    #[inline]
    fn decode(&self) -> (u64, u32) {
        (self.id, self.entries.into())
    }
}

/// A context, which has no state of its own.
pub(crate) struct Hfi1Verbs;

impl RingProvider for Hfi1Verbs {
    type Receive = RecvWqe;
    /// The offset for `mmap`.
    type Offer = u64;

    fn ring(entries: u32, entry_size: usize, udata: &Udata<'_>) -> Result<(Ring, u64)> {
        let ring = Ring::new(HEADER, entries, entry_size, udata)?;
        let offset = ring.offset();
        Ok((ring, offset))
    }

    fn create_sends(
        qp: &mut NewQp,
        receives: u64,
        udata: &Udata<'_>,
    ) -> Result<Option<KBox<dyn SendQueue>>> {
        // The system call carries no inline data. Like rdmavt, say so and go on.
        qp.cap.inline = 0;
        qp.cap.send_sge = qp.cap.send_sge.max(1);
        udata.reply(&receives)?;
        Ok(None)
    }
}
