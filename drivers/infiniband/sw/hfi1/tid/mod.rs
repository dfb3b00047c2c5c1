// SPDX-License-Identifier: GPL-2.0

//! TID RDMA, as an extension of RC. `Documentation/soft_hfi1.md` describes the protocol.
//!
//! A long WRITE or READ becomes a transfer, whose receiver grants its packets a segment at a time
//! and grants again those that are lost. Each half of a queue pair is the sender of one kind of
//! transfer and the receiver of the other. Like the transport, this does no I/O.

mod flows;
mod message;
mod negotiation;
mod queue;
mod receiver;
mod requester;
mod responder;
mod sender;
mod transfer;
mod window;

pub use flows::{Flows, MAX_FLOWS};
pub use requester::TidRequester;
pub use responder::TidResponder;

use soft_transport::{Nanos, Psn};

/// The entries of the ack queue that TID WRITEs take.
pub const EXTRA_RD_ATOMIC: u8 = 8;

/// The entries that the application may ask for.
pub const RD_ATOMIC: u8 = 16;

soft_transport::counters! {
    /// An event of TID's.
    pub enum Event;
    /// The peer has accepted an offer.
    Negotiated = c"tid_negotiations",
    /// A WRITE was converted.
    SentWrite = c"tid_sent_writes",
    /// A READ was converted.
    SentRead = c"tid_sent_reads",
    /// A TID WRITE has taken a hidden entry.
    ReceivedWrite = c"tid_rcvd_writes",
    /// A TID READ has arrived.
    ReceivedRead = c"tid_rcvd_reads",
    /// A grant was made.
    Granted = c"tid_grants",
    /// A packet did not arrive, and is to be granted again.
    Resend = c"tid_resends",
    /// A timeout has started a RESYNC.
    Resync = c"tid_resyncs",
    /// No flow was free.
    FlowWait = c"tid_flow_waits",
    /// A packet was dropped as malformed, or as that of an earlier connection.
    Stale = c"tid_stale_pkts",
    /// Data was dropped that had arrived before, came too early or was never granted.
    Unwanted = c"tid_unwanted_pkts",
}

/// What the queue pairs of a device share.
pub trait Shared: Send {
    /// Adds `amount` to a counter.
    fn count(&self, event: Event, amount: u32);

    /// Learns that lost packets of a transfer are to be granted again.
    fn regranted(&self, _transfer: Psn, _packets: u32) {}

    /// Calls `use_them` with the flows and the time.
    fn with_flows<R>(&self, use_them: impl FnOnce(&mut Flows, Nanos) -> R) -> R;
}
