// SPDX-License-Identifier: GPL-2.0

//! A driver's value behind one of ib_core's structures.

use core::mem::MaybeUninit;

use kernel::{prelude::*, types::Opaque};

/// The layout that ib_core allocates, given its size.
#[repr(C)]
pub(super) struct Object<C, T> {
    _core: Opaque<C>,
    value: MaybeUninit<T>,
}

impl<C, T> Object<C, T> {
    /// The size to have ib_core allocate.
    pub(super) const SIZE: usize = {
        assert!(align_of::<T>() <= 8, "kmalloc aligns no further");
        size_of::<Self>()
    };

    /// # Safety
    ///
    /// `core` starts an allocation of this layout.
    #[inline]
    pub(super) unsafe fn slot(core: *const C) -> *mut T {
        // SAFETY: By the caller's promise.
        unsafe { &raw mut (*core.cast::<Self>().cast_mut()).value }.cast()
    }

    /// # Safety
    ///
    /// `core` starts an allocation of this layout, whose value nothing uses yet.
    pub(super) unsafe fn set(core: *mut C, value: T) {
        // SAFETY: By the caller's promise.
        unsafe { Self::slot(core).write(value) };
    }

    /// # Safety
    ///
    /// The value was set, and is not taken during `'a`.
    #[inline]
    pub(super) unsafe fn get<'a>(core: *const C) -> &'a T {
        // SAFETY: By the caller's promise.
        unsafe { &*Self::slot(core) }
    }

    /// # Safety
    ///
    /// The value was set, and nothing uses it any more.
    pub(super) unsafe fn take(core: *mut C) -> T {
        // SAFETY: By the caller's promise.
        unsafe { Self::slot(core).read() }
    }
}

/// Runs a verb, and returns its outcome as C expects it.
#[inline]
pub(super) fn status(verb: impl FnOnce() -> Result) -> c_int {
    verb().map_or_else(Error::to_errno, |()| 0)
}
