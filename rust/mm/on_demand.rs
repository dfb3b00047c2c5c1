// SPDX-License-Identifier: GPL-2.0

//! A process's memory, paged on demand.
//!
//! ib_core's own version keeps an array for the whole range under a mutex, which a softirq cannot
//! take and an implicit region cannot afford. This one keeps a sparse table of the pages that are
//! resident.
//!
//! Lock order: `update`, `users`.

use core::ptr;

use kernel::{
    error::to_result,
    mm::MmWithUser,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc, Mutex,
    },
    types::Opaque,
};

use super::{address_space::AddressSpaceRef, Account, Span, PAGE_SHIFT, PAGE_SIZE};
use crate::{
    bindings,
    sync::{cond_resched, Bh, ReadGuard, RwLock},
};

/// Pages in one call into the memory manager.
const BATCH: usize = 64;

/// Set in a table entry, above the two bits that the XArray uses, if the page may be written.
const WRITABLE: usize = 4;

/// How long a fault goes on while its pages are taken away as fast as they arrive.
const PATIENCE_MS: u32 = 1000;

static OPS: bindings::mmu_interval_notifier_ops = bindings::mmu_interval_notifier_ops {
    invalidate: Some(OnDemand::invalidate),
    invalidate_start: None,
    invalidate_finish: None,
};

/// Mirrors a range of the calling process's address space. Dropping it sleeps.
///
/// # Invariants
///
/// `notifier` is inserted. Each entry of `pages` is the kernel address of the page that the process
/// has at the entry's index, which it keeps until the entry is erased and the readers of `users`
/// have left.
#[pin_data(PinnedDrop)]
pub struct OnDemand {
    start: usize,
    end: usize,
    /// Who pays for the table, page tables and page cache, which mostly grow in a worker.
    account: Account,
    address_space: AddressSpaceRef,
    is_deregistered: AtomicFlag,
    #[pin]
    pages: Opaque<bindings::xarray>,
    /// Held to change `pages`. Reclaim takes it too, so nothing under it may wait for memory.
    #[pin]
    update: Mutex<()>,
    /// Read-locked while a page is in use.
    #[pin]
    users: RwLock<()>,
    #[pin]
    notifier: Opaque<bindings::mmu_interval_notifier>,
}

// SAFETY: The table and the notifier have their own locks, and belong to no thread.
unsafe impl Send for OnDemand {}
// SAFETY: As above.
unsafe impl Sync for OnDemand {}

impl OnDemand {
    /// Mirrors `len` bytes at `addr`. A range that ends beyond the address space is cut short.
    pub fn new(addr: u64, len: u64) -> Result<Arc<Self>> {
        let start = usize::try_from(addr).map_err(|_| EINVAL)?;
        let end = addr.checked_add(len).ok_or(EINVAL)?;
        let end = usize::try_from(end).unwrap_or(usize::MAX);
        let end = end.min(isize::MAX as usize).next_multiple_of(PAGE_SIZE);
        let first = start - start % PAGE_SIZE;
        if end <= start {
            return Err(EINVAL);
        }
        let address_space = AddressSpaceRef::get_current()?;
        let mm = address_space.mm().as_raw();
        let size = end - first;
        let init = try_pin_init!(Self {
            start,
            end,
            account: Account::current(),
            address_space,
            is_deregistered: AtomicFlag::new(false),
            // SAFETY: The slot is valid for writes.
            pages <- Opaque::ffi_init(|slot| unsafe { bindings::xa_init_irq(slot) }),
            update <- new_mutex!(()),
            users <- RwLock::new((), kernel::static_lock_class!()),
            // SAFETY: The running task keeps its address space alive. The slot is pinned until
            // `drop` removes it, and the fields that the callback uses are initialised.
            notifier <- Opaque::try_ffi_init(|slot| to_result(unsafe {
                bindings::mmu_interval_notifier_insert(slot, mm, first, size, &OPS)
            })),
        });
        Arc::pin_init(init, GFP_KERNEL_ACCOUNT)
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    pub(super) fn address_space(&self) -> &AddressSpaceRef {
        &self.address_space
    }

    pub(super) fn is_deregistered(&self) -> bool {
        self.is_deregistered.load(Relaxed)
    }

    /// A counter that all of this process's MRs share, for the bytes that wait for their pages.
    pub fn get_queued_bytes(&self) -> &Arc<Atomic<usize>> {
        &self.address_space.queued_bytes
    }

    /// Interrupts each [`PageFault`](super::PageFault) on this memory, present or future.
    pub fn cancel_faults(&self) {
        // A worker reads this after it has taken the lock that the interruption takes.
        self.is_deregistered.store(true, Relaxed);
        (self.address_space).interrupt_requests(|request| request.is_for(self));
    }

    /// Keeps the resident pages from being taken away.
    #[inline]
    pub fn resident<'a>(&'a self, bh: &'a Bh) -> Resident<'a> {
        Resident {
            mirror: self,
            _users: self.users.read(bh),
        }
    }

    /// Makes the pages of `len` bytes at `offset` resident, though they may go again at once.
    ///
    /// # Errors
    ///
    /// `EFAULT` if one is not mapped with the right permission, `EBUSY` if they keep changing, and
    /// `EINTR` if the caller is killed.
    pub fn fault(&self, offset: u64, len: u64, write: bool) -> Result {
        let mm = self.address_space.mm().mmget_not_zero().ok_or(EFAULT)?;
        self.fault_with_mm(&mm, offset, len, write)
    }

    /// Like [`Self::fault`], for a caller that holds the address space.
    pub(super) fn fault_with_mm(
        &self,
        mm: &MmWithUser,
        offset: u64,
        len: u64,
        write: bool,
    ) -> Result {
        if mm.as_raw() != self.address_space.mm().as_raw() {
            return Err(EINVAL);
        }
        let address = |offset: u64| self.start.checked_add(usize::try_from(offset).ok()?);
        let start = address(offset).ok_or(EFAULT)?;
        let end = offset.checked_add(len).and_then(address);
        let end = end.filter(|end| *end <= self.end).ok_or(EFAULT)?;

        let pages = start >> PAGE_SHIFT..end.div_ceil(PAGE_SIZE);
        pages.clone().step_by(BATCH).try_for_each(|first| {
            cond_resched();
            // SAFETY: This has no preconditions.
            if unsafe { bindings::current_is_killed() } {
                return Err(EINTR);
            }
            let count = BATCH.min(pages.end - first);
            // SAFETY: The address space is held, and the pages lie in the range.
            (self.account).charge(|| unsafe { self.fault_batch(first, count, write) })
        })
    }

    /// # Safety
    ///
    /// The address space is alive, and the pages, at most [`BATCH`], lie in the notifier's range.
    unsafe fn fault_batch(&self, first: usize, count: usize, write: bool) -> Result {
        let mut frames = [0; BATCH];
        let mut range = bindings::hmm_range {
            notifier: self.notifier.get(),
            start: first << PAGE_SHIFT,
            end: (first + count) << PAGE_SHIFT,
            hmm_pfns: frames.as_mut_ptr(),
            // SAFETY: This has no preconditions.
            default_flags: unsafe { bindings::hmm_request(write) },
            ..Default::default()
        };
        let timeout = kernel::time::msecs_to_jiffies(PATIENCE_MS);
        // The first write to a page invalidates it, so one more try is usual.
        for _ in 0..16 {
            // SAFETY: By the caller's promise; `frames` has room for each page.
            to_result(unsafe { bindings::hmm_range_fault_unlocked_timeout(&mut range, timeout) })?;
            // SAFETY: The table is initialised. A reserved entry reads as null.
            let reserve = |index| unsafe { bindings::xa_reserve_account(self.pages.get(), index) };
            (first..first + count).try_for_each(|index| to_result(reserve(index)))?;
            let _update = self.update.lock();
            // SAFETY: The notifier is inserted, and its callback takes the lock that is held.
            if unsafe { bindings::mmu_interval_read_retry(range.notifier, range.notifier_seq) } {
                continue;
            }
            for (index, frame) in (first..first + count).zip(frames) {
                // SAFETY: The fault found this frame, and nothing has invalidated it since.
                // INVARIANT: The callback erases the entry before the process loses the page.
                unsafe {
                    let writable = bindings::hmm_pfn_is_writable(frame);
                    let page = bindings::page_address(bindings::hmm_pfn_to_page(frame));
                    // Secret memory has pages, but they are not in the kernel's mapping.
                    if !bindings::address_is_mapped(page) {
                        return Err(EFAULT);
                    }
                    let entry = page.byte_add(if writable { WRITABLE } else { 0 });
                    bindings::xa_store_irqsave(self.pages.get(), index, entry);
                }
            }
            return Ok(());
        }
        Err(EBUSY)
    }

    /// Erases the entries from `start` up to `end`, and waits for their users.
    fn forget(&self, start: usize, end: usize) {
        let (mut index, last) = (start >> PAGE_SHIFT, end.saturating_sub(1) >> PAGE_SHIFT);
        let table = self.pages.get();
        let mut any = false;
        loop {
            // SAFETY: The table is initialised.
            let entry = unsafe { bindings::xa_find_present(table, &mut index, last) };
            if entry.is_null() {
                break;
            }
            any = true;
            cond_resched();
            // SAFETY: By the invariant, the process still has the page. Writes through the
            // kernel's mapping left its page table clean, and cleaning the page again would first
            // wait for this call.
            unsafe {
                bindings::xa_store_irqsave(table, index, ptr::null_mut());
                if entry.addr() & WRITABLE != 0 {
                    bindings::mark_dirty_at(entry);
                }
            }
        }
        if any {
            self.users.write(&Bh::disable()).replace(());
        }
    }

    /// # Safety
    ///
    /// The memory manager calls this for the notifier of an `OnDemand`.
    unsafe extern "C" fn invalidate(
        notifier: *mut bindings::mmu_interval_notifier,
        range: *const bindings::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: Removing the notifier waits for this callback.
        let this = unsafe { &*kernel::container_of!(Opaque::cast_from(notifier), Self, notifier) };
        // SAFETY: The range is valid during the callback.
        if !unsafe { bindings::mmu_notifier_range_blockable(range) } {
            return false;
        }
        let _update = this.update.lock();
        // SAFETY: As above, and the lock that faults check the sequence under is held.
        unsafe {
            bindings::mmu_interval_set_seq(notifier, sequence);
            this.forget((*range).start, (*range).end);
        }
        true
    }
}

#[pinned_drop]
impl PinnedDrop for OnDemand {
    fn drop(self: Pin<&mut Self>) {
        // The pages must be marked dirty while the notifier still vouches for them.
        let update = self.update.lock();
        self.forget(0, usize::MAX);
        drop(update);
        // SAFETY: By the invariant the notifier is inserted. Afterwards nothing uses the table.
        unsafe {
            bindings::mmu_interval_notifier_remove(self.notifier.get());
            bindings::xa_destroy(self.pages.get());
        }
    }
}

/// The resident pages of an [`OnDemand`].
pub struct Resident<'a> {
    mirror: &'a OnDemand,
    _users: ReadGuard<'a, ()>,
}

impl Resident<'_> {
    /// The memory that has these pages.
    pub fn get_memory(&self) -> &OnDemand {
        self.mirror
    }

    /// The bytes from `offset` to the end of their page, or `None` if that takes a fault.
    #[inline]
    pub fn span(&self, offset: u64, write: bool) -> Option<Span<'_>> {
        let address = self
            .mirror
            .start
            .checked_add(usize::try_from(offset).ok()?)?;
        // SAFETY: The table is initialised.
        let entry = unsafe { bindings::xa_load(self.mirror.pages.get(), address >> PAGE_SHIFT) };
        let writable = entry.addr() & WRITABLE != 0;
        let page = entry.cast::<u8>().map_addr(|entry| entry & !WRITABLE);
        // SAFETY: By the invariant, the page stays until the read lock is released.
        let span = || unsafe { Span::in_page(page, address as u64, writable) };
        (!page.is_null() && (writable || !write)).then(span)
    }
}
