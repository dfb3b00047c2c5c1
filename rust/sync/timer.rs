// SPDX-License-Identifier: GPL-2.0

//! A high-resolution timer that fires in softirq context.

use kernel::{prelude::*, types::Opaque};

use crate::bindings;

type Callback = unsafe extern "C" fn(*mut bindings::hrtimer) -> bindings::hrtimer_restart;

/// A timer that is part of a larger object. Times are nanoseconds of the monotonic clock.
#[repr(transparent)]
#[pin_data]
pub(super) struct Timer {
    #[pin]
    timer: Opaque<bindings::hrtimer>,
}

impl Timer {
    /// A timer that calls `callback` with its own address.
    pub(super) fn new(callback: Callback) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid for writes.
            timer <- Opaque::ffi_init(move |slot| unsafe {
                bindings::hrtimer_setup(
                    slot,
                    Some(callback),
                    bindings::CLOCK_MONOTONIC as bindings::clockid_t,
                    bindings::hrtimer_mode_HRTIMER_MODE_ABS_SOFT,
                )
            }),
        })
    }

    /// Starts or restarts the timer, to fire between `deadline` and `deadline + slack`.
    ///
    /// # Safety
    ///
    /// The timer, and what its callback uses, stay valid until [`Self::cancel`] has returned.
    #[inline]
    pub(super) unsafe fn start(&self, deadline: u64, slack: u64) {
        // SAFETY: By the caller's promise.
        unsafe { bindings::hrtimer_start_soft(self.timer.get(), deadline, slack) };
    }

    /// Like [`Self::start`], on this CPU and with no slack.
    ///
    /// # Safety
    ///
    /// As for [`Self::start`].
    pub(super) unsafe fn start_pinned(&self, deadline: u64) {
        // SAFETY: By the caller's promise.
        unsafe { bindings::hrtimer_start_soft_pinned(self.timer.get(), deadline) };
    }

    /// Returns once the timer is neither queued nor running.
    pub(super) fn cancel(&self) {
        // SAFETY: The timer is initialised.
        unsafe { bindings::hrtimer_cancel(self.timer.get()) };
    }
}
