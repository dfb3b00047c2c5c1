// SPDX-License-Identifier: GPL-2.0

//! Gathering a stream of small posts into batches.
//!
//! A small message, of one packet, costs far more in the network stack than anywhere else, and a
//! batch of them hardly more than one. So when a process keeps posting small messages, the next is
//! held back for as long as sending four would take. If fewer than four then go out together, holding
//! did not pay, as for a process that waits for each reply, and it is tried ever more seldom. If it
//! did, a longer hold is tried, and kept if the batches grow with it.

use soft_transport::Nanos;

use crate::net::Sent;

/// The messages in a batch at which holding breaks even.
const GAIN: u32 = 4;

/// How often the hold may double, and for how many holds the result stands.
const MAX_DOUBLINGS: u32 = 2;
const CALM: u32 = 64;

/// Posts that are further apart than this are no stream.
const MAX_INTERVAL: Nanos = 100_000;

/// Below this, the timer costs more than it saves.
const MIN_DELAY: Nanos = 10_000;

/// How many small posts go out alone before the first attempt, and between two at the most.
const FIRST_PAUSE: u32 = 16;
const MAX_PAUSE: u32 = 1 << 14;

/// Decides whether, and for how long, one send queue holds back a post.
pub struct Cork {
    /// The small posts that are still to go out alone.
    pause: u32,
    /// The pause after the next failure.
    next_pause: u32,
    /// When the last of them was made, and the shortest time between two.
    posted_at: Nanos,
    interval: Nanos,
    holding: bool,
    length: Length,
}

/// Finds the longest hold that the process fills with posts.
#[derive(Default)]
struct Length {
    doublings: u32,
    /// Whether the last doubling is still to prove itself.
    on_trial: bool,
    /// The holds that are to pass before the search starts over.
    calm: u32,
    /// What the last hold gathered.
    packets: u32,
}

impl Length {
    #[inline]
    fn gathered(&mut self, packets: u32) {
        let before = core::mem::replace(&mut self.packets, packets);
        let failed = core::mem::take(&mut self.on_trial) && 2 * packets < 3 * before;
        if failed {
            (self.doublings, self.calm) = (self.doublings - 1, CALM);
        } else if self.calm > 0 {
            self.calm -= 1;
            // The process may have changed its ways.
            self.doublings *= u32::from(self.calm > 0);
        } else if self.doublings < MAX_DOUBLINGS {
            (self.doublings, self.on_trial) = (self.doublings + 1, true);
        } else {
            self.calm = CALM;
        }
    }
}

impl Default for Cork {
    fn default() -> Self {
        Self {
            pause: FIRST_PAUSE,
            next_pause: FIRST_PAUSE,
            posted_at: 0,
            interval: Nanos::MAX,
            holding: false,
            length: Length::default(),
        }
    }
}

impl Cork {
    /// For how long to hold back a post, if at all.
    #[inline]
    pub fn hold(&mut self) -> Option<Nanos> {
        self.holding = self.pause == 0 && self.interval <= MAX_INTERVAL;
        let delay = || (self.interval * Nanos::from(GAIN)).max(MIN_DELAY) << self.length.doublings;
        self.holding.then(delay)
    }

    /// Learns from a run that began at `now`.
    #[inline]
    pub fn ran(&mut self, sent: Sent, now: Nanos) {
        let small = sent.packets > 0 && !sent.partial;
        if core::mem::take(&mut self.holding) {
            if small && sent.packets >= sent.batches * GAIN {
                self.next_pause = (self.next_pause / 2).max(2);
                self.length.gathered(sent.packets);
            } else {
                self.length = Length::default();
                (self.pause, self.interval) = (self.next_pause, Nanos::MAX);
                self.next_pause = (self.next_pause * GAIN).min(MAX_PAUSE);
            }
        } else if small {
            self.pause = self.pause.saturating_sub(1);
            self.interval = self.interval.min(now - self.posted_at);
            self.posted_at = now;
        } else if sent.packets > 0 {
            self.pause = self.pause.max(FIRST_PAUSE);
        }
    }
}
