// SPDX-License-Identifier: GPL-2.0

//! Sending UDP datagrams in batches.

use core::{mem::ManuallyDrop, ptr::NonNull, slice};

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use super::{
    pool::{Chunk, PerCpu},
    route::Cache,
    socket::Socket,
    Namespace, Route, TxQueue,
};
use crate::{
    bindings,
    mm::Account,
    sync::{Bh, RcuCell},
};

const IPV4_HEADERS: usize = 20 + 8;
const IPV6_HEADERS: usize = 40 + 8;
const IPV4_ID_OFFSET: usize = 4;
const PROTOCOL_UDP: u8 = 17;

/// The most payload in a batch, so that with all its headers it stays below 64 KiB.
const MAX_PAYLOAD: usize = (1 << 16) - 128;

/// A first datagram up to this long lies with the headers, and needs no page.
const LINEAR: usize = 256;

/// Flows share this many counters for the IPv4 identification.
const ID_COUNTERS: usize = 1024;

struct Open {
    /// Stands for the namespace.
    socket: Socket,
    routes: PerCpu<Cache>,
    /// The next IPv4 identification, by flow hash.
    ids: KVec<Atomic<u32>>,
}

/// The sending side of a port.
pub(super) struct Outlet {
    open: RcuCell<Open>,
    port: u16,
}

impl Outlet {
    /// # Safety
    ///
    /// It is closed or dropped before the namespace goes.
    pub(super) unsafe fn new(namespace: &Namespace, port: u16) -> Result<Arc<Self>> {
        let mut ids = KVec::with_capacity(ID_COUNTERS, GFP_KERNEL)?;
        (0..ID_COUNTERS).try_for_each(|_| ids.push(Atomic::new(0), GFP_KERNEL))?;
        let open = Open {
            // SAFETY: By the caller's promise.
            socket: unsafe { Socket::new(namespace, false) }?,
            routes: PerCpu::new()?,
            ids,
        };
        let this = Self {
            open: RcuCell::default(),
            port,
        };
        this.open.replace(Some(KBox::new(open, GFP_KERNEL)?));
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(super) fn close(&self) {
        self.open.replace(None);
    }
}

/// Sends from the namespace of a [`Listener`](super::Listener), for as long as that is open.
///
/// It can be cloned and dropped in any context.
#[derive(Clone)]
pub struct Sender(pub(super) Arc<Outlet>);

impl Sender {
    /// Begins a batch of datagrams of `size` bytes, behind the given IP and UDP headers.
    ///
    /// Lengths, checksums and the IPv4 identification are filled in. That rises by one for each
    /// datagram of a flow, across batches too: a router's GRO merges datagrams with equal
    /// identifications, and its GSO then renumbers them.
    ///
    /// # Errors
    ///
    /// `EAGAIN` if `queue` is at its limit.
    pub fn batch<'a>(
        &'a self,
        route: &Route,
        headers: &[u8],
        size: usize,
        queue: Option<&'a TxQueue>,
        bh: &'a Bh,
    ) -> Result<Batch<'a>> {
        let plain_udp = match (route.dest.is_ipv6(), headers) {
            (false, [0x45, _, _, _, _, _, _, _, _, PROTOCOL_UDP, ..]) => IPV4_HEADERS,
            (true, [0x60..=0x6f, _, _, _, _, _, PROTOCOL_UDP, ..]) => IPV6_HEADERS,
            _ => return Err(EINVAL),
        };
        if headers.len() != plain_udp || !(1..=MAX_PAYLOAD).contains(&size) {
            return Err(EINVAL);
        }
        let open = self.0.open.get(bh).ok_or(ENETDOWN)?;
        let source_port = headers
            .last_chunk::<8>()
            .map_or(0, |udp| u16::from_ne_bytes([udp[0], udp[1]]));
        let flow = route.hash(source_port);
        let id_index = flow >> (u32::BITS - ID_COUNTERS.ilog2());
        let next_id = open.ids.get(id_index as usize).ok_or(EINVAL)?;
        // SAFETY: The socket is open.
        let net = unsafe { bindings::sock_net(open.socket.sock()) };
        let mut routes = open.routes.local(bh).ok_or(EINVAL)?.lock(bh);
        // SAFETY: The cache goes with the socket, before its namespace.
        let dst = unsafe { routes.get(net, route, self.0.port, bh) }?.as_raw();

        let linear_size = (headers.len() + if size <= LINEAR { size } else { 0 }) as u32;
        // SAFETY: The route is valid while the cache is locked, and this is an RCU read section.
        let (headroom, offloaded) = unsafe {
            (
                bindings::dst_headroom(dst),
                bindings::dst_segments_in_hardware(dst),
            )
        };
        // SAFETY: As above, and the buffer takes a reference. Bottom halves are disabled.
        let skb = unsafe { bindings::alloc_skb_routed(dst, headroom, linear_size) };
        if skb.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The buffer is ours.
        unsafe { bindings::skb_set_flow(skb, flow, route.priority.into()) };
        // How an adapter numbers the datagrams that it cuts is its own affair.
        let single = offloaded && plain_udp == IPV4_HEADERS;
        let mut batch = Batch {
            skb,
            net,
            owner: Owner::None,
            ip_size: plain_udp - 8,
            next_id,
            first_id: 0,
            size,
            count: 0,
            bytes: 0,
            max_bytes: MAX_PAYLOAD,
            limit: if single {
                1
            } else {
                bindings::UDP_MAX_SEGMENTS
            },
            frags: 0,
            chunk: None,
            bh,
        };

        // Short reliable datagrams need no accounting while the qdisc is empty.
        // SAFETY: The buffer is ours and has a route, and bottom halves are disabled.
        let backlog = queue.map_or(0, |_| unsafe { bindings::skb_qdisc_backlog(skb) });
        if let Some(queue) = queue.filter(|it| !it.is_reliable() || size > LINEAR || backlog > 0) {
            // SAFETY: The route is valid, and `headers` starts with an IP header of its family.
            if unsafe {
                bindings::dst_resolve_neighbour(dst, headers.as_ptr(), route.dest.is_ipv6())
            } {
                // SAFETY: The route is valid, and this is an RCU read section.
                let get_netdev_hash = || unsafe { bindings::dst_dev_hash(dst) };
                let queued = queue.get_queued_bytes();
                let admitted = queue.limit.admit_batch(queued, backlog, get_netdev_hash);
                batch.max_bytes = (admitted.ok_or(EAGAIN)? as usize).clamp(size, MAX_PAYLOAD);
                batch.owner = Owner::Socket(queue.get_or_create_sock()?);
            } else {
                let allocate =
                    // SAFETY: The route is valid, and the buffer takes a reference.
                    || unsafe { bindings::alloc_skb_charged(dst, headroom, linear_size) };
                let charged = NonNull::new(queue.account.charge(allocate)).ok_or(ENOBUFS)?;
                // SAFETY: Both buffers are ours.
                unsafe {
                    bindings::skb_set_flow(charged.as_ptr(), flow, route.priority.into());
                    bindings::consume_skb(core::mem::replace(&mut batch.skb, charged.as_ptr()));
                }
                batch.owner = Owner::Cgroup(&queue.account);
            }
        }

        // SAFETY: The buffer is ours, and has room for the headers.
        let start = unsafe {
            let start = bindings::skb_put(batch.skb, headers.len() as u32).cast::<u8>();
            start.copy_from_nonoverlapping(headers.as_ptr(), headers.len());
            start
        };
        if plain_udp == IPV4_HEADERS {
            batch.first_id = next_id.fetch_add(1, Relaxed) as u16;
            let id = batch.first_id.to_be_bytes();
            // SAFETY: The field lies in the IPv4 header that was just written.
            unsafe { start.add(IPV4_ID_OFFSET).cast::<[u8; 2]>().write(id) };
        }
        Ok(batch)
    }
}

/// What accounts for a batch while it waits in this host.
#[derive(Clone, Copy)]
enum Owner<'a> {
    /// Nothing: it is short, and the peer's packets limit its rate.
    None,
    /// The socket of a [`TxQueue`].
    Socket(NonNull<bindings::sock>),
    /// The sender's cgroup, because the next hop is unresolved. Such a batch can wait for seconds,
    /// so it must neither throttle the sender nor pin shared pages. `unres_qlen_bytes` bounds it.
    Cgroup(&'a Account),
}

/// Datagrams of one flow that go through the network stack as one. Dropping it discards them.
///
/// # Invariants
///
/// `skb` is ours and has a route. It holds `ip_size` bytes of IP header, a UDP header and `count`
/// datagrams of `bytes` in all, with `frags` fragments. `net` and the owner are valid for `'a`.
pub struct Batch<'a> {
    skb: *mut bindings::sk_buff,
    net: *mut bindings::net,
    owner: Owner<'a>,
    ip_size: usize,
    next_id: &'a Atomic<u32>,
    first_id: u16,
    /// The length of each datagram but the last.
    size: usize,
    count: u16,
    bytes: usize,
    max_bytes: usize,
    limit: u16,
    frags: u32,
    chunk: Option<Chunk>,
    bh: &'a Bh,
}

impl Batch<'_> {
    /// The IPv4 identification of the first datagram.
    #[inline]
    pub fn first_id(&self) -> u16 {
        self.first_id
    }

    /// The number of datagrams.
    #[inline]
    pub fn count(&self) -> u16 {
        self.count
    }

    /// Their payload in bytes.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a datagram of `len` bytes can be the next.
    #[inline]
    pub fn accepts(&self, len: usize) -> bool {
        self.count < self.limit
            && (len == self.size || (self.count > 0 && (1..self.size).contains(&len)))
            && self.bytes + len <= self.max_bytes
            && self.frags < bindings::MAX_SKB_FRAGS
    }

    /// Appends up to `most` datagrams of `len` bytes, and at least one, if `fill` succeeds. That
    /// must write all of their bytes. Returns how many they were.
    ///
    /// # Errors
    ///
    /// The outer error says that there is no room or no memory, and the inner is that of `fill`.
    #[inline(always)]
    pub fn push<E>(
        &mut self,
        len: usize,
        most: u32,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Result<u32, E>> {
        let mut count = 1;
        if !self.accepts(len) {
            return Err(EMSGSIZE);
        }
        if self.count == 0 && len <= LINEAR {
            // SAFETY: `Sender::batch` left room for it behind the headers.
            let room = unsafe {
                let start = (*self.skb).data.add(self.ip_size + 8);
                start.write_bytes(0, len);
                slice::from_raw_parts_mut(start, len)
            };
            if let Err(error) = fill(room) {
                return Ok(Err(error));
            }
            // SAFETY: As above.
            unsafe { bindings::skb_put(self.skb, len as u32) };
        } else {
            if self.chunk.as_ref().is_some_and(|it| !it.has_room(len)) {
                self.return_chunk();
            }
            let chunk = match &mut self.chunk {
                Some(chunk) => chunk,
                none => none.insert(match self.owner {
                    Owner::Cgroup(account) => {
                        Chunk::allocate_charged(len, account).ok_or(ENOBUFS)?
                    }
                    _ => Chunk::take(len, self.bh)?,
                }),
            };
            if most > 1 && len == self.size {
                let room = chunk.free().min(self.max_bytes - self.bytes) / len;
                count = room
                    .min((self.limit - self.count).into())
                    .min(most as usize);
            }
            if let Err(error) = fill(chunk.room(count * len).ok_or(ENOMEM)?) {
                return Ok(Err(error));
            }
            // SAFETY: The bytes fit, and `accepts` found room for a fragment.
            self.frags = unsafe { chunk.append_to(self.skb, count * len) };
        }
        self.count += count as u16;
        self.bytes += count * len;
        if len < self.size {
            self.limit = self.count;
        }
        Ok(Ok(count as u32))
    }

    /// Sends the datagrams.
    ///
    /// # Errors
    ///
    /// The stack's reason for refusing them, or `ENOBUFS` if a queue dropped them.
    pub fn send(self) -> Result {
        if self.count == 0 {
            return Ok(());
        }
        let mut this = ManuallyDrop::new(self);
        this.return_chunk();
        let Self { skb, net, .. } = *this;
        if this.count > 1 {
            this.next_id.add(u32::from(this.count) - 1, Relaxed);
        }
        // SAFETY: By the invariants the buffer is a whole, routed packet, and the stack takes it.
        let status = unsafe {
            bindings::skb_set_udp_headers(skb, this.ip_size as u32, this.size as u16, this.count);
            if let Owner::Socket(sock) = this.owner {
                bindings::skb_set_owner_w(skb, sock.as_ptr());
            }
            let no_socket = core::ptr::null_mut();
            match this.ip_size + 8 {
                IPV4_HEADERS => bindings::ip_local_out(net, no_socket, skb),
                _ => bindings::ip6_local_out(net, no_socket, skb),
            }
        };
        match status {
            1.. => Err(ENOBUFS),
            _ => kernel::error::to_result(status),
        }
    }

    fn return_chunk(&mut self) {
        match (self.chunk.take(), self.owner) {
            (None, _) | (_, Owner::Cgroup(_)) => {}
            (Some(chunk), _) => chunk.give_back(self.bh),
        }
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.return_chunk();
        // SAFETY: The buffer is ours.
        unsafe { bindings::consume_skb(self.skb) };
    }
}
