// SPDX-License-Identifier: GPL-2.0

//! The RoCEv2 port: addresses, sockets, and packets on their way in and out.

mod address;
mod endpoint;
mod multicast;
mod rcu_list;
mod receive;
mod trace;
mod transmit;

pub(crate) use address::{Address, Gids, Path, MAX_ADDRESSES, MAX_GIDS};
pub use endpoint::{Binding, Demux, Endpoints, Reservation, Terminal};
pub(crate) use multicast::{Groups, MAX_GROUPS, MAX_MEMBERS};
pub(crate) use receive::{Arrival, Delivery};
pub(crate) use transmit::Wire;
pub use transmit::{Budget, Sent, Stall};

use rdma::net::{Namespace, NetDevice};

/// The kernel's CRC-32.
pub struct KernelCrc;

impl soft_transport::wire::Crc32 for KernelCrc {
    #[inline]
    fn update(crc: u32, bytes: &[u8]) -> u32 {
        rdma::crc32(crc, bytes)
    }
}

/// A netdev that has some of a device's addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Interface {
    /// The cookie of its namespace.
    pub namespace: u64,
    /// Its number there.
    pub index: u32,
    pub(crate) vlan: Option<u16>,
}

impl Interface {
    /// Describes `netdev`, which is in `namespace`.
    pub fn new(netdev: &NetDevice, namespace: &Namespace) -> Self {
        Self {
            namespace: namespace.cookie(),
            index: netdev.index(),
            vlan: netdev.vlan(),
        }
    }
}
