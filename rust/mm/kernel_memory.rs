// SPDX-License-Identifier: GPL-2.0

//! The memory of kernel clients.
//!
//! A device without a DMA device is given kernel virtual addresses where an adapter would get bus
//! addresses. As with an adapter, the client vouches for every address that it posts or maps for as
//! long as the request or the registration lasts, and the driver for using no other. No type can
//! check that, so these two are made only in the callbacks of kernel clients, and never by a driver.

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
};

use super::Span;

/// The right to use the addresses that a kernel client posts with a DMA key.
pub struct KernelMemory(());

impl KernelMemory {
    /// # Safety
    ///
    /// A kernel client is asking for a DMA region, on a device without a DMA device.
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }

    /// The `len` bytes at `addr`, which must come from one of the client's requests.
    #[inline]
    pub fn span(&self, addr: u64, len: usize) -> Span<'_> {
        // SAFETY: The client vouches for the range; see the module's documentation.
        unsafe { Span::new(addr as usize as *mut u8, len, true) }
    }
}

/// Identifies one mapping of a [`KernelPages`]: a generation number, above the page shift.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PageMapping(u64);

impl PageMapping {
    const SHIFT_MASK: u64 = 0x1f;

    #[inline]
    fn page_shift(self) -> u64 {
        self.0 & Self::SHIFT_MASK
    }

    /// The size of this mapping's pages, which the kernel ULP chose.
    #[inline]
    pub fn page_size(self) -> u64 {
        1 << self.page_shift()
    }
}

/// The pages that a kernel client has mapped to a fast-registration region.
///
/// The client maps them from any context, so they take no lock.
///
/// # Invariants
///
/// The first `count` entries are addresses of pages that the client mapped, of the size that
/// `mapping`, a [`PageMapping`], has.
pub struct KernelPages {
    pages: KVVec<Atomic<usize>>,
    count: Atomic<usize>,
    mapping: Atomic<u64>,
}

impl KernelPages {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        let mut pages = KVVec::with_capacity(capacity, GFP_KERNEL)?;
        for _ in 0..capacity {
            pages.push(Atomic::new(0), GFP_KERNEL)?;
        }
        Ok(Self {
            pages,
            count: Atomic::new(0),
            mapping: Atomic::new(0),
        })
    }

    /// Begins a new, empty mapping. Fails with `EINVAL` unless `page_size` is a power of two.
    pub(crate) fn begin_mapping(&self, page_size: u32) -> Result {
        if !page_size.is_power_of_two() {
            return Err(EINVAL);
        }
        let generation = (self.get_mapping().0 | PageMapping::SHIFT_MASK).wrapping_add(1);
        self.count.store(0, Relaxed);
        // Pairs with `get_mapping`, so that the old count is not used with the new page size.
        (self.mapping).store(generation | u64::from(page_size.trailing_zeros()), Release);
        Ok(())
    }

    /// Names the pages that are mapped now. A client may map others before it invalidates a key.
    #[inline]
    pub fn get_mapping(&self) -> PageMapping {
        PageMapping(self.mapping.load(Acquire))
    }

    /// # Safety
    ///
    /// A kernel client is mapping the page at `address`.
    pub(crate) unsafe fn push(&self, address: usize) -> Result {
        let count = self.count.load(Relaxed);
        self.pages.get(count).ok_or(ENOMEM)?.store(address, Release);
        self.count.store(count + 1, Release);
        Ok(())
    }

    /// Up to `len` bytes of one page, from `offset` after the start of the first page. They must lie
    /// in the range that the client registered, which need not cover its first and last page.
    ///
    /// There are none once the pages of `mapping` are replaced.
    #[inline]
    pub fn span(&self, mapping: PageMapping, offset: u64, len: usize) -> Option<Span<'_>> {
        let mapped = self.pages.get(..self.count.load(Acquire))?;
        let page = mapped.get(usize::try_from(offset >> mapping.page_shift()).ok()?)?;
        // Whoever sees a later page sees the later mapping too.
        let page = page.load(Acquire) as *mut u8;
        let page_offset = (offset % mapping.page_size()) as usize;
        let len = len.min(mapping.page_size() as usize - page_offset);
        // SAFETY: The client vouches for the range; see the module's documentation.
        let span = || unsafe { Span::new(page.wrapping_add(page_offset), len, true) };
        (self.get_mapping() == mapping).then(span)
    }
}
