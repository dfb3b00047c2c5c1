// SPDX-License-Identifier: GPL-2.0

//! Charging a process for memory that is allocated on its behalf, outside its system calls.

use kernel::prelude::*;

use crate::bindings;

/// A memory cgroup. It can be dropped in any context.
///
/// # Invariants
///
/// The pointer is null, or owns a reference to a `struct mem_cgroup`.
pub struct Account(*mut c_void);

// SAFETY: A cgroup may be charged and released on any thread.
unsafe impl Send for Account {}
// SAFETY: As above.
unsafe impl Sync for Account {}

impl Account {
    /// That of the calling process.
    pub fn current() -> Self {
        // SAFETY: This has no preconditions.
        Self(unsafe { bindings::memcg_get_current() })
    }

    /// Calls `run`, whose allocations with `__GFP_ACCOUNT` are charged to this.
    #[inline]
    pub fn charge<R>(&self, run: impl FnOnce() -> R) -> R {
        // SAFETY: The cgroup is held until the old one is put back.
        let old = unsafe { bindings::memcg_set_active(self.0) };
        let result = run();
        // SAFETY: Whoever had set the old one still holds it.
        unsafe { bindings::memcg_set_active(old) };
        result
    }
}

/// The flags for an allocation that may not sleep, and is charged even beyond `memory.max`. So the
/// number of such allocations must be bounded by objects that were charged in the ordinary way.
pub fn atomic_account() -> kernel::alloc::Flags {
    GFP_ATOMIC | __GFP_NOWARN | (GFP_KERNEL_ACCOUNT & !GFP_KERNEL)
}

impl Drop for Account {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::memcg_put(self.0) };
    }
}
