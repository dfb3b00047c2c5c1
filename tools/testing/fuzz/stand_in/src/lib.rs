// SPDX-License-Identifier: GPL-2.0

//! Enough of the crates `kernel`, `rdma` and `verbs` for the drivers' rings to build on the host,
//! and run on one thread. The files with a `#[path]` are the real ones.

extern crate self as kernel;
extern crate self as rdma;

pub mod ib;
pub mod mm;
pub mod prelude;
#[path = "../../../../../drivers/infiniband/sw/verbs/queue.rs"]
mod queue;
#[path = "../../../../../drivers/infiniband/sw/verbs/ring/mod.rs"]
pub mod ring;
pub mod sync;
mod verbs;

use libc as bindings;
pub use queue::{CompletionQueue, Cqe, Full, Origin, RecvQueue, SendQueue};
pub use verbs::{NewQp, Notifier, Provider, QpQueues, Starter};

/// What the drivers ask of these is their size, and where the indices lie.
#[expect(non_camel_case_types, reason = "these are the names in C")]
pub mod uapi {
    pub type ib_uverbs_wc = [u8; 48];
    pub type rxe_recv_wqe = [u8; 40];
    pub type rxe_send_wqe = [u8; 208];

    #[repr(C)]
    pub struct rxe_queue_buf {
        _sizes: [u32; 32],
        pub producer_index: [u32; 32],
        pub consumer_index: [u32; 32],
    }
}

/// Replies go nowhere.
pub mod uaccess {
    use crate::prelude::*;

    pub struct UserSlice;

    impl UserSlice {
        pub fn new(_start: UserPtr, _len: usize) -> Self {
            Self
        }

        pub fn writer(self) -> Self {
            self
        }

        pub fn write_slice(self, _bytes: &[u8]) -> Result {
            Ok(())
        }
    }
}
