// SPDX-License-Identifier: GPL-2.0

//! The memory of rings.

#[path = "../../../../../rust/mm/span.rs"]
mod span;

use core::cell::Cell;

pub use span::Span;
use zerocopy::FromZeros;

use crate::{prelude::*, sync::Arc};

pub const PAGE_SIZE: usize = 4096;
/// What lies on either side.
const GUARD: u64 = 0x5a5a_5a5a_5a5a_5a5a;
const GUARD_WORDS: usize = 16;
const PAGE_WORDS: usize = PAGE_SIZE / size_of::<u64>();

/// Zeroed pages. Dropping them checks that nothing was written around them.
pub struct SharedMemory(Vec<Cell<u64>>);
pub type TrapPage = SharedMemory;

// SAFETY: Each run of a target has one thread, and its own memory.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    pub fn new(size: usize) -> Result<Self> {
        let words = size.max(1).div_ceil(PAGE_SIZE) * PAGE_WORDS;
        let mut all = Cell::new_vec_zeroed(words + 2 * GUARD_WORDS).map_err(|_| Error)?;
        all[..GUARD_WORDS].fill(Cell::new(GUARD));
        all[GUARD_WORDS + words..].fill(Cell::new(GUARD));
        Ok(Self(all))
    }

    fn words(&self) -> &[Cell<u64>] {
        &self.0[GUARD_WORDS..self.0.len() - GUARD_WORDS]
    }

    pub fn span(&self) -> Span<'_> {
        let words = self.words();
        // SAFETY: The cells are borrowed, and only ever used through spans.
        unsafe { Span::new(words.as_ptr().cast_mut().cast(), size_of_val(words), true) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        let (before, after) = (self.0.iter(), self.0.iter().rev());
        let mut guards = before.zip(after).take(GUARD_WORDS);
        assert!(guards.all(|(a, b)| a.get() == GUARD && b.get() == GUARD));
    }
}

pub struct UserPages(pub(crate) Arc<SharedMemory>);

impl UserPages {
    pub fn span(&self, offset: u64) -> Option<Span<'_>> {
        let mut pages = self.0.words().chunks(PAGE_WORDS);
        let page = pages.nth(offset as usize / PAGE_SIZE)?;
        // SAFETY: The cells are a page, which is borrowed and only ever used through spans.
        Some(unsafe { Span::in_page(page.as_ptr().cast_mut().cast(), offset, true) })
    }
}
