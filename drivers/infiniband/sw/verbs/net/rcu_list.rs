// SPDX-License-Identifier: GPL-2.0

//! A short list that the data path reads without a lock.

use kernel::prelude::*;
use rdma::sync::{Bh, RcuCell};

/// The readers' side.
pub(super) struct RcuList<T>(RcuCell<KVec<T>>);

/// The writer's side: the previous copy, emptied. It has room for any shorter list, so that removing
/// cannot fail.
pub(super) struct Spare<T>(Option<KBox<KVec<T>>>);

impl<T> Spare<T> {
    pub(super) const NONE: Self = Self(None);
}

impl<T: Clone> RcuList<T> {
    pub(super) const fn new() -> Self {
        Self(RcuCell::new())
    }

    #[inline]
    pub(super) fn get<'a>(&'a self, bh: &'a Bh) -> &'a [T] {
        self.0.get(bh).map_or(&[], |list| list.as_slice())
    }

    /// Inserts `value` before the first entry that `follows`.
    pub(super) fn insert(
        &self,
        spare: &mut Spare<T>,
        value: T,
        follows: impl Fn(&T) -> bool,
    ) -> Result {
        let len = self.get(&Bh::disable()).len();
        let mut next = KBox::new(KVec::with_capacity(len + 1, GFP_KERNEL)?, GFP_KERNEL)?;
        self.copy(&mut next, |_| true);
        let position = next.iter().position(follows).unwrap_or(len);
        next.insert_within_capacity(position, value)
            .map_err(|_| ENOMEM)?;
        self.publish(spare, Some(next));
        Ok(())
    }

    /// Removes the entries that `goes` selects, and sleeps until no reader has them.
    pub(super) fn remove(&self, spare: &mut Spare<T>, goes: impl Fn(&T) -> bool) {
        if self.get(&Bh::disable()).iter().any(&goes) {
            let mut next = spare.0.take();
            if let Some(next) = &mut next {
                self.copy(next, |entry| !goes(entry));
            }
            self.publish(spare, next);
        }
    }

    fn copy(&self, to: &mut KVec<T>, keep: impl Fn(&T) -> bool) {
        for entry in self.get(&Bh::disable()).iter().filter(|entry| keep(entry)) {
            // Both callers have made room.
            let _ = to.push_within_capacity(entry.clone());
        }
    }

    fn publish(&self, spare: &mut Spare<T>, next: Option<KBox<KVec<T>>>) {
        spare.0 = self.0.replace(next);
        if let Some(old) = &mut spare.0 {
            old.clear();
        }
    }
}
