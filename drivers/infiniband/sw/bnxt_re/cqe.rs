// SPDX-License-Identifier: GPL-2.0

//! The format of completions.

use soft_transport::{Completed, Service, Status, Suffix};
use verbs::Cqe;

const SEND: u64 = 0x0;
const RECEIVE_CONNECTED: u64 = 0x1;
const RECEIVE_DATAGRAM: u64 = 0x2;
const TERMINAL: u64 = 0xe;
const CUT_OFF: u64 = 0xf;

const FROM_SHARED_QUEUE: u64 = 0x01;
const WITH_IMMEDIATE: u64 = 0x02;
const FROM_WRITE: u64 = 0x08;
const OVER_IPV4: u64 = 0x20;
const OVER_IPV6: u64 = 0x30;

const TAG_MASK: u32 = 0xf_ffff;

/// What a request's identifier carries from its queue to its completion.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    /// A receive's tag, or the index of the slot after a send.
    pub(crate) number: u32,
    /// Whether a receive is from a shared queue, or a send follows an unsignalled one.
    pub(crate) marked: bool,
}

impl From<Ticket> for u64 {
    #[inline]
    fn from(ticket: Ticket) -> Self {
        Self::from(ticket.number) | (Self::from(ticket.marked) << 32)
    }
}

impl From<u64> for Ticket {
    #[inline]
    fn from(id: u64) -> Self {
        Self {
            number: id as u32,
            marked: id >> 32 != 0,
        }
    }
}

/// An entry, without its phase: three words that depend on its type, and the common trailer.
pub(crate) struct Entry {
    pub(crate) body: [u64; 3],
    pub(crate) trailer: u64,
}

#[inline]
fn trailer(kind: u64, status: u64, flags: u64) -> u64 {
    (kind << 1) | (status << 8) | (flags << 16)
}

fn send_status(status: Status) -> u64 {
    match status {
        Status::Success => 0x0,
        Status::BadResponse => 0x1,
        Status::LocalLength => 0x2,
        Status::LocalOperation => 0x3,
        Status::LocalProtection => 0x4,
        Status::Bind => 0x5,
        Status::RemoteInvalid => 0x6,
        Status::RemoteAccess => 0x7,
        Status::RemoteOperation => 0x8,
        Status::RnrRetryExceeded => 0x9,
        Status::RetryExceeded => 0xa,
        Status::Flushed => 0xb,
    }
}

fn receive_status(status: Status) -> u64 {
    match status {
        Status::Success => 0x0,
        Status::RemoteAccess => 0x1,
        Status::LocalLength => 0x2,
        Status::LocalProtection => 0x3,
        Status::Bind => 0x5,
        Status::RemoteInvalid => 0x6,
        Status::Flushed => 0x7,
        _ => 0x4,
    }
}

impl Entry {
    pub(crate) const SIZE: usize = 32;
    pub(crate) const TRAILER_OFFSET: usize = 24;

    /// The last entry of a ring that is replaced.
    pub(crate) fn cut_off() -> Self {
        Self {
            body: [0; 3],
            trailer: trailer(CUT_OFF, 0, 0),
        }
    }

    /// The last entry of a queue pair.
    pub(crate) fn terminal(handle: u64) -> Self {
        Self {
            body: [handle, 0, 0],
            trailer: trailer(TERMINAL, 0, 0),
        }
    }

    /// Success ends every send in front of slot `next`. An error ends the oldest.
    #[inline]
    fn send(handle: u64, next: u32, status: Status) -> Self {
        Self {
            body: [handle, next.into(), 0],
            trailer: trailer(SEND, send_status(status), 0),
        }
    }

    #[inline]
    fn receive(cqe: &Cqe, ticket: Ticket) -> Self {
        let completion = &cqe.completion;
        let (mut flags, immediate) = match completion.suffix {
            Suffix::Immediate(value) => (WITH_IMMEDIATE, u32::from_be(value)),
            _ => (0, 0),
        };
        if ticket.marked {
            flags |= FROM_SHARED_QUEUE;
        }
        if completion.kind == Completed::ReceiveWrite {
            flags |= FROM_WRITE;
        }
        // The source queue pair is split: 16 bits lie above the source address, and 8 above the tag.
        let (mut source, qpn) = (0, completion.source_qpn.unwrap_or(0));
        let [qpn_low, qpn_middle, qpn_high, _] = qpn.to_le_bytes();
        if let Some(origin) = cqe.origin {
            let [a, b, c, d, e, f] = origin.source_mac;
            source = u64::from_le_bytes([a, b, c, d, e, f, qpn_low, qpn_middle]);
            flags |= if origin.ipv6 { OVER_IPV6 } else { OVER_IPV4 };
        }
        let kind = match cqe.service {
            Service::Ud => RECEIVE_DATAGRAM,
            _ => RECEIVE_CONNECTED,
        };
        let length_and_immediate = u64::from(completion.len) | (u64::from(immediate) << 32);
        Self {
            body: [length_and_immediate, cqe.tag, source],
            trailer: trailer(kind, receive_status(completion.status), flags)
                | (u64::from(ticket.number & TAG_MASK) << 32)
                | (u64::from(qpn_high) << 56),
        }
    }

    /// The entry for a completion, and one that must precede it: a failed send would be charged to
    /// the unsignalled ones in front of it.
    #[inline]
    pub(crate) fn encode(cqe: &Cqe) -> (Option<Self>, Self) {
        let (ticket, status) = (Ticket::from(cqe.completion.id), cqe.completion.status);
        if matches!(
            cqe.completion.kind,
            Completed::Receive | Completed::ReceiveWrite
        ) {
            return (None, Self::receive(cqe, ticket));
        }
        // The provider takes the index modulo the size of the ring.
        let earlier = (ticket.marked && status != Status::Success).then(|| {
            Self::send(
                cqe.tag,
                ticket.number.wrapping_sub(1) & 0xffff,
                Status::Success,
            )
        });
        (earlier, Self::send(cqe.tag, ticket.number, status))
    }

    /// Where an entry with this trailer has its queue pair's handle.
    #[inline]
    pub(crate) fn handle_offset(trailer: u64) -> usize {
        match (trailer >> 1) & 0xf {
            RECEIVE_CONNECTED | RECEIVE_DATAGRAM => 8,
            _ => 0,
        }
    }
}
