// SPDX-License-Identifier: GPL-2.0

//! Statistics that CPUs add to without sharing a cache line.

use kernel::prelude::*;

use crate::bindings;

/// An array of per-CPU counters. Works in any context.
///
/// # Invariants
///
/// `base` is the address of a per-CPU allocation of `len` words.
pub struct Counters {
    base: usize,
    len: usize,
}

impl Counters {
    /// Allocates `len` counters, all zero.
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: This has no preconditions.
        match unsafe { bindings::alloc_percpu_u64(len.max(1)) } {
            0 => Err(ENOMEM),
            base => Ok(Self { base, len }),
        }
    }

    #[inline]
    fn address(&self, index: usize) -> Option<usize> {
        (index < self.len).then(|| self.base.wrapping_add(index * size_of::<u64>()))
    }

    /// Adds to a counter, if it exists.
    #[inline]
    pub fn add(&self, index: usize, amount: u64) {
        if let Some(address) = self.address(index) {
            // SAFETY: The address lies in the allocation.
            unsafe { bindings::this_cpu_add_u64(address, amount) };
        }
    }

    /// The sum of a counter over all CPUs.
    pub fn read(&self, index: usize) -> u64 {
        // SAFETY: The address lies in the allocation.
        let sum = |address| unsafe { bindings::percpu_sum_u64(address) };
        self.address(index).map_or(0, sum)
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this is our allocation.
        unsafe { bindings::free_percpu_u64(self.base) };
    }
}
