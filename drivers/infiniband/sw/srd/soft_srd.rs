// SPDX-License-Identifier: GPL-2.0

//! The data path of an EFA device: its descriptors, and SRD and UD over UDP.
//!
//! Like [`soft_transport`], this crate does no I/O, reads no clock and knows no kernel type. A queue
//! pair is a [`Requester`] and a [`Responder`], which share nothing. The protocol is described in
//! `Documentation/soft_efa.md`.

#![forbid(unsafe_code)]

mod counter;
mod descriptor;
mod host;
mod requester;
mod responder;
pub mod wire;

pub use counter::Counter;
pub use descriptor::{Completion, Operation, Receive, Received, Status, Work};
pub use host::{Host, Link, Map, PeerHeap, RecvHost, SendHost};
pub use requester::{Progress, Requester};
pub use responder::{turn_away, Responder};

/// The longest SEND, as on the adapters.
pub const MAX_SEND: u32 = 8928;
/// The longest RDMA READ or WRITE.
pub const MAX_RDMA: u32 = 1 << 30;
/// The deepest send queue.
pub const MAX_DEPTH: u16 = 4096;
/// The peers that each half of a queue pair has state for. Every request can have its own.
const MAX_PEERS: usize = MAX_DEPTH as usize;
/// How far the packets of a flow may be ahead of the oldest that has no verdict.
const WINDOW: usize = 256;

/// A device's GID: an IPv6 address, or an IPv4 address mapped to one.
pub type Address = [u8; 16];

/// Another queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    /// Its number.
    pub qpn: u16,
    /// Its device.
    pub address: Address,
}

/// The attributes of a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Its number.
    pub qpn: u16,
    /// SRD, and not UD.
    pub reliable: bool,
    /// Whether an RDMA WRITE with immediate takes no receive. Both ends must agree.
    pub unsolicited: bool,
    /// Whether requests and their packets are put out of order on purpose.
    pub reorder: bool,
    /// What arriving requests must carry.
    pub qkey: u32,
    /// How often a request that finds no receive is repeated.
    pub rnr_retry: u8,
}

impl Config {
    /// The value of `rnr_retry` that sets no limit.
    pub const RETRY_FOREVER: u8 = 7;
}
