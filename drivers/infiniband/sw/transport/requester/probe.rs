// SPDX-License-Identifier: GPL-2.0

//! Finding out what a timeout means, on a path that has not been losing packets.
//!
//! Often the responder is only slow, and a second copy of the window would slow it further. So only
//! the oldest and the newest packet are sent again. The first fills a gap, after which the second
//! draws a NAK if more is missing.

use super::{psn, transmit::question, Requester};
use crate::{Counter, Header, Link, Packet, QpHeap, Refusal, SendHost};

impl<A: QpHeap> Requester<A> {
    /// Returns `None` if those packets cannot be sent out of turn.
    pub(super) fn probe<H: SendHost>(
        &mut self,
        host: &H,
        link: &mut impl Link<H::Memory>,
    ) -> Option<()> {
        let (oldest, cursor) = (self.sequence.acked, self.sequence.cursor);
        let end = oldest + u64::from(self.repeat(host, link, oldest)?);
        if end < cursor {
            self.repeat(host, link, cursor - 1)?;
        }
        self.retry.probed();
        Some(())
    }

    /// Sends packet `number` again, or the READ request for its part. Returns how many packets that
    /// stands for.
    fn repeat<H: SendHost>(
        &self,
        host: &H,
        link: &mut impl Link<H::Memory>,
        number: u64,
    ) -> Option<u32> {
        let held = self
            .queue
            .holding(number)
            .filter(|_| number < self.sequence.cursor);
        let (entry, data) = held.filter(|(entry, _)| entry.converted.is_none())?;
        // rdma_rxe and hfi1 forget the part of a READ before a duplicate's PSN, and would ignore a
        // later request for it.
        let number = match entry.is_answered() {
            true => (self.part_ends).find_start(number, entry.first.max(self.sequence.acked)),
            false => number,
        };
        let index = (number - entry.first) as u32;
        let (packet, packets) = if entry.is_answered() {
            let packets = self.part_ends.rest(number).min(entry.packets - index);
            (
                Packet::empty(self.header(question(entry, index, packets))),
                packets,
            )
        } else {
            (self.data_packet(host.memory(), (entry, data), index, 1), 1)
        };
        let header = Header {
            psn: psn(number),
            ack_request: true,
            ..packet.header
        };
        match link.send(&Packet { header, ..packet }) {
            Ok(()) => {}
            // Earlier packets are still in a local queue, which explains the timeout.
            Err(Refusal::Busy) => return Some(packets),
            Err(Refusal::Source(_)) => return None,
        }
        host.count(Counter::Resent, packets);
        host.resent(header.psn, packets);
        Some(packets)
    }
}
