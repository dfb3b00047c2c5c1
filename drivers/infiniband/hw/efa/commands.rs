// SPDX-License-Identifier: GPL-2.0

//! The payloads of the admin commands and of their replies.

use kernel::prelude::*;
use zerocopy_derive::Immutable;

kernel::static_assert!(cfg!(target_endian = "little"));

macro_rules! opcodes {
    ($($name:ident = $value:literal),* $(,)?) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Opcode {
            $($name = $value),*
        }

        impl Opcode {
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name)),*
                }
            }
        }
    };
}

opcodes! {
    CreateQp = 1, ModifyQp = 2, QueryQp = 3, DestroyQp = 4,
    CreateAh = 5, DestroyAh = 6,
    RegisterMr = 7, DeregisterMr = 8,
    CreateCq = 9, DestroyCq = 10,
    GetFeature = 11, SetFeature = 12, GetCounters = 13,
    AllocPd = 14, FreePd = 15,
    AllocContext = 16, FreeContext = 17,
    CreateEq = 18, DestroyEq = 19,
}

impl Opcode {
    /// Whether memory that the adapter has used is freed after it.
    pub(crate) fn releases_memory(self) -> bool {
        use Opcode::*;
        matches!(self, DestroyQp | DeregisterMr | DestroyCq | DestroyEq)
    }
}

/// The flag of a command that points to a buffer.
pub(crate) const WITH_BUFFER: u8 = 1 << 1;
/// With that, the flag for a chain of lists of the buffer's pages.
pub(crate) const CHAINED: u8 = 1 << 2;

pub(crate) trait Command: IntoBytes + zerocopy::Immutable {
    const OPCODE: Opcode;
    type Reply: FromBytes;
}

/// Each command has the name of its opcode. What follows its last field is zero.
macro_rules! commands {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? } -> $reply:ty;)*) => {$(
        #[derive(Default, Immutable, IntoBytes)]
        #[repr(C, packed)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type),*
        }

        impl Command for $name {
            const OPCODE: Opcode = Opcode::$name;
            type Reply = $reply;
        }
    )*};
}

macro_rules! replies {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Default, FromBytes)]
        #[repr(C)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type),*
        }
    )*};
}

#[derive(Clone, Copy, Default, Immutable, IntoBytes)]
#[repr(C, packed)]
pub(crate) struct Buffer {
    pub(crate) len: u32,
    pub(crate) address: u64,
}

commands! {
    CreateQp {
        pd: u16, service: u8, flags: u8, send_ring: u64, recv_ring: u64,
        send_cq: u32, recv_cq: u32, ring_keys: [u32; 2],
        send_ring_size: u32, send_depth: u32, recv_ring_size: u32, recv_depth: u32,
        context: u16, service_level: u8,
    } -> QpCreated;
    ModifyQp {
        fields: u32, qp: u32, state: u32, old_state: u32, qkey: u32, psn: u32,
        notify_drained: u8, rnr_retry: u8,
    } -> ();
    QueryQp { qp: u32 } -> QpStatus;
    CreateAh { dest: [u8; 16], pd: u16 } -> u16;
    RegisterMr {
        pd: u16, reserved: u16, pages: [u8; 32], len: u64, page_shift: u8, rights: u8,
        unused: [u8; 6], iova: u64,
    } -> Registered;
    CreateCq {
        flags: u8, format: u8, depth: u16, eq: u16, reserved: u16, ring: u64, ring_key: u32,
        sub_cqs: u16, context: u16,
    } -> CqCreated;
    GetFeature { buffer: Buffer, reserved: u8, feature: u8 } -> [u8; 56];
    SetFeature { buffer: Buffer, reserved: u8, feature: u8, padding: u16, data: [u32; 2] } -> ();
    GetCounters { buffer: Buffer, group: u8 } -> [u64; 5];
    AllocPd {} -> u16;
    AllocContext {} -> u16;
    CreateEq { depth: u16, vector: u8, entry_words: u8, ring: u64, events: u32 } -> u16;
}

replies! {
    QpCreated {
        handle: u32, number: u16, _reserved: u16, send_sub_cq: u16, recv_sub_cq: u16,
        send_doorbell: u32, recv_doorbell: u32, send_ring: u32,
    }
    QpStatus { state: u32, qkey: u32, psn: u32, draining: u8, rnr_retry: u8 }
    Registered { local_key: u32, remote_key: u32, known_buses: u8, buses: [u8; 3] }
    CqCreated { number: u16, _depth: u16, doorbell: u32, flags: u32 }
    DeviceFeature {
        features: u64, page_sizes: u64, _firmware: u32, admin_api: u32, _version: u32,
        doorbell_bar: u16, _address_bits: [u8; 2], capabilities: u32, max_rdma_size: u32,
        guid: [u8; 8], gbps: u16,
    }
    QueueFeature {
        max_qp: u32, max_send_depth: u32, inline: u32, max_recv_depth: u32, max_cq: u32,
        max_cq_depth: u32, sub_cqs: u16, min_send_depth: u16, send_sge: u16, recv_sge: u16,
        max_mr: u32, max_mr_pages: u32, max_pd: u32, max_ah: u32, max_send_ring: u32,
        rdma_sge: u16, max_batch: u16,
    }
    NetworkFeature { address: [u8; 16], mtu: u32 }
    EventFeature { queues: u32, depth: u32 }
    Hints { _read_timeout: u16, _watchdog: u16, command_timeout_ms: u16 }
}
