// SPDX-License-Identifier: GPL-2.0

//! How many bytes one sender may have in a qdisc.
//!
//! A FIFO divides the link rate in proportion to the bytes that each flow keeps in it. TCP Small
//! Queues holds some TCP flows to a few packets, while others fill the qdisc, so no fixed limit is
//! fair to both. A sender may therefore queue as much as all other traffic has queued, and at least
//! what the qdisc dequeues for it in about a millisecond.

use kernel::sync::atomic::{Atomic, Relaxed};

use crate::sync::task;

const MIN_QUANTUM: u32 = 4 << 10;
const MAX_QUANTUM: u32 = 1 << 20;

/// The quantum is adjusted so that a throttled sender waits for this many nanoseconds.
const TARGET_WAIT: core::ops::Range<u64> = 500_000..2_000_000;

/// The bounds of the interval at which a throttled sender polls, in nanoseconds.
const MIN_RETRY_DELAY: u64 = 100_000;
const MAX_RETRY_DELAY: u64 = 20_000_000;

/// Senders are counted in epochs of 134 ms, in which each throttled one polls several times.
const EPOCH_SHIFT: u32 = 27;

/// Counts the throttled senders of a netdev, so that they do not take each other for other traffic.
/// Counting by epoch needs no decrement when a sender becomes idle. Races only skew one count.
struct SenderCount {
    epoch: Atomic<u32>,
    current: Atomic<u32>,
    previous: Atomic<u32>,
}

static SENDER_COUNTS: [SenderCount; 64] = [const { SenderCount::new() }; 64];

impl SenderCount {
    const fn new() -> Self {
        Self {
            epoch: Atomic::new(0),
            current: Atomic::new(0),
            previous: Atomic::new(0),
        }
    }

    /// The count for the netdev with `netdev_hash`. A collision lowers the limits of both netdevs.
    fn find(netdev_hash: u32) -> Option<&'static Self> {
        SENDER_COUNTS.get(netdev_hash as usize % SENDER_COUNTS.len())
    }

    fn get_count(&self, epoch: u32) -> u32 {
        let stored_epoch = self.epoch.load(Relaxed);
        if stored_epoch != epoch && self.epoch.cmpxchg(stored_epoch, epoch, Relaxed).is_ok() {
            let count = self.current.xchg(0, Relaxed);
            let consecutive = epoch == stored_epoch.wrapping_add(1);
            self.previous
                .store(if consecutive { count } else { 0 }, Relaxed);
        }
        self.current.load(Relaxed).max(self.previous.load(Relaxed))
    }
}

/// The state of one sender. Its owner serialises the calls, so the fields need no ordering.
pub(super) struct TxLimit {
    /// The bytes that it may have in all queues of this host, the driver's included.
    max_queued: u32,
    /// The bytes that it may always have in a qdisc, and the batch size while that has a backlog.
    quantum: Atomic<u32>,
    /// When it was first denied a batch, or 0 if the last one was admitted.
    throttled_since: Atomic<u64>,
    /// The last epoch in which it was added to a [`SenderCount`].
    counted_epoch: Atomic<u32>,
}

impl TxLimit {
    pub(super) fn new(max_queued: u32) -> Self {
        Self {
            max_queued,
            quantum: Atomic::new(MIN_QUANTUM),
            throttled_since: Atomic::new(0),
            counted_epoch: Atomic::new(0),
        }
    }

    /// Returns the most bytes that the next batch may have, or `None` if the sender must wait.
    ///
    /// The sender has `queued` bytes in this host's queues, and all flows have `backlog` bytes in
    /// the qdisc.
    #[inline]
    pub(super) fn admit_batch(
        &self,
        queued: u32,
        backlog: u32,
        get_netdev_hash: impl FnOnce() -> u32,
    ) -> Option<u32> {
        if backlog == 0 && queued < self.max_queued && self.throttled_since.load(Relaxed) == 0 {
            return Some(u32::MAX);
        }
        self.admit_contended_batch(queued, backlog, SenderCount::find(get_netdev_hash())?)
    }

    fn admit_contended_batch(
        &self,
        queued: u32,
        backlog: u32,
        senders: &SenderCount,
    ) -> Option<u32> {
        let now = task::now();
        let epoch = (now >> EPOCH_SHIFT) as u32;
        let mut quantum = self.quantum.load(Relaxed);
        // With n senders at this limit, each has as much as the other traffic.
        let fair_share = backlog / senders.get_count(epoch).max(1).saturating_add(1);
        let throttled_since = self.throttled_since.load(Relaxed);
        if queued >= self.max_queued || queued.min(backlog) > quantum.max(fair_share) {
            if throttled_since == 0 {
                self.throttled_since.store(now, Relaxed);
            }
            if self.counted_epoch.xchg(epoch, Relaxed) != epoch {
                senders.current.add(1, Relaxed);
            }
            return None;
        }
        if throttled_since != 0 {
            let wait = now.saturating_sub(throttled_since);
            if backlog == 0 || wait < TARGET_WAIT.start {
                quantum = (quantum * 2).min(MAX_QUANTUM);
            } else if wait >= TARGET_WAIT.end {
                quantum = (quantum / 2).max(MIN_QUANTUM);
            }
            self.quantum.store(quantum, Relaxed);
            self.throttled_since.store(0, Relaxed);
        }
        Some(quantum)
    }

    /// The nanoseconds from `now` after which to try again. They grow with the time spent waiting.
    pub(super) fn get_retry_delay(&self, now: u64) -> u64 {
        match self.throttled_since.load(Relaxed) {
            0 => MIN_RETRY_DELAY,
            since => (now.saturating_sub(since) / 2).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY),
        }
    }
}
