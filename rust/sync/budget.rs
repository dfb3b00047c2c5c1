// SPDX-License-Identifier: GPL-2.0

//! How much deferred work one CPU may do in softirq context, where the scheduler cannot preempt it.

use kernel::sync::atomic::{Atomic, Relaxed};

use super::task::now;
use crate::bindings;

/// A run is charged this multiple of its duration, so runs get the inverse share of the CPU. On a
/// virtual link, delivering their packets takes up to twice as long again, and is not measured.
const WEIGHT: u64 = 8;
/// The weight while a real-time task has the CPU.
const REALTIME_WEIGHT: u64 = 80;

/// The charge that may be outstanding, in nanoseconds. It allows a burst of about 1 ms of runs.
const MAX_DEBT: u64 = 8_000_000;

/// The uncharged runs that follow a post.
const RUNS_PER_POST: u32 = 16;

/// Who pays for a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    /// A thread, which the scheduler accounts for.
    Prepaid,
    /// The CPU's budget.
    Charged,
}

/// A leaky bucket of softirq time. Only a preempted task can race with its CPU's softirqs, and a
/// lost update only lets a few more runs through.
pub(super) struct SoftirqBudget {
    /// When all charges so far have drained.
    drained_at: Atomic<u64>,
    prepaid_run_count: Atomic<u32>,
}

impl SoftirqBudget {
    pub(super) fn new() -> Self {
        Self {
            drained_at: Atomic::new(0),
            prepaid_run_count: Atomic::new(0),
        }
    }

    /// Allows the runs that normally follow a post. They interrupt the poster, which waits for them.
    #[inline]
    pub(super) fn grant_runs(&self) {
        self.prepaid_run_count.store(RUNS_PER_POST, Relaxed);
    }

    /// Takes one of the runs that [`Self::grant_runs`] allowed, if they suffice for all
    /// `runnable_count` items. A post does not pay for a long queue of other users' work.
    #[inline]
    pub(super) fn admit_prepaid(&self, runnable_count: u32) -> Option<Admission> {
        let run_count = self.prepaid_run_count.load(Relaxed);
        let remaining = run_count
            .checked_sub(1)
            .filter(|_| run_count >= runnable_count)?;
        self.prepaid_run_count.store(remaining, Relaxed);
        Some(Admission::Prepaid)
    }

    /// Allows one run, unless the budget is exhausted.
    #[inline]
    pub(super) fn admit(&self, runnable_count: u32) -> Option<Admission> {
        self.admit_prepaid(runnable_count).or_else(|| {
            let debt = self.drained_at.load(Relaxed).saturating_sub(now());
            (debt < MAX_DEBT).then_some(Admission::Charged)
        })
    }

    /// Calls `run`, and charges for it as `admission` says.
    #[inline]
    pub(super) fn execute<R>(&self, admission: Admission, run: impl FnOnce() -> R) -> R {
        let start = (admission == Admission::Charged).then(now);
        let result = run();
        if let Some(start) = start {
            self.charge(start);
        }
        result
    }

    fn charge(&self, start: u64) {
        // SAFETY: This has no preconditions.
        let weight = match unsafe { bindings::current_is_realtime() } {
            true => REALTIME_WEIGHT,
            false => WEIGHT,
        };
        // The limit keeps a virtual CPU that was descheduled during the run from paying for that.
        let duration = now().saturating_sub(start).min(MAX_DEBT);
        let base = self.drained_at.load(Relaxed).max(start);
        self.drained_at
            .store(base.saturating_add(duration * weight), Relaxed);
    }
}
