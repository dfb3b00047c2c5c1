// SPDX-License-Identifier: GPL-2.0

//! The formats of the rxe provider: `include/uapi/rdma/rdma_user_rxe.h`.

use kernel::prelude::*;
use rdma::{ib::wr::*, uapi};
use soft_transport::{
    Access, Atomic, Data, Destination, KeyChange, Operation, Remote, SendRequest, Sge, Status,
    Suffix,
};
use verbs::ring::ReceiveFormat;
use zerocopy_derive::Immutable;

const SUPPORTED_SEND_FLAGS: u32 = SEND_FENCE | SEND_SIGNALLED | SEND_SOLICITED | SEND_INLINE;

/// The access flags of a bind: those of an MR, but for persistence, and the optional range.
/// Programs pass an MR's flags, of which the local ones have no meaning for an MW.
const SUPPORTED_MW_ACCESS: u32 = (Access::FLUSH_PERSISTENT.0 - 1) | (0x3ff << 20);

/// Where a ring is mapped: `struct mminfo`.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct MmapInfo {
    pub(crate) offset: u64,
    pub(crate) size: u32,
    pub(crate) pad: u32,
}

/// The lengths in front of a request's list or inline data: `struct rxe_dma_info`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Lengths {
    bytes: u32,
    _progress: [u32; 2],
    entries: u32,
    _unused: [u32; 2],
}

/// `struct rxe_recv_wqe`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct RecvWqe {
    id: u64,
    _unused: u64,
    lengths: Lengths,
}

impl ReceiveFormat for RecvWqe {
    #[inline]
    fn decode(&self) -> (u64, u32) {
        (self.id, self.lengths.entries)
    }
}

/// `struct rxe_send_wqe`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct SendWqe {
    id: u64,
    _reserved: u32,
    opcode: u32,
    flags: u32,
    /// An immediate, or a key to invalidate.
    extra: u32,
    /// The front of a union that the opcode selects from.
    operands: [u8; 32],
    /// The rest of it, and where `rdma_rxe` keeps its progress.
    _unused: [u64; 16],
    lengths: Lengths,
}

static_assert!(size_of::<SendWqe>() == size_of::<uapi::rxe_send_wqe>());
static_assert!(size_of::<RecvWqe>() == size_of::<uapi::rxe_recv_wqe>());

impl SendWqe {
    #[inline]
    fn operand<T: FromBytes>(&self, offset: usize) -> T {
        let operand = self.operands.get(offset..).map(T::read_from_prefix);
        operand
            .and_then(Result::ok)
            .map_or_else(T::new_zeroed, |(value, _)| value)
    }

    #[inline]
    fn remote(&self, key_offset: usize) -> Remote {
        Remote {
            addr: self.operand(0),
            key: self.operand(key_offset),
        }
    }

    /// `word` is the first eight bytes of the request's data.
    #[inline]
    fn operation(&self, word: impl FnOnce() -> u64) -> Option<Operation> {
        let to = Destination {
            qpn: self.operand(0),
            qkey: self.operand(4),
            address_handle: self.operand(12),
        };
        Some(match self.opcode {
            IB_WR_SEND => Operation::Send(Suffix::None, to),
            IB_WR_SEND_WITH_IMM => Operation::Send(Suffix::Immediate(self.extra), to),
            IB_WR_SEND_WITH_INV => Operation::Send(Suffix::Invalidate(self.extra), to),
            IB_WR_RDMA_WRITE => Operation::Write(self.remote(8), None),
            IB_WR_RDMA_WRITE_WITH_IMM => Operation::Write(self.remote(8), Some(self.extra)),
            IB_WR_RDMA_READ => Operation::Read(self.remote(8)),
            IB_WR_ATOMIC_CMP_AND_SWP => {
                let (compare, swap) = (self.operand(8), self.operand(16));
                Operation::Atomic(self.remote(24), Atomic::CompareSwap { compare, swap })
            }
            IB_WR_ATOMIC_FETCH_AND_ADD => {
                Operation::Atomic(self.remote(24), Atomic::FetchAdd(self.operand(8)))
            }
            IB_WR_ATOMIC_WRITE => Operation::Atomic(self.remote(8), Atomic::Write(word())),
            IB_WR_FLUSH => Operation::Flush {
                // The provider leaves the operand for the length empty.
                range: Sge {
                    addr: self.operand(0),
                    len: self.lengths.bytes,
                    key: self.operand(12),
                },
                // Other values would be truncated to valid ones in the FETH.
                placement: Some(self.operand(16)).filter(|types| matches!(types, 1..=3))?,
                level: Some(self.operand(17)).filter(|level| matches!(level, 0..=1))?,
            },
            IB_WR_LOCAL_INV => Operation::Key(KeyChange::Invalidate(self.extra)),
            IB_WR_BIND_MW => Operation::Key(KeyChange::Bind {
                addr: self.operand(0),
                len: self.operand(8),
                region: self.operand(16),
                window: self.operand(20),
                key: self.operand(24),
                access: Some(Access(self.operand(28)))
                    .filter(|access| Access(SUPPORTED_MW_ACCESS).contains(*access))?,
            }),
            _ => return None,
        })
    }

    /// Decodes the request, which may have `max_sge` entries or `max_inline` bytes of data.
    #[inline]
    pub(crate) fn decode(
        &self,
        max_sge: u32,
        max_inline: u32,
        word: impl FnOnce() -> u64,
    ) -> SendRequest {
        let (Some(operation), 0) = (self.operation(word), self.flags & !SUPPORTED_SEND_FLAGS)
        else {
            return SendRequest::invalid(self.id, Status::LocalOperation);
        };
        let Lengths { bytes, entries, .. } = self.lengths;
        // The `ibv_wr_set_inline_*` calls do not set the flag.
        let inline = self.flags & SEND_INLINE != 0 || (entries == 0 && bytes > 0);
        let data = match operation {
            Operation::Send(..) | Operation::Write(..) if inline => {
                (bytes <= max_inline).then_some(Data::Inline(bytes as u16))
            }
            Operation::Flush { .. }
            | Operation::Key(_)
            | Operation::Atomic(_, Atomic::Write(_)) => Some(Data::List(0)),
            // The provider has stored the buffer's contents where the SG list belongs.
            _ if inline && bytes > 0 => None,
            // The total in `bytes` is wrong after `ibv_wr_set_sge_list`, and is not needed.
            _ => (entries <= max_sge).then_some(Data::List(entries as u16)),
        };
        data.map_or(
            SendRequest::invalid(self.id, Status::LocalOperation),
            |data| SendRequest {
                id: self.id,
                operation,
                data,
                signalled: self.flags & SEND_SIGNALLED != 0,
                solicited: self.flags & SEND_SOLICITED != 0,
                fence: self.flags & SEND_FENCE != 0,
            },
        )
    }
}
