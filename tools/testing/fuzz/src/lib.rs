// SPDX-License-Identifier: GPL-2.0

//! The bodies of the fuzz targets. Each reads any bytes as a series of choices, and panics if the
//! drivers' code does, or breaks one of its promises.

extern crate stand_in as kernel;
extern crate stand_in as rdma;
extern crate stand_in as verbs;

mod connection;
mod datagrams;
mod descriptors;
mod forge;
/// For its unit tests.
#[cfg(test)]
#[expect(dead_code, reason = "the kernel uses it")]
#[path = "../../../../rust/mm/trap/instruction/mod.rs"]
mod instruction;

pub use connection::{roce, tid};
pub use datagrams::srd;
pub use descriptors::descriptors;
// The drivers' files look for each other at the root.
use descriptors::drivers::*;
use simulator::{ModelMemory, ALL_RIGHTS};
use soft_transport::{KeyChange, Memory, Sge};

/// No input needs this many events unless something has stopped making progress.
const MAX_STEPS: usize = 100_000;

/// Invalidates a region, or registers it again with every right.
fn toggle(memory: &ModelMemory, Sge { addr, len, key }: Sge) {
    let (len, access) = (len.into(), ALL_RIGHTS);
    let invalidated = memory.change_key(&KeyChange::Invalidate(key));
    let register = KeyChange::Register {
        key,
        addr,
        len,
        access,
    };
    invalidated
        .or_else(|_| memory.change_key(&register))
        .unwrap();
}
