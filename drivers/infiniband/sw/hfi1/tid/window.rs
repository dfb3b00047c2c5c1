// SPDX-License-Identifier: GPL-2.0

//! How many packets a receiver keeps granted.
//!
//! A lost packet costs only itself, so scattered losses are taken for noise. An overrun queue loses
//! many in one window, and that shrinks it. So does any loss while the RTT shows a standing queue:
//! TCP backs off for each such loss, and would otherwise be starved.

use soft_transport::Nanos;

use super::message::is_after;

const INITIAL: u32 = 32;
const MIN: u32 = 4;
const MAX: u32 = 512;

/// Losses are judged over a window, and over at least this many packets.
const MIN_SAMPLE: u32 = 128;

/// Losing more than one packet in `CONGESTED` shrinks the window, and one in `CLEAR` stops growth.
const CONGESTED: u32 = 16;
const CLEAR: u32 = 50;

/// For how many packets after a loss the path counts as lossy.
const LOSS_MEMORY: u32 = 2048;

/// An RTT that exceeds the lowest by this much, and by one part in `QUEUE_DELAY_DIVISOR`, shows a
/// standing queue.
const MIN_QUEUE_DELAY: Nanos = 1_000_000;
const QUEUE_DELAY_DIVISOR: Nanos = 8;

/// Up to this size, the RTT mostly shows how long the window's own packets take to transmit.
const MIN_QUEUEING_SIZE: u32 = 16;

/// The measurement of the time from one grant to the arrival of its last packet.
#[derive(Clone, Copy)]
enum RttSample {
    None,
    Pending { serial: u32, granted_at: Nanos },
    Complete { granted_at: Nanos },
}

pub(super) struct Window {
    size: u32,
    /// Whether it still doubles in each round trip.
    starting: bool,
    /// The packets of the present sample, and how many of them were lost.
    settled: u32,
    lost: u32,
    /// The last grant that was made before the window shrank, while that is outstanding.
    recovery: Option<u32>,
    lossy_for: u32,
    rtt_sample: RttSample,
    min_rtt: Nanos,
    /// Whether the latest RTT showed a standing queue.
    queueing: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: INITIAL,
            starting: true,
            settled: 0,
            lost: 0,
            recovery: None,
            lossy_for: 0,
            rtt_sample: RttSample::None,
            min_rtt: Nanos::MAX,
            queueing: false,
        }
    }
}

impl Window {
    pub(super) fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn is_lossy(&self) -> bool {
        self.lossy_for > 0
    }

    /// Called after packets have arrived, and before the grants that follow `newest` are made.
    pub(super) fn sample_rtt(&mut self, newest: u32, now: Nanos) {
        match self.rtt_sample {
            RttSample::Pending { serial, .. } if !is_after(serial, newest) => return,
            RttSample::Complete { granted_at } => {
                let rtt = now.saturating_sub(granted_at);
                self.min_rtt = self.min_rtt.min(rtt);
                let threshold = MIN_QUEUE_DELAY.max(self.min_rtt / QUEUE_DELAY_DIVISOR);
                self.queueing = rtt - self.min_rtt > threshold;
            }
            _ => {}
        }
        self.rtt_sample = RttSample::Pending {
            serial: newest.wrapping_add(1),
            granted_at: now,
        };
    }

    /// Grant `serial` has ended with `lost` of its `packets`. `newest` is the latest one made.
    pub(super) fn settle(&mut self, serial: u32, newest: u32, packets: u32, lost: u32) {
        self.lossy_for = match lost {
            0 => self.lossy_for.saturating_sub(packets),
            _ => LOSS_MEMORY,
        };
        self.rtt_sample = match self.rtt_sample {
            // A grant with a loss may have ended only by a timeout.
            RttSample::Pending { serial: timed, .. } if timed == serial && lost > 0 => {
                RttSample::None
            }
            RttSample::Pending {
                serial: timed,
                granted_at,
            } if timed == serial => RttSample::Complete { granted_at },
            other => other,
        };
        self.recovery.take_if(|last| is_after(serial, *last));
        if self.recovery.is_some() {
            return;
        }
        (self.settled, self.lost) = (self.settled + packets, self.lost + lost);
        let sample = self.size.max(MIN_SAMPLE);
        let queueing = self.queueing && self.size > MIN_QUEUEING_SIZE;
        if self.lost * CONGESTED > sample || (queueing && lost > 0) {
            return self.congested(newest);
        }
        if self.starting && lost == 0 {
            self.size = (self.size + packets).min(MAX);
        }
        if self.settled >= sample {
            if self.lost * CLEAR <= self.settled {
                let growth = if queueing { 1 } else { 1 + self.size / 16 };
                self.size = (self.size + growth).min(MAX);
            }
            (self.settled, self.lost) = (0, 0);
        }
    }

    /// Shrinks the window, once for all the grants up to `newest`.
    pub(super) fn congested(&mut self, newest: u32) {
        if self.recovery.is_none() {
            self.size = (self.size * 7 / 10).max(MIN);
            (self.starting, self.recovery) = (false, Some(newest));
            (self.settled, self.lost) = (0, 0);
        }
    }
}
