// SPDX-License-Identifier: GPL-2.0

//! The wire format: what the words of each private packet mean.

use soft_transport::{
    extension::{Content, Port, Private, Role},
    Psn, Refusal, Sge,
};

/// "TID", and the version of this format.
const MAGIC_AND_VERSION: u32 = u32::from_be_bytes(*b"TID\x01");

const WRITE_REQUEST: u8 = 0;
const READ_REQUEST: u8 = 1;

const OFFER: u8 = 0;
const GRANT: u8 = 1;
const DATA: u8 = 2;
const RESYNC: u8 = 3;
const PROBE: u8 = 4;
const ACK: u8 = 5;

fn join(high: u32, low: u32) -> u64 {
    (u64::from(high) << 32) | u64::from(low)
}

/// Whether `a` comes after `b`, for numbers that wrap.
pub(super) fn is_after(a: u32, b: u32) -> bool {
    a.wrapping_sub(b) as i32 > 0
}

/// A TID WRITE or a TID READ.
pub(super) struct Request {
    pub(super) generation: u32,
    pub(super) write: bool,
    pub(super) packet_size: u32,
    pub(super) range: Sge,
}

impl Request {
    pub(super) fn encode(&self) -> Private {
        let Sge { addr, len, key } = self.range;
        Private {
            role: Role::Request,
            kind: if self.write {
                WRITE_REQUEST
            } else {
                READ_REQUEST
            },
            words: [
                self.generation,
                self.packet_size,
                (addr >> 32) as u32,
                addr as u32,
                key,
                len,
            ],
        }
    }

    pub(super) fn decode(private: &Private) -> Option<Self> {
        let [generation, packet_size, high, low, key, len] = private.words;
        let addr = join(high, low);
        matches!(private.kind, WRITE_REQUEST | READ_REQUEST).then_some(Self {
            generation,
            write: private.kind == WRITE_REQUEST,
            packet_size,
            range: Sge { addr, len, key },
        })
    }
}

/// Leave to send some packets of one segment.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    /// The sequence number of the request.
    pub(super) transfer: Psn,
    /// Grants are numbered, and served in that order.
    pub(super) serial: u32,
    pub(super) segment: u32,
    /// A bit for each packet.
    pub(super) packets: u64,
}

/// A packet of a transfer.
#[derive(Clone, Copy)]
pub(super) struct Data {
    pub(super) serial: u32,
    /// Its number in the transfer, which gives its offset.
    pub(super) index: u32,
    pub(super) ends_grant: bool,
}

/// A packet outside the sequence. `placed` counts all packets that a receiver has placed.
#[derive(Clone, Copy)]
pub(super) enum Message {
    /// An offer of TID, or its acceptance, padded to the size of a data packet.
    Offer,
    Grant {
        grant: Grant,
        placed: u32,
    },
    Data(Data),
    /// The sender has served every grant that it got, up to this one.
    Resync {
        serial: u32,
    },
    /// A reader asks for a RESYNC.
    Probe,
    /// How far TID WRITEs have got. `not_ready` is an RNR NAK that uses up no retry.
    Ack {
        placed: u32,
        completed: u32,
        not_ready: bool,
    },
}

impl Message {
    /// The generation of the connection, and the message.
    #[inline]
    pub(super) fn decode(psn: Psn, private: &Private) -> Option<(u32, Self)> {
        let [generation, a, b, c, d, e] = private.words;
        let message = match private.kind {
            OFFER if a == MAGIC_AND_VERSION => Self::Offer,
            GRANT => Self::Grant {
                grant: Grant {
                    transfer: psn,
                    serial: a,
                    segment: b,
                    packets: join(d, e),
                },
                placed: c,
            },
            DATA => Self::Data(Data {
                serial: a,
                index: b,
                ends_grant: c & 1 != 0,
            }),
            RESYNC => Self::Resync { serial: a },
            PROBE => Self::Probe,
            ACK => Self::Ack {
                placed: a,
                completed: b,
                not_ready: c & 1 != 0,
            },
            _ => return None,
        };
        Some((generation, message))
    }
}

/// The way to the other half.
pub(super) struct Peer<'a> {
    pub(super) port: &'a mut dyn Port,
    pub(super) role: Role,
    pub(super) generation: u32,
}

impl Peer<'_> {
    pub(super) fn tell(&mut self, psn: Psn, message: Message) -> Result<(), Refusal> {
        self.send(psn, message, Content::Padding(0))
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        psn: Psn,
        message: Message,
        content: Content,
    ) -> Result<(), Refusal> {
        let (kind, [a, b, c], long) = match message {
            Message::Offer => (OFFER, [MAGIC_AND_VERSION, 0, 0], 0),
            Message::Grant { grant, placed } => {
                (GRANT, [grant.serial, grant.segment, placed], grant.packets)
            }
            Message::Data(data) => (DATA, [data.serial, data.index, data.ends_grant.into()], 0),
            Message::Resync { serial } => (RESYNC, [serial, 0, 0], 0),
            Message::Probe => (PROBE, [0; 3], 0),
            Message::Ack {
                placed,
                completed,
                not_ready,
            } => (ACK, [placed, completed, not_ready.into()], 0),
        };
        let (role, words) = (
            self.role,
            [self.generation, a, b, c, (long >> 32) as u32, long as u32],
        );
        self.port.send(psn, Private { role, kind, words }, content)
    }
}
