// SPDX-License-Identifier: GPL-2.0

//! The attributes of a queue pair that its state machines obey.

use crate::Access;

/// A transport service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
}

/// The most payload in one packet: a power of two from 256 to 4096 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu(u8);

impl Mtu {
    /// 256 bytes.
    pub const MIN: Self = Self(1);
    /// 4096 bytes.
    pub const MAX: Self = Self(5);

    /// Decodes the specification's encoding, 1 to 5.
    #[inline]
    pub fn from_code(code: u32) -> Option<Self> {
        (1..=5).contains(&code).then_some(Self(code as u8))
    }

    /// The largest MTU of at most `bytes`, or the smallest there is.
    pub fn at_most(bytes: u32) -> Self {
        Self((bytes.clamp(256, 4096).ilog2() - 7) as u8)
    }

    /// The specification's encoding.
    #[inline]
    pub fn code(self) -> u32 {
        self.0.into()
    }

    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> u32 {
        128 << self.0
    }

    /// The packets in a message of `len` bytes. An empty message takes one.
    #[inline]
    pub(crate) fn packets(self, len: u32) -> u32 {
        (len.saturating_sub(1) >> (7 + self.0)) + 1
    }

    /// The bytes in `packets` full packets.
    #[inline]
    pub(crate) fn span(self, packets: u32) -> u32 {
        packets.saturating_mul(self.bytes())
    }
}

/// The attributes, with the meanings and encodings that `ibv_modify_qp` gives them.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The transport service.
    pub service: Service,
    /// This queue pair's number.
    pub qpn: u32,
    /// The number of the connected queue pair.
    pub dest_qpn: u32,
    /// The path MTU, or for datagrams the port's.
    pub mtu: Mtu,
    /// The key that datagrams must carry.
    pub qkey: u32,
    /// The remote operations that the responder accepts.
    pub access: Access,
    /// Whether every request makes a completion.
    pub signal_all: bool,
    /// The ACK timeout, 4.096 us times two to this power; 0 is forever.
    pub timeout: u8,
    /// Timeouts in a row that are retried.
    pub retry_count: u8,
    /// RNR NAKs in a row that are retried; 7 is forever.
    pub rnr_retry: u8,
    /// The delay that our RNR NAKs ask for.
    pub min_rnr_timer: u8,
    /// Reads and atomics that the requester may have outstanding.
    pub max_rd_atomic: u8,
    /// Entries of the ack queue that only the extension can use.
    pub extra_rd_atomic: u8,
    /// The most payload in a private packet. With none, the extension is neither announced nor used.
    pub private_mtu: u32,
}

impl Config {
    /// The attributes of a new queue pair.
    pub fn new(service: Service, qpn: u32, signal_all: bool) -> Self {
        Self {
            service,
            qpn,
            dest_qpn: 0,
            mtu: Mtu::MIN,
            qkey: 0,
            access: Access::LOCAL_READ,
            signal_all,
            timeout: 0,
            retry_count: 0,
            rnr_retry: 0,
            min_rnr_timer: 0,
            max_rd_atomic: 0,
            extra_rd_atomic: 0,
            private_mtu: 0,
        }
    }
}
