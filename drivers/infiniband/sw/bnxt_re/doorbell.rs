// SPDX-License-Identifier: GPL-2.0

//! The format of the one 64-bit doorbell that all queues of a context share.

use rdma::ib::Notify;

const INDEX_MASK: u32 = 0xff_ffff;

/// In the upper half.
pub(crate) const ID_MASK: u32 = 0xf_ffff;
const TYPE_SHIFT: u32 = 28;

const TYPE_SQ: u32 = 0;
const TYPE_RQ: u32 = 1;
const TYPE_SRQ: u32 = 2;
const TYPE_CQ_ARM_SOLICITED: u32 = 5;
const TYPE_CQ_ARM_ALL: u32 = 6;

/// Identifies a queue in its context.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QueueId {
    Sq(u32),
    Rq(u32),
    Srq(u32),
    Cq(u32),
}

/// A doorbell that posts WQEs or arms a CQ.
pub(crate) struct DoorbellEntry {
    pub(crate) queue: QueueId,
    /// The producer index of a work queue, or the consumer index of a CQ.
    pub(crate) index: u32,
    /// For a CQ.
    pub(crate) notify: Notify,
}

impl DoorbellEntry {
    /// The other types repeat what a CQ's ring or a verb has told already.
    #[inline]
    pub(crate) fn decode(value: u64) -> Option<Self> {
        let value = u64::from_le(value);
        let (index, upper) = (value as u32 & INDEX_MASK, (value >> 32) as u32);
        let id = upper & ID_MASK;
        let (queue, notify) = match upper >> TYPE_SHIFT {
            TYPE_SQ => (QueueId::Sq(id), Notify::Next),
            TYPE_RQ => (QueueId::Rq(id), Notify::Next),
            TYPE_SRQ => (QueueId::Srq(id), Notify::Next),
            TYPE_CQ_ARM_SOLICITED => (QueueId::Cq(id), Notify::Solicited),
            TYPE_CQ_ARM_ALL => (QueueId::Cq(id), Notify::Next),
            _ => return None,
        };
        Some(Self {
            queue,
            index,
            notify,
        })
    }
}
