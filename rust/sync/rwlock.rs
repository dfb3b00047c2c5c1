// SPDX-License-Identifier: GPL-2.0

//! A reader-writer lock whose readers share no written cache line and never wait for a writer.
//!
//! As under RCU, a writer publishes a new value and then waits for the readers of the old one. An
//! RCU grace period takes milliseconds and sleeps, so read sections are marked by a per-CPU
//! spinlock instead, which all instances share. A writer takes and releases that spinlock on each
//! CPU that has read the instance since the last write. It so waits for at most one read section on
//! each, in any softirq, and on PREEMPT_RT with priority inheritance.
//!
//! Lock order: an instance's writer lock, then a per-CPU lock. So a reader must not write.

use core::{
    cell::{Cell, UnsafeCell},
    ops::Deref,
};

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        LockClassKey, SpinLock, SpinLockGuard,
    },
};

use super::Bh;
use crate::bindings;

/// The read section of one [`Bh`].
///
/// # Invariants
///
/// While `depth` is positive, this CPU's reader lock is held, and `cpu_bit` is the CPU's bit in
/// [`RwLock::reader_cpus`].
#[derive(Default)]
pub(super) struct Reading {
    depth: Cell<u32>,
    cpu_bit: Cell<u64>,
}

/// A value that softirqs read and replace. Read sections nest, in any order.
///
/// # Invariants
///
/// `slots[current]` is `Some`, and is not changed until `current` has changed and the CPUs in
/// `reader_cpus` have left their read sections. Only the holder of `writer` changes `current`, or
/// uses the other slot without a [`ReadGuard`].
#[pin_data]
pub struct RwLock<T> {
    /// Has bit `cpu % 64` set for each CPU that may be reading.
    reader_cpus: Atomic<u64>,
    current: Atomic<u32>,
    #[pin]
    writer: SpinLock<()>,
    slots: [UnsafeCell<Option<T>>; 2],
}

// SAFETY: The lock moves a `T` out to any thread, and hands `&T` to several at once.
unsafe impl<T: Send + Sync> Sync for RwLock<T> {}
// SAFETY: Nothing but the value is tied to a thread.
unsafe impl<T: Send> Send for RwLock<T> {}

impl<T> RwLock<T> {
    /// Creates a lock whose writers are of the given lockdep class.
    pub fn new(value: T, class: Pin<&'static LockClassKey>) -> impl PinInit<Self> {
        pin_init!(Self {
            reader_cpus: Atomic::new(0),
            current: Atomic::new(0),
            writer <- SpinLock::new((), crate::lock_name!(c"rdma_rs writer"), class),
            slots: [UnsafeCell::new(Some(value)), UnsafeCell::new(None)],
        })
    }

    #[inline]
    fn get_slot(&self, index: u32) -> *mut Option<T> {
        let [first, second] = &self.slots;
        if index == 0 { first } else { second }.get()
    }

    /// Begins a read section. All nested sections must use the same `bh`.
    #[inline]
    pub fn read<'a>(&'a self, bh: &'a Bh) -> ReadGuard<'a, T> {
        let reading = &bh.reading;
        let depth = reading.depth.get();
        if depth == 0 {
            // SAFETY: `bh` keeps the thread on this CPU until the last guard releases the lock.
            let cpu = unsafe { bindings::reader_lock_acquire() };
            reading.cpu_bit.set(1 << (cpu % u64::BITS));
        }
        reading.depth.set(depth.wrapping_add(1));
        // Pairs with the exchange in `replace`. A writer that finds the bit takes this CPU's lock:
        // either after this section, or before it, which makes the new `current` visible here. If
        // it does not find the bit, the `cmpxchg` below comes after its exchange.
        let cpu_bit = reading.cpu_bit.get();
        if self.reader_cpus.load(Acquire) & cpu_bit == 0 {
            self.add_reader_cpu(cpu_bit);
        }
        let slot = self.get_slot(self.current.load(Acquire));
        // SAFETY: By the invariant, the slot is `Some` and unchanged until this section ends.
        let value = unsafe { (*slot).as_ref().unwrap_unchecked() };
        ReadGuard { value, reading }
    }

    #[cold]
    fn add_reader_cpu(&self, cpu_bit: u64) {
        let mut cpus = self.reader_cpus.load(Relaxed);
        while let Err(found) = self.reader_cpus.cmpxchg(cpus, cpus | cpu_bit, Full) {
            cpus = found;
        }
    }

    /// Excludes other writers, but not readers. The caller must not be in a read section.
    pub fn write<'a>(&'a self, _bh: &'a Bh) -> WriteGuard<'a, T> {
        WriteGuard {
            lock: self,
            _writer: self.writer.lock(),
        }
    }
}

/// Shared access to the value that an [`RwLock`] had when the section began.
pub struct ReadGuard<'a, T> {
    value: &'a T,
    reading: &'a Reading,
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let depth = self.reading.depth.get().wrapping_sub(1);
        self.reading.depth.set(depth);
        if depth == 0 {
            // SAFETY: By the invariant of `Reading`, this CPU's lock is held.
            unsafe { bindings::reader_lock_release() };
        }
    }
}

/// The right to replace the value of an [`RwLock`].
pub struct WriteGuard<'a, T> {
    lock: &'a RwLock<T>,
    _writer: SpinLockGuard<'a, ()>,
}

impl<T> WriteGuard<'_, T> {
    /// Publishes `value`, and returns the old value once it has no readers.
    pub fn replace(&mut self, value: T) -> T {
        let lock = self.lock;
        let old_index = lock.current.load(Relaxed);
        // SAFETY: `writer` is held, and the last writer waited for the other slot's readers.
        unsafe { *lock.get_slot(old_index ^ 1) = Some(value) };
        lock.current.store(old_index ^ 1, Release);
        let reader_cpus = lock.reader_cpus.xchg(0, Full);
        // SAFETY: The guard borrows a `Bh`. After the wait the old slot has no readers, and by the
        // invariant it is `Some`.
        unsafe {
            bindings::reader_lock_synchronize(reader_cpus);
            (*lock.get_slot(old_index)).take().unwrap_unchecked()
        }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        let slot = self.lock.get_slot(self.lock.current.load(Relaxed));
        // SAFETY: By the invariant the slot is `Some`, and only `replace` changes it.
        unsafe { (*slot).as_ref().unwrap_unchecked() }
    }
}
