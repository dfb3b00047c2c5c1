// SPDX-License-Identifier: GPL-2.0

//! Work requests and completions, free of any driver's format.

use crate::{Access, Atomic, Sge, SgeList, Suffix};

/// The longest message.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// An address in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address, as the peer's region numbers them.
    pub addr: u64,
    /// The remote key.
    pub key: u32,
}

impl Remote {
    #[inline]
    pub(crate) fn range(self, len: u32) -> Sge {
        Sge {
            addr: self.addr,
            len,
            key: self.key,
        }
    }
}

impl From<Sge> for Remote {
    #[inline]
    fn from(Sge { addr, key, .. }: Sge) -> Self {
        Self { addr, key }
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    /// The number of an address handle.
    pub address_handle: u32,
    /// The queue pair there.
    pub qpn: u32,
    /// Its Q_Key. With the top bit set, the sender's own is used.
    pub qkey: u32,
}

/// A change to a memory key, made in order with the requests around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyChange {
    /// Makes a fast-registered region or a type 2 window invalid.
    Invalidate(u32),
    /// Makes a region valid, with the pages that were mapped to it.
    Register {
        /// The new key, whose upper 24 bits name the region.
        key: u32,
        /// The first address.
        addr: u64,
        /// The length in bytes.
        len: u64,
        /// The rights.
        access: Access,
    },
    /// Binds a window to part of a region.
    Bind {
        /// The window's present key.
        window: u32,
        /// Its new key.
        key: u32,
        /// The region's local key.
        region: u32,
        /// The first address, in the region.
        addr: u64,
        /// The length in bytes.
        len: u64,
        /// The rights.
        access: Access,
    },
}

/// What a send request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// SEND. Only datagrams use the destination.
    Send(Suffix, Destination),
    /// RDMA WRITE, with or without an immediate.
    Write(Remote, Option<u32>),
    /// RDMA READ.
    Read(Remote),
    /// An atomic operation.
    Atomic(Remote, Atomic),
    /// FLUSH.
    Flush {
        /// The range, in the peer's memory.
        range: Sge,
        /// The placement type: 1 for global visibility, 2 for persistence.
        placement: u8,
        /// The selectivity level: 0 for the range, 1 for its region.
        level: u8,
    },
    /// A local change to a key.
    Key(KeyChange),
    /// A request that could not be decoded, and completes with this status.
    Invalid(Status),
}

impl Operation {
    /// Whether the responder answers with more than an ACK.
    #[inline]
    pub(crate) fn is_answered(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..) | Self::Flush { .. })
    }
}

/// What was copied out with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// This many [`Sge`]s.
    List(u16),
    /// This many bytes of the message itself.
    Inline(u16),
}

impl Data {
    /// The bytes that it occupies.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::List(entries) => usize::from(entries) * Sge::SIZE,
            Self::Inline(len) => len.into(),
        }
    }
}

/// A request from a send queue.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest {
    /// The caller's identifier.
    pub id: u64,
    /// What to do.
    pub operation: Operation,
    /// The local side of it.
    pub data: Data,
    /// Whether success makes a completion.
    pub signalled: bool,
    /// Whether the receiver gets a solicited event.
    pub solicited: bool,
    /// Whether earlier reads and atomics must finish first.
    pub fence: bool,
}

impl SendRequest {
    /// A request that fails with `status` when its turn comes.
    #[inline]
    pub const fn invalid(id: u64, status: Status) -> Self {
        Self {
            id,
            operation: Operation::Invalid(status),
            data: Data::List(0),
            signalled: true,
            solicited: false,
            fence: false,
        }
    }
}

/// A request from a receive queue.
#[derive(Clone, Copy, Debug)]
pub struct RecvRequest {
    /// The caller's identifier.
    pub id: u64,
    /// The number of [`Sge`]s, or `None` if the request could not be decoded.
    pub entries: Option<u16>,
}

impl RecvRequest {
    #[inline]
    pub(crate) fn list<'a>(&self, storage: &'a [u8]) -> Option<SgeList<'a>> {
        storage.get(..Data::List(self.entries?).size()).map(SgeList)
    }
}

/// How a request ended, with the values of `enum ibv_wc_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It succeeded.
    Success = 0,
    /// The message is too long for the buffer or the service.
    LocalLength = 1,
    /// The request is malformed, or not allowed on this queue pair.
    LocalOperation = 2,
    /// A local key, range or right is wrong.
    LocalProtection = 4,
    /// The queue pair was in error.
    Flushed = 5,
    /// A key could not be registered, bound or invalidated.
    Bind = 6,
    /// The response does not fit the request.
    BadResponse = 7,
    /// The responder found the request invalid.
    RemoteInvalid = 9,
    /// The remote key, range or right is wrong.
    RemoteAccess = 10,
    /// The responder failed.
    RemoteOperation = 11,
    /// The responder never answered.
    RetryExceeded = 12,
    /// The responder never had a receive.
    RnrRetryExceeded = 13,
}

/// The kind of request that completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completed {
    /// A SEND, or a request that could not be decoded.
    Send,
    /// An RDMA WRITE.
    Write,
    /// An RDMA READ.
    Read,
    /// A compare-and-swap.
    CompareSwap,
    /// A fetch-and-add.
    FetchAdd,
    /// An atomic write.
    AtomicWrite,
    /// A FLUSH.
    Flush,
    /// A local invalidation.
    Invalidate,
    /// A fast registration.
    Register,
    /// A window bind.
    Bind,
    /// A receive that took a SEND.
    Receive,
    /// A receive that took the immediate of an RDMA WRITE.
    ReceiveWrite,
}

impl From<&Operation> for Completed {
    #[inline]
    fn from(operation: &Operation) -> Self {
        match operation {
            Operation::Send(..) | Operation::Invalid(_) => Self::Send,
            Operation::Write(..) => Self::Write,
            Operation::Read(_) => Self::Read,
            Operation::Atomic(_, Atomic::CompareSwap { .. }) => Self::CompareSwap,
            Operation::Atomic(_, Atomic::FetchAdd(_)) => Self::FetchAdd,
            Operation::Atomic(_, Atomic::Write(_)) => Self::AtomicWrite,
            Operation::Flush { .. } => Self::Flush,
            Operation::Key(KeyChange::Invalidate(_)) => Self::Invalidate,
            Operation::Key(KeyChange::Register { .. }) => Self::Register,
            Operation::Key(KeyChange::Bind { .. }) => Self::Bind,
        }
    }
}

/// The end of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The caller's identifier.
    pub id: u64,
    /// How it ended.
    pub status: Status,
    /// What it was.
    pub kind: Completed,
    /// The length of the message; for a received datagram, with its GRH area.
    pub len: u32,
    /// The immediate or the invalidated key that a receive took.
    pub suffix: Suffix,
    /// The sender of a received datagram.
    pub source_qpn: Option<u32>,
    /// Whether the sender asked for a solicited event.
    pub solicited: bool,
}

impl Completion {
    /// A completion that says nothing but how the request ended.
    #[inline]
    pub const fn bare(id: u64, kind: Completed, status: Status) -> Self {
        Self {
            id,
            status,
            kind,
            len: 0,
            suffix: Suffix::None,
            source_qpn: None,
            solicited: false,
        }
    }
}
