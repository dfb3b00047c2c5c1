// SPDX-License-Identifier: GPL-2.0

//! Limits on objects that no table counts.
//!
//! ib_core charges its part of an object to nobody, so a cgroup does not bound their number.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// How many more objects of one kind a device may have.
pub struct Quota(Arc<Atomic<u32>>);

/// One object's part of a [`Quota`], which it gives back when it is dropped.
pub struct Share(Arc<Atomic<u32>>);

impl Quota {
    /// Room for `limit` objects.
    pub fn new(limit: u32) -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(limit), GFP_KERNEL)?))
    }

    /// Fails with `ENOMEM` if all are taken.
    pub fn take(&self) -> Result<Share> {
        let mut left = self.0.load(Relaxed);
        while let Err(now) = (self.0).cmpxchg(left, left.checked_sub(1).ok_or(ENOMEM)?, Relaxed) {
            left = now;
        }
        Ok(Share(self.0.clone()))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.add(1, Relaxed);
    }
}
