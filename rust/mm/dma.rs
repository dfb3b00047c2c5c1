// SPDX-License-Identifier: GPL-2.0

//! Memory that an adapter reaches by DMA.
//!
//! No type can check what an adapter does with an address. Its driver vouches that the adapter has
//! stopped using the memory before that is dropped.

use core::{iter, ptr::NonNull};

use kernel::{dma::Coherent, error::to_result, prelude::*};

use super::{pinned::Umem, Span, PAGE_SIZE};
use crate::{
    bindings,
    ib::{mmap, UserRange},
    pci::Function,
};

impl<'a> Span<'a> {
    /// All of a coherent allocation.
    #[inline]
    pub fn of(memory: &'a Coherent<[u8]>) -> Self {
        // SAFETY: The allocation lives during `'a`, and safe code has no reference into it.
        unsafe { Self::new(memory.as_mut_ptr().cast(), memory.size(), true) }
    }

    /// Stores aligned `values` for as long as there is room, and returns the room that is left.
    #[inline]
    pub fn store_all(mut self, values: impl Iterator<Item = u64>) -> Self {
        for value in values {
            let Some(place) = self.long() else { break };
            place.store(value, kernel::sync::atomic::Relaxed);
            self = self.skip(size_of::<u64>());
        }
        self
    }
}

/// Zeroed, contiguous pages, charged to the caller's cgroup, that an adapter and a process can share.
///
/// A process's mapping keeps the pages, so it may outlive this.
///
/// # Invariants
///
/// `start`, `size` and `address` are those of a `dma_alloc_user_pages` for `function`.
pub struct DmaPages {
    function: Function,
    start: NonNull<u8>,
    size: usize,
    address: u64,
}

// SAFETY: The memory is only reached through spans, which expect concurrent access.
unsafe impl Send for DmaPages {}
// SAFETY: As above.
unsafe impl Sync for DmaPages {}

impl DmaPages {
    /// Allocates at least `size` bytes.
    pub fn new(function: &Function, size: usize) -> Result<Self> {
        let size = size.max(1).checked_next_multiple_of(PAGE_SIZE);
        let (size, mut address) = (size.ok_or(ENOMEM)?, 0);
        // SAFETY: The device is alive.
        let start = kernel::error::from_err_ptr(unsafe {
            bindings::dma_alloc_user_pages(function.raw_device(), size, &mut address)
        })?;
        Ok(Self {
            function: function.clone(),
            start: NonNull::new(start.cast()).ok_or(ENOMEM)?,
            size,
            address,
        })
    }

    /// Where the adapter finds it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// All of the memory.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: By the invariant.
        unsafe { Span::new(self.start.as_ptr(), self.size, true) }
    }
}

impl mmap::Mappable for DmaPages {}

impl mmap::Sealed for DmaPages {
    fn size(&self) -> usize {
        self.size
    }

    unsafe fn map(&self, target: mmap::Target) -> Result {
        // SAFETY: The VMA is being set up, and is as long as the allocation.
        to_result(unsafe { bindings::vm_insert_linear(target.vma, self.start.as_ptr().cast()) })
    }
}

impl Drop for DmaPages {
    fn drop(&mut self) {
        let (device, start) = (self.function.raw_device(), self.start.as_ptr().cast());
        // SAFETY: By the invariant.
        unsafe { bindings::dma_free_user_pages(device, self.size, start, self.address) };
    }
}

/// A process's memory, pinned and mapped for an adapter. Dropping it sleeps.
///
/// # Invariants
///
/// `page_size` is what `ib_umem_find_best_pgsz` chose for `umem`.
pub struct DmaRegion {
    umem: Umem,
    page_size: usize,
}

impl DmaRegion {
    /// # Safety
    ///
    /// `device` is a valid device.
    pub(crate) unsafe fn new(
        device: *mut bindings::ib_device,
        range: UserRange,
        writable: bool,
        page_sizes: u64,
    ) -> Result<Self> {
        // SAFETY: By the caller's promise.
        if unsafe { (*device).dma_device }.is_null() {
            // The addresses would be the kernel's own.
            return Err(EOPNOTSUPP);
        }
        // SAFETY: By the caller's promise.
        let umem = unsafe { Umem::get(device, range.start, range.len, writable) }?;
        // SAFETY: The umem is ours alone.
        match unsafe {
            bindings::ib_umem_find_best_pgsz(umem.raw(), page_sizes as usize, range.iova)
        } {
            0 => Err(EOPNOTSUPP),
            page_size => Ok(Self { umem, page_size }),
        }
    }

    /// The largest of the adapter's sizes that suits the memory.
    pub fn page_size(&self) -> usize {
        self.page_size
    }

    /// How many pages of that size it touches.
    pub fn page_count(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { bindings::ib_umem_num_dma_blocks(self.umem.raw(), self.page_size) }
    }

    /// Their bus addresses.
    #[inline]
    pub fn pages(&self) -> impl Iterator<Item = u64> + '_ {
        let mut cursor = bindings::ib_block_iter::default();
        // SAFETY: By the invariant.
        unsafe { bindings::ib_umem_first_block(&mut cursor, self.umem.raw(), self.page_size) };
        let next = move || {
            // SAFETY: The cursor is in the umem's list, which is borrowed.
            unsafe { bindings::__rdma_block_iter_next(&mut cursor) }
                .then(|| cursor.__dma_addr & !(self.page_size as u64 - 1))
        };
        iter::from_fn(next).take(self.page_count())
    }
}
