// SPDX-License-Identifier: GPL-2.0

//! Locks and atomics.

use core::ops::Deref;
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::prelude::*;

pub struct Arc<T>(std::sync::Arc<T>);

impl<T> Arc<T> {
    pub fn new(value: T, _flags: Flags) -> Result<Self> {
        Ok(Self(value.into()))
    }

    pub fn pin_init(value: T, flags: Flags) -> Result<Self> {
        Self::new(value, flags)
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub struct SetOnce<T>(OnceLock<T>);

impl<T> SetOnce<T> {
    #[expect(clippy::new_without_default, reason = "no driver asks for one")]
    pub fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn as_ref(&self) -> Option<&T> {
        self.0.get()
    }

    pub fn populate(&self, value: T) {
        self.0.get_or_init(|| value);
    }
}

pub struct Bh;

impl Bh {
    pub fn disable() -> Self {
        Self
    }
}

pub struct SpinLockIrq<T>(pub Mutex<T>);

impl<T> SpinLockIrq<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().expect("deadlock")
    }
}

pub struct BhLock<T>(pub SpinLockIrq<T>);

impl<T> BhLock<T> {
    pub fn lock(&self, _bh: &Bh) -> MutexGuard<'_, T> {
        self.0.lock()
    }
}

#[macro_export]
macro_rules! new_spinlock_irq {
    ($value:expr) => {
        $crate::sync::SpinLockIrq($value.into())
    };
}

#[macro_export]
macro_rules! new_bh_lock {
    ($value:expr, $name:literal) => {
        $crate::sync::BhLock($crate::new_spinlock_irq!($value))
    };
}

pub mod atomic {
    use core::cell::Cell;
    pub use core::{
        marker::Copy as AtomicType,
        sync::atomic::Ordering::{self, Acquire, Relaxed, Release},
    };

    #[repr(transparent)]
    pub struct Atomic<T>(Cell<T>);

    // SAFETY: Each run of a target has one thread, and its own atomics.
    unsafe impl<T: Send> Sync for Atomic<T> {}

    impl<T: Copy> Atomic<T> {
        pub fn new(value: T) -> Self {
            Self(Cell::new(value))
        }

        /// # Safety
        ///
        /// `place` is aligned and valid during `'a`, and only one thread uses it.
        pub unsafe fn from_ptr<'a>(place: *mut T) -> &'a Self {
            // SAFETY: By the caller's promise; the type is transparent.
            unsafe { &*place.cast() }
        }

        pub fn load(&self, _order: Ordering) -> T {
            self.0.get()
        }

        pub fn store(&self, value: T, _order: Ordering) {
            self.0.set(value);
        }
    }
}

pub mod barrier {
    pub struct Write;

    pub fn smp_mb(_kind: Write) {}
}
