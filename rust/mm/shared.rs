// SPDX-License-Identifier: GPL-2.0

//! Kernel memory that a process maps.

use core::ptr::NonNull;

use kernel::{error::to_result, prelude::*};

use super::{Span, PAGE_SIZE};
use crate::{bindings, ib::mmap};

/// Zeroed pages, charged to the caller's cgroup, that can be offered to a process with
/// [`Context::offer`](crate::ib::Context::offer).
///
/// A mapping keeps its pages, so it may outlive this.
///
/// # Invariants
///
/// `start` is a `vmalloc` allocation of `size` bytes, a multiple of the page size.
pub struct SharedMemory {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: The memory is only reached through spans, which expect concurrent access.
unsafe impl Send for SharedMemory {}
// SAFETY: As above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Allocates at least `size` bytes.
    pub fn new(size: usize) -> Result<Self> {
        let size = size
            .max(1)
            .checked_next_multiple_of(PAGE_SIZE)
            .ok_or(ENOMEM)?;
        // SAFETY: This has no preconditions.
        let start = unsafe { bindings::vzalloc_account(size) };
        let start = NonNull::new(start.cast()).ok_or(ENOMEM)?;
        Ok(Self { start, size })
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// All of the memory.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: By the invariant.
        unsafe { Span::new(self.start.as_ptr(), self.size, true) }
    }
}

impl mmap::Mappable for SharedMemory {}

impl mmap::Sealed for SharedMemory {
    fn size(&self) -> usize {
        self.size
    }

    unsafe fn map(&self, target: mmap::Target) -> Result {
        // SAFETY: The VMA is being set up.
        unsafe { bindings::vma_forbid_expand(target.vma) };
        // SAFETY: By the invariant this is a whole allocation, and the VMA is as long as that.
        to_result(unsafe { bindings::vm_insert_vmalloc(target.vma, self.start.as_ptr().cast()) })
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this is our allocation.
        unsafe { bindings::vfree(self.start.as_ptr().cast()) };
    }
}
