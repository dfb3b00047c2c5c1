// SPDX-License-Identifier: GPL-2.0

//! A short queue that needs no allocation.

pub(super) struct Queue<T, const N: usize> {
    slots: [Option<T>; N],
    head: usize,
    len: usize,
}

impl<T: Copy, const N: usize> Default for Queue<T, N> {
    fn default() -> Self {
        Self {
            slots: [None; N],
            head: 0,
            len: 0,
        }
    }
}

impl<T: Copy, const N: usize> Queue<T, N> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.len == N
    }

    /// The entry that has `position` others before it.
    pub(super) fn get(&self, position: usize) -> Option<&T> {
        let slot = self.slots.get((self.head + position) % N)?;
        slot.as_ref().filter(|_| position < self.len)
    }

    pub(super) fn oldest(&self) -> Option<&T> {
        self.get(0)
    }

    pub(super) fn oldest_mut(&mut self) -> Option<&mut T> {
        self.slots.get_mut(self.head)?.as_mut()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len).filter_map(|position| self.get(position))
    }

    /// The oldest entry that is `wanted`.
    pub(super) fn find(&mut self, wanted: impl Fn(&T) -> bool) -> Option<&mut T> {
        let position = self.iter().position(wanted)?;
        self.slots.get_mut((self.head + position) % N)?.as_mut()
    }

    /// Returns whether there was room.
    pub(super) fn push(&mut self, value: T) -> bool {
        let Some(slot @ None) = self.slots.get_mut((self.head + self.len) % N) else {
            return false;
        };
        *slot = Some(value);
        self.len += 1;
        true
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let value = self.slots.get_mut(self.head)?.take()?;
        (self.head, self.len) = ((self.head + 1) % N, self.len - 1);
        Some(value)
    }

    pub(super) fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}
