// SPDX-License-Identifier: GPL-2.0

//! How many READ and atomic requests may be outstanding.
//!
//! An application that limits its own READs needs no more of the peer's `max_dest_rd_atomic` than
//! that limit, whatever its `max_rd_atomic` is. So the parts of long READs never outnumber the WQEs
//! that it has had outstanding at once, which any other requester would have sent together.

use super::{queue::Progress, Requester};
use crate::{QpHeap, SendHost};

/// Counts READ and atomic WQEs that the extension does not carry.
#[derive(Clone, Copy, Default)]
pub(super) struct RdAtomicCount {
    /// Those that have begun and not completed.
    pub(super) outstanding: u8,
    /// The most that were outstanding, or ready to be, at once.
    peak: u8,
}

impl<A: QpHeap> Requester<A> {
    /// Raises the peak for the current WQE, a READ or atomic that waits for no fence, and for those
    /// right behind it. `is_new` if it has not begun.
    pub(super) fn update_rd_atomic_peak(&mut self, host: &mut impl SendHost, is_new: bool) {
        let count = &mut self.sequence.rd_atomic;
        let mut ready_count = count.outstanding.saturating_add(is_new.into());
        let is_long = self.queue.peek(0).is_some_and(|entry| entry.packets > 1);
        let mut offset = 0;
        while is_long && !self.paused && ready_count < self.config.max_rd_atomic {
            offset += 1;
            if self.queue.peek(offset).is_none() {
                (self.queue).pull(host, &self.config, self.extension.as_deref());
            }
            let is_ready = self.queue.peek(offset).is_some_and(|entry| {
                entry.request.operation.is_answered()
                    && entry.progress == Progress::Ready
                    && entry.converted.is_none()
                    && !entry.request.fence
            });
            if !is_ready {
                break;
            }
            ready_count += 1;
        }
        count.peak = count.peak.max(ready_count);
    }

    /// Whether [`Self::update_rd_atomic_peak`] can still raise the depth.
    #[inline]
    pub(super) fn is_depth_limited(&self) -> bool {
        self.sequence.rd_atomic.peak < self.config.max_rd_atomic
    }

    /// The most requests that may be outstanding, unless they are converted.
    #[inline]
    pub(super) fn get_rd_atomic_depth(&self) -> u8 {
        let peak = self.sequence.rd_atomic.peak;
        peak.min(self.config.max_rd_atomic).max(1)
    }
}
