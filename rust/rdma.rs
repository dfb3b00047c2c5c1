// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions for RDMA drivers: ib_core, and what a software device needs of the network
//! stack, memory management and deferred work.
//!
//! All of the project's `unsafe` code is in this crate.

mod bindings;
pub mod ib;
pub mod mm;
pub mod module;
pub mod net;
pub mod pci;
pub mod sync;
pub mod trace;

/// The layouts that are shared with user space, for drivers to check their own against.
pub mod uapi {
    pub use crate::bindings::{ib_uverbs_wc, rxe_queue_buf, rxe_recv_wqe, rxe_send_wqe};
}

use kernel::prelude::*;

module! {
    type: Abstractions,
    name: "rdma_rs",
    description: "Rust abstractions for RDMA drivers",
    license: "GPL",
}

/// The state that the abstractions share. It outlives every module that can use them.
struct Abstractions {
    _queue: sync::task::QueueOwner,
    _address_spaces: mm::AddressSpaceRegistry,
    _pool: net::PoolOwner,
    _namespaces: net::NamespaceHook,
    _netdevs: net::Relay,
}

impl kernel::Module for Abstractions {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: A module is initialised once, before any other can call it, and dropped after
        // the last of those has gone.
        unsafe {
            Ok(Self {
                _queue: sync::task::QueueOwner::new()?,
                _address_spaces: mm::AddressSpaceRegistry::new()?,
                _pool: net::PoolOwner::new()?,
                _namespaces: net::NamespaceHook::new()?,
                _netdevs: net::Relay::new()?,
            })
        }
    }
}

/// Feeds `bytes` into the register of an IEEE 802.3 CRC, with no inversion before or after.
#[inline]
pub fn crc32(crc: u32, bytes: &[u8]) -> u32 {
    // SAFETY: The pointer and length are those of a slice.
    unsafe { bindings::crc32_le(crc, bytes.as_ptr().cast(), bytes.len()) }
}

/// An unpredictable number. Works in any context.
#[inline]
pub fn random() -> u32 {
    // SAFETY: This has no preconditions.
    unsafe { bindings::get_random_u32() }
}
