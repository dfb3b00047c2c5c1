// SPDX-License-Identifier: GPL-2.0

//! Accounting of the packets that one sender has in this host's queues.

use core::ptr::{self, NonNull};

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Release},
};

use super::tx_limit::TxLimit;
use crate::{bindings, mm::Account};

/// The limits for all queues together. Without ACKs, nothing else slows a sender down.
const MAX_QUEUED_UNRELIABLE: u32 = 512 << 10;
const MAX_QUEUED_RELIABLE: u32 = 4 << 20;

/// The transmit budget of one sender. It can be dropped in any context.
///
/// # Invariants
///
/// `sock` is null, or owns a socket from `sk_alloc_tx_owner` and then never changes.
pub struct TxQueue {
    /// Owns the queued buffers, since GSO preserves no destructor but a socket's.
    sock: Atomic<*mut bindings::sock>,
    pub(super) limit: TxLimit,
    pub(super) account: Account,
    reliable: bool,
}

// SAFETY: The socket is used only through its atomic count of queued bytes.
unsafe impl Send for TxQueue {}
// SAFETY: As above.
unsafe impl Sync for TxQueue {}

impl TxQueue {
    /// Creates an empty queue, whose memory is charged to the calling process. A `reliable` sender
    /// also has a congestion window.
    pub fn new(reliable: bool) -> Self {
        Self {
            sock: Atomic::new(ptr::null_mut()),
            limit: TxLimit::new(match reliable {
                true => MAX_QUEUED_RELIABLE,
                false => MAX_QUEUED_UNRELIABLE,
            }),
            account: Account::current(),
            reliable,
        }
    }

    /// Whether the sender has a congestion window.
    #[inline]
    pub fn is_reliable(&self) -> bool {
        self.reliable
    }

    /// When to try again after [`Sender::batch`](super::Sender::batch) has failed with `EAGAIN` or
    /// `ENOMEM` at time `now`.
    pub fn get_retry_time(&self, now: u64) -> u64 {
        now.saturating_add(self.limit.get_retry_delay(now))
    }

    /// The memory of the queued buffers, in bytes.
    #[inline]
    pub(super) fn get_queued_bytes(&self) -> u32 {
        // SAFETY: By the invariant, a socket stays allocated until `drop`.
        let read = |sock: NonNull<_>| unsafe { bindings::sk_wmem_alloc_get(sock.as_ptr()) };
        NonNull::new(self.sock.load(Acquire)).map_or(0, read)
    }

    /// The socket, which is valid for as long as `self`. Most QPs of a large job never need one.
    #[inline]
    pub(super) fn get_or_create_sock(&self) -> Result<NonNull<bindings::sock>> {
        NonNull::new(self.sock.load(Acquire)).map_or_else(|| self.create_sock(), Ok)
    }

    #[cold]
    fn create_sock(&self) -> Result<NonNull<bindings::sock>> {
        // SAFETY: This has no preconditions.
        let allocate = || unsafe { bindings::sk_alloc_tx_owner() };
        let sock = NonNull::new(self.account.charge(allocate)).ok_or(ENOMEM)?;
        match self.sock.cmpxchg(ptr::null_mut(), sock.as_ptr(), Release) {
            Ok(_) => Ok(sock),
            Err(_) => {
                // SAFETY: The socket was never shared.
                unsafe { bindings::sk_free_tx_owner(sock.as_ptr()) };
                self.get_or_create_sock()
            }
        }
    }
}

impl Drop for TxQueue {
    fn drop(&mut self) {
        if let Some(sock) = NonNull::new(self.sock.load(Acquire)) {
            // SAFETY: By the invariant the socket is ours. Its last queued buffer frees it, with
            // none of this module's code.
            unsafe { bindings::sk_free_tx_owner(sock.as_ptr()) };
        }
    }
}
