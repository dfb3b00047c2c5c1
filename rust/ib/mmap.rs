// SPDX-License-Identifier: GPL-2.0

//! Offering memory for a process to map.

use core::ptr::NonNull;

use kernel::{
    error::to_result,
    mm::virt::{flags, VmaRef},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

use super::{object::status, Context};
use crate::{bindings, mm::PAGE_SIZE};

/// A VMA that is being set up.
pub struct Target {
    pub(crate) ucontext: *mut bindings::ib_ucontext,
    pub(crate) vma: *mut bindings::vm_area_struct,
}

/// The part of [`Mappable`] that only this crate may implement or call.
pub trait Sealed {
    /// The length in bytes, a multiple of the page size.
    fn size(&self) -> usize;

    /// Fills the VMA.
    ///
    /// # Safety
    ///
    /// `target` is shared, of this length, and within its `mmap` callback.
    unsafe fn map(&self, target: Target) -> Result;
}

/// Memory that a process can map.
pub trait Mappable: Sealed + Send + Sync {}

#[repr(C)]
struct Entry {
    core: Opaque<bindings::rdma_user_mmap_entry>,
    memory: Arc<dyn Mappable>,
}

/// An offer to map some memory. Dropping it, which sleeps, withdraws the offer but unmaps nothing.
///
/// # Invariants
///
/// While the context is open, `entry` is inserted in it.
pub struct Mapping {
    context: Context,
    entry: NonNull<bindings::rdma_user_mmap_entry>,
    offset: u64,
}

// SAFETY: The entry is only used under the context's lock.
unsafe impl Send for Mapping {}
// SAFETY: As above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// The offset to pass to `mmap`.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let open = self.context.0.lock();
        if open.is_some() {
            // SAFETY: By the invariant.
            unsafe { bindings::rdma_user_mmap_entry_remove(self.entry.as_ptr()) };
        }
    }
}

impl Context {
    /// Lets the process map `memory`, at the lowest offset that is free.
    pub fn offer(&self, memory: Arc<dyn Mappable>) -> Result<Mapping> {
        let open = self.0.lock();
        let ucontext = open.as_ref().ok_or(ENODEV)?.0;
        let core = Opaque::zeroed();
        let entry = KBox::into_raw(KBox::new(Entry { core, memory }, GFP_KERNEL_ACCOUNT)?);
        // An offset is only a name, and reserving one for each page would cost more than the mapping.
        // SAFETY: The context is open. If this succeeds, `mmap_free` frees the entry.
        let inserted = to_result(unsafe {
            bindings::rdma_user_mmap_entry_insert_range(
                ucontext,
                entry.cast(),
                PAGE_SIZE,
                0,
                u32::MAX,
            )
        });
        // SAFETY: It did not, so the entry is still ours.
        inserted.inspect_err(|_| unsafe { mmap_free(entry.cast()) })?;
        let entry = NonNull::new(entry.cast::<bindings::rdma_user_mmap_entry>()).ok_or(ENOMEM)?;
        Ok(Mapping {
            context: self.clone(),
            entry,
            // SAFETY: The entry is inserted.
            offset: (unsafe { (*entry.as_ptr()).start_pgoff } * PAGE_SIZE) as u64,
        })
    }

    /// Withdraws the offers that are left, before the context is freed.
    pub(super) fn close(&self) {
        let mut open = self.0.lock();
        let Some(ucontext) = open.take() else {
            return;
        };
        let mut index = 0;
        // SAFETY: The context is not yet freed. No `mmap` runs on it, so each entry has only the
        // reference of its `Mapping`, which will see that the context is closed.
        unsafe {
            let table = &raw mut (*ucontext.0).mmap_xa;
            while let Some(entry) = NonNull::new(bindings::xa_find_present(table, &mut index, !0)) {
                bindings::rdma_user_mmap_entry_remove(entry.as_ptr().cast());
            }
        }
    }
}

pub(super) fn install(ops: &mut bindings::ib_device_ops) {
    ops.mmap = Some(mmap);
    ops.mmap_free = Some(mmap_free);
}

/// # Safety
///
/// Only ib_core calls this, for an open context and a new VMA.
unsafe extern "C" fn mmap(
    ucontext: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: Each entry is an `Entry`, and is mapped only into a shared VMA of its length.
    status(|| unsafe {
        let entry = bindings::rdma_user_mmap_entry_get_pgoff(ucontext, bindings::vma_pgoff(vma));
        let memory = &entry.cast::<Entry>().as_ref().ok_or(EINVAL)?.memory;
        let area = VmaRef::from_raw(vma);
        let result =
            match area.flags() & flags::SHARED != 0 && area.end() - area.start() == memory.size() {
                true => memory.map(Target { ucontext, vma }),
                false => Err(EINVAL),
            };
        bindings::rdma_user_mmap_entry_put(entry);
        result
    })
}

/// # Safety
///
/// `entry` is the start of a `KBox<Entry>` that nothing uses any more.
unsafe extern "C" fn mmap_free(entry: *mut bindings::rdma_user_mmap_entry) {
    // SAFETY: By the caller's promise.
    drop(unsafe { KBox::from_raw(entry.cast::<Entry>()) });
}
