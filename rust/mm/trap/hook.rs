// SPDX-License-Identifier: GPL-2.0

//! A driver's callback for page faults, which can be withdrawn before its module is unloaded.

use core::cell::UnsafeCell;

use kernel::{prelude::*, types::Opaque};

use super::Store;
use crate::bindings;

/// What a driver is told of a process's accesses. Each call is in that process's context, may sleep,
/// and may run on several threads at once.
pub enum Hook {
    /// Nothing: the memory is mapped as it is used.
    None,
    /// The offset of each page that is mapped, just before the process uses it.
    OnMap(KBox<dyn Fn(usize) + Send + Sync>),
    /// Each store, once it is in the memory and before the process goes on. Any write but an aligned
    /// 32-bit or 64-bit store raises `SIGBUS`.
    OnStore(KBox<dyn Fn(Store) + Send + Sync>),
}

/// A [`Hook`] behind a reader-writer semaphore.
///
/// # Invariants
///
/// `hook` is borrowed only while `lock` is held, and mutably only while it is held for writing.
#[pin_data]
pub(super) struct HookCell {
    #[pin]
    lock: Opaque<bindings::rw_semaphore>,
    hook: UnsafeCell<Hook>,
}

// SAFETY: A semaphore works on any thread, and a hook is `Send`.
unsafe impl Send for HookCell {}
// SAFETY: By the invariant, threads share only a hook's `&` methods, and it is `Sync`.
unsafe impl Sync for HookCell {}

impl HookCell {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid for writes, and pinned.
            lock <- Opaque::ffi_init(|slot| unsafe { bindings::init_hook_rwsem(slot) }),
            hook: UnsafeCell::new(Hook::None),
        })
    }

    /// Calls `reader` with the hook, which is not replaced meanwhile.
    #[inline]
    pub(super) fn read<R>(&self, reader: impl FnOnce(&Hook) -> R) -> R {
        // SAFETY: The semaphore is initialised, and held for reading during the borrow.
        unsafe {
            bindings::down_read(self.lock.get());
            let result = reader(&*self.hook.get());
            bindings::up_read(self.lock.get());
            result
        }
    }

    /// Installs `hook` once no call of the old one is running, and returns that one.
    pub(super) fn replace(&self, hook: Hook) -> Hook {
        // SAFETY: The semaphore is initialised, and held for writing during the exchange.
        unsafe {
            bindings::down_write(self.lock.get());
            let old = self.hook.get().replace(hook);
            bindings::up_write(self.lock.get());
            old
        }
    }
}
