// SPDX-License-Identifier: GPL-2.0

//! The provider's part of each command and reply: the layouts of `<rdma/efa-abi.h>`.

use kernel::prelude::*;
use zerocopy_derive::Immutable;

pub(crate) const ABI_VERSION: u32 = 1;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct Open {
    pub(crate) understood: u32,
    pub(crate) reserved: u32,
}

impl Open {
    pub(crate) const MAX_BATCH: u32 = 1 << 0;
    pub(crate) const MIN_SEND_DEPTH: u32 = 1 << 1;
}

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct Opened {
    pub(crate) extensions: u32,
    pub(crate) replies: u32,
    pub(crate) sub_cqs: u16,
    pub(crate) inline: u16,
    pub(crate) max_send_ring: u32,
    pub(crate) max_batch: u16,
    pub(crate) min_send_depth: u16,
    pub(crate) wide_inline: u16,
    pub(crate) reserved: u16,
}

impl Opened {
    /// Querying the device and making an address handle both have a reply.
    pub(crate) const REPLIES: u32 = 0b11;
}

#[derive(Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct DeviceLimits {
    pub(crate) extensions: u32,
    pub(crate) send_depth: u32,
    pub(crate) recv_depth: u32,
    pub(crate) send_sge: u16,
    pub(crate) recv_sge: u16,
    pub(crate) max_rdma_size: u32,
    pub(crate) capabilities: u32,
}

/// The reply for a protection domain, and for an address handle.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct Numbered {
    extensions: u32,
    number: u16,
    reserved: u16,
}

impl Numbered {
    pub(crate) fn new(number: u16) -> Self {
        Self {
            number,
            ..Self::default()
        }
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct CreateCq {
    pub(crate) extensions: u32,
    pub(crate) entry_size: u32,
    pub(crate) sub_cqs: u16,
    pub(crate) flags: u8,
    pub(crate) reserved: [u8; 5],
}

impl CreateCq {
    pub(crate) const WITH_CHANNEL: u8 = 1 << 0;
    pub(crate) const WITH_SOURCE: u8 = 1 << 1;
}

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct CqCreated {
    pub(crate) has_doorbell: u32,
    pub(crate) reserved: u32,
    pub(crate) ring_key: u64,
    pub(crate) ring_size: u64,
    pub(crate) number: u16,
    pub(crate) padding: u16,
    pub(crate) doorbell_offset: u32,
    pub(crate) doorbell_key: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct CreateQp {
    pub(crate) extensions: u32,
    pub(crate) recv_ring_size: u32,
    pub(crate) send_ring_size: u32,
    pub(crate) own_type: u32,
    pub(crate) flags: u16,
    pub(crate) service_level: u8,
    pub(crate) reserved: [u8; 5],
}

impl CreateQp {
    pub(crate) const SRD: u32 = 0;
    pub(crate) const UNSOLICITED: u16 = 1 << 0;
}

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct QpCreated {
    pub(crate) extensions: u32,
    pub(crate) recv_doorbell_offset: u32,
    pub(crate) send_doorbell_offset: u32,
    pub(crate) send_ring_offset: u32,
    pub(crate) recv_ring_key: u64,
    pub(crate) recv_ring_size: u64,
    pub(crate) recv_doorbell_key: u64,
    pub(crate) send_doorbell_key: u64,
    pub(crate) send_ring_key: u64,
    pub(crate) send_sub_cq: u16,
    pub(crate) recv_sub_cq: u16,
    pub(crate) reserved: u32,
}
