// SPDX-License-Identifier: GPL-2.0

//! Kernel UDP sockets.

use core::{
    net::IpAddr,
    ptr::{self, NonNull},
};

use kernel::{cpu::nr_cpu_ids, error::to_result, prelude::*};

use super::Namespace;
use crate::bindings;

/// An open UDP socket. Dropping it sleeps.
pub(super) struct Socket(NonNull<bindings::socket>);

// SAFETY: A socket has its own locks, and belongs to no thread.
unsafe impl Send for Socket {}
// SAFETY: As above.
unsafe impl Sync for Socket {}

impl Socket {
    /// Over how many sockets to spread flows, so that two busy CPUs seldom use the same.
    pub(super) fn spread() -> u32 {
        (2 * nr_cpu_ids()).min(64)
    }

    /// # Safety
    ///
    /// The socket is dropped before the namespace goes.
    pub(super) unsafe fn new(namespace: &Namespace, ipv6: bool) -> Result<Self> {
        let family = if ipv6 {
            bindings::AF_INET6
        } else {
            bindings::AF_INET
        };
        let (net, kind) = (namespace.as_raw(), bindings::SOCK_DGRAM);
        let mut socket = ptr::null_mut();
        // SAFETY: The namespace is alive.
        to_result(unsafe { bindings::sock_create_kern(net, family.into(), kind, 0, &mut socket) })?;
        NonNull::new(socket).map(Self).ok_or(ENOMEM)
    }

    #[inline]
    pub(super) fn sock(&self) -> *mut bindings::sock {
        // SAFETY: The socket is open.
        unsafe { bindings::sock_sk(self.0.as_ptr()) }
    }

    pub(super) fn enable(&self, level: c_int, option: c_int) -> Result {
        self.set(level, option, c_int::from(true).as_bytes())
    }

    pub(super) fn disable(&self, level: c_int, option: c_int) -> Result {
        self.set(level, option, c_int::from(false).as_bytes())
    }

    /// Lets other sockets of root take a share of the port's flows.
    pub(super) fn share_port(&self) {
        // SAFETY: The socket is open.
        unsafe { bindings::sock_share_port(self.sock()) };
    }

    /// Takes a bound socket out of its `SO_REUSEPORT` group, but lets others still bind the port.
    pub(super) fn leave_reuseport_group(&self) {
        // SAFETY: The socket is open.
        unsafe { bindings::reuseport_detach_sock(self.sock()) };
    }

    pub(super) fn set(&self, level: c_int, option: c_int, value: &[u8]) -> Result {
        let (socket, size) = (self.0.as_ptr(), u32::try_from(value.len())?);
        // SAFETY: The socket is open, and the value has that size.
        to_result(unsafe { bindings::sock_set_option(socket, level, option, value.as_ptr(), size) })
    }

    /// Lets batches that a sender has built arrive whole, without enabling GRO.
    pub(super) fn accept_gso(&self) {
        // SAFETY: The socket is open, and a UDP socket.
        unsafe { bindings::udp_accept_gso(self.sock()) };
    }

    /// Binds to `address`, which is of the socket's family and need not be assigned, and to the
    /// netdev `ifindex` unless that is 0.
    pub(super) fn bind(&self, address: IpAddr, port: u16, ifindex: u32) -> Result {
        let octets = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        // SAFETY: The socket is open, and the helper reads 16 bytes.
        to_result(unsafe {
            bindings::sock_bind_to(self.0.as_ptr(), octets.as_ptr(), port, ifindex)
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: The socket is open, and ours.
        unsafe { bindings::sock_release(self.0.as_ptr()) };
    }
}
