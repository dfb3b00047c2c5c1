// SPDX-License-Identifier: GPL-2.0

//! The RoCEv2 wire format and the RC, UC and UD state machines.
//!
//! This crate does no I/O, reads no clock and knows no kernel type, so the same source runs in the
//! kernel and in the simulator. A queue pair is a [`Requester`] and a [`Responder`], which share
//! nothing. Each is driven in runs: the caller hands it packets, lets it transmit into a [`Link`],
//! and then asks for its deadline and whether it failed. A step that cannot finish leaves the state
//! as it was, and the next run repeats it.

#![forbid(unsafe_code)]

mod config;
mod counter;
pub mod extension;
mod host;
mod memory;
mod packet;
mod psn;
mod requester;
mod responder;
mod rnr_timer;
mod train;
pub mod wire;
mod work;

pub use config::{Config, Mtu, Service};
pub use counter::Counter;
pub use host::{Heap, Host, Link, Nanos, QpHeap, RecvHost, Refusal, SendHost};
pub use memory::{Access, Atomic, Buffer, CopyFault, Fault, Memory, Payload, Sge, SgeList};
pub use packet::{Body, Header, Nak, Packet, Position, Suffix, Syndrome};
pub use psn::Psn;
pub use requester::{InFlight, Requester, Window};
pub use responder::{AnswerQueue, Failure, Responder};
pub use train::{Train, TrainRoom};
pub use work::{
    Completed, Completion, Data, Destination, KeyChange, Operation, RecvRequest, Remote,
    SendRequest, Status, MAX_MESSAGE,
};

/// The most WQEs that one call of [`Requester::flush`] or [`Responder::flush`] completes.
pub const FLUSH_BUDGET: usize = 256;
