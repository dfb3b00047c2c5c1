// SPDX-License-Identifier: GPL-2.0

//! The verdicts that a responder has given to one flow.
//!
//! A verdict is final, even a refusal: a request that is repeated has new sequence numbers. So no
//! late copy of a packet can deliver a message that its sender was told had failed.

use core::ops::Range;

use soft_transport::Nanos;

use crate::{wire::NO_VERDICT, Status, WINDOW};

pub(super) struct Ledger {
    /// The requester has the verdicts of all packets before this, or no use for them.
    floor: u64,
    /// No packet from this one on has a verdict.
    end: u64,
    verdicts: [u8; WINDOW],
    pub(super) heard_at: Nanos,
}

impl Ledger {
    pub(super) const EMPTY: Self = Self {
        floor: 0,
        end: 0,
        verdicts: [NO_VERDICT; WINDOW],
        heard_at: 0,
    };

    #[inline]
    fn get(&self, psn: u64) -> u8 {
        let verdict = self
            .verdicts
            .get(psn as usize % WINDOW)
            .filter(|_| psn < self.end);
        verdict.copied().unwrap_or(NO_VERDICT)
    }

    #[inline]
    fn set(&mut self, psn: u64, verdict: u8) {
        if let Some(place) = self.verdicts.get_mut(psn as usize % WINDOW) {
            *place = verdict;
        }
    }

    /// Forgets the packets before `floor`.
    #[inline]
    pub(super) fn advance(&mut self, floor: u64) {
        (self.floor..floor.min(self.end)).for_each(|psn| self.set(psn, NO_VERDICT));
        self.floor = self.floor.max(floor);
        self.end = self.end.max(floor);
    }

    /// Whether none of these packets has arrived before.
    #[inline]
    pub(super) fn is_new(&self, mut packets: Range<u64>) -> bool {
        packets.start >= self.floor && packets.all(|psn| self.get(psn) == NO_VERDICT)
    }

    /// Notes the verdict on a new packet, which lies less than a window above the floor.
    #[inline]
    pub(super) fn enter(&mut self, psn: u64, status: Status) {
        self.set(psn, status.to_verdict());
        self.end = self.end.max(psn + 1);
    }

    /// The number of the first packet whose verdict is still wanted, and the verdicts from there.
    pub(super) fn statement<'a>(&self, room: &'a mut [u8; WINDOW]) -> (u64, &'a [u8]) {
        for (to, psn) in room.iter_mut().zip(self.floor..self.end) {
            *to = self.get(psn);
        }
        (
            self.floor,
            room.get(..(self.end - self.floor) as usize).unwrap_or(&[]),
        )
    }
}
