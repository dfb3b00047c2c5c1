// SPDX-License-Identifier: GPL-2.0

//! Sections with softirqs disabled.

use core::ops::{Deref, DerefMut};

use kernel::{
    prelude::*,
    sync::{LockClassKey, SpinLock, SpinLockGuard},
    types::NotThreadSafe,
};

use super::rwlock::Reading;
use crate::bindings;

/// A section in which no softirq runs on this CPU. It is also an RCU read section.
///
/// The softirqs that were raised meanwhile run when the outermost one is dropped.
pub struct Bh {
    pub(super) reading: Reading,
    _thread: NotThreadSafe,
}

impl Bh {
    /// Begins a section. Interrupts must be enabled.
    #[inline]
    pub fn disable() -> Self {
        // SAFETY: `drop` ends the section, on the same thread.
        unsafe { bindings::bh_enter() };
        Self {
            reading: Reading::default(),
            _thread: NotThreadSafe,
        }
    }

    /// Begins a section, unless the caller is an interrupt handler or has interrupts disabled.
    #[inline]
    pub fn try_disable() -> Option<Self> {
        // SAFETY: This has no preconditions.
        unsafe { bindings::bh_allowed() }.then(Self::disable)
    }
}

impl Drop for Bh {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `disable` began the section.
        unsafe { bindings::bh_exit() };
    }
}

/// A spinlock that softirqs share, and that can therefore only be taken within a [`Bh`].
#[pin_data]
pub struct BhLock<T> {
    #[pin]
    lock: SpinLock<T>,
}

impl<T> BhLock<T> {
    /// Creates a lock; see [`new_bh_lock`](crate::new_bh_lock).
    pub fn new(
        value: T,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self { lock <- SpinLock::new(value, name, class) })
    }

    /// Takes the lock.
    #[inline]
    pub fn lock<'a>(&'a self, _bh: &'a Bh) -> SpinLockGuard<'a, T> {
        self.lock.lock()
    }
}

/// Creates a [`BhLock`] initialiser with the given name and a lock class of its own.
#[macro_export]
macro_rules! new_bh_lock {
    ($value:expr, $name:literal) => {
        $crate::sync::BhLock::new(
            $value,
            $crate::lock_name!($name),
            ::kernel::static_lock_class!(),
        )
    };
}

/// A [`BhLock`] whose value can be taken out for good, to be dropped where that may sleep.
#[pin_data]
pub struct Revocable<T> {
    #[pin]
    lock: BhLock<Option<T>>,
}

impl<T: Unpin> Revocable<T> {
    /// Creates a lock of the given name and class.
    pub fn new(
        value: T,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self { lock <- BhLock::new(Some(value), name, class) })
    }

    /// Takes the lock, unless the value is gone.
    #[inline]
    pub fn lock<'a>(&'a self, bh: &'a Bh) -> Option<Present<'a, T>> {
        let guard = self.lock.lock(bh);
        guard.is_some().then_some(Present(guard))
    }

    /// Takes the value out.
    pub fn revoke(&self) -> Option<T> {
        self.lock.lock(&Bh::disable()).take()
    }
}

/// Access to the value in a [`Revocable`].
///
/// # Invariants
///
/// The option is `Some`.
pub struct Present<'a, T>(SpinLockGuard<'a, Option<T>>);

impl<T> Deref for Present<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: By the invariant.
        unsafe { Option::as_ref(&self.0).unwrap_unchecked() }
    }
}

impl<T: Unpin> DerefMut for Present<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the invariant.
        unsafe { Option::as_mut(&mut self.0).unwrap_unchecked() }
    }
}
