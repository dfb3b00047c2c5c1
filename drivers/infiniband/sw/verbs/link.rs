// SPDX-License-Identifier: GPL-2.0

//! The list of all devices: adding them for `rdma link add`, and removing them.

use core::marker::PhantomData;

use kernel::{
    fmt, new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    ib::{LinkOps, LinkType},
    net::{Namespace, NetDevice},
    sync::task::{Job, Task},
};

use crate::{monitor::RateLimit, Shared};

/// A registered device of any protocol. Dropping it removes the device.
pub trait Linked: Send {
    /// The netdev that it is on.
    fn netdev(&self) -> &NetDevice;
    /// Whether ib_core has let go of it.
    fn is_removed(&self) -> bool;
}

struct Link {
    device: KBox<dyn Linked>,
    udp_port: u16,
    link_type: &'static CStr,
}

/// All devices, of all drivers. Its job is to drop those that are gone.
///
/// `ib_unregister_driver` could find them too, but would take along any real adapter whose driver
/// id we borrow.
#[pin_data]
pub(crate) struct Links {
    #[pin]
    list: Mutex<KVec<Link>>,
}

impl Links {
    pub(crate) fn new() -> Result<Arc<Task<Self>>> {
        let links = pin_init!(Self { list <- new_mutex!(KVec::new()) });
        Task::new(links, kernel::static_lock_class!(), GFP_KERNEL)
    }
}

impl Job for Links {
    const BLOCKS: bool = true;

    fn run(links: &Task<Self>) {
        links.list.lock().retain(Link::is_alive);
    }
}

impl Link {
    fn is_alive(&mut self) -> bool {
        !self.device.is_removed() && self.device.netdev().is_registered()
    }
}

/// Has the devices dropped that were removed, or whose netdev is going. Does not wait for that.
pub fn reap_links() {
    if let Ok(shared) = Shared::get() {
        shared.links.schedule();
    }
}

/// Has `make` register a device called `name`, for [`LinkOps::new_link`], or logs why not. A netdev
/// has one device for each UDP port.
pub fn add_device<L: LinkOps>(
    name: &CStr,
    netdev: &NetDevice,
    udp_port: u16,
    make: impl FnOnce(&Namespace) -> Result<KBox<dyn Linked>>,
) -> Result {
    if !netdev.carries_ip() {
        log_refusal(name, fmt!("the netdev's link layer does not carry IP"));
        return Err(EOPNOTSUPP);
    }
    let shared = Shared::get()?;
    let mut list = shared.links.list.lock();
    list.retain(Link::is_alive);
    let is_rival =
        |link: &&Link| link.udp_port == udp_port && core::ptr::eq(link.device.netdev(), netdev);
    if let Some(rival) = list.iter().find(is_rival) {
        log_refusal(
            name,
            fmt!("the netdev has a {} link already", rival.link_type),
        );
        return Err(EEXIST);
    }
    let made = list.reserve(1, GFP_KERNEL).map_err(Error::from);
    let made = made.and_then(|()| make(&*netdev.namespace().ok_or(ENODEV)?));
    let device = made.inspect_err(|error| match *error {
        EADDRINUSE => log_refusal(
            name,
            fmt!("UDP port {udp_port} is taken in this namespace, by an rxe link or a program"),
        ),
        ENFILE => log_refusal(name, fmt!("another RDMA device has that name")),
        error => log_refusal(name, fmt!("{error:?}")),
    })?;
    let link = Link {
        device,
        udp_port,
        link_type: L::TYPE,
    };
    list.push_within_capacity(link).map_err(|_| ENOMEM)
}

pub(crate) fn log_refusal(name: &CStr, reason: fmt::Arguments<'_>) {
    static LOG: RateLimit = RateLimit::new();
    if LOG.admits() {
        pr_notice!("{name}: link refused: {reason}\n");
    }
}

/// The EUI-64 of the netdev's address, or of a random one if it has none.
pub fn guid(netdev: &NetDevice) -> [u8; 8] {
    let [a, b, c, d, e, f] = netdev.ether_address().unwrap_or_else(|| {
        let [c, d, e, f] = rdma::random().to_ne_bytes();
        [2, 0, c, d, e, f]
    });
    [a ^ 2, b, c, 0xff, 0xfe, d, e, f]
}

/// A driver's type of link. Dropping it removes the driver's devices, and waits until none of its
/// code is in use.
pub struct Driver<L: LinkOps> {
    link_type: Option<LinkType>,
    _ops: PhantomData<fn(L)>,
}

impl<L: LinkOps> Driver<L> {
    /// Offers the type to `rdma link add`.
    pub fn new() -> Result<Self> {
        Ok(Self {
            link_type: Some(LinkType::new::<L>()?),
            _ops: PhantomData,
        })
    }
}

impl<L: LinkOps> Drop for Driver<L> {
    fn drop(&mut self) {
        self.link_type = None;
        remove_all(L::TYPE);
    }
}

fn remove_all(link_type: &CStr) {
    if let Ok(shared) = Shared::get() {
        let mut list = shared.links.list.lock();
        list.retain(|link| link.link_type != link_type);
    }
}
