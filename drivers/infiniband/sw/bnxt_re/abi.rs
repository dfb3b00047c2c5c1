// SPDX-License-Identifier: GPL-2.0

//! The provider's commands: `include/uapi/rdma/bnxt_re-abi.h`.

use kernel::prelude::*;
use zerocopy_derive::Immutable;

/// Broadcom.
pub(crate) const VENDOR: u32 = 0x14e4;

/// The BCM57508, for which the provider needs no workaround and no table of messages.
pub(crate) const CHIP: u32 = 0x1750;

/// The slots that the provider leaves empty in a send queue, and in any other.
pub(crate) const SPARE_SENDS: u32 = 129;
pub(crate) const SPARE: u32 = 1;

/// Where the number of a new address handle goes, in the page at offset 0.
pub(crate) const ADDRESS_HANDLE_OFFSET: usize = 0x10;

pub(crate) const HAS_CHIP: u64 = 0x1;
pub(crate) const HAS_MODE: u64 = 0x2;

/// `struct bnxt_re_uctx_resp`. Mode 0 is work requests of a fixed size.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct ContextReply {
    pub(crate) device_and_max_qp: [u32; 2],
    pub(crate) page_size: u32,
    pub(crate) cqe_size: u32,
    pub(crate) max_cqe: u32,
    pub(crate) reserved: u32,
    pub(crate) flags: u64,
    pub(crate) chip: [u32; 2],
    pub(crate) mode: [u32; 2],
}

/// `struct bnxt_re_pd_resp`.
#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct PdReply {
    pub(crate) unused_numbers: [u32; 2],
    pub(crate) doorbell_offset: u64,
}

/// `struct bnxt_re_cq_req`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct CqRequest {
    pub(crate) ring: u64,
    _handle: u64,
    pub(crate) flags: u64,
}

/// The front of `struct bnxt_re_cq_resp`.
#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct CqReply {
    pub(crate) id: u32,
    pub(crate) tail: u32,
    pub(crate) phase: u32,
}

/// `struct bnxt_re_qp_req`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct QpRequest {
    pub(crate) send_ring: u64,
    pub(crate) recv_ring: u64,
    pub(crate) handle: u64,
    /// For work requests of varying size. Providers before version 64 leave it uninitialised.
    _unused: [u64; 2],
}

/// `struct bnxt_re_srq_req`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct SrqRequest {
    pub(crate) ring: u64,
    _handle: u64,
}
