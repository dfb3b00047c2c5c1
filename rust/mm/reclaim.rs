// SPDX-License-Identifier: GPL-2.0

//! Charged allocations that may neither sleep nor exceed `memory.max`.
//!
//! A cgroup is normally at its limit and full of page cache, which only a sleeping allocation
//! reclaims. So an allocation that fails has a worker reclaim memory for the next attempt.

use core::mem::MaybeUninit;

use kernel::{
    alloc::Flags,
    prelude::*,
    sync::atomic::{Acquire, AtomicFlag, Release},
};

use crate::{bindings, sync::task::Work};

/// How many pages a worker frees below the limit.
const HEADROOM_PAGES: u32 = 256;

/// Whether a worker is queued or running, for each hash of a cgroup.
static IS_RECLAIMING: [AtomicFlag; 64] = [const { AtomicFlag::new(false) }; 64];

/// # Invariants
///
/// `memcg` is null or owns a reference to a cgroup.
#[repr(C)]
struct ReclaimRequest {
    work: MaybeUninit<Work>,
    memcg: *mut c_void,
    is_reclaiming: &'static AtomicFlag,
}

/// Calls `allocate` with flags that charge the [`Account`](super::Account) that is in force. Works in
/// any context. After a failure, the caller should try again a few milliseconds later.
#[inline]
pub fn allocate_or_reclaim<T, E>(allocate: impl FnOnce(Flags) -> Result<T, E>) -> Result<T, E> {
    let flags = GFP_NOWAIT | __GFP_NOWARN | (GFP_KERNEL_ACCOUNT & !GFP_KERNEL);
    allocate(flags).inspect_err(|_| {
        queue_reclaim();
    })
}

#[cold]
fn queue_reclaim() -> Option<()> {
    let request = KBox::<ReclaimRequest>::new_uninit(GFP_ATOMIC | __GFP_NOWARN).ok()?;
    // SAFETY: This has no preconditions.
    let memcg = unsafe { bindings::memcg_get_active() };
    let hash = (memcg.addr() as u64).wrapping_mul(0x61c8_8646_80b5_83eb) >> u32::BITS;
    let flag = IS_RECLAIMING.get(hash as usize % IS_RECLAIMING.len());
    let Some(is_reclaiming) = flag.filter(|flag| !flag.xchg(true, Acquire)) else {
        // SAFETY: The reference is ours.
        unsafe { bindings::memcg_put(memcg) };
        return None;
    };
    let value = ReclaimRequest {
        work: MaybeUninit::uninit(),
        memcg,
        is_reclaiming,
    };
    let work = KBox::into_raw(request.write(value)).cast::<Work>();
    // SAFETY: The item starts the allocation, which stays in place until the callback frees it.
    unsafe {
        pin_init::raw_init(work, Work::new(reclaim, kernel::static_lock_class!()));
        Work::queue_blocking(work);
    }
    Some(())
}

/// # Safety
///
/// `work` is the start of a `KBox<ReclaimRequest>`.
unsafe extern "C" fn reclaim(work: *mut bindings::work_struct) {
    // SAFETY: By the caller's promise. A work item may be freed while it runs.
    let request = unsafe { KBox::from_raw(work.cast::<ReclaimRequest>()) };
    // SAFETY: By the invariant, the cgroup is held until its reference is dropped here.
    unsafe {
        bindings::memcg_make_headroom(request.memcg, HEADROOM_PAGES);
        bindings::memcg_put(request.memcg);
    }
    request.is_reclaiming.store(false, Release);
}
