// SPDX-License-Identifier: GPL-2.0

//! Network devices, and UDP in batches.

mod address;
mod batch;
mod device;
mod drain;
mod listener;
mod membership;
mod namespace;
mod pool;
mod received;
mod route;
mod socket;
mod tx_limit;
mod tx_queue;

pub use address::AddressWatch;
pub use batch::{Batch, Sender};
pub(crate) use device::Relay;
pub use device::{NetDevice, Watch, Watcher};
pub use listener::{Listener, Receiver};
pub use membership::Membership;
pub use namespace::Namespace;
pub(crate) use namespace::NamespaceHook;
pub(crate) use pool::PoolOwner;
pub use received::Received;
pub use route::Route;
pub use tx_queue::TxQueue;
