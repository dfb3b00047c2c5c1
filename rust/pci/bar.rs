// SPDX-License-Identifier: GPL-2.0

//! BARs that processes map.

use kernel::{device::Bound, error::to_result, pci, prelude::*};

use super::raw;
use crate::{bindings, ib::mmap, mm::PAGE_SIZE};

/// Keeps other drivers off a BAR until this one is unbound, without mapping it.
pub fn reserve_bar(device: &pci::Device<Bound>, bar: u32, name: &'static CStr) -> Result {
    // SAFETY: The device is bound, and the name outlasts that. The index is checked there.
    to_result(unsafe {
        bindings::pcim_request_region(raw(device), c_int::try_from(bar)?, name.as_char_ptr())
    })
}

/// How a process's stores reach a BAR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// One by one.
    Uncached,
    /// In bursts.
    WriteCombined,
}

/// A memory BAR.
///
/// # Invariants
///
/// The range is of whole pages, and belongs to the device.
pub struct UserBar {
    start: u64,
    len: u64,
    caching: Caching,
}

/// Pages of a [`UserBar`]. ib_core unmaps them when the device goes.
pub struct BarWindow(UserBar);

impl UserBar {
    /// Fails unless the BAR is memory that starts a page.
    pub fn new(device: &pci::Device<Bound>, bar: u32, caching: Caching) -> Result<Self> {
        let (start, len) = (device.resource_start(bar)?, device.resource_len(bar)?);
        // SAFETY: The device is alive, and those calls have checked the index.
        let is_memory = unsafe { bindings::pci_bar_is_memory(raw(device), bar) };
        let bar = Self {
            start,
            len: len - len % PAGE_SIZE as u64,
            caching,
        };
        (is_memory && start % PAGE_SIZE as u64 == 0)
            .then_some(bar)
            .ok_or(ENXIO)
    }

    /// The pages that hold `len` bytes at `offset`, if those lie within the BAR.
    pub fn window(&self, offset: u64, len: u64) -> Option<BarWindow> {
        let first = offset - offset % PAGE_SIZE as u64;
        let end = (offset.checked_add(len)?).checked_next_multiple_of(PAGE_SIZE as u64)?;
        (end <= self.len).then(|| {
            BarWindow(Self {
                start: self.start + first,
                len: end - first,
                caching: self.caching,
            })
        })
    }
}

impl mmap::Mappable for BarWindow {}

impl mmap::Sealed for BarWindow {
    fn size(&self) -> usize {
        self.0.len as usize
    }

    unsafe fn map(&self, target: mmap::Target) -> Result {
        let (bar, combine) = (&self.0, self.0.caching == Caching::WriteCombined);
        // SAFETY: The VMA is being set up for that context, and by the invariant no RAM is mapped.
        to_result(unsafe {
            bindings::rdma_user_mmap_bar(target.ucontext, target.vma, bar.start, bar.len, combine)
        })
    }
}
