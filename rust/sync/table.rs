// SPDX-License-Identifier: GPL-2.0

//! A table of numbered objects with lockless lookup.

use core::marker::PhantomData;

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc, SetOnce,
    },
    types::Opaque,
};

use super::Bh;
use crate::bindings;

/// How many numbers [`Table::reserve`] tries.
const ATTEMPTS: usize = 128;

#[repr(C)]
struct Entry<T> {
    head: Opaque<bindings::rdma_rs_numbered>,
    value: SetOnce<T>,
}

/// Maps numbers to values, which are looked up under RCU.
///
/// A value is dropped a grace period after its [`Slot`], in softirq context. The last reference to
/// the table itself must be dropped where one may sleep.
///
/// # Invariants
///
/// Each entry of `entries` is a `KBox<Entry<T>>` that a `Slot` owns.
#[pin_data(PinnedDrop)]
pub struct Table<T: Send + Sync + 'static> {
    /// The numbers are random, so a tree would spend several nodes on each.
    #[pin]
    entries: Opaque<bindings::rhashtable>,
    free: Atomic<u32>,
    _values: PhantomData<T>,
}

// SAFETY: The hash table has its own locks, and the values are `Send` and `Sync`.
unsafe impl<T: Send + Sync> Send for Table<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Table<T> {}

impl<T: Send + Sync> Table<T> {
    /// A table for up to `capacity` values.
    pub fn new(capacity: u32) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            entries <- Opaque::try_ffi_init(|slot| {
                // SAFETY: The slot is valid for writes.
                to_result(unsafe { bindings::numbered_init(slot) })
            }),
            free: Atomic::new(capacity),
            _values: PhantomData,
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// The value with this number.
    #[inline]
    pub fn get<'a>(&'a self, number: u32, _bh: &'a Bh) -> Option<&'a T> {
        // SAFETY: The table is initialised. By the invariant the result is null or an entry, which
        // is freed only after this read section.
        let entry = unsafe {
            let head = bindings::numbered_find(self.entries.get(), number);
            head.cast::<Entry<T>>().as_ref()
        };
        entry?.value.as_ref()
    }

    /// Takes the first free number that `pick` proposes. With `atomic`, works in any context.
    ///
    /// # Errors
    ///
    /// `ENOMEM` if the table is full, and `EBUSY` if `pick` finds no free number.
    pub fn reserve(
        self: &Arc<Self>,
        atomic: bool,
        mut pick: impl FnMut() -> u32,
    ) -> Result<Slot<T>> {
        let flags = if atomic {
            GFP_ATOMIC
        } else {
            GFP_KERNEL_ACCOUNT
        };
        let entry = Entry {
            head: Opaque::uninit(),
            value: SetOnce::new(),
        };
        let entry = KBox::<Entry<T>>::new(entry, flags)?;
        let mut free = self.free.load(Relaxed);
        while let Err(now) = (self.free).cmpxchg(free, free.checked_sub(1).ok_or(ENOMEM)?, Relaxed)
        {
            free = now;
        }

        let entry = KBox::into_raw(entry);
        for _ in 0..ATTEMPTS {
            let number = pick();
            // SAFETY: The table is initialised. The entry is still ours alone, and starts with its head.
            if unsafe { bindings::numbered_insert(self.entries.get(), entry.cast(), number) } {
                // INVARIANT: The slot owns the entry.
                return Ok(Slot {
                    table: self.clone(),
                    entry,
                    number,
                });
            }
        }
        self.free.add(1, Relaxed);
        // SAFETY: The entry came from `into_raw`, and nothing else has seen it.
        drop(unsafe { KBox::from_raw(entry) });
        Err(EBUSY)
    }
}

#[pinned_drop]
impl<T: Send + Sync> PinnedDrop for Table<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The table is initialised, and empty since each slot holds a reference to it.
        unsafe { bindings::numbered_destroy(self.entries.get()) };
        // The module that owns `free_entry::<T>` may be about to go.
        rcu::rcu_barrier();
    }
}

/// A number in a [`Table`], which is taken until this is dropped. Dropping works in any context.
///
/// # Invariants
///
/// `entry` is in the table at `number`.
pub struct Slot<T: Send + Sync + 'static> {
    table: Arc<Table<T>>,
    entry: *mut Entry<T>,
    number: u32,
}

// SAFETY: The slot only shares the value, and drops it on any thread.
unsafe impl<T: Send + Sync> Send for Slot<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

impl<T: Send + Sync> Slot<T> {
    /// The number.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Makes lookups find `value`. Only the first call has an effect.
    pub fn publish(&self, value: T) {
        // SAFETY: By the invariant, the entry is alive.
        unsafe { &*self.entry }.value.populate(value);
    }
}

impl<T: Send + Sync> Drop for Slot<T> {
    fn drop(&mut self) {
        // SAFETY: The entry is ours, and starts with its RCU head. Once it is out of the table,
        // only present readers can see it.
        unsafe {
            bindings::numbered_remove(self.table.entries.get(), self.entry.cast());
            bindings::call_rcu(self.entry.cast(), Some(free_entry::<T>));
        }
        self.table.free.add(1, Relaxed);
    }
}

/// # Safety
///
/// `head` is the start of a `KBox<Entry<T>>` that nothing uses any more.
unsafe extern "C" fn free_entry<T>(head: *mut bindings::callback_head) {
    // SAFETY: By the caller's promise.
    drop(unsafe { KBox::from_raw(head.cast::<Entry<T>>()) });
}
