// SPDX-License-Identifier: GPL-2.0

//! A process's memory, pinned.

use core::ptr::NonNull;

use kernel::{device, error::from_err_ptr, prelude::*, sync::aref::ARef};

use super::{Span, PAGE_SHIFT, PAGE_SIZE};
use crate::bindings;

/// Pinned pages, counted against the process's limit of locked memory. Dropping them sleeps.
pub(super) struct Umem {
    raw: NonNull<bindings::ib_umem>,
    /// Releasing the pages reads their device.
    _device: ARef<device::Device>,
}

// SAFETY: Any thread may release the pages, and a shared reference changes nothing.
unsafe impl Send for Umem {}
// SAFETY: As above.
unsafe impl Sync for Umem {}

impl Umem {
    /// # Safety
    ///
    /// `device` is a valid device.
    pub(super) unsafe fn get(
        device: *mut bindings::ib_device,
        addr: u64,
        len: u64,
        writable: bool,
    ) -> Result<Self> {
        let start = usize::try_from(addr).map_err(|_| EINVAL)?;
        let size = usize::try_from(len).map_err(|_| EINVAL)?;
        let access = if writable {
            bindings::IB_ACCESS_LOCAL_WRITE as c_int
        } else {
            0
        };
        // SAFETY: The device is valid. ib_core checks the range.
        let umem = from_err_ptr(unsafe { bindings::ib_umem_get_va(device, start, size, access) })?;
        Ok(Self {
            raw: NonNull::new(umem).ok_or(EINVAL)?,
            // SAFETY: The device is valid.
            _device: unsafe { device::Device::get_device(bindings::ib_device_dev(device)) },
        })
    }

    pub(super) fn raw(&self) -> *mut bindings::ib_umem {
        self.raw.as_ptr()
    }
}

/// Pinned pages that the processor uses. Dropping them sleeps.
///
/// # Invariants
///
/// `pages` holds the kernel addresses of the pages that `umem` pins, writably if `writable`.
pub struct UserPages {
    umem: Umem,
    pages: KVVec<*mut u8>,
    /// Where the range starts in its first page.
    lead: u64,
    writable: bool,
}

// SAFETY: The pages are only reached through spans, and any thread may release them.
unsafe impl Send for UserPages {}
// SAFETY: As above.
unsafe impl Sync for UserPages {}

impl UserPages {
    /// # Safety
    ///
    /// `device` is a valid device.
    pub(crate) unsafe fn pin(
        device: *mut bindings::ib_device,
        addr: u64,
        len: u64,
        writable: bool,
    ) -> Result<Self> {
        let mut this = Self {
            // SAFETY: By the caller's promise.
            umem: unsafe { Umem::get(device, addr, len, writable) }?,
            pages: KVVec::new(),
            lead: addr % PAGE_SIZE as u64,
            writable,
        };
        let count = ((this.lead + len) as usize).div_ceil(PAGE_SIZE);
        this.pages = KVVec::with_capacity(count, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;

        // SAFETY: The umem is ours.
        let table = unsafe { &(*this.umem.raw()).sgt_append.sgt };
        let mut entry = table.sgl;
        for _ in 0..table.orig_nents {
            // SAFETY: The list has that many entries, each of whole pages.
            let (run, len, next) = unsafe {
                let run = bindings::sg_virt(entry).cast::<u8>();
                (run, (*entry).length as usize, bindings::sg_next(entry))
            };
            for offset in (0..len).step_by(PAGE_SIZE) {
                let page = run.wrapping_add(offset);
                this.pages.push_within_capacity(page).map_err(|_| EINVAL)?;
            }
            entry = next;
        }
        Ok(this)
    }

    /// Whether the pages may be written.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// The bytes from `offset` in the range to the end of their page.
    #[inline]
    pub fn span(&self, offset: u64) -> Option<Span<'_>> {
        let offset = offset.checked_add(self.lead)?;
        let page = *self
            .pages
            .get(usize::try_from(offset >> PAGE_SHIFT).ok()?)?;
        // SAFETY: By the invariant, the page is pinned while `self` lives.
        Some(unsafe { Span::in_page(page, offset, self.writable) })
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: The umem is ours, and its device is still allocated.
        unsafe { bindings::ib_umem_release(self.raw()) };
    }
}
