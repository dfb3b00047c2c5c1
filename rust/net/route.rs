// SPDX-License-Identifier: GPL-2.0

//! A cache of routes.
//!
//! A route must not outlive its namespace. So routes are kept with the sockets, which are closed in
//! time, and not with the connections that use them.

use core::{net::IpAddr, ptr::NonNull};

use kernel::{error::from_err_ptr, prelude::*};

use crate::{bindings, sync::Bh};

const WAYS: usize = 32;

/// What decides the route of a datagram.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// The source address.
    pub source: IpAddr,
    /// The destination address.
    pub dest: IpAddr,
    /// The network device to leave by, unless the destination is this host.
    pub interface: u32,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// `skb->priority`, which selects the VLAN priority and the class of a qdisc.
    pub priority: u8,
}

impl Route {
    /// The priority for an InfiniBand `service_level`, or `EINVAL` if that exceeds its 4 bits.
    pub fn get_priority(service_level: u8) -> Result<u8> {
        (service_level < 16).then_some(service_level).ok_or(EINVAL)
    }

    /// A number whose top bits depend on the route and on `salt`.
    #[inline]
    pub(super) fn hash(&self, salt: u16) -> u32 {
        let low_bits = |address| match address {
            IpAddr::V4(address) => address.to_bits(),
            IpAddr::V6(address) => address.to_bits() as u32,
        };
        let key = low_bits(self.dest) ^ low_bits(self.source).rotate_left(16);
        (key ^ (u32::from(salt) << 8)).wrapping_mul(0x9e37_79b9)
    }
}

/// A route that was looked up.
///
/// # Invariants
///
/// It owns a reference to `dst`, whose namespace is alive.
pub(super) struct Resolved {
    route: Route,
    dst: NonNull<bindings::dst_entry>,
    cookie: u32,
}

// SAFETY: A route may be used and released on any thread.
unsafe impl Send for Resolved {}

impl Resolved {
    /// # Safety
    ///
    /// The result is dropped before `net` goes.
    unsafe fn new(
        net: *mut bindings::net,
        route: &Route,
        interface: u32,
        port: u16,
    ) -> Result<Self> {
        let class = route.traffic_class;
        // SAFETY: The namespace is alive, and each helper reads two addresses of its family.
        let dst = from_err_ptr(unsafe {
            match (route.source, route.dest) {
                (IpAddr::V4(from), IpAddr::V4(to)) => {
                    let (from, to) = (from.octets(), to.octets());
                    bindings::ip_route_udp(net, from.as_ptr(), to.as_ptr(), interface, class, port)
                }
                (IpAddr::V6(from), IpAddr::V6(to)) => {
                    let (from, to) = (from.octets(), to.octets());
                    bindings::ip6_route_udp(net, from.as_ptr(), to.as_ptr(), interface, class, port)
                }
                _ => return Err(EAFNOSUPPORT),
            }
        })?;
        Ok(Self {
            route: *route,
            dst: NonNull::new(dst).ok_or(ENETUNREACH)?,
            // SAFETY: The route is ours.
            cookie: unsafe { bindings::dst_cookie(dst) },
        })
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::dst_entry {
        self.dst.as_ptr()
    }
}

impl Drop for Resolved {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::dst_release(self.as_raw()) };
    }
}

/// The routes that one CPU has used lately.
#[derive(Default)]
pub(super) struct Cache(KVec<Option<Resolved>>);

impl Cache {
    /// # Safety
    ///
    /// `net` is the same in each call, and the cache is dropped before that goes.
    #[inline]
    pub(super) unsafe fn get(
        &mut self,
        net: *mut bindings::net,
        route: &Route,
        port: u16,
        _bh: &Bh,
    ) -> Result<&Resolved> {
        if self.0.is_empty() {
            self.0.reserve(WAYS, GFP_ATOMIC | __GFP_NOWARN)?;
            (0..WAYS).try_for_each(|_| self.0.push(None, GFP_ATOMIC))?;
        }
        let way = route.hash(route.traffic_class.into()) >> (32 - WAYS.ilog2());
        let way = self.0.get_mut(way as usize).ok_or(EINVAL)?;
        let is_current = |cached: &Resolved| {
            // SAFETY: The route is ours, and this is an RCU read section.
            let valid = || unsafe { bindings::dst_is_current(cached.as_raw(), cached.cookie) };
            cached.route == *route && valid()
        };
        if !way.as_ref().is_some_and(is_current) {
            *way = None;
            // SAFETY: The namespace is alive.
            let vrf = unsafe { bindings::l3mdev_master_ifindex_by_index(net, route.interface) };
            // Naming an interface would hide the addresses that this host has on its others.
            // SAFETY: By the caller's promise.
            let find_in_vrf = || unsafe { Resolved::new(net, route, vrf, port) }.ok();
            let local = (!route.dest.is_multicast()).then(find_in_vrf).flatten();
            // SAFETY: The route is ours, and this is an RCU read section.
            let local = local.filter(|it| unsafe { bindings::dst_is_loopback(it.as_raw(), vrf) });
            *way = Some(match local {
                Some(local) => local,
                // SAFETY: By the caller's promise.
                None => unsafe { Resolved::new(net, route, route.interface, port) }?,
            });
        }
        way.as_ref().ok_or(EINVAL)
    }
}
