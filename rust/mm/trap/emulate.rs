// SPDX-License-Identifier: GPL-2.0

//! Executing a store for the user-mode thread that has faulted on it.

use super::instruction::{Operand, StoreInstruction, MAX_LENGTH};
use crate::{bindings, mm::Span};
use kernel::sync::atomic::Release;

/// A store that a process has made to a [`TrapPage`](super::TrapPage).
#[derive(Clone, Copy)]
pub struct Store {
    /// Its offset in the memory, a multiple of `width`.
    pub offset: usize,
    /// Its size in bytes: 4 or 8.
    pub width: usize,
    /// The value, zero-extended.
    pub value: u64,
}

impl Store {
    /// Executes the current thread's instruction on `memory` at `offset`, and steps over it.
    /// Returns `None` and changes nothing unless that is an aligned 32-bit or 64-bit store.
    ///
    /// # Safety
    ///
    /// The thread is in a page fault from user mode, and holds no mm lock.
    #[inline]
    pub(super) unsafe fn emulate(memory: Span<'_>, offset: usize) -> Option<Self> {
        let mut bytes = [0; MAX_LENGTH];
        // SAFETY: `bytes` has that size. No mm lock is held, so the copy may fault.
        let count = unsafe { bindings::copy_user_instruction(bytes.as_mut_ptr(), bytes.len()) };
        // Another thread may have replaced the instruction, which harms only its own process.
        let instruction = StoreInstruction::decode(bytes.get(..count)?)?;
        let mut value = match instruction.source {
            // SAFETY: The thread has entered the kernel from user mode, so its registers are saved.
            Operand::Register(number) => unsafe { bindings::read_user_register(number) },
            Operand::Immediate(value) => value,
        };
        let (target, width) = (memory.skip(offset), instruction.width);
        if width == size_of::<u64>() {
            target.long()?.store(value, Release);
        } else {
            target.word()?.store(value as u32, Release);
            value &= u64::from(u32::MAX);
        }
        // SAFETY: As above; any instruction pointer is safe to return to.
        unsafe { bindings::skip_user_instruction(instruction.length) };
        Some(Self {
            offset,
            width,
            value,
        })
    }
}
