// SPDX-License-Identifier: GPL-2.0

//! Requests and completions, and their layout in the rings of rdma-core's efa provider.

use soft_transport::{Access, Buffer, Data, Payload, Sge, SgeList};

use crate::{wire::field, Peer, MAX_RDMA, MAX_SEND};

/// The bytes for a request's list or inline data.
const DATA_SIZE: usize = 32;
const LOCAL_KEY_MASK: u32 = (1 << 24) - 1;

/// How a request ended, with the values of a completion's status byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It succeeded.
    Success = 0,
    /// The queue pair was in error.
    Flushed = 1,
    /// There was no memory for the state of a new peer.
    Internal = 2,
    /// It is malformed, or not allowed on this queue pair.
    BadOperation = 3,
    /// There is no such address handle.
    BadHandle = 4,
    /// A local key, range or right is wrong.
    BadLocalKey = 5,
    /// The message is too long for the service, or for this receive.
    BadLength = 6,
    /// The remote key, range or right is wrong.
    RemoteAccess = 7,
    /// The peer's receive was unusable.
    RemoteAbort = 8,
    /// No queue pair of that number, service and Q_Key is ready.
    RemoteQp = 9,
    /// The peer had no receive.
    NotReady = 10,
    /// The peer's receive was too short.
    RemoteLength = 11,
    /// The answer does not fit the request.
    BadResponse = 12,
    /// The peer has stopped answering.
    Unresponsive = 13,
    /// The peer has no address handle for us, which RDMA needs.
    UnknownPeer = 14,
    /// The peer has never answered.
    Unreachable = 15,
    /// The queue pairs disagree about unsolicited writes.
    Mismatch = 18,
    /// The peer cannot take it now. It is repeated without limit, so no completion has this.
    Busy = 127,
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// SEND.
    Send = 0,
    /// RDMA READ.
    Read = 1,
    /// RDMA WRITE.
    Write = 2,
}

/// A request from a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub(crate) id: u16,
    /// `None` if the request is malformed.
    pub(crate) operation: Option<Operation>,
    pub(crate) immediate: Option<u32>,
    pub(crate) handle: u16,
    pub(crate) qpn: u16,
    pub(crate) qkey: u32,
    pub(crate) remote: Sge,
    kind: Data,
    data: [u8; DATA_SIZE],
}

/// A length, a key and an address.
fn buffer_at(bytes: &[u8], at: usize) -> Sge {
    Sge {
        len: u32::from_le_bytes(field(bytes, at)),
        key: u32::from_le_bytes(field(bytes, at + 4)),
        addr: u64::from_le_bytes(field(bytes, at + 8)),
    }
}

impl Work {
    /// The size of an entry of the send queue.
    pub const SIZE: usize = 64;
    /// The entries in a SEND's list.
    pub const MAX_SGE: u16 = (DATA_SIZE / Sge::SIZE) as u16;
    /// The bytes of inline data.
    pub const MAX_INLINE: u16 = DATA_SIZE as u16;

    const HAS_IMMEDIATE: u8 = 1 << 4;
    const INLINE: u8 = 1 << 5;

    /// Whether the control bytes `ctrl1` to `ctrl3` ask for nothing that is not implemented: extended
    /// metadata, a WQE of several descriptors or without a CQE, completion actions, reserved bits.
    fn has_supported_flags(entry: &[u8; Self::SIZE]) -> bool {
        const META_EXTENSION: u8 = 1 << 6;
        const META_DESC: u8 = 1 << 7;
        const PHASE: u8 = 1 << 0;
        const FIRST_LAST_COMP_REQ: u8 = 0b111 << 2;
        const PROCESSING_HINTS: u8 = 0b11;

        entry[2] & (META_EXTENSION | META_DESC) == META_DESC
            && entry[3] & !PHASE == FIRST_LAST_COMP_REQ
            && entry[14] & !PROCESSING_HINTS == 0
    }

    /// Decodes an entry. `full_key` turns its 24-bit local keys into those of the host's memory.
    pub fn decode(entry: &[u8; Self::SIZE], full_key: impl Fn(u32) -> u32) -> Self {
        let (flags, count) = (entry[2], u16::from_le_bytes(field(entry, 6)));
        let (inline, immediate) = (flags & Self::INLINE != 0, flags & Self::HAS_IMMEDIATE != 0);
        let operation = match (flags & 0xf, inline) {
            _ if !Self::has_supported_flags(entry) => None,
            (0, true) if count <= Self::MAX_INLINE => Some(Operation::Send),
            (0, false) if count <= Self::MAX_SGE => Some(Operation::Send),
            (1, false) if count <= 1 && !immediate => Some(Operation::Read),
            (2, false) if count <= 1 => Some(Operation::Write),
            _ => None,
        };
        let mut work = Self {
            id: u16::from_le_bytes(field(entry, 0)),
            operation,
            immediate: immediate.then(|| u32::from_le_bytes(field(entry, 8))),
            handle: u16::from_le_bytes(field(entry, 12)),
            qpn: u16::from_le_bytes(field(entry, 4)),
            qkey: u32::from_le_bytes(field(entry, 16)),
            remote: Sge::default(),
            kind: Data::List(0),
            data: field(entry, 32),
        };
        let list_start = match operation {
            None => return work,
            Some(_) if inline => {
                return Self {
                    kind: Data::Inline(count),
                    ..work
                }
            }
            Some(Operation::Send) => 32,
            Some(_) => {
                work.remote = buffer_at(entry, 32);
                48
            }
        };
        work.kind = Data::List(count);
        for (index, to) in work
            .data
            .chunks_exact_mut(Sge::SIZE)
            .take(count.into())
            .enumerate()
        {
            let sge = buffer_at(entry, list_start + index * Sge::SIZE);
            let key = full_key(sge.key & LOCAL_KEY_MASK);
            to.copy_from_slice(&Sge { key, ..sge }.to_bytes());
        }
        work
    }

    fn bytes(&self) -> &[u8] {
        self.data.get(..self.kind.size()).unwrap_or(&[])
    }

    /// The local memory, which is none for inline data.
    pub(crate) fn buffer<'a, M>(&'a self, memory: &'a M) -> Buffer<'a, M> {
        let list = SgeList(match self.kind {
            Data::List(_) => self.bytes(),
            Data::Inline(_) => &[],
        });
        let access = match self.operation {
            Some(Operation::Read) => Access::LOCAL_WRITE,
            _ => Access::LOCAL_READ,
        };
        Buffer {
            memory,
            list,
            access,
        }
    }

    /// The length of the message, if its operation allows it.
    pub(crate) fn len(&self) -> Option<u32> {
        let len = match self.kind {
            Data::List(_) => u32::try_from(SgeList(self.bytes()).total()).ok()?,
            Data::Inline(len) => len.into(),
        };
        let valid = match self.operation? {
            Operation::Send => len <= MAX_SEND,
            _ => len <= MAX_RDMA && len == self.remote.len,
        };
        valid.then_some(len)
    }

    /// Part of the message. Inline data always fits one packet.
    pub(crate) fn payload<'a, M>(&'a self, memory: &'a M, offset: u32, len: u32) -> Payload<'a, M> {
        match self.kind {
            Data::Inline(_) => Payload::Bytes(self.bytes()),
            Data::List(_) => Payload::Registered {
                buffer: self.buffer(memory),
                offset,
                len,
            },
        }
    }
}

/// A request from a receive queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receive {
    pub(crate) id: u16,
    /// Whether its descriptors end where they should.
    pub(crate) whole: bool,
    list: [u8; DATA_SIZE],
}

impl Receive {
    /// The size of a descriptor, of which a request has one for each entry of its list.
    pub const DESCRIPTOR_SIZE: usize = 16;
    /// The entries in a list.
    pub const MAX_SGE: u16 = Work::MAX_SGE;

    const LAST: u32 = 1 << 31;

    /// Takes the descriptors of one request from `next`. For `full_key`, see [`Work::decode`].
    pub fn decode(
        mut next: impl FnMut() -> Option<[u8; Self::DESCRIPTOR_SIZE]>,
        full_key: impl Fn(u32) -> u32,
    ) -> Option<Self> {
        let mut first = Some(next()?);
        let mut receive = Self {
            id: u16::from_le_bytes(field(&first?, 8)),
            ..Self::default()
        };
        for to in receive.list.chunks_exact_mut(Sge::SIZE) {
            let Some(descriptor) = first.take().or_else(&mut next) else {
                break;
            };
            let control = u32::from_le_bytes(field(&descriptor, 12));
            let sge = Sge {
                addr: u64::from_le_bytes(field(&descriptor, 0)),
                len: u16::from_le_bytes(field(&descriptor, 10)).into(),
                key: full_key(control & LOCAL_KEY_MASK),
            };
            to.copy_from_slice(&sge.to_bytes());
            if control & Self::LAST != 0 {
                receive.whole = true;
                break;
            }
        }
        Some(receive)
    }

    pub(crate) fn buffer<'a, M>(&'a self, memory: &'a M) -> Buffer<'a, M> {
        Buffer {
            memory,
            list: SgeList(&self.list),
            access: Access::LOCAL_WRITE,
        }
    }
}

/// What a receive completion says about its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    /// The length; for UD, with the 40 bytes that are left free before it.
    pub len: u32,
    /// The sender.
    pub from: Peer,
    /// The handle for the sender's address, if the protection domain has one.
    pub handle: Option<u16>,
    /// The immediate.
    pub immediate: Option<u32>,
    /// Whether it took no receive.
    pub unsolicited: bool,
}

/// The end of a request, or the arrival of an unsolicited write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The provider's identifier.
    pub id: u16,
    /// The number of its queue pair.
    pub qpn: u16,
    /// How it ended.
    pub status: Status,
    /// What was sent or received.
    pub operation: Operation,
    /// Whether it is of the receive queue.
    pub is_receive: bool,
    /// The message, for a receive that succeeded.
    pub received: Option<Received>,
}

impl Completion {
    /// The size of a full entry of a completion queue. A short one is the first half.
    pub const SIZE: usize = 32;

    const NO_HANDLE: u16 = 0xffff;

    /// The entry. Its first four bytes have the phase, and must be published last.
    pub fn encode(&self, phase: bool, with_source: bool) -> [u8; Self::SIZE] {
        let mut entry = [0; Self::SIZE];
        let queue = if self.is_receive { 2 } else { 1 };
        entry[..2].copy_from_slice(&self.id.to_le_bytes());
        entry[2] = self.status as u8;
        entry[3] = u8::from(phase) | (queue << 1) | ((self.operation as u8) << 4);
        entry[4..6].copy_from_slice(&self.qpn.to_le_bytes());
        let Some(message) = self.received else {
            return entry;
        };
        let len = message.len.to_le_bytes();
        entry[3] |=
            (u8::from(message.immediate.is_some()) << 3) | (u8::from(message.unsolicited) << 7);
        entry[6..8].copy_from_slice(&len[..2]);
        entry[8..10].copy_from_slice(&message.handle.unwrap_or(Self::NO_HANDLE).to_le_bytes());
        entry[10..12].copy_from_slice(&message.from.qpn.to_le_bytes());
        entry[12..16].copy_from_slice(&message.immediate.unwrap_or(0).to_le_bytes());
        if self.operation == Operation::Write {
            entry[16..18].copy_from_slice(&len[2..]);
        } else if with_source && message.handle.is_none() {
            entry[16..].copy_from_slice(&message.from.address);
        }
        entry
    }
}
