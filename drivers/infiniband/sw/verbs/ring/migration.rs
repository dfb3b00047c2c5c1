// SPDX-License-Identifier: GPL-2.0

//! Copying a ring's entries to a new ring in bounded steps, between which the old one stays in use.

use kernel::prelude::*;

use super::{End, Ring};

/// The bytes that one step copies, under a spinlock.
const STEP_BYTES: usize = 32 << 10;

/// The consumer's index and the producer's.
type Indices = (u32, u32);

/// The progress of one copy. Every call must name the same two rings.
#[derive(Default)]
pub(super) struct Migration {
    /// The consumer's index at the first step. That slot becomes slot 0 of the new ring.
    origin: Option<u32>,
    copied_count: u32,
}

impl Migration {
    /// Converts indices of `old` to indices of `new`.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the entries do not fit, or the process has moved its index backwards.
    fn translate(&mut self, old: &Ring, new: &Ring, indices: Indices) -> Result<Indices> {
        let origin = *self.origin.get_or_insert(indices.0);
        let (consumer, producer) = (
            old.distance(origin, indices.0),
            old.distance(origin, indices.1),
        );
        let valid = (consumer.max(self.copied_count)..=new.capacity()).contains(&producer);
        valid.then_some((consumer, producer)).ok_or(EINVAL)
    }

    /// Copies up to [`STEP_BYTES`]. Returns whether entries remain.
    pub(super) fn copy_step(&mut self, old: &Ring, new: &Ring, indices: Indices) -> Result<bool> {
        let (_, producer) = self.translate(old, new, indices)?;
        let step_count = STEP_BYTES.checked_div(old.slot_size).ok_or(EINVAL)? as u32;
        let end = producer.min(self.copied_count + step_count);
        let unwrapped = self.origin.unwrap_or(0) + self.copied_count;
        let mut source = unwrapped.checked_sub(old.slots).unwrap_or(unwrapped);
        for index in self.copied_count..end {
            new.slot(index).copy_from(old.slot(source));
            source = old.after(source);
        }
        self.copied_count = end;
        Ok(end < producer)
    }

    /// Makes the last step, and publishes and returns the indices of `new`.
    pub(super) fn finish(&mut self, old: &Ring, new: &Ring, indices: Indices) -> Result<Indices> {
        let (consumer, producer) = self.translate(old, new, indices)?;
        // More than one step remains only if the process has moved its index since the last.
        if self.copy_step(old, new, indices)? {
            return Err(EINVAL);
        }
        new.store(End::Consumer, consumer);
        new.store(End::Producer, producer);
        Ok((consumer, producer))
    }
}
