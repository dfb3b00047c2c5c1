// SPDX-License-Identifier: GPL-2.0

//! Membership of IP multicast groups.

use core::net::IpAddr;

use kernel::prelude::*;

use super::{socket::Socket, NetDevice};
use crate::bindings;

/// Keeps a network device in a group, with IGMP or MLD, so that a [`Listener`](super::Listener)
/// gets the group's datagrams.
///
/// Like a process's socket, it keeps the namespace alive. Making and dropping one take the RTNL.
pub struct Membership {
    _socket: Socket,
}

impl Membership {
    /// Joins `group` on `device`.
    pub fn new(device: &NetDevice, group: IpAddr) -> Result<Self> {
        let namespace = device.namespace().ok_or(ENODEV)?;
        // SAFETY: The socket gets its own reference to the namespace at once.
        let socket = unsafe { Socket::new(&namespace, group.is_ipv6()) }?;
        // SAFETY: The socket is new.
        unsafe { bindings::sk_net_refcnt_upgrade(socket.sock()) };
        let index = device.index();
        match group {
            IpAddr::V4(group) => {
                // `struct ip_mreqn`
                let request = [u32::from_ne_bytes(group.octets()), 0, index];
                socket.set(
                    bindings::SOL_IP,
                    bindings::IP_ADD_MEMBERSHIP,
                    request.as_bytes(),
                )?;
            }
            IpAddr::V6(group) => {
                // `struct ipv6_mreq`
                let mut request = [0; 20];
                request[..16].copy_from_slice(&group.octets());
                request[16..].copy_from_slice(index.as_bytes());
                socket.set(bindings::SOL_IPV6, bindings::IPV6_ADD_MEMBERSHIP, &request)?;
            }
        }
        Ok(Self { _socket: socket })
    }
}
