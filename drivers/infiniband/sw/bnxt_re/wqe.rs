// SPDX-License-Identifier: GPL-2.0

//! The format of work requests, which is little-endian throughout.

use kernel::prelude::*;
use soft_transport::{
    Atomic, Data, Destination, Operation, RecvRequest, Remote, SendRequest, Sge, Status, Suffix,
};

pub(crate) const MAX_SGE: usize = 6;
pub(crate) const MAX_INLINE: usize = MAX_SGE * Sge::SIZE;

const SEND: u8 = 0x0;
const SEND_IMMEDIATE: u8 = 0x1;
const WRITE: u8 = 0x4;
const WRITE_IMMEDIATE: u8 = 0x5;
const READ: u8 = 0x6;
const COMPARE_SWAP: u8 = 0x8;
const FETCH_ADD: u8 = 0xb;
const RECEIVE: u8 = 0x80;

const SIGNALLED: u8 = 0x01;
/// The read fence, and the unconditional one that the provider sets for `IBV_SEND_FENCE`.
const FENCE: u8 = 0x02 | 0x04;
const SOLICITED: u8 = 0x08;
const INLINE: u8 = 0x10;
const SUPPORTED_SEND_FLAGS: u8 = SIGNALLED | FENCE | SOLICITED | INLINE;

/// The 16-byte units in front of the list.
const HEADER_UNITS: u8 = 2;

#[derive(FromBytes, IntoBytes, zerocopy_derive::Immutable)]
#[repr(C)]
struct Entry {
    addr: u64,
    key: u32,
    len: u32,
}

/// A send or a receive.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct Wqe {
    opcode: u8,
    flags: u8,
    /// Its size, in 16 bytes.
    units: u8,
    _reserved: u8,
    /// An immediate, or the key of an atomic.
    extra: u32,
    /// The length and above it the Q_Key; or the address of an atomic; or the tag of a receive.
    first: u64,
    /// A queue pair and above it an address handle; or an address and a key; or an atomic's values.
    operands: [u64; 2],
    /// Or the inline data.
    list: [Entry; MAX_SGE],
}

static_assert!(size_of::<Wqe>() == 128);

#[inline]
fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

impl Wqe {
    /// Where a receive has its tag.
    pub(crate) const TAG_OFFSET: usize = core::mem::offset_of!(Self, first);

    #[inline]
    fn operation(&self) -> Option<Operation> {
        let (extra, first) = (u32::from_le(self.extra), u64::from_le(self.first));
        let [second, third] = self.operands.map(u64::from_le);
        let (qpn, address_handle) = halves(second);
        let to = Destination {
            address_handle,
            qpn,
            qkey: halves(first).1,
        };
        let range = Remote {
            addr: second,
            key: third as u32,
        };
        let word = Remote {
            addr: first,
            key: extra,
        };
        let (compare, swap) = (third, second);
        Some(match self.opcode {
            SEND => Operation::Send(Suffix::None, to),
            SEND_IMMEDIATE => Operation::Send(Suffix::Immediate(extra.to_be()), to),
            WRITE => Operation::Write(range, None),
            WRITE_IMMEDIATE => Operation::Write(range, Some(extra.to_be())),
            READ => Operation::Read(range),
            COMPARE_SWAP => Operation::Atomic(word, Atomic::CompareSwap { compare, swap }),
            FETCH_ADD => Operation::Atomic(word, Atomic::FetchAdd(second)),
            _ => return None,
        })
    }

    /// Copies the list to `room` in the core's layout, and returns its length.
    #[inline]
    fn copy_list(&self, room: &mut [u8]) -> Option<u16> {
        let count = self.units.checked_sub(HEADER_UNITS)?;
        let list = self.list.get(..count.into())?;
        let room = room.get_mut(..list.len() * Sge::SIZE)?;
        for (entry, room) in list.iter().zip(room.chunks_exact_mut(Sge::SIZE)) {
            let sge = Sge {
                addr: u64::from_le(entry.addr),
                len: u32::from_le(entry.len),
                key: u32::from_le(entry.key),
            };
            room.copy_from_slice(&sge.to_bytes());
        }
        Some(count.into())
    }

    #[inline]
    fn copy_data(&self, operation: &Operation, room: &mut [u8]) -> Option<Data> {
        match (self.flags & INLINE != 0, operation) {
            (false, _) => self.copy_list(room).map(Data::List),
            (true, Operation::Send(..) | Operation::Write(..)) => {
                let len = halves(u64::from_le(self.first)).0 as usize;
                let bytes = self.list.as_bytes().get(..len)?;
                room.get_mut(..len)?.copy_from_slice(bytes);
                Some(Data::Inline(len as u16))
            }
            (true, _) => None,
        }
    }

    /// Decodes a send, and copies its list or inline data to `room`.
    #[inline]
    pub(crate) fn send(&self, id: u64, room: &mut [u8]) -> SendRequest {
        let supported = self.flags & !SUPPORTED_SEND_FLAGS == 0;
        let request = self
            .operation()
            .filter(|_| supported)
            .and_then(|operation| {
                Some(SendRequest {
                    id,
                    operation,
                    data: self.copy_data(&operation, room)?,
                    signalled: self.flags & SIGNALLED != 0,
                    solicited: self.flags & SOLICITED != 0,
                    fence: self.flags & FENCE != 0,
                })
            });
        request.unwrap_or(SendRequest::invalid(id, Status::LocalOperation))
    }

    /// Decodes a receive, and copies its list to `room`. `id` makes its identifier from its tag.
    #[inline]
    pub(crate) fn receive(&self, id: impl FnOnce(u32) -> u64, room: &mut [u8]) -> RecvRequest {
        RecvRequest {
            id: id(halves(u64::from_le(self.first)).0),
            entries: self
                .copy_list(room)
                .filter(|_| (self.opcode, self.flags) == (RECEIVE, 0)),
        }
    }
}
