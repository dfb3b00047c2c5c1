// SPDX-License-Identifier: GPL-2.0

//! Faults on on-demand memory.
//!
//! A run cannot sleep. It notes the page that it missed and stops, a worker faults the page in, and
//! another run tries again. That run does not wait for the worker's read-ahead: if it misses a
//! page, it submits a fault of its own.

use core::cell::Cell;

use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use rdma::{
    mm::{FaultRange, FaultStatus, OnDemand, PageFault},
    sync::{task, Bh},
};
use soft_transport::{Access, Fault, Nanos, Sge};

use super::{Backing, Keys, Scope};

/// How much of the rest of a buffer one fault brings in.
const READ_AHEAD: u32 = 1 << 20;

/// Pages that a run has missed.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) scope: Scope,
    /// From the first byte that was missed to the end of its buffer.
    pub(super) range: Sge,
    /// How many of those the run was about to use.
    pub(super) needed: u32,
    pub(super) access: Access,
}

impl Wanted {
    /// Calls `use_memory` with the memory, the offset in it, and how many bytes from there on are
    /// granted. The MR keeps its own reference to the memory until that returns.
    pub(super) fn with_memory<R>(
        &self,
        keys: &Keys,
        bh: &Bh,
        use_memory: impl FnOnce(&Arc<OnDemand>, u64, u64) -> Result<R>,
    ) -> Result<R> {
        let use_backing = |backing: &Backing, offset, granted| match backing {
            Backing::OnDemand(memory) => use_memory(memory, offset, granted),
            _ => Err(EINVAL),
        };
        let range = (self.range, self.access);
        let result = keys.with_backing(&self.scope, range, self.needed, bh, use_backing);
        result.unwrap_or(Err(EFAULT))
    }

    fn starts_within(&self, range: Sge) -> bool {
        let offset = self.range.addr.wrapping_sub(range.addr);
        range.key == self.range.key && offset < range.len.into()
    }
}

/// A fault that was given to a worker.
struct Submitted {
    fault: PageFault,
    /// With the read-ahead.
    range: Sge,
}

impl Submitted {
    #[inline]
    fn has_status(&self, status: FaultStatus) -> bool {
        self.fault.get_status() == status
    }
}

/// The faults of one half of a queue pair.
#[derive(Default)]
pub struct Faults {
    wanted: Cell<Option<Wanted>>,
    latest: Option<Submitted>,
    /// The range that `latest` needs. If that has failed, the next miss there is an error.
    needed: Cell<Option<Sge>>,
    /// When the first of the consecutive faults at the address of `latest` was submitted.
    wait_start_time: Option<Nanos>,
    /// The earliest time of the next RNR NAK for a fault.
    pub(crate) next_rnr_nak_time: Nanos,
    /// An earlier fault, kept so that its read-ahead continues.
    reading_ahead: Option<Submitted>,
    /// [`OnDemand::get_queued_bytes`] of the memory that was missed last.
    queued_bytes: Cell<Option<Arc<Atomic<usize>>>>,
}

impl Faults {
    pub(super) fn missed(&self, wanted: Wanted, memory: &OnDemand) -> Fault {
        let has_failed =
            (self.latest.as_ref()).is_some_and(|it| it.has_status(FaultStatus::Failed));
        if has_failed && (self.needed.take()).is_some_and(|range| wanted.starts_within(range)) {
            return Fault::Denied;
        }
        self.wanted.set(Some(wanted));
        self.queued_bytes
            .set(Some(memory.get_queued_bytes().clone()));
        Fault::Absent
    }

    #[inline]
    fn get_pending(&self) -> Option<&Submitted> {
        (self.latest.as_ref()).filter(|it| it.has_status(FaultStatus::Pending))
    }

    /// Whether this half waits for a page.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.get_pending().is_some() || self.wanted.get().is_some()
    }

    /// For how long this half has waited for the same page, if a worker is still faulting it in.
    #[inline]
    pub(crate) fn get_wait_time(&self) -> Option<Nanos> {
        let start_time = self.get_pending().and(self.wait_start_time)?;
        Some(task::now().saturating_sub(start_time))
    }

    /// The bytes of packets that wait for pages of the process whose page was missed last.
    pub(crate) fn get_queued_bytes(&mut self) -> Option<&Arc<Atomic<usize>>> {
        self.queued_bytes.get_mut().as_ref()
    }

    /// Has a worker fault in what was missed, unless one is still busy for this half. The worker
    /// then calls what `make_callback` returns. Returns `false` if the run must be repeated.
    #[inline]
    pub(crate) fn submit(
        &mut self,
        keys: &Keys,
        bh: &Bh,
        make_callback: impl FnOnce() -> Result<KBox<dyn FnMut() + Send>>,
    ) -> bool {
        let wanted = self.wanted.take();
        if self.get_pending().is_some() {
            return true;
        }
        let Some(wanted) = wanted else {
            self.wait_start_time = None;
            return true;
        };
        make_callback()
            .and_then(|callback| self.submit_wanted(&wanted, keys, bh, callback))
            .is_ok()
    }

    #[cold]
    fn submit_wanted(
        &mut self,
        wanted: &Wanted,
        keys: &Keys,
        bh: &Bh,
        on_completion: KBox<dyn FnMut() + Send>,
    ) -> Result {
        let previous = self.latest.take();
        // Under memory pressure a page can be evicted again before it is used.
        let is_repeated = previous.as_ref().is_some_and(|it| {
            (it.range.key, it.range.addr) == (wanted.range.key, wanted.range.addr)
        });
        let wait_start_time = self.wait_start_time.filter(|_| is_repeated);
        self.wait_start_time = wait_start_time.or_else(|| Some(task::now()));
        let is_reading_ahead = |it: &Submitted| it.has_status(FaultStatus::ReadingAhead);
        self.reading_ahead = (previous.filter(is_reading_ahead))
            .or(self.reading_ahead.take().filter(is_reading_ahead));
        let is_covered =
            (self.reading_ahead.as_ref()).is_some_and(|it| wanted.starts_within(it.range));
        let total_len = match is_covered {
            true => wanted.needed,
            false => wanted.range.len.min(READ_AHEAD).max(wanted.needed),
        };
        let fault = wanted.with_memory(keys, bh, |memory, offset, granted| {
            let len = u64::from(wanted.needed);
            let range = FaultRange {
                offset,
                len,
                read_ahead_len: granted.min(total_len.into()).saturating_sub(len),
                write: wanted.writes(),
            };
            PageFault::submit(memory, range, on_completion)
        })?;
        let with_len = |len| Sge {
            len,
            ..wanted.range
        };
        self.needed.set(Some(with_len(wanted.needed)));
        self.latest = Some(Submitted {
            fault,
            range: with_len(total_len),
        });
        Ok(())
    }

    /// Abandons the faults, when the requests that caused them are gone.
    pub(crate) fn forget(&mut self) {
        self.needed.set(None);
        self.reading_ahead = None;
        // It stays until its worker has run, so that resets cannot queue ever more faults.
        if let Some(latest) = &self.latest {
            latest.fault.interrupt();
        }
    }
}
