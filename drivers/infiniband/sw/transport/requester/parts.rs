// SPDX-License-Identifier: GPL-2.0

//! Where the answers that were asked for end.
//!
//! A long read is asked for in parts, so that the window paces the responder. Their length follows
//! the window, but a part that is asked for again must end where it first did: the responder knows
//! it as one request.

use super::congestion::MAX_WINDOW;

/// One bit for each packet that can be outstanding, set for the last packet of an answer.
#[derive(Default)]
pub(super) struct PartEnds([u64; (MAX_WINDOW / u64::BITS) as usize]);

impl PartEnds {
    #[inline]
    fn locate(packet: u64) -> (usize, u64) {
        let position = packet as u32 % MAX_WINDOW;
        ((position / u64::BITS) as usize, 1 << (position % u64::BITS))
    }

    /// Notes that an answer ends with `packet`.
    #[inline]
    pub(super) fn mark(&mut self, packet: u64) {
        let (index, bit) = Self::locate(packet);
        if let Some(word) = self.0.get_mut(index) {
            *word |= bit;
        }
    }

    #[inline]
    fn is_end(&self, packet: u64) -> bool {
        let (index, bit) = Self::locate(packet);
        self.0.get(index).is_some_and(|word| word & bit != 0)
    }

    /// The first packet of the part that holds `packet`, or `lower_bound` if that is later.
    pub(super) fn find_start(&self, packet: u64, lower_bound: u64) -> u64 {
        let previous_end = (lower_bound..packet).rfind(|packet| self.is_end(*packet));
        previous_end.map_or(lower_bound, |end| end + 1)
    }

    /// The packets from `first` to the end of its answer.
    #[inline]
    pub(super) fn rest(&self, first: u64) -> u32 {
        let is_end = |count: &u32| self.is_end(first + u64::from(count - 1));
        (1..MAX_WINDOW).find(is_end).unwrap_or(MAX_WINDOW)
    }

    /// Forgets `count` packets from `first`, and returns how many answers they ended.
    #[inline]
    pub(super) fn take(&mut self, first: u64, count: u32) -> u8 {
        let mut ended = 0u8;
        for packet in first..first + u64::from(count) {
            let (index, bit) = Self::locate(packet);
            if let Some(word) = self.0.get_mut(index).filter(|word| **word & bit != 0) {
                *word &= !bit;
                ended = ended.saturating_add(1);
            }
        }
        ended
    }
}
