// SPDX-License-Identifier: GPL-2.0

//! Faulting in the pages of an [`OnDemand`] for code that cannot sleep.
//!
//! The worker runs no code of the submitting module except a callback that can be revoked, so that
//! module never has to wait for it.

use kernel::{
    mm::MmWithUser,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
    task::Task,
};

use super::{atomic_account, OnDemand};
use crate::{
    bindings,
    module::ModuleRef,
    new_bh_lock,
    sync::{task::Work, Bh, BhLock},
};

/// What to fault in, in bytes from the start of the MR.
#[derive(Clone, Copy)]
pub struct FaultRange {
    /// The first byte.
    pub offset: u64,
    /// The bytes that the submitter waits for.
    pub len: u64,
    /// The bytes after those that are faulted in afterwards, if possible.
    pub read_ahead_len: u64,
    /// Whether the pages must be writable.
    pub write: bool,
}

/// How far a [`PageFault`] has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FaultStatus {
    /// The pages are not resident yet.
    Pending,
    /// The access can be repeated, and the worker continues with the read-ahead.
    ReadingAhead,
    /// The access can be repeated, though it may fault again.
    Finished,
    /// The pages cannot be made resident.
    Failed,
}

/// What only the worker may drop, since that sleeps.
struct Job {
    memory: Arc<OnDemand>,
    range: FaultRange,
    module: ModuleRef,
}

struct State {
    job: Option<Job>,
    /// Called and dropped under the lock, so that taking it out ends all use of its code.
    on_completion: Option<KBox<dyn FnMut() + Send>>,
    /// Set only while that task accepts SIGKILL for this request.
    worker: Option<ARef<Task>>,
    is_interrupted: bool,
}

/// The part of a [`PageFault`] that it shares with the worker.
#[pin_data]
pub(super) struct Request {
    #[pin]
    work: Work,
    #[pin]
    state: BhLock<State>,
    /// A [`FaultStatus`].
    status: Atomic<u32>,
    memory_address: usize,
}

// SAFETY: A work item can be queued and freed on any thread, and the rest is `Send` and `Sync`.
unsafe impl Send for Request {}
// SAFETY: As above.
unsafe impl Sync for Request {}

impl Request {
    pub(super) fn is_for(&self, memory: &OnDemand) -> bool {
        self.memory_address == core::ptr::from_ref(memory).addr()
    }

    /// Ends the worker's killable wait, present or future.
    pub(super) fn interrupt(&self) {
        self.with_state(|state| {
            state.is_interrupted = true;
            if let Some(worker) = &state.worker {
                // SAFETY: The task is held.
                unsafe { bindings::send_kernel_sigkill(worker.as_ptr()) };
            }
        });
    }

    fn with_state<R>(&self, access: impl FnOnce(&mut State) -> R) -> R {
        let bh = Bh::disable();
        let mut state = self.state.lock(&bh);
        access(&mut state)
    }

    /// Sets the status, and calls the callback if that has not happened yet.
    fn complete(&self, status: FaultStatus) {
        self.with_state(|state| {
            self.status.store(status as u32, Release);
            if let Some(mut on_completion) = state.on_completion.take() {
                on_completion();
            }
        });
    }

    fn fault_pages(&self, job: &Job, mm: &MmWithUser) -> FaultStatus {
        let (memory, range) = (&job.memory, job.range);
        let result = memory.fault_with_mm(mm, range.offset, range.len, range.write);
        // SAFETY: This has no preconditions.
        let is_interrupted = unsafe { bindings::current_is_killed() };
        match result {
            Ok(()) if range.read_ahead_len > 0 => {
                self.complete(FaultStatus::ReadingAhead);
                let offset = range.offset.saturating_add(range.len);
                // What lies beyond the message need not be mapped.
                let _ = memory.fault_with_mm(mm, offset, range.read_ahead_len, range.write);
                FaultStatus::Finished
            }
            Ok(()) | Err(EBUSY) => FaultStatus::Finished,
            Err(_) if is_interrupted => FaultStatus::Finished,
            Err(_) => FaultStatus::Failed,
        }
    }

    /// Like [`Self::fault_pages`], but can be ended by [`Self::interrupt`].
    fn fault_pages_interruptibly(&self, job: &Job, mm: &MmWithUser) -> FaultStatus {
        // SAFETY: This is a kernel thread, whose signal handling is restored below.
        unsafe { bindings::allow_kernel_sigkill() };
        let is_interrupted = self.with_state(|state| {
            state.worker = Some(ARef::from(&**kernel::current!()));
            state.is_interrupted
        });
        let status = match is_interrupted || job.memory.is_deregistered() {
            true => FaultStatus::Finished,
            false => self.fault_pages(job, mm),
        };
        self.with_state(|state| state.worker = None);
        // SAFETY: As above, and no further signal is sent.
        unsafe { bindings::disallow_sigkill() };
        status
    }

    /// # Safety
    ///
    /// `work` is the item of a `Request`, and owns a reference to it.
    unsafe extern "C" fn work_callback(work: *mut bindings::work_struct) {
        // SAFETY: By the caller's promise. A work item may be freed while it runs.
        let this = unsafe { Arc::from_raw(kernel::container_of!(work.cast::<Work>(), Self, work)) };
        let Some(job) = this.with_state(|state| state.job.take()) else {
            return;
        };
        let result = job.memory.address_space().run_request(&this, |mm| {
            this.complete(this.fault_pages_interruptibly(&job, mm));
        });
        if result.is_err() {
            this.complete(FaultStatus::Failed);
        }
        // Unloading the module waits for this worker only once the MR is gone.
        let Job { memory, module, .. } = job;
        drop((this, memory));
        drop(module);
    }
}

/// A fault that a worker resolves. Dropping it interrupts the worker, without waiting for it.
///
/// All methods work in softirq context.
pub struct PageFault(Arc<Request>);

impl PageFault {
    /// Queues a fault. When its status is no longer [`FaultStatus::Pending`], `on_completion` is
    /// called once, under a spinlock that this type's methods take.
    #[inline(never)]
    pub fn submit(
        memory: &Arc<OnDemand>,
        range: FaultRange,
        on_completion: KBox<dyn FnMut() + Send>,
    ) -> Result<Self> {
        let state = State {
            job: Some(Job {
                memory: memory.clone(),
                range,
                module: ModuleRef::try_new()?,
            }),
            on_completion: Some(on_completion),
            worker: None,
            is_interrupted: false,
        };
        let init = pin_init!(Request {
            work <- Work::new(Request::work_callback, kernel::static_lock_class!()),
            state <- new_bh_lock!(state, c"rdma_rs page fault"),
            status: Atomic::new(FaultStatus::Pending as u32),
            memory_address: Arc::as_ptr(memory).addr(),
        });
        // At `memory.max` only the worker can reclaim, so this must not fail there.
        let request = (memory.account()).charge(|| Arc::pin_init(init, atomic_account()))?;
        // SAFETY: The job's `memory` keeps the workqueue valid, and the callback takes over the
        // reference that is leaked here.
        unsafe {
            let leaked = &*Arc::into_raw(request.clone());
            leaked.work.queue(memory.address_space().get_workqueue());
        }
        Ok(Self(request))
    }

    /// How far the worker has come.
    #[inline]
    pub fn get_status(&self) -> FaultStatus {
        const PENDING: u32 = FaultStatus::Pending as u32;
        const READING_AHEAD: u32 = FaultStatus::ReadingAhead as u32;
        const FINISHED: u32 = FaultStatus::Finished as u32;
        match self.0.status.load(Acquire) {
            PENDING => FaultStatus::Pending,
            READING_AHEAD => FaultStatus::ReadingAhead,
            FINISHED => FaultStatus::Finished,
            _ => FaultStatus::Failed,
        }
    }

    /// Has the worker finish as soon as it can, with or without the pages.
    pub fn interrupt(&self) {
        self.0.interrupt();
    }
}

impl Drop for PageFault {
    fn drop(&mut self) {
        self.0.with_state(|state| state.on_completion = None);
        self.interrupt();
    }
}
