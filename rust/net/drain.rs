// SPDX-License-Identifier: GPL-2.0

//! Empties the receive queue of a listener's socket.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        Arc,
    },
};

use super::{Received, Receiver};
use crate::{
    bindings, new_bh_lock,
    sync::{
        task::{Job, Task},
        Bh, BhLock,
    },
};

/// The batches that one CPU takes for others before it lets other softirqs run.
const BUDGET: u32 = 64;

/// Empties one socket.
#[pin_data]
pub(super) struct Drain<R: Receiver> {
    receiver: Arc<R>,
    /// Valid until the task is stopped, and for a grace period after it is unhashed.
    sock: *mut bindings::sock,
    /// The batches in the socket. Whoever raises this from zero takes them all.
    waiting: Atomic<u32>,
    /// For a datagram that is not contiguous.
    #[pin]
    scratch: BhLock<KVec<u8>>,
}

// SAFETY: The socket has its own locks, and the receiver is `Send` and `Sync`.
unsafe impl<R: Receiver> Send for Drain<R> {}
// SAFETY: As above.
unsafe impl<R: Receiver> Sync for Drain<R> {}

impl<R: Receiver> Drain<R> {
    /// Creates the task that passes the datagrams of `sock` to `receiver`.
    ///
    /// # Safety
    ///
    /// `sock` is a UDP socket that is not closed before the task is stopped or dropped.
    pub(super) unsafe fn new(
        receiver: &Arc<R>,
        sock: *mut bindings::sock,
    ) -> Result<Arc<Task<Self>>> {
        let scratch = KVec::from_elem(0, R::MAX_DATAGRAM, GFP_KERNEL)?;
        let drain = pin_init!(Drain {
            receiver: receiver.clone(),
            sock,
            waiting: Atomic::new(0),
            scratch <- new_bh_lock!(scratch, c"rdma_rs drain"),
        });
        Task::new(drain, kernel::static_lock_class!(), GFP_KERNEL)
    }

    /// Takes batches, as the one who must. Returns whether some are left.
    fn drain(&self, bh: &Bh) -> bool {
        let mut scratch = self.scratch.lock(bh);
        for _ in 0..BUDGET {
            // SAFETY: The socket is valid; see the field.
            let skb = unsafe { bindings::skb_recv_udp(self.sock) };
            // SAFETY: The buffer, if any, comes off a UDP socket's queue and is ours.
            if let Some(batch) = unsafe { Received::new(skb, &mut scratch, bh) } {
                self.receiver.receive(batch, bh);
            }
            if self.waiting.fetch_sub(1, Full) == 1 {
                return false;
            }
        }
        true
    }

    /// # Safety
    ///
    /// The stack calls this, once for each buffer that it queues, on a socket whose user data is a
    /// live `Task<Drain<R>>`.
    pub(super) unsafe extern "C" fn data_ready(sock: *mut bindings::sock) {
        // SAFETY: By the caller's promise.
        let task = unsafe { &*bindings::sk_user_data(sock).cast::<Task<Self>>() };
        if task.waiting.fetch_add(1, Full) == 0 && task.drain(&Bh::disable()) {
            task.schedule();
        }
    }
}

impl<R: Receiver> Job for Drain<R> {
    fn run(task: &Task<Self>) {
        if task.waiting.load(Acquire) > 0 && task.drain(&Bh::disable()) {
            task.schedule();
        }
    }
}
