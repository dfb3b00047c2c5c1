// SPDX-License-Identifier: GPL-2.0

//! The congestion window of a reliable connection.

use crate::Mtu;

/// A first burst that overruns a queue loses its own request for an ACK, and waits for a timeout.
const INITIAL: u32 = 10;
const MIN: u32 = 2;
pub(super) const MAX_WINDOW: u32 = 1024;

/// A loss costs a whole window, so a small one takes at least this many packets to grow by one.
const MIN_CREDIT: u32 = 16;

/// What congestion leaves of the window.
const KEPT_TENTHS: u32 = 7;

/// Within one part in `NEAR` of the size that last met congestion, the window grows `CAUTION` times
/// more slowly, as CUBIC's does.
const NEAR: u32 = 4;
const CAUTION: u32 = 4;

/// Feedback comes this often in a window, so that packets still follow a lost burst and reveal it.
const STRIDES: u32 = 4;

/// But each costs a trip through the stack, so below this many bytes in each, twice must do.
const SHORT_STRIDE: u32 = 8 << 10;

/// How many packets may be unacknowledged: additive increase, multiplicative decrease.
#[derive(Clone, Copy)]
pub struct Window {
    size: u32,
    /// Below this, the window doubles in each round trip.
    threshold: u32,
    /// The size at which congestion was last met.
    ceiling: u32,
    /// Packets acknowledged since it last grew by one.
    credit: u32,
    /// Signals about packets before this one were already acted on.
    recovery_end: u64,
    /// A lower limit, until something is acknowledged.
    limit: u32,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: INITIAL,
            threshold: MAX_WINDOW,
            ceiling: 0,
            credit: 0,
            recovery_end: 0,
            limit: MAX_WINDOW,
        }
    }
}

impl Window {
    /// The size in packets.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size.min(self.limit)
    }

    /// The packets for each ACK, or for each request to read.
    #[inline]
    pub(super) fn stride(&self, mtu: Mtu) -> u32 {
        (self.size() / STRIDES).max((self.size() / 2).min(mtu.packets(SHORT_STRIDE)))
    }

    /// Sends one packet only, until something is acknowledged.
    pub(super) fn probe(&mut self) {
        self.limit = 1;
    }

    /// Lets the window grow for packets that have arrived.
    #[inline]
    pub fn acknowledged(&mut self, packets: u32) {
        self.limit = MAX_WINDOW;
        if self.size < self.threshold {
            self.size = self.size.saturating_add(packets).min(self.threshold);
        } else if self.size < MAX_WINDOW {
            self.credit = self.credit.saturating_add(packets);
            if self.credit >= self.cost_of_growth() {
                self.credit = 0;
                self.size += 1;
            }
        }
    }

    /// The packets to have acknowledged before the window grows by one.
    #[inline]
    fn cost_of_growth(&self) -> u32 {
        let risky = self.ceiling - self.ceiling / NEAR..=self.ceiling;
        let round_trips = if risky.contains(&self.size) {
            CAUTION
        } else {
            1
        };
        (self.size * round_trips).max(MIN_CREDIT)
    }

    /// Shrinks the window for the loss of packet `acked`. Everything after it is sent again, so the
    /// loss of any later packet is news.
    pub(super) fn lost(&mut self, acked: u64) {
        self.congested(acked, acked + 1);
        // What was sent after that packet may still fill the queue that dropped it.
        self.limit = self.limit.min((self.size / STRIDES).max(INITIAL));
    }

    /// Shrinks the window, once for all the packets that are now between `acked` and `high`.
    pub fn congested(&mut self, acked: u64, high: u64) {
        if acked >= self.recovery_end {
            self.ceiling = self.size;
            self.size = (self.size * KEPT_TENTHS / 10).max(MIN);
            self.threshold = self.size;
            self.credit = 0;
            self.recovery_end = high;
        }
    }
}
