// SPDX-License-Identifier: GPL-2.0

//! Receiving on a UDP port, in softirq context and in batches.
//!
//! A tunnel socket would be simpler, but the stack splits every batch before it calls `encap_rcv`.
//! So these are ordinary sockets with `UDP_GRO`, which are emptied as soon as they have data.
//! Several share the port, so that CPUs which receive different flows seldom meet.
//!
//! GRO runs before routing, and merges whatever a `UDP_GRO` socket matches. A merged batch that is
//! then forwarded gets new IPv4 identifications, which the ICRC covers. So only sockets that are
//! bound to a local address have `UDP_GRO`.

use core::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ptr,
};

use kernel::{
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{
    batch::Outlet,
    drain::Drain,
    namespace::{Lease, Tenant},
    socket::Socket,
    Namespace, Received, Sender,
};
use crate::{
    bindings, new_named_mutex,
    sync::{task::Task, Bh},
};

/// The bytes that may wait in a socket.
const RECEIVE_BUFFER: c_int = 4 << 20;

/// Takes what arrives at a [`Listener`].
pub trait Receiver: Send + Sync + 'static {
    /// The longest datagram that is of interest.
    const MAX_DATAGRAM: usize;

    /// Takes a batch. Batches of one flow come in order, and one at a time.
    fn receive(&self, batch: Received<'_>, bh: &Bh);
}

/// The local address and the netdev that a socket is bound to. Index 0 is any netdev outside VRFs.
#[derive(Clone, Copy, PartialEq, Eq)]
struct SocketKey {
    address: IpAddr,
    ifindex: u32,
}

impl SocketKey {
    /// The wildcard addresses of both families on `ifindex`.
    fn get_wildcards(ifindex: u32) -> [Self; 2] {
        [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]
            .map(|address| Self { address, ifindex })
    }

    /// The sockets that are needed to receive for this address on this netdev.
    fn get_required_keys(self) -> impl Iterator<Item = Self> {
        // GRO may run on a netdev below, for which it looks up a socket. A link-local address
        // cannot be bound without its netdev.
        let link_local = matches!(self.address, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let for_lower_netdevs = (!link_local).then_some(Self { ifindex: 0, ..self });
        let for_multicast = Self::get_wildcards(self.ifindex).map(Some);
        let keys = [for_multicast, [for_lower_netdevs, Some(self)]];
        keys.into_iter().flatten().flatten()
    }

    /// Whether its socket holds the port against other users, for as long as the listener lives.
    fn is_reservation(self) -> bool {
        self.address.is_unspecified() && self.ifindex == 0
    }

    fn get_socket_count(self) -> u32 {
        match self.address.is_unspecified() || self.ifindex == 0 {
            true => 1,
            false => Socket::spread(),
        }
    }
}

/// A socket and what empties it.
struct Inlet<R: Receiver> {
    key: SocketKey,
    socket: Option<Socket>,
    drain: Arc<Task<Drain<R>>>,
}

/// The sockets of a port.
struct Inlets<R: Receiver> {
    port: u16,
    receiver: Arc<R>,
    inlets: KVec<Inlet<R>>,
    /// One entry for each call of [`Listener::add_address`] that is not undone.
    addresses: KVec<SocketKey>,
}

impl<R: Receiver> Inlets<R> {
    /// Opens the sockets of each key that has none. A kernel may lack IPv6.
    ///
    /// # Safety
    ///
    /// They are closed before the namespace goes.
    unsafe fn open_sockets(
        &mut self,
        namespace: &Namespace,
        keys: impl IntoIterator<Item = SocketKey>,
    ) -> Result {
        for key in keys {
            if self.inlets.iter().any(|inlet| inlet.key == key) {
                continue;
            }
            // SAFETY: By the caller's promise.
            let open = |_| unsafe { self.open_socket(namespace, key) };
            match (0..key.get_socket_count()).try_for_each(open) {
                Err(EAFNOSUPPORT) if key.address.is_ipv6() => {}
                opened => opened?,
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The socket is closed before the namespace goes.
    unsafe fn open_socket(&mut self, namespace: &Namespace, key: SocketKey) -> Result {
        let ipv6 = key.address.is_ipv6();
        // SAFETY: By the caller's promise.
        let socket = unsafe { Socket::new(namespace, ipv6) }?;
        match key.address.is_unspecified() {
            true => socket.accept_gso(),
            false => socket.enable(bindings::SOL_UDP, bindings::UDP_GRO)?,
        }
        if ipv6 {
            socket.enable(bindings::SOL_IPV6, bindings::IPV6_V6ONLY)?;
            socket.enable(bindings::SOL_UDP, bindings::UDP_NO_CHECK6_RX)?;
        }
        match (key.is_reservation(), ipv6) {
            (true, true) => socket.disable(bindings::SOL_IPV6, bindings::IPV6_MULTICAST_ALL)?,
            (true, false) => socket.disable(bindings::SOL_IP, bindings::IP_MULTICAST_ALL)?,
            (false, _) => socket.share_port(),
        }
        let sock = socket.sock();
        // SAFETY: `close_sockets` stops the task before it closes the socket.
        let drain = unsafe { Drain::new(&self.receiver, sock) }?;
        let data = ptr::from_ref::<Task<_>>(&drain).cast_mut().cast();
        // SAFETY: The socket is not bound yet, and `close_sockets` keeps the task until no callback
        // is left.
        unsafe {
            bindings::sk_set_receiver(sock, Some(Drain::<R>::data_ready), data, RECEIVE_BUFFER)
        };
        let socket = Some(socket);
        self.inlets.push(Inlet { key, socket, drain }, GFP_KERNEL)?;
        let socket = self.inlets.last().and_then(|inlet| inlet.socket.as_ref());
        let socket = socket.ok_or(EINVAL)?;
        socket.bind(key.address, self.port, key.ifindex)?;
        socket.share_port();
        // A lookup ends at the first group that matches, even if a socket that is bound to the
        // netdev would match better.
        if key.ifindex == 0 {
            socket.leave_reuseport_group();
        }
        Ok(())
    }

    /// Closes the sockets that no address needs, and unless `keep_reservation`, all others.
    fn close_sockets(&mut self, keep_reservation: bool) {
        if !keep_reservation {
            self.addresses.clear();
        }
        let mut any_closed = false;
        for inlet in &mut self.inlets {
            let mut required = self.addresses.iter().flat_map(|it| it.get_required_keys());
            let is_required = required.any(|key| key == inlet.key)
                || (keep_reservation && inlet.key.is_reservation());
            if !is_required {
                inlet.drain.stop();
                // A bound socket is freed only after a grace period, so its callbacks may finish.
                (inlet.socket, any_closed) = (None, true);
            }
        }
        if any_closed {
            // SAFETY: This has no preconditions.
            unsafe { bindings::synchronize_net() };
            self.inlets.retain(|inlet| inlet.socket.is_some());
        }
    }
}

impl<R: Receiver> Drop for Inlets<R> {
    fn drop(&mut self) {
        self.close_sockets(false);
    }
}

/// What a listener has in its namespace.
#[pin_data]
struct Port<R: Receiver> {
    outlet: Arc<Outlet>,
    #[pin]
    inlets: Mutex<Inlets<R>>,
}

impl<R: Receiver> Tenant for Port<R> {
    fn evict(&self) {
        self.outlet.close();
        self.inlets.lock().close_sockets(false);
    }
}

/// A UDP port of one namespace, on all of its IPv4 and IPv6 addresses.
///
/// It closes when it is dropped, which sleeps, or when the namespace goes. All methods may be called
/// with the RTNL held.
pub struct Listener<R: Receiver> {
    sender: Sender,
    port: Arc<Port<R>>,
    namespace_cookie: u64,
    _lease: Lease,
}

impl<R: Receiver> Listener<R> {
    /// Binds `port`.
    pub fn new(namespace: &Namespace, port: u16, receiver: &Arc<R>) -> Result<Self> {
        let mut inlets = Inlets {
            port,
            receiver: receiver.clone(),
            inlets: KVec::new(),
            addresses: KVec::new(),
        };
        // SAFETY: The inlets are dropped here, or closed by the lease.
        unsafe { inlets.open_sockets(namespace, SocketKey::get_wildcards(0)) }?;
        // SAFETY: The outlet is dropped here, or closed by the lease.
        let outlet = unsafe { Outlet::new(namespace, port) }?;
        let sender = Sender(outlet.clone());
        let port = pin_init!(Port {
            outlet,
            inlets <- new_named_mutex!(inlets, c"rdma_rs inlets"),
        });
        let port: Arc<Port<R>> = Arc::pin_init(port, GFP_KERNEL)?;
        Ok(Self {
            sender,
            _lease: Lease::new(namespace, port.clone())?,
            port,
            namespace_cookie: namespace.cookie(),
        })
    }

    /// Receives for `address` on netdev `ifindex` of the listener's `namespace`, in whichever VRF
    /// that netdev is now or later, and with GRO. Also receives the netdev's multicasts.
    pub fn add_address(&self, namespace: &Namespace, address: IpAddr, ifindex: u32) -> Result {
        if namespace.cookie() != self.namespace_cookie {
            return Err(EINVAL);
        }
        let key = SocketKey { address, ifindex };
        let mut inlets = self.port.inlets.lock();
        // SAFETY: The namespace is alive, so the lease has yet to close the inlets.
        let opened = unsafe { inlets.open_sockets(namespace, key.get_required_keys()) };
        opened
            .and_then(|()| Ok(inlets.addresses.push(key, GFP_KERNEL)?))
            .inspect_err(|_| inlets.close_sockets(true))
    }

    /// Undoes one call of [`Self::add_address`]. Sleeps.
    pub fn remove_address(&self, address: IpAddr, ifindex: u32) {
        let mut key = Some(SocketKey { address, ifindex });
        let mut inlets = self.port.inlets.lock();
        inlets
            .addresses
            .retain(|other| key.take_if(|key| key == other).is_none());
        inlets.close_sockets(true);
    }

    /// A way to send to the same port number on other hosts.
    pub fn sender(&self) -> &Sender {
        &self.sender
    }
}
