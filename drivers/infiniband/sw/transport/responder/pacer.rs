// SPDX-License-Identifier: GPL-2.0

//! Congestion control for READ responses.
//!
//! Nothing acknowledges a response, and a requester may ask for 2 GiB at once, so no window can
//! limit them. They are unpaced until a CNP or repeated costly retransmissions. Each such signal halves the
//! packet rate, which then doubles in every [`DOUBLING_TIME`] until pacing ends.

use crate::{Nanos, Psn};

/// The packet interval below which pacing ends.
const MIN_INTERVAL: Nanos = 1000;

/// Far below any ACK timeout that suits a software responder.
const MAX_INTERVAL: Nanos = 2_000_000;

const DOUBLING_TIME: Nanos = 128_000_000;

/// A paced responder waits at least this long, so that it sends batches.
const MIN_TIMER_DELAY: Nanos = 250_000;

/// How late a timer may be without lowering the rate, which also bounds a burst.
const MAX_BURST_TIME: Nanos = 1_000_000;

/// The packets between two rate reductions. One congestion event causes many signals.
const HOLDOFF_PACKETS: u32 = 64;

/// A retransmission is costly if it wastes more than one packet in this many.
const WASTE_DIVISOR: u32 = 8;

/// Pacing starts after this many costly retransmissions in a row. A requester that has a
/// congestion window of its own recovers sooner, and is left to it.
const MAX_COSTLY_RETRANSMISSIONS: u8 = 4;

/// The rate limit of one responder.
#[derive(Clone, Copy, Default)]
pub(super) struct Pacer {
    /// The packet interval at `reduced_at`, or 0 while responses are not paced.
    reduced_interval: Nanos,
    reduced_at: Nanos,
    /// When the next packet may be sent.
    release_time: Nanos,
    /// Set if the last run stopped at the rate limit.
    deadline: Option<Nanos>,
    /// The packets still to be sent before the next reduction.
    holdoff_count: u32,
    /// The packets sent since the last duplicate READ.
    sent_count: u32,
    /// The costly retransmissions since the last cheap one.
    costly_count: u8,
    /// The PSN after the last packet sent.
    next_psn: Psn,
}

impl Pacer {
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.reduced_interval > 0
    }

    #[inline]
    pub(super) fn deadline(&self) -> Option<Nanos> {
        self.deadline
    }

    /// The time for each packet at `now`, interpolated between doublings.
    fn get_interval(&self, now: Nanos) -> Nanos {
        let elapsed = now.saturating_sub(self.reduced_at);
        let interval = self.reduced_interval >> (elapsed / DOUBLING_TIME).min(63);
        interval - interval * (elapsed % DOUBLING_TIME) / (2 * DOUBLING_TIME)
    }

    /// Halves the rate, unless that was done within the last [`HOLDOFF_PACKETS`].
    pub(super) fn reduce_rate(&mut self, now: Nanos) {
        if self.holdoff_count == 0 {
            let interval = self.get_interval(now).max(MIN_INTERVAL);
            self.reduced_interval = (2 * interval).min(MAX_INTERVAL);
            (self.reduced_at, self.holdoff_count) = (now, HOLDOFF_PACKETS);
        }
    }

    /// Notes that responses restart at `psn`. Returns whether that is a congestion signal.
    ///
    /// With few packets in flight a loss says little about the rate, and costs little.
    pub(super) fn record_retransmission(&mut self, psn: Psn) -> bool {
        if !psn.is_before(self.next_psn) {
            return false;
        }
        let sent_count = core::mem::take(&mut self.sent_count);
        let wasted_count = self.next_psn.since(psn).min(sent_count);
        self.next_psn = psn;
        let is_costly = wasted_count > HOLDOFF_PACKETS.max(sent_count / WASTE_DIVISOR);
        self.costly_count = match is_costly {
            true => self.costly_count.saturating_add(1),
            false => 0,
        };
        is_costly && (self.is_active() || self.costly_count >= MAX_COSTLY_RETRANSMISSIONS)
    }

    /// Notes that `packet_count` packets from `psn` on were sent.
    #[inline]
    pub(super) fn record_sent(&mut self, psn: Psn, packet_count: u32) {
        self.next_psn = psn.plus(packet_count);
        self.sent_count = self.sent_count.saturating_add(packet_count);
        self.holdoff_count = self.holdoff_count.saturating_sub(packet_count);
    }

    /// Starts a run at `now`, and returns how many packets it may send.
    pub(super) fn begin_run(&mut self, now: Nanos) -> u32 {
        let interval = self.get_interval(now);
        if interval < MIN_INTERVAL {
            self.reduced_interval = 0;
            return u32::MAX;
        }
        self.release_time = self.release_time.max(now.saturating_sub(MAX_BURST_TIME));
        let credit = now.checked_sub(self.release_time);
        credit.map_or(0, |credit| (credit / interval) as u32 + 1)
    }

    /// Ends a run, which was paced if it has a `start_time`. `is_limited` if it used its limit up.
    #[inline]
    pub(super) fn end_run(
        &mut self,
        start_time: Option<Nanos>,
        packet_count: u32,
        is_limited: bool,
    ) {
        self.deadline = start_time.and_then(|now| {
            self.release_time += self.get_interval(now) * Nanos::from(packet_count);
            is_limited.then(|| self.release_time.max(now + MIN_TIMER_DELAY))
        });
    }
}
