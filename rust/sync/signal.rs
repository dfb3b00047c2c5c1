// SPDX-License-Identifier: GPL-2.0

//! A completion that can be used again, and waited for with a timeout.

use kernel::{prelude::*, time::msecs_to_jiffies, types::Opaque};

use crate::bindings;

/// Wakes a waiter from any context.
#[pin_data]
pub struct Signal {
    #[pin]
    completion: Opaque<bindings::completion>,
}

// SAFETY: A completion has a lock of its own, and belongs to no thread.
unsafe impl Send for Signal {}
// SAFETY: As above.
unsafe impl Sync for Signal {}

impl Signal {
    /// One that is not raised.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid for writes, and pinned.
            completion <- Opaque::ffi_init(|slot| unsafe { bindings::completion_init(slot) }),
        })
    }

    /// Ends a wait, present or future.
    pub fn raise(&self) {
        // SAFETY: The completion is initialised.
        unsafe { bindings::complete(self.completion.get()) };
    }

    /// Forgets that it was raised.
    pub fn clear(&self) {
        // SAFETY: The completion is initialised.
        while unsafe { bindings::try_wait_for_completion(self.completion.get()) } {}
    }

    /// Sleeps, whatever signals the task gets. Returns `false` if the time ran out.
    pub fn wait(&self, milliseconds: u32) -> bool {
        let timeout = msecs_to_jiffies(milliseconds);
        // SAFETY: The completion is initialised.
        unsafe { bindings::wait_for_completion_timeout(self.completion.get(), timeout) != 0 }
    }
}
