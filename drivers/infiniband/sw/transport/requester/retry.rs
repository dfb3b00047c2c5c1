// SPDX-License-Identifier: GPL-2.0

//! When a reliable connection sends again, and when it gives up.
//!
//! The application's ACK timeout is tens of milliseconds, which is what a lost tail would cost. So
//! the requester sends again after a few round trips, and only charges the retry count each time
//! that the ACK timeout itself passes without progress.

use crate::{rnr_timer, Config, Nanos};

const MILLISECOND: Nanos = 1_000_000;

/// A software responder is late by this much whenever its CPU is busy.
const MIN_INTERVAL: Nanos = 2 * MILLISECOND;

/// On a path that has just lost a packet, silence more likely means another loss than a busy CPU.
const MIN_LOSSY_INTERVAL: Nanos = MILLISECOND / 5;
const LOSS_MEMORY: Nanos = 100 * MILLISECOND;

/// The interval before a round trip has been measured.
const FIRST_INTERVAL: Nanos = 16 * MILLISECOND;

const MAX_INTERVAL: Nanos = 1000 * MILLISECOND;

/// Shorter ACK timeouts than 67 ms are meant for adapters, and would fail on a scheduling delay.
const MIN_TIMEOUT_CODE: u8 = 14;

const RNR_RETRY_FOREVER: u8 = 7;

/// The RNR delay doubles with each consecutive RNR NAK up to this limit, so that 1,024 waiting QPs
/// retry 16 times in each millisecond. The responder's timer applies if it is longer.
const MAX_RNR_BACKOFF: Nanos = 64 * MILLISECOND;

/// What a passed deadline means.
pub(super) enum Expiry {
    /// The delay that an RNR NAK asked for is over.
    Resume,
    /// Nothing was acknowledged in time.
    Timeout,
    /// Nor are there retries left.
    Exhausted,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Retry {
    deadline: Option<Nanos>,
    /// Whether the deadline is the end of an RNR delay.
    delayed: bool,
    interval: Nanos,
    /// When the running ACK timeout began.
    charged_at: Nanos,
    retries: u8,
    rnr_retries: u8,
    /// The last RNR delay, or 0 after progress.
    rnr_delay: Nanos,
    /// The sequence number whose acknowledgement is being timed, and when it was sent.
    sample: Option<(u64, Nanos)>,
    /// The smoothed round trip and its mean deviation (RFC 6298).
    round_trip: Option<(Nanos, Nanos)>,
    /// The interval that the last timeout has led to, until a round trip is measured again.
    backed_off: Nanos,
    /// Until when the path counts as lossy.
    lossy_until: Nanos,
}

impl Retry {
    #[inline]
    pub(super) fn deadline(&self) -> Option<Nanos> {
        self.deadline
    }

    #[inline]
    pub(super) fn is_delayed(&self) -> bool {
        self.delayed
    }

    /// Whether silence more likely means a loss than a slow responder.
    #[inline]
    pub(super) fn is_lossy(&self, now: Nanos) -> bool {
        now < self.lossy_until
    }

    /// Starts waiting for an acknowledgement from now.
    #[inline]
    pub(super) fn start(&mut self, now: Nanos, config: &Config) {
        let floor = if self.is_lossy(now) {
            MIN_LOSSY_INTERVAL
        } else {
            MIN_INTERVAL
        };
        self.interval = self.round_trip.map_or(FIRST_INTERVAL, |(mean, deviation)| {
            (mean + mean.max(4 * deviation)).clamp(floor, MAX_INTERVAL)
        });
        self.interval = self.interval.max(self.backed_off);
        self.charged_at = now;
        self.arm(now, config);
    }

    #[inline]
    fn arm(&mut self, now: Nanos, config: &Config) {
        self.deadline = Some((now + self.interval).min(self.next_charge(config)));
    }

    #[inline]
    fn next_charge(&self, config: &Config) -> Nanos {
        match config.timeout {
            0 => Nanos::MAX,
            code => self.charged_at + (4096 << code.clamp(MIN_TIMEOUT_CODE, 31)),
        }
    }

    /// Times the acknowledgement of everything before `end`, which was sent for the first time.
    #[inline]
    pub(super) fn time(&mut self, end: u64, now: Nanos) {
        self.sample.get_or_insert((end, now));
    }

    /// Stops timing, since an acknowledgement could now be for either of two copies.
    pub(super) fn resent(&mut self) {
        self.sample = None;
    }

    /// Notes that everything before `acked` has arrived, and stops the timer.
    #[inline]
    pub(super) fn progressed(&mut self, acked: u64, now: Nanos) {
        if let Some((_, sent)) = self.sample.take_if(|(end, _)| *end <= acked) {
            self.backed_off = 0;
            let measured = now.saturating_sub(sent).min(MAX_INTERVAL);
            self.round_trip = Some(self.round_trip.map_or(
                (measured, measured / 2),
                |(mean, deviation)| {
                    let deviation = (3 * deviation + mean.abs_diff(measured)) / 4;
                    ((7 * mean + measured) / 8, deviation)
                },
            ));
        }
        *self = Self {
            sample: self.sample,
            round_trip: self.round_trip,
            backed_off: self.backed_off,
            lossy_until: self.lossy_until,
            ..Self::default()
        };
    }

    /// Waits at least as long as an RNR NAK with `timer` asks. Returns whether a retry was left for it.
    pub(super) fn delay(&mut self, timer: u8, now: Nanos, config: &Config) -> bool {
        if config.rnr_retry != RNR_RETRY_FOREVER {
            if self.rnr_retries >= config.rnr_retry {
                return false;
            }
            self.rnr_retries += 1;
        }
        // The responder is alive.
        (self.retries, self.sample) = (0, None);
        self.delayed = true;
        let backoff = (2 * self.rnr_delay).min(MAX_RNR_BACKOFF);
        self.rnr_delay = backoff.max(rnr_timer::decode_delay(timer));
        self.deadline = Some(now + self.rnr_delay);
        true
    }

    /// Restarts the ACK timeout at `now`, without changing when the next retransmission is due.
    pub(super) fn restart_ack_timeout(&mut self, now: Nanos) {
        self.charged_at = now;
    }

    /// Whether the deadline has passed.
    #[inline]
    pub(super) fn is_due(&self, now: Nanos) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    /// Acts on the deadline, if it has passed.
    #[inline]
    pub(super) fn expire(&mut self, now: Nanos, config: &Config) -> Option<Expiry> {
        self.deadline.take_if(|deadline| *deadline <= now)?;
        if core::mem::take(&mut self.delayed) {
            return Some(Expiry::Resume);
        }
        if self.next_charge(config) <= now {
            if self.retries >= config.retry_count {
                return Some(Expiry::Exhausted);
            }
            self.retries += 1;
            self.charged_at = now;
        }
        self.interval = (self.interval * 2).min(MAX_INTERVAL);
        self.arm(now, config);
        Some(Expiry::Timeout)
    }

    /// Notes that a timeout has only led to probes, since the responder may just be slow.
    pub(super) fn probed(&mut self) {
        (self.sample, self.backed_off) = (None, self.interval);
    }

    /// Notes that a response has revealed a loss.
    pub(super) fn lost(&mut self, now: Nanos) {
        // So the timeouts before it were not a sign of a longer round trip.
        self.backed_off = 0;
        self.lossy_until = now + LOSS_MEMORY;
    }
}
