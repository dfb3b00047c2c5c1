// SPDX-License-Identifier: GPL-2.0

//! Deferred work that can be stopped.
//!
//! The kernel crate's work items can be neither cancelled nor flushed, which destroying an object
//! and unloading a module both need.

use core::{ops::Deref, ptr};

use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Full, Relaxed},
        Arc, LockClassKey,
    },
    types::Opaque,
};

pub use super::run_queue::{grant_runs, run_budgeted};
use super::{
    run_queue::{BudgetedWork, RunQueueOwner},
    timer::Timer,
};
use crate::bindings;

type Queue = *mut bindings::workqueue_struct;

/// For jobs that sleep.
static BLOCKING: Atomic<Queue> = Atomic::new(ptr::null_mut());
/// For the workers of the run queues.
static PER_CPU: Atomic<Queue> = Atomic::new(ptr::null_mut());

/// Owns the workqueues and the run queues.
pub(crate) struct QueueOwner(Option<RunQueueOwner>);

impl QueueOwner {
    /// # Safety
    ///
    /// There is only one, and nothing else in this module is used except while it lives.
    pub(crate) unsafe fn new() -> Result<Self> {
        let mut this = Self(None);
        // SAFETY: The name is a C string.
        let queue = unsafe { bindings::alloc_unbound_workqueue(c"rdma_rs".as_char_ptr()) };
        BLOCKING.store(ptr::NonNull::new(queue).ok_or(ENOMEM)?.as_ptr(), Relaxed);
        // SAFETY: The name is a C string.
        let queue = unsafe { bindings::alloc_percpu_workqueue(c"rdma_rs_run".as_char_ptr()) };
        PER_CPU.store(ptr::NonNull::new(queue).ok_or(ENOMEM)?.as_ptr(), Relaxed);
        // SAFETY: By the caller's promise, and `drop` destroys the workqueue last.
        this.0 = Some(unsafe { RunQueueOwner::new(queue) }?);
        Ok(this)
    }
}

impl Drop for QueueOwner {
    fn drop(&mut self) {
        drop(self.0.take());
        let queues = [&PER_CPU, &BLOCKING].map(|place| place.load(Relaxed));
        for queue in queues.into_iter().filter(|queue| !queue.is_null()) {
            // SAFETY: `new` made the queue, and nothing uses it any more.
            unsafe { bindings::destroy_workqueue(queue) };
        }
    }
}

/// A work item that is part of a larger object.
#[repr(transparent)]
#[pin_data]
pub(crate) struct Work {
    #[pin]
    work: Opaque<bindings::work_struct>,
}

impl Work {
    /// An item that calls `run` with its own address.
    pub(crate) fn new(
        run: unsafe extern "C" fn(*mut bindings::work_struct),
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        let name = crate::lock_name!(c"rdma_rs work").as_char_ptr();
        pin_init!(Self {
            // SAFETY: The slot is valid for writes, and the name and class live for ever.
            work <- Opaque::ffi_init(move |slot| unsafe {
                bindings::init_work_with_key(slot, Some(run), false, name, class.as_ptr())
            }),
        })
    }

    /// # Safety
    ///
    /// `queue` is a workqueue, and what the callback uses stays valid until it has run or
    /// [`Self::disable`] has returned.
    #[inline]
    pub(crate) unsafe fn queue(&self, queue: Queue) {
        // SAFETY: By the caller's promise.
        unsafe { bindings::queue_work(queue, self.work.get()) };
    }

    /// Queues an item whose callback may sleep, and may free it. Unloading this module waits for it.
    ///
    /// # Safety
    ///
    /// `this` is initialised, and what the callback uses stays valid until it has run.
    pub(crate) unsafe fn queue_blocking(this: *mut Self) {
        // SAFETY: By the caller's promise. `Work` is transparent.
        unsafe { bindings::queue_work(BLOCKING.load(Relaxed), this.cast()) };
    }

    /// Sleeps until the callback is not running, and ignores all later calls of [`Self::queue`].
    pub(crate) fn disable(&self) {
        // SAFETY: The item is initialised.
        unsafe { bindings::disable_work_sync(self.work.get()) };
    }
}

/// What a [`Task`] does.
pub trait Job: Send + Sync + Sized + 'static {
    /// Whether [`Self::run`] may sleep. If not, it runs as a softirq on the CPU that asked for it,
    /// which keeps its packets behind those that were sent there before. All such jobs share that
    /// CPU's budget, past which they wait in FIFO order for its worker thread.
    const BLOCKS: bool = false;

    /// Called after [`Task::schedule`], never twice at once.
    fn run(task: &Task<Self>);

    /// Called in softirq context at the time given to [`Task::wake_at`]. Unless the job
    /// [blocks](Self::BLOCKS), the call waits for the budget as [`Self::run`] does.
    fn expire(task: &Task<Self>) {
        task.schedule();
    }
}

/// A [`Job`] with a work item and a timer.
///
/// Dropping it sleeps, unless [`Self::stop`] was called before.
#[pin_data(PinnedDrop)]
pub struct Task<T: Job> {
    #[pin]
    job: T,
    #[pin]
    item: BudgetedWork,
    #[pin]
    timer: Timer,
    /// Which of its methods the work item of a job that does not block is to call.
    run_pending: AtomicFlag,
    expire_pending: AtomicFlag,
    /// When the timer fires at the latest; `u64::MAX` if it is idle.
    armed: Atomic<u64>,
    stopped: AtomicFlag,
}

// SAFETY: Work items and timers can be used from any thread, and a job is `Send` and `Sync`.
unsafe impl<T: Job> Send for Task<T> {}
// SAFETY: As above.
unsafe impl<T: Job> Sync for Task<T> {}

impl<T: Job> Task<T> {
    /// Allocates an idle task. `class` identifies its kind to lockdep.
    pub fn new<E>(
        job: impl PinInit<T, E>,
        class: Pin<&'static LockClassKey>,
        flags: Flags,
    ) -> Result<Arc<Self>>
    where
        Error: From<E>,
    {
        let init = try_pin_init!(Self {
            job <- job,
            item <- BudgetedWork::new(Self::work_callback, class),
            timer <- Timer::new(Self::timer_callback),
            run_pending: AtomicFlag::new(false),
            expire_pending: AtomicFlag::new(false),
            armed: Atomic::new(u64::MAX),
            stopped: AtomicFlag::new(false),
        });
        Arc::pin_init::<Error>(init, flags)
    }

    /// Has [`Job::run`] called soon. Works in any context.
    #[inline]
    pub fn schedule(&self) {
        if !T::BLOCKS {
            self.run_pending.xchg(true, Full);
        }
        self.queue_work();
    }

    #[inline]
    fn queue_work(&self) {
        // SAFETY: The queues outlive all tasks, and `drop` disables the item before the job goes.
        unsafe {
            self.item.work.queue(match T::BLOCKS {
                true => BLOCKING.load(Relaxed),
                false => bindings::system_bh_wq,
            });
        }
    }

    /// Has [`Job::expire`] called at `deadline`, in nanoseconds of [`now`], or sooner.
    ///
    /// A timer that fires sooner is left alone, which makes this cheap. So `expire` must look at
    /// the real deadline and call this again. Concurrent callers need no lock.
    #[inline]
    pub fn wake_at(&self, deadline: u64) {
        self.wake_within(deadline, 0);
    }

    /// Like [`Self::wake_at`], but up to `slack` later, so that many timers share an interrupt.
    #[inline]
    pub fn wake_within(&self, deadline: u64, slack: u64) {
        let latest = deadline.saturating_add(slack);
        if latest < self.armed.load(Relaxed) {
            self.start_timer(deadline, latest);
        }
    }

    fn start_timer(&self, mut deadline: u64, mut latest: u64) {
        let mut armed = self.armed.load(Relaxed);
        while latest < armed {
            match self.armed.cmpxchg(armed, latest, Full) {
                Ok(_) => break,
                Err(current) => armed = current,
            }
        }
        while latest < armed {
            // SAFETY: `drop` cancels the timer.
            unsafe { self.timer.start(deadline, latest - deadline) };
            // This may have replaced a concurrent caller's earlier deadline. The lock of the timer's
            // base orders that caller's store before this load.
            (armed, latest) = (latest, self.armed.load(Relaxed));
            deadline = latest;
        }
    }

    /// Sleeps until no callback is running. [`Job::run`] is never called again.
    pub fn stop(&self) {
        self.item.disable();
        self.stopped.store(true, Relaxed);
        self.timer.cancel();
    }

    /// # Safety
    ///
    /// `work` is the item of a `Task<T>`.
    unsafe extern "C" fn work_callback(work: *mut bindings::work_struct) {
        // SAFETY: The work starts the item, and `drop` waits for this callback.
        let this = unsafe { &*kernel::container_of!(work.cast::<BudgetedWork>(), Self, item) };
        if T::BLOCKS {
            return T::run(this);
        }
        let run = || {
            if this.expire_pending.xchg(false, Full) {
                T::expire(this);
            }
            if this.run_pending.xchg(false, Full) {
                T::run(this);
            }
        };
        // SAFETY: This is the callback of a job that does not block, and `drop` disables the item.
        unsafe { this.item.run_or_wait(run) };
    }

    /// # Safety
    ///
    /// `timer` is the timer of a `Task<T>`.
    unsafe extern "C" fn timer_callback(
        timer: *mut bindings::hrtimer,
    ) -> bindings::hrtimer_restart {
        // SAFETY: `Timer` is transparent, and `drop` waits for this callback.
        let this = unsafe { &*kernel::container_of!(timer.cast::<Timer>(), Self, timer) };
        this.armed.xchg(u64::MAX, Full);
        if T::BLOCKS {
            T::expire(this);
        } else {
            // The timer softirq runs all due timers before the netdev backlog is drained once.
            this.expire_pending.xchg(true, Full);
            this.queue_work();
        }
        bindings::hrtimer_restart::HRTIMER_NORESTART
    }
}

impl<T: Job> Deref for Task<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.job
    }
}

#[pinned_drop]
impl<T: Job> PinnedDrop for Task<T> {
    fn drop(self: Pin<&mut Self>) {
        if !self.stopped.load(Relaxed) {
            self.item.disable();
        }
        // Only its own callback can still start the timer.
        self.timer.cancel();
    }
}

/// The monotonic clock, in nanoseconds.
#[inline]
pub fn now() -> u64 {
    // SAFETY: This has no preconditions.
    unsafe { bindings::ktime_get() as u64 }
}
