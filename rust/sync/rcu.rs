// SPDX-License-Identifier: GPL-2.0

//! A value that is read without a lock and seldom replaced.

use core::{marker::PhantomData, ptr};

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full},
};

use super::Bh;
use crate::bindings;

/// An optional boxed value under RCU.
///
/// # Invariants
///
/// The pointer is null or owns a `KBox<T>`, which is freed only a grace period after it is
/// replaced.
pub struct RcuCell<T>(Atomic<*mut T>, PhantomData<KBox<T>>);

// SAFETY: Any thread may read the value or take it out.
unsafe impl<T: Send + Sync> Sync for RcuCell<T> {}
// SAFETY: The cell owns its value.
unsafe impl<T: Send> Send for RcuCell<T> {}

impl<T> Default for RcuCell<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> RcuCell<T> {
    /// An empty cell.
    pub const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()), PhantomData)
    }

    /// The present value.
    #[inline]
    pub fn get<'a>(&'a self, _bh: &'a Bh) -> Option<&'a T> {
        // SAFETY: By the invariant, the value outlives the read section.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Installs `value`, and returns the old one after sleeping until it has no readers.
    pub fn replace(&self, value: Option<KBox<T>>) -> Option<KBox<T>> {
        let new = value.map_or(ptr::null_mut(), KBox::into_raw);
        let old = self.0.xchg(new, Full);
        // SAFETY: The exchange made the box ours, and the grace period ends all borrows.
        (!old.is_null()).then(|| unsafe {
            bindings::synchronize_net();
            KBox::from_raw(old)
        })
    }
}

impl<T> Drop for RcuCell<T> {
    fn drop(&mut self) {
        let value = *self.0.get_mut();
        if !value.is_null() {
            // SAFETY: The box is ours by the invariant, and readers borrow the cell.
            drop(unsafe { KBox::from_raw(value) });
        }
    }
}
