// SPDX-License-Identifier: GPL-2.0

//! Packets as the state machines see them. [`crate::wire`] turns them into bytes.

use crate::{
    extension::{Private, Role},
    Atomic, Config, Memory, Mtu, Payload, Psn, Remote, Service, Sge, Train,
};

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// It begins the message.
    pub first: bool,
    /// It ends the message.
    pub last: bool,
}

impl Position {
    /// The whole message.
    pub const ONLY: Self = Self {
        first: true,
        last: true,
    };

    /// Neither of its ends.
    pub const MIDDLE: Self = Self {
        first: false,
        last: false,
    };
}

/// What the last packet of a message may carry besides data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suffix {
    /// Nothing.
    None,
    /// An immediate, in the byte order of the wire.
    Immediate(u32),
    /// A remote key to invalidate.
    Invalidate(u32),
}

/// Why a request is refused for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    /// It is invalid.
    Invalid = 1,
    /// Its key, range or rights are wrong.
    Access = 2,
    /// The responder failed.
    Operation = 3,
}

/// The verdict in an acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// Everything up to and including this packet arrived.
    Ack,
    /// There is no receive for this packet. The value encodes how long to wait.
    NotReady(u8),
    /// This packet is missing.
    Sequence,
    /// This packet is refused.
    Fatal(Nak),
}

/// The operation of a packet, with the extended headers that it carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// Part of a SEND on a connection.
    Send(Position, Suffix),
    /// A datagram.
    Datagram {
        /// The Q_Key.
        qkey: u32,
        /// The sending queue pair.
        source_qpn: u32,
        /// The immediate.
        immediate: Option<u32>,
    },
    /// Part of an RDMA WRITE.
    Write {
        /// The whole range, in the first packet only.
        range: Option<Sge>,
        /// Whether it ends the message.
        last: bool,
        /// The immediate, in the last packet only.
        immediate: Option<u32>,
    },
    /// A request to read a range.
    Read(Sge),
    /// A request for an atomic operation.
    Atomic(Remote, Atomic),
    /// A request to flush; see [`crate::Operation::Flush`].
    Flush {
        /// The range.
        range: Sge,
        /// The placement type.
        placement: u8,
        /// The selectivity level.
        level: u8,
    },
    /// Part of the answer to a read, or the empty answer to a flush or an atomic write. The number
    /// here and below is the message sequence number.
    ReadResponse(Position, u32),
    /// The answer to an atomic operation: what the word held.
    AtomicResponse(u64, u32),
    /// An ACK or a NAK.
    Acknowledge(Syndrome, u32),
    /// A congestion notification.
    Congestion,
    /// A packet of an extension.
    Private(Private),
}

impl Body {
    /// Whether it neither begins nor ends a message.
    #[inline]
    pub(crate) fn is_middle(&self) -> bool {
        matches!(
            self,
            Self::Send(Position::MIDDLE, _)
                | Self::ReadResponse(Position::MIDDLE, _)
                | Self::Write {
                    range: None,
                    last: false,
                    ..
                }
        )
    }

    /// Whether its message has other packets too, or may have.
    #[inline]
    pub fn is_partial(&self) -> bool {
        match *self {
            Self::Send(position, _) | Self::ReadResponse(position, _) => position != Position::ONLY,
            Self::Write { range, last, .. } => range.is_none() || !last,
            Self::Private(_) => true,
            _ => false,
        }
    }

    /// Whether a requester takes this packet, and not a responder.
    #[inline]
    pub fn is_response(&self) -> bool {
        matches!(
            self,
            Self::ReadResponse(..)
                | Self::AtomicResponse(..)
                | Self::Acknowledge(..)
                | Self::Congestion
                | Self::Private(Private {
                    role: Role::ToRequester,
                    ..
                })
        )
    }
}

/// The headers of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The service.
    pub service: Service,
    /// The queue pair that it is for.
    pub dest_qpn: u32,
    /// Its sequence number.
    pub psn: Psn,
    /// Whether it asks for a solicited event.
    pub solicited: bool,
    /// Whether it asks for an ACK.
    pub ack_request: bool,
    /// Whether its sender says that it has an extension. No CRC covers this, so it is only a hint.
    pub extended: bool,
    /// The operation.
    pub body: Body,
}

impl Header {
    /// The headers of a response or a private packet.
    #[inline]
    pub(crate) fn reliable(config: &Config, psn: Psn, body: Body) -> Self {
        Self {
            service: Service::Rc,
            dest_qpn: config.dest_qpn,
            psn,
            solicited: false,
            ack_request: false,
            extended: config.private_mtu > 0,
            body,
        }
    }
}

/// A packet, or several consecutive packets of one message as one.
pub struct Packet<'a, M> {
    /// The headers. The sequence number is that of the first packet.
    pub header: Header,
    /// How many packets it stands for.
    pub span: u32,
    /// The data.
    pub payload: Payload<'a, M>,
}

impl<M: Memory> Packet<'_, M> {
    /// A single packet without data.
    #[inline]
    pub(crate) fn empty(header: Header) -> Self {
        Self {
            header,
            span: 1,
            payload: Payload::EMPTY,
        }
    }

    /// What is left of a train that begins before `psn` and goes on past it.
    #[inline]
    pub(crate) fn rest_from(&self, psn: Psn) -> Option<Self> {
        let (Payload::Train(train), skipped @ 1..) = (&self.payload, psn.since(self.header.psn))
        else {
            return None;
        };
        let datagrams = train.datagrams.get(skipped as usize..);
        let datagrams = datagrams.filter(|rest| !rest.is_empty())?;
        Some(Self {
            header: Header { psn, ..self.header },
            span: self.span - skipped,
            payload: Payload::Train(Train {
                datagrams,
                ..*train
            }),
        })
    }

    /// Whether the payload is as long as a packet at `position` must be.
    #[inline]
    pub(crate) fn has_valid_length(&self, position: Position, mtu: Mtu) -> bool {
        let len = self.payload.size();
        if position.last {
            mtu.packets(len) == self.span && (len > 0 || position.first)
        } else {
            len == mtu.span(self.span)
        }
    }
}
