// SPDX-License-Identifier: GPL-2.0

//! Finding out whether the peer speaks TID, and how long a packet the path carries.
//!
//! Nothing private is sent until a response has announced an extension. Offers are outside the
//! sequence, so a peer that ignores them loses nothing.

use soft_transport::{extension::Content, Nanos, Psn, Refusal};

use super::{
    message::{Message, Peer},
    transfer::PACKET_SIZES,
};

/// This many offers fill the link's MTU. As many more are no longer than the packets of RC, which
/// are known to get through.
const ATTEMPTS: u8 = 3;
const INTERVAL: Nanos = 10_000_000;

/// What a private packet has beyond the headers and CRC of the first packet of a WRITE, rounded up.
const EXTRA_OVERHEAD: u32 = 24;

#[derive(Default)]
pub(super) struct Negotiation {
    /// The payload of a full packet, once the peer has accepted.
    pub(super) packet_size: Option<u32>,
    offers: u8,
    not_before: Nanos,
    due: bool,
}

impl Negotiation {
    #[inline]
    pub(super) fn announced(&mut self, now: Nanos) {
        if self.packet_size.is_none() && self.offers < 2 * ATTEMPTS && now >= self.not_before {
            (self.due, self.not_before) = (true, now + INTERVAL);
        }
    }

    /// Takes an acceptance with `size` bytes of padding. Returns whether it is the first.
    pub(super) fn accepted(&mut self, size: u32) -> bool {
        let first = self.offers > 0 && self.packet_size.is_none() && PACKET_SIZES.contains(&size);
        if first {
            self.packet_size = Some(size);
        }
        first
    }

    #[inline]
    pub(super) fn transmit(&mut self, peer: &mut Peer<'_>) -> Result<(), Refusal> {
        if !self.due {
            return Ok(());
        }
        let config = peer.port.config();
        let size = match self.offers {
            0..ATTEMPTS => config.private_mtu,
            _ => config.private_mtu.min(config.mtu.bytes() - EXTRA_OVERHEAD),
        };
        if PACKET_SIZES.contains(&size) {
            peer.send(Psn::new(0), Message::Offer, Content::Padding(size))?;
            self.offers += 1;
        }
        self.due = false;
        Ok(())
    }
}
