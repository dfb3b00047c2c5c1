// SPDX-License-Identifier: GPL-2.0

//! The fault workers of each process that uses on-demand paging.
//!
//! A process can stall its faults for as long as it likes, so each has a workqueue of its own. A
//! worker holds the `mm`, which keeps all of the process's memory and mapped files. So the workers
//! are interrupted when the process exits.
//!
//! Lock order: [`ADDRESS_SPACES`], `running`, a request's state.

use core::{mem::MaybeUninit, ops::Deref, ptr::NonNull};

use kernel::{
    current,
    error::to_result,
    mm::{Mm, MmWithUser},
    new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        Arc, SpinLock,
    },
    time::{delay::fsleep, Delta},
};

use super::page_fault::Request;
use crate::{bindings, module::ModuleRef, sync::task::now};

/// The faults that one process can have in progress. Further ones are queued.
const MAX_WORKERS: c_int = 32;

/// How long an OOM victim waits for its workers, in nanoseconds. The OOM killer waits as long for
/// the victim before it reaps its memory.
const OOM_EXIT_TIMEOUT: u64 = 2_000_000_000;

kernel::sync::global_lock! {
    /// By the address of the `mm`. An entry stays until its process has exited, so that
    /// registering an MR seldom allocates a workqueue.
    // SAFETY: `AddressSpaceRegistry::new` initialises it before any other use.
    unsafe(uninit) static ADDRESS_SPACES: SpinLock<Option<RBTree<usize, Entry>>> = None;
}

/// Whether [`ExitWork::run`] may have run.
static EXIT_WORK_USED: AtomicFlag = AtomicFlag::new(false);

/// The requests whose workers hold the `mm`, by their address.
#[derive(Default)]
struct Running {
    requests: RBTree<usize, Arc<Request>>,
    count: c_int,
    /// Whether the process is gone or an OOM victim, so that no further fault may begin.
    is_dead: bool,
}

/// What the on-demand MRs of one process share.
///
/// # Invariants
///
/// `workqueue` is valid while the [`Entry`] exists, which it does while `mr_count` is positive.
#[pin_data]
pub(super) struct AddressSpace {
    mm: ARef<Mm>,
    workqueue: NonNull<bindings::workqueue_struct>,
    mr_count: Atomic<usize>,
    #[pin]
    running: SpinLock<Running>,
    /// Like the count in `running`, but falls only after the `mm` is released.
    mm_holder_count: Atomic<u32>,
    pub(super) queued_bytes: Arc<Atomic<usize>>,
}

// SAFETY: A workqueue may be used and destroyed on any thread.
unsafe impl Send for AddressSpace {}
// SAFETY: As above.
unsafe impl Sync for AddressSpace {}

impl AddressSpace {
    pub(super) fn mm(&self) -> &Mm {
        &self.mm
    }

    fn read_mm_user_count(&self) -> c_int {
        // SAFETY: The `mm` is held.
        unsafe { bindings::mm_read_user_count(self.mm.as_raw()) }
    }

    /// Calls `fault` with the `mm`, while `request` can be found by [`Self::interrupt_requests`].
    ///
    /// # Errors
    ///
    /// `EFAULT` if the process has exited, or is an OOM victim.
    pub(super) fn run_request(
        &self,
        request: &Arc<Request>,
        fault: impl FnOnce(&MmWithUser),
    ) -> Result {
        let key = Arc::as_ptr(request).addr();
        let node = RBTreeNode::new(key, request.clone(), GFP_KERNEL)?;
        let mut running = self.running.lock();
        let mm = (!running.is_dead).then(|| self.mm.mmget_not_zero());
        let mm = mm.flatten().ok_or(EFAULT)?;
        running.requests.insert(node);
        running.count += 1;
        self.mm_holder_count.add(1, Relaxed);
        drop(running);

        fault(&mm);

        let mut running = self.running.lock();
        running.requests.remove(&key);
        running.count -= 1;
        drop(running);
        drop(mm);
        self.mm_holder_count.fetch_sub(1, Release);
        // This worker may have counted as a user when the last thread exited.
        self.stop_workers_if_unused();
        Ok(())
    }

    /// Interrupts the running requests for which `matches` is true.
    pub(super) fn interrupt_requests(&self, matches: impl Fn(&Request) -> bool) {
        let running = self.running.lock();
        let requests = running.requests.values();
        requests
            .filter(|it| matches(it))
            .for_each(|it| it.interrupt());
    }

    fn stop_workers(running: &mut Running) {
        running.is_dead = true;
        running.requests.values().for_each(|it| it.interrupt());
    }

    /// Stops the workers if nothing else uses the `mm`.
    fn stop_workers_if_unused(&self) {
        let mut running = self.running.lock();
        if !running.is_dead && self.read_mm_user_count() <= running.count {
            Self::stop_workers(&mut running);
        }
    }

    /// Called by each thread that exits, after it has released the `mm`.
    fn handle_thread_exit(&self) {
        // SAFETY: This has no preconditions.
        if !unsafe { bindings::current_is_oom_victim_with_mm(self.mm.as_raw()) } {
            return self.stop_workers_if_unused();
        }
        // The OOM killer selects no other victim while this one exists, and its memory is not free
        // until the workers have released the `mm`.
        Self::stop_workers(&mut self.running.lock());
        let deadline = now() + OOM_EXIT_TIMEOUT;
        while self.mm_holder_count.load(Acquire) > 0 && now() < deadline {
            fsleep(Delta::from_millis(1));
        }
    }
}

/// Owns the workqueue of an [`AddressSpace`]. Dropping it waits for the workers.
struct Entry(Arc<AddressSpace>);

impl Entry {
    fn new(mm: &Mm) -> Result<Self> {
        let queued_bytes = Arc::new(Atomic::new(0), GFP_KERNEL_ACCOUNT)?;
        // SAFETY: This has no preconditions.
        let workqueue = unsafe { bindings::alloc_fault_workqueue(MAX_WORKERS) };
        let workqueue = NonNull::new(workqueue).ok_or(ENOMEM)?;
        let init = pin_init!(AddressSpace {
            mm: mm.into(),
            workqueue,
            mr_count: Atomic::new(0),
            running <- new_spinlock!(Running::default()),
            mm_holder_count: Atomic::new(0),
            queued_bytes,
        });
        Arc::pin_init(init, GFP_KERNEL_ACCOUNT)
            .map(Self)
            // SAFETY: Nothing else has the workqueue.
            .inspect_err(|_| unsafe { bindings::destroy_workqueue(workqueue.as_ptr()) })
    }

    fn add_mr(&self) -> AddressSpaceRef {
        self.0.mr_count.add(1, Relaxed);
        AddressSpaceRef(self.0.clone())
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the invariant, nothing queues work any more.
        unsafe { bindings::destroy_workqueue(self.0.workqueue.as_ptr()) };
    }
}

/// Frees the entries of processes that have exited, and have no MR left.
fn remove_unused_entries() {
    let remove_one = || {
        let mut guard = ADDRESS_SPACES.lock();
        let entries = guard.as_mut()?;
        let (&key, _) = entries.iter().find(|(_, Entry(space))| {
            // `execve()` also leaves an `mm` to its workers, and no thread exits then.
            space.stop_workers_if_unused();
            space.read_mm_user_count() == 0 && space.mr_count.load(Acquire) == 0
        })?;
        entries.remove_node(&key)
    };
    while remove_one().is_some() {}
}

/// One MR's reference to an [`AddressSpace`]. It is dropped where that may sleep.
pub(super) struct AddressSpaceRef(Arc<AddressSpace>);

impl AddressSpaceRef {
    /// That of the calling process. Fails with `EINVAL` in a kernel thread.
    pub(super) fn get_current() -> Result<Self> {
        let task = current!();
        let mm: &Mm = task.mm().ok_or(EINVAL)?;
        let key = mm.as_raw().addr();
        let existing = (ADDRESS_SPACES.lock().as_ref())
            .and_then(|entries| entries.get(&key).map(Entry::add_mr));
        if let Some(existing) = existing {
            return Ok(existing);
        }
        remove_unused_entries();
        // If another thread is faster, this is dropped after the lock.
        let node = RBTreeNode::new(key, Entry::new(mm)?, GFP_KERNEL_ACCOUNT)?;
        let mut guard = ADDRESS_SPACES.lock();
        let entries = guard.get_or_insert_default();
        if entries.get(&key).is_none() {
            entries.insert(node);
        }
        entries.get(&key).map(Entry::add_mr).ok_or(EINVAL)
    }

    /// The workqueue, which is valid while this lives.
    pub(super) fn get_workqueue(&self) -> *mut bindings::workqueue_struct {
        self.0.workqueue.as_ptr()
    }
}

impl Deref for AddressSpaceRef {
    type Target = AddressSpace;

    fn deref(&self) -> &AddressSpace {
        &self.0
    }
}

impl Drop for AddressSpaceRef {
    fn drop(&mut self) {
        self.0.mr_count.fetch_sub(1, Release);
    }
}

/// Task work that calls [`AddressSpace::handle_thread_exit`].
#[repr(C)]
struct ExitWork {
    head: MaybeUninit<bindings::callback_head>,
    space: Arc<AddressSpace>,
    _module: ModuleRef,
}

impl ExitWork {
    /// Called by an exiting thread that still has `mm`.
    extern "C" fn queue(mm: *mut bindings::mm_struct) {
        let allocate = || {
            let guard = ADDRESS_SPACES.lock();
            let Entry(space) = guard.as_ref()?.get(&mm.addr())?;
            if space.mr_count.load(Relaxed) == 0 {
                return None;
            }
            EXIT_WORK_USED.store(true, Relaxed);
            let work = Self {
                head: MaybeUninit::uninit(),
                _module: ModuleRef::try_new().ok()?,
                space: space.clone(),
            };
            KBox::new(work, GFP_ATOMIC).ok()
        };
        let Some(work) = allocate().map(KBox::into_raw) else {
            return;
        };
        // SAFETY: The head starts the allocation, which `run` frees unless adding it fails.
        unsafe {
            if bindings::add_current_task_work(work.cast(), Some(Self::run)) != 0 {
                drop(KBox::from_raw(work));
            }
        }
    }

    /// # Safety
    ///
    /// `head` is the start of a `KBox<ExitWork>` that nothing else uses.
    unsafe extern "C" fn run(head: *mut bindings::callback_head) {
        // SAFETY: By the caller's promise.
        let work = unsafe { KBox::from_raw(head.cast::<Self>()) };
        work.space.handle_thread_exit();
    }
}

/// Owns the table of address spaces, and the callback for exiting threads.
pub(crate) struct AddressSpaceRegistry(());

impl AddressSpaceRegistry {
    /// # Safety
    ///
    /// There is only one, and nothing else in this module is used except while it lives.
    pub(crate) unsafe fn new() -> Result<Self> {
        // SAFETY: By the caller's promise. `drop` unregisters the callback.
        unsafe {
            ADDRESS_SPACES.init();
            to_result(bindings::register_task_exit_callback(Some(ExitWork::queue)))?;
        }
        Ok(Self(()))
    }
}

impl Drop for AddressSpaceRegistry {
    fn drop(&mut self) {
        // SAFETY: `new` registered the callback.
        unsafe { bindings::unregister_task_exit_callback(Some(ExitWork::queue)) };
        // Workers and exit work still run a few instructions after dropping their `ModuleRef`.
        let entries = ADDRESS_SPACES.lock().take();
        drop(entries);
        if EXIT_WORK_USED.load(Relaxed) {
            // SAFETY: This has no preconditions.
            unsafe { bindings::synchronize_rcu_tasks() };
        }
    }
}
