// SPDX-License-Identifier: GPL-2.0

//! Bounds the deferred work of all objects together, for each CPU.
//!
//! A work item that finds its CPU's [`SoftirqBudget`] exhausted, or other items waiting, joins that
//! CPU's FIFO queue. A worker thread releases the waiting items one at a time. Each then runs in the
//! softirq that ends the worker's [`Bh`] section, so the scheduler accounts for it, its packets stay
//! behind those that the CPU sent before, and the netdev backlog is drained between two items.
//!
//! A timer also releases items, within the budget, so that a real-time task which starves the worker
//! does not stop all traffic. An empty queue has neither a timer nor a running worker.

use core::ptr;

use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        LockClassKey,
    },
    types::Opaque,
};

use super::{
    budget::{Admission, SoftirqBudget},
    cond_resched,
    task::{now, Work},
    timer::Timer,
    Bh, BhLock,
};
use crate::{bindings, new_bh_lock};

/// The period of a non-empty queue's timer, in nanoseconds.
const TIMER_PERIOD: u64 = 1_000_000;

/// An array of `nr_cpu_ids()` queues, which the [`RunQueueOwner`] owns.
static RUN_QUEUES: Atomic<*const RunQueue> = Atomic::new(ptr::null());

/// Owns the run queues.
pub(super) struct RunQueueOwner(Pin<KVBox<[RunQueue]>>);

impl RunQueueOwner {
    /// # Safety
    ///
    /// There is only one, and nothing else in this module is used except while it lives. `workqueue`
    /// is a per-CPU workqueue that outlives it.
    pub(super) unsafe fn new(workqueue: *mut bindings::workqueue_struct) -> Result<Self> {
        let init = |_| RunQueue::new(workqueue);
        let queues = KVBox::pin_slice(init, nr_cpu_ids() as usize, GFP_KERNEL)?;
        RUN_QUEUES.store(queues.as_ptr(), Relaxed);
        Ok(Self(queues))
    }
}

impl Drop for RunQueueOwner {
    fn drop(&mut self) {
        for queue in self.0.iter() {
            queue.worker.disable();
            queue.timer.cancel();
        }
    }
}

/// The items that wait for one CPU.
///
/// # Invariants
///
/// `waiting` is the head of a list of the `link`s of live [`BudgetedWork`]s whose `waiting_on` points
/// here. `lock` guards the list, and changes to `waiting_count` and to those `waiting_on`s.
#[repr(align(64))]
#[pin_data]
struct RunQueue {
    budget: SoftirqBudget,
    waiting_count: Atomic<u32>,
    #[pin]
    lock: BhLock<()>,
    #[pin]
    waiting: Opaque<bindings::list_head>,
    workqueue: *mut bindings::workqueue_struct,
    #[pin]
    worker: Work,
    #[pin]
    timer: Timer,
}

// SAFETY: The list is only used under the lock, and everything else works on any thread.
unsafe impl Send for RunQueue {}
// SAFETY: As above.
unsafe impl Sync for RunQueue {}

impl RunQueue {
    fn new(workqueue: *mut bindings::workqueue_struct) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            budget: SoftirqBudget::new(),
            waiting_count: Atomic::new(0),
            lock <- new_bh_lock!((), c"rdma_rs run queue"),
            // SAFETY: The slot is valid for writes, and pinned.
            waiting <- Opaque::ffi_init(|slot| unsafe { bindings::INIT_LIST_HEAD(slot) }),
            workqueue,
            worker <- Work::new(Self::worker_callback, kernel::static_lock_class!()),
            timer <- Timer::new(Self::timer_callback),
        })
    }

    #[inline]
    fn get_local() -> &'static Self {
        let index = CpuId::current().as_u32() as usize;
        // SAFETY: A CPU's number is below `nr_cpu_ids()`, and the owner outlives every caller.
        unsafe { &*RUN_QUEUES.load(Relaxed).add(index) }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.waiting_count.load(Relaxed) == 0
    }

    /// Allows a run that has not waited, unless it would overtake one that has.
    #[inline]
    fn admit(&self) -> Option<Admission> {
        self.is_empty().then(|| self.budget.admit(1))?
    }

    /// # Safety
    ///
    /// `item` is on no queue, and is not freed before [`BudgetedWork::disable`] has returned.
    #[cold]
    unsafe fn push(&self, item: &BudgetedWork, bh: &Bh) {
        let guard = self.lock.lock(bh);
        // SAFETY: The list is locked, and `disable` unlinks the item.
        unsafe { bindings::list_add_tail(item.link.get(), self.waiting.get()) };
        item.waiting_on.store(self, Relaxed);
        if self.waiting_count.fetch_add(1, Relaxed) == 0 {
            // SAFETY: The owner stops both before it frees the queue or the workqueue.
            unsafe {
                self.worker.queue(self.workqueue);
                self.timer.start_pinned(now() + TIMER_PERIOD);
            }
        }
        drop(guard);
        self.release_next(SoftirqBudget::admit_prepaid, bh);
    }

    /// # Safety
    ///
    /// The queue is locked, and `item` is on it. The caller does not use `item` afterwards, unless
    /// it has another reason to know that it is live.
    unsafe fn unlink(&self, item: *const BudgetedWork) {
        self.waiting_count.fetch_sub(1, Relaxed);
        // SAFETY: By the caller's promise. The item cannot be freed before the store.
        unsafe {
            bindings::list_del((*item).link.get());
            (*item).waiting_on.store(ptr::null(), Release);
        }
    }

    /// Lets the oldest item run on this CPU, if there is one and `admit` allows it.
    fn release_next(
        &self,
        admit: fn(&SoftirqBudget, u32) -> Option<Admission>,
        bh: &Bh,
    ) -> Option<()> {
        let _guard = self.lock.lock(bh);
        let waiting_count = self.waiting_count.load(Relaxed);
        let admission = (waiting_count > 0).then(|| admit(&self.budget, waiting_count))??;
        // SAFETY: The list is locked and not empty, so by the invariant this is a live item. Its
        // callback waits for the lock, and `disable` makes queueing it harmless.
        unsafe {
            let link = Opaque::cast_from((*self.waiting.get()).next);
            let item = kernel::container_of!(link, BudgetedWork, link);
            (*item).released.store(true, Relaxed);
            (*item)
                .prepaid
                .store(admission == Admission::Prepaid, Relaxed);
            (*item).work.queue(bindings::system_bh_wq);
            self.unlink(item);
        }
        Some(())
    }

    /// # Safety
    ///
    /// `work` is the `worker` of a `RunQueue`.
    unsafe extern "C" fn worker_callback(work: *mut bindings::work_struct) {
        // SAFETY: `Work` is transparent, and the owner waits for this callback.
        let this = unsafe { &*kernel::container_of!(work.cast::<Work>(), Self, worker) };
        let release = || this.release_next(|_, _| Some(Admission::Prepaid), &Bh::disable());
        while release().is_some() {
            cond_resched();
        }
    }

    /// # Safety
    ///
    /// `timer` is the `timer` of a `RunQueue`.
    unsafe extern "C" fn timer_callback(
        timer: *mut bindings::hrtimer,
    ) -> bindings::hrtimer_restart {
        // SAFETY: `Timer` is transparent, and the owner waits for this callback.
        let this = unsafe { &*kernel::container_of!(timer.cast::<Timer>(), Self, timer) };
        this.release_next(SoftirqBudget::admit, &Bh::disable());
        if !this.is_empty() {
            // SAFETY: As in `push`.
            unsafe { this.timer.start_pinned(now() + TIMER_PERIOD) };
        }
        bindings::hrtimer_restart::HRTIMER_NORESTART
    }
}

/// A work item that can wait on a [`RunQueue`].
///
/// # Invariants
///
/// `waiting_on` is null, or points to the queue whose list has `link`.
#[repr(C)]
#[pin_data]
pub(super) struct BudgetedWork {
    /// First, so that the callback's argument is also the address of the whole.
    #[pin]
    pub(super) work: Work,
    #[pin]
    link: Opaque<bindings::list_head>,
    waiting_on: Atomic<*const RunQueue>,
    /// Whether it has had its wait, and if so whether its run is [`Admission::Prepaid`].
    released: AtomicFlag,
    prepaid: AtomicFlag,
}

impl BudgetedWork {
    /// An item that calls `callback` with its own address.
    pub(super) fn new(
        callback: unsafe extern "C" fn(*mut bindings::work_struct),
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            work <- Work::new(callback, class),
            link <- Opaque::zeroed(),
            waiting_on: Atomic::new(ptr::null()),
            released: AtomicFlag::new(false),
            prepaid: AtomicFlag::new(false),
        })
    }

    /// Calls `use_queue` with the locked queue that the item waits on, if it waits.
    #[inline]
    fn with_queue(&self, bh: &Bh, use_queue: impl FnOnce(&RunQueue)) -> Option<()> {
        // SAFETY: The queues outlive all items.
        let queue = unsafe { self.waiting_on.load(Acquire).as_ref() }?;
        let _guard = queue.lock.lock(bh);
        ptr::eq(self.waiting_on.load(Relaxed), queue).then(|| use_queue(queue))
    }

    /// Calls `run` if the budget allows. Otherwise the callback is called again later.
    ///
    /// # Safety
    ///
    /// The caller is the item's callback, on `system_bh_wq`. The item is not freed before
    /// [`Self::disable`] has returned.
    #[inline]
    pub(super) unsafe fn run_or_wait(&self, run: impl FnOnce()) {
        let (bh, queue) = (Bh::disable(), RunQueue::get_local());
        if self.with_queue(&bh, |_| ()).is_some() {
            return;
        }
        let Some(admission) = self.take_admission().or_else(|| queue.admit()) else {
            // SAFETY: Only the callback links the item, and it never runs twice at once.
            return unsafe { queue.push(self, &bh) };
        };
        queue.budget.execute(admission, run);
        if !queue.is_empty() {
            queue.release_next(SoftirqBudget::admit, &bh);
        }
    }

    #[inline]
    fn take_admission(&self) -> Option<Admission> {
        self.released.load(Relaxed).then(|| {
            self.released.store(false, Relaxed);
            match self.prepaid.load(Relaxed) {
                true => Admission::Prepaid,
                false => Admission::Charged,
            }
        })
    }

    /// Sleeps until the callback is not running. It is never called again.
    pub(super) fn disable(&self) {
        self.work.disable();
        // SAFETY: `with_queue` has locked the queue that the item is on.
        self.with_queue(&Bh::disable(), |queue| unsafe { queue.unlink(self) });
    }
}

/// Calls `run` at once and within this CPU's budget for deferred work. Returns `None`, without
/// calling it, if the caller must schedule its task instead.
#[inline]
pub fn run_budgeted<R>(run: impl FnOnce() -> R) -> Option<R> {
    let queue = RunQueue::get_local();
    Some(queue.budget.execute(queue.admit()?, run))
}

/// Exempts the next few runs on this CPU from its budget, because the calling task has posted work
/// and is about to wait for it. Does nothing in an interrupt or a softirq.
#[inline]
pub fn grant_runs() {
    // SAFETY: This has no preconditions.
    if unsafe { bindings::in_task() } {
        RunQueue::get_local().budget.grant_runs();
    }
}
