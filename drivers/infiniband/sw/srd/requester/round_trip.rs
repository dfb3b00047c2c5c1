// SPDX-License-Identifier: GPL-2.0

//! The round-trip time of a flow, and the waits that follow from it.

use soft_transport::Nanos;

const MILLISECOND: Nanos = 1_000_000;
/// Before anything is known.
const INITIAL: Nanos = 5 * MILLISECOND;
/// A timeout costs one packet, so it can be short.
const MIN_TIMEOUT: Nanos = MILLISECOND;
const MAX_TIMEOUT: Nanos = 500 * MILLISECOND;

/// A smoothed mean and deviation, as TCP keeps them.
#[derive(Clone, Copy)]
pub(super) struct RoundTrip {
    mean: Nanos,
    deviation: Nanos,
    least: Option<Nanos>,
}

impl RoundTrip {
    pub(super) const UNKNOWN: Self = Self {
        mean: INITIAL,
        deviation: 0,
        least: None,
    };

    pub(super) fn sample(&mut self, time: Nanos) {
        (self.mean, self.deviation) = match self.least {
            None => (time, time / 2),
            Some(_) => (
                (7 * self.mean + time) / 8,
                (3 * self.deviation + self.mean.abs_diff(time)) / 4,
            ),
        };
        self.least = Some(self.least.map_or(time, |least| least.min(time)));
    }

    /// Raises the initial guess to `time`, an upper bound of the RTT, unless there is a sample.
    pub(super) fn raise_initial_estimate(&mut self, time: Nanos) {
        if self.least.is_none() {
            self.mean = self.mean.max(time);
        }
    }

    /// Whether an answer after `time` can be to a packet's latest copy.
    pub(super) fn is_plausible(&self, time: Nanos) -> bool {
        self.least.is_none_or(|least| time >= least)
    }

    /// How long after it was sent a packet that others have overtaken counts as lost.
    pub(super) fn patience(&self) -> Nanos {
        self.mean + (self.mean / 4).max(2 * self.deviation)
    }

    /// How long to wait for any answer, after `missed` timeouts in a row.
    pub(super) fn timeout(&self, missed: u32) -> Nanos {
        let first = (2 * self.mean + 4 * self.deviation).clamp(MIN_TIMEOUT, MAX_TIMEOUT);
        (first << missed.min(16)).min(MAX_TIMEOUT)
    }
}
