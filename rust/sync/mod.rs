// SPDX-License-Identifier: GPL-2.0

//! Locks, tables and deferred work for code that runs in softirq context.

mod bh;
mod budget;
mod counters;
mod name;
mod rcu;
mod run_queue;
mod rwlock;
mod signal;
mod table;
pub mod task;
mod timer;

pub use bh::{Bh, BhLock, Present, Revocable};
pub use counters::Counters;
pub use rcu::RcuCell;
pub use rwlock::{ReadGuard, RwLock, WriteGuard};
pub use signal::Signal;
pub use table::{Slot, Table};

/// Lets other tasks run, between two parts of a long job in process context.
#[inline]
pub fn cond_resched() {
    // SAFETY: This has no preconditions.
    unsafe { crate::bindings::cond_resched() }
}
