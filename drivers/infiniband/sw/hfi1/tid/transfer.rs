// SPDX-License-Identifier: GPL-2.0

//! One converted request, cut into segments and packets.

use core::ops::RangeInclusive;

use soft_transport::{extension::Region, wire::MAX_PACKET, Failure, Psn};

use super::{queue::Queue, RD_ATOMIC};

/// The packets in a segment: one for each bit of a grant.
pub(super) const SEGMENT: u32 = u64::BITS;

/// The payload that a full packet may have.
pub(super) const PACKET_SIZES: RangeInclusive<u32> = 128..=MAX_PACKET as u32;

/// The grants that may be outstanding.
pub(super) const MAX_GRANTS: usize = 24;

/// Transfers of one kind, oldest first. At the responder these are entries of the ack queue.
pub(super) type Transfers = Queue<Transfer, { RD_ATOMIC as usize }>;

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) psn: Psn,
    pub(super) region: Region,
    pub(super) len: u32,
    pub(super) packet_size: u32,
    /// Why it fails when its turn comes.
    pub(super) refusal: Option<Failure>,
}

impl Transfer {
    /// The offset and length of packet `index`, if there is one.
    #[inline]
    pub(super) fn extent(&self, index: u32) -> Option<(u32, u32)> {
        let offset = index
            .checked_mul(self.packet_size)
            .filter(|offset| *offset < self.len)?;
        Some((offset, self.packet_size.min(self.len - offset)))
    }

    /// A bit for each packet of `segment`: none if it lies beyond the end.
    pub(super) fn packets_of(&self, segment: u32) -> u64 {
        let packets = self.len.div_ceil(self.packet_size.max(1));
        let left = packets.saturating_sub(segment.saturating_mul(SEGMENT));
        1u64.checked_shl(left).map_or(u64::MAX, |end| end - 1)
    }
}
