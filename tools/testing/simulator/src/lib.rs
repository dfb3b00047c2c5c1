// SPDX-License-Identifier: GPL-2.0

//! A seeded network simulator for the transport crate.
//!
//! A [`Simulation`] joins pairs of [`Node`]s by a [`Network`] and drives them as the kernel does,
//! on a virtual clock. A run depends on nothing but its seed: `SEED=n cargo test` repeats one, and
//! `SEEDS=n` runs each test with that many.

mod arbitrary;
pub mod cluster;
mod host;
mod link;
mod memory;
mod network;
mod node;
mod peers;
mod plain;
pub mod rig;
mod seed;
mod simulation;
#[path = "../../../../drivers/infiniband/sw/hfi1/tid/mod.rs"]
pub mod tid;
mod workload;

pub use arbitrary::{Arbitrary, Choices};
pub use host::{list_bytes, request, ModelHost, VecHeap};
pub use link::{encode, envelope, Crc};
pub use memory::{ModelMemory, ALL_RIGHTS};
pub use network::{Bottleneck, Conditions, Datagram, Network};
pub use node::{Node, Settings, MAX_INLINE, MAX_SGE};
pub use peers::Peers;
pub use plain::{PlainOptions, PlainPeer};
pub use seed::{for_seeds, random_bytes};
pub use simulation::Simulation;
pub use workload::Workload;

use soft_transport::Nanos;

/// A microsecond of virtual time.
pub const MICROSECOND: Nanos = 1000;
/// A millisecond of virtual time.
pub const MILLISECOND: Nanos = 1000 * MICROSECOND;
