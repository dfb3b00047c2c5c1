// SPDX-License-Identifier: GPL-2.0

//! A view of bytes that may change at any time.

use core::{marker::PhantomData, mem::MaybeUninit};

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicType},
        barrier::{smp_mb, Write},
    },
};

use super::PAGE_SIZE;
use crate::bindings;

/// Bytes that another party may read and write concurrently.
///
/// They are only ever copied, by the kernel's `memcpy`, or used as atomics, so no reference to them
/// exists and a race gives arbitrary bytes and nothing worse.
///
/// # Invariants
///
/// `start` is valid for `len` bytes during `'a`, for writes too if `writable`, and belongs to no
/// Rust object.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    start: *mut u8,
    len: usize,
    writable: bool,
    _memory: PhantomData<&'a ()>,
}

impl<'a> Span<'a> {
    /// # Safety
    ///
    /// The arguments satisfy the invariants.
    #[inline]
    pub(crate) unsafe fn new(start: *mut u8, len: usize, writable: bool) -> Self {
        Self {
            start,
            len,
            writable,
            _memory: PhantomData,
        }
    }

    /// The rest of the page at `page`, from where `offset` falls in a page.
    ///
    /// # Safety
    ///
    /// The whole page satisfies the invariants.
    #[inline]
    pub(crate) unsafe fn in_page(page: *mut u8, offset: u64, writable: bool) -> Self {
        let offset = offset as usize % PAGE_SIZE;
        // SAFETY: The range lies in the page.
        unsafe { Self::new(page.add(offset), PAGE_SIZE - offset, writable) }
    }

    /// The length in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.len
    }

    /// What is left after `count` bytes.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        // SAFETY: The range lies in this one.
        unsafe { Self::new(self.start.add(count), self.len - count, self.writable) }
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline]
    pub fn take(self, count: usize) -> Self {
        Self {
            len: self.len.min(count),
            ..self
        }
    }

    /// Fills the front of `into`, and returns how many bytes that was.
    #[inline]
    pub fn read(self, into: &mut [u8]) -> usize {
        let len = self.len.min(into.len());
        // SAFETY: Both ranges are valid, and a Rust object overlaps no span.
        unsafe { bindings::memcpy(into.as_mut_ptr().cast(), self.start.cast(), len) };
        len
    }

    /// A copy of the value at the front. Whatever lies beyond the span reads as zero.
    #[inline]
    pub fn load<T: FromBytes + IntoBytes>(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        if self.len < size_of::<T>() {
            value = MaybeUninit::zeroed();
        }
        // SAFETY: Both ranges are valid. Every byte is then written, and any bytes are a `T`.
        unsafe {
            let len = self.len.min(size_of::<T>());
            bindings::memcpy(value.as_mut_ptr().cast(), self.start.cast(), len);
            value.assume_init()
        }
    }

    /// Copies the front of `bytes`, and returns how many that was: none, if this is read-only.
    #[inline]
    pub fn write(self, bytes: &[u8]) -> usize {
        // SAFETY: The pointer and length are those of a slice.
        unsafe { self.fill(bytes.as_ptr(), bytes.len()) }
    }

    /// Copies the front of `source`, which may overlap; otherwise like [`Self::write`].
    #[inline]
    pub fn copy_from(self, source: Span<'_>) -> usize {
        // SAFETY: By the invariants of `source`.
        unsafe { self.fill(source.start, source.len) }
    }

    /// # Safety
    ///
    /// `source` is valid for reads of `len` bytes.
    #[inline]
    unsafe fn fill(self, source: *const u8, len: usize) -> usize {
        let len = if self.writable { len.min(self.len) } else { 0 };
        // Applications poll the end of a buffer to see a message arrive. So the last bytes are
        // written once, and after all earlier bytes of the message, which no copy routine promises.
        let end = self.start.wrapping_add(len);
        if len < size_of::<u64>() || !end.cast::<u64>().is_aligned() {
            // SAFETY: Both ranges are valid for `len` bytes.
            unsafe { copy_with_unaligned_tail(self.start, source, len) };
            return len;
        }
        let body = len - size_of::<u64>();
        // SAFETY: All accesses lie in the first `len` bytes of the two ranges.
        unsafe {
            let last = source.add(body).cast::<Unaligned>().read_volatile();
            copy_bytes(self.start, source, body);
            store_ordered(self.start.add(body), last.0);
        }
        len
    }

    /// The 32-bit word at the front, if it is aligned and writable.
    #[inline]
    pub fn word(self) -> Option<&'a Atomic<u32>> {
        self.atomic()
    }

    /// The 64-bit word at the front, if it is aligned and writable.
    #[inline]
    pub fn long(self) -> Option<&'a Atomic<u64>> {
        self.atomic()
    }

    #[inline]
    fn atomic<T: AtomicType + FromBytes>(self) -> Option<&'a Atomic<T>> {
        let fits = self.len >= size_of::<T>() && self.start.addr() % size_of::<T>() == 0;
        // SAFETY: The word is aligned and valid during `'a`, and any bits are a `T`.
        (fits && self.writable).then(|| unsafe { Atomic::from_ptr(self.start.cast()) })
    }
}

/// # Safety
///
/// Both ranges are valid for `len` bytes. They may overlap.
#[inline]
unsafe fn copy_bytes(target: *mut u8, source: *const u8, len: usize) {
    // SAFETY: By the caller's promise.
    unsafe {
        if target.addr().abs_diff(source.addr()) < len {
            bindings::memmove(target.cast(), source.cast(), len);
        } else {
            bindings::memcpy(target.cast(), source.cast(), len);
        }
    }
}

/// Stores `value` with one instruction, after all earlier stores.
///
/// # Safety
///
/// `target` is aligned for a `T`, and valid for writing one.
#[inline]
unsafe fn store_ordered<T>(target: *mut u8, value: T) {
    smp_mb(Write);
    // SAFETY: By the caller's promise.
    unsafe { target.cast::<T>().write_volatile(value) };
}

/// Copies `len` bytes, of which the last eight, or all, become visible in ascending order.
///
/// An unaligned store may be split, and its parts are not ordered. So those bytes are written by
/// the widest stores that are aligned.
///
/// # Safety
///
/// Both ranges are valid for `len` bytes. They may overlap.
unsafe fn copy_with_unaligned_tail(target: *mut u8, source: *const u8, len: usize) {
    let mut tail = [0u8; size_of::<u64>()];
    let body = len.saturating_sub(tail.len());
    // SAFETY: All accesses lie in the two ranges or in `tail`, and each store is aligned.
    unsafe {
        copy_bytes(tail.as_mut_ptr(), source.add(body), len - body);
        copy_bytes(target, source, body);
        let mut offset = body;
        while offset < len {
            let (to, from) = (target.add(offset), tail.as_ptr().add(offset - body));
            let fits = |width| to.addr() % width == 0 && width <= len - offset;
            let width = [4, 2].into_iter().find(|width| fits(*width)).unwrap_or(1);
            match width {
                4 => store_ordered(to, from.cast::<u32>().read_unaligned()),
                2 => store_ordered(to, from.cast::<u16>().read_unaligned()),
                _ => store_ordered(to, from.read()),
            }
            offset += width;
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned(u64);
