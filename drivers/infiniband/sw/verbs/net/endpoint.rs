// SPDX-License-Identifier: GPL-2.0

//! The UDP port, which all devices with an address in one namespace share.

use core::net::IpAddr;

use kernel::{
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    net::{Listener, Namespace, Received, Receiver, Sender},
    sync::Bh,
};

use super::{
    rcu_list::{RcuList, Spare},
    Interface,
};

/// A kind of device that packets arrive at.
pub trait Terminal: Send + Sync + Sized + 'static {
    /// The port of its protocol.
    const UDP_PORT: u16;
    /// The longest datagram that is of interest.
    const MAX_DATAGRAM: usize;

    /// Takes a batch for one of the devices in `demux`, or for none.
    fn receive(demux: &Demux<Self>, batch: Received<'_>, bh: &Bh);
}

/// An entry of a device's GID table, as the receive path sees it.
pub struct Binding<D> {
    /// The address.
    pub address: IpAddr,
    /// The netdev that has it.
    pub interface: Interface,
    /// The device.
    pub device: Arc<D>,
    /// Which entry it is.
    pub gid_index: u16,
    /// Whether the address is on a netdev above the device's own. A device that is on that netdev
    /// itself has the address too, and comes first.
    pub inherited: bool,
}

impl<D> Clone for Binding<D> {
    fn clone(&self) -> Self {
        Self {
            device: self.device.clone(),
            ..*self
        }
    }
}

/// Finds the device that a packet is for. The bindings are sorted by address.
pub struct Demux<D>(RcuList<Binding<D>>);

impl<D: Terminal> Receiver for Demux<D> {
    const MAX_DATAGRAM: usize = D::MAX_DATAGRAM;

    fn receive(&self, batch: Received<'_>, bh: &Bh) {
        D::receive(self, batch, bh);
    }
}

impl<D> Demux<D> {
    /// The binding for a packet to `address`, given its [`Received::ingress`].
    #[inline]
    pub fn find<'a>(&'a self, address: IpAddr, ingress: u32, bh: &'a Bh) -> Option<&'a Binding<D>> {
        let mut bindings = self.of_address(address, bh);
        bindings.find(|binding| binding.interface.index == ingress)
    }

    /// The bindings of `address`.
    #[inline]
    fn of_address<'a>(
        &'a self,
        address: IpAddr,
        bh: &'a Bh,
    ) -> impl Iterator<Item = &'a Binding<D>> + Clone {
        let bindings = self.0.get(bh);
        let first = bindings.partition_point(|binding| binding.address < address);
        let rest = bindings.get(first..).unwrap_or(&[]);
        rest.iter()
            .take_while(move |binding| binding.address == address)
    }

    /// The device that is to count a packet for which there is no binding.
    pub fn nearest<'a>(
        &'a self,
        address: Option<IpAddr>,
        ingress: u32,
        bh: &'a Bh,
    ) -> Option<&'a D> {
        let elsewhere = address.and_then(|address| self.of_address(address, bh).next());
        let binding = elsewhere.or_else(|| self.of_interface(ingress, bh));
        binding.map(|binding| &*binding.device)
    }

    /// A binding on the netdev with this index.
    pub(super) fn of_interface<'a>(&'a self, index: u32, bh: &'a Bh) -> Option<&'a Binding<D>> {
        let on_it = self
            .0
            .get(bh)
            .iter()
            .filter(|binding| binding.interface.index == index);
        on_it.min_by_key(|binding| binding.inherited)
    }
}

struct Endpoint<D: Terminal> {
    namespace: u64,
    listener: Listener<Demux<D>>,
    demux: Arc<Demux<D>>,
    spare: Spare<Binding<D>>,
    /// Its bindings and reservations.
    users: u32,
}

/// The endpoints of all namespaces.
#[pin_data]
pub struct Endpoints<D: Terminal> {
    #[pin]
    list: Mutex<KVec<Endpoint<D>>>,
}

impl<D: Terminal> Endpoints<D> {
    /// An empty list.
    pub fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { list <- rdma::new_named_mutex!(KVec::new(), c"soft_verbs endpoints") }),
            GFP_KERNEL,
        )
    }

    /// Opens the endpoint if need be, and counts one more user if `begin` succeeds.
    fn acquire<R>(
        &self,
        namespace: &Namespace,
        begin: impl FnOnce(&mut Endpoint<D>) -> Result<R>,
    ) -> Result<R> {
        let cookie = namespace.cookie();
        let mut list = self.list.lock();
        if !list.iter().any(|endpoint| endpoint.namespace == cookie) {
            let demux = Arc::new(Demux(RcuList::new()), GFP_KERNEL)?;
            let endpoint = Endpoint {
                namespace: cookie,
                listener: Listener::new(namespace, D::UDP_PORT, &demux)?,
                demux,
                spare: Spare::NONE,
                users: 0,
            };
            list.push(endpoint, GFP_KERNEL)?;
        }
        let endpoint = list
            .iter_mut()
            .find(|endpoint| endpoint.namespace == cookie);
        let endpoint = endpoint.ok_or(ENODEV)?;
        let result = begin(endpoint).inspect(|_| endpoint.users += 1);
        list.retain(|endpoint| endpoint.users > 0);
        result
    }

    /// Counts one user less, and closes the endpoint after its last.
    fn release(&self, namespace: u64, end: impl Fn(&mut Endpoint<D>)) {
        self.list.lock().retain(|endpoint| {
            if endpoint.namespace == namespace {
                end(endpoint);
                endpoint.users -= 1;
            }
            endpoint.users > 0
        });
    }

    /// Has packets for an address delivered to its device.
    pub fn bind(&self, namespace: &Namespace, binding: Binding<D>) -> Result<Sender> {
        let rank = |binding: &Binding<D>| (binding.address, binding.inherited);
        let new = rank(&binding);
        let (address, ifindex) = (binding.address, binding.interface.index);
        self.acquire(namespace, |endpoint| {
            let follows = |other: &Binding<D>| rank(other) > new;
            endpoint.listener.add_address(namespace, address, ifindex)?;
            let inserted = endpoint
                .demux
                .0
                .insert(&mut endpoint.spare, binding, follows);
            inserted.inspect_err(|_| endpoint.listener.remove_address(address, ifindex))?;
            Ok(endpoint.listener.sender().clone())
        })
    }

    /// Undoes that, and waits for the packets that are being delivered.
    pub fn unbind(&self, namespace: u64, device: &D, gid_index: u16) {
        self.release(namespace, |endpoint| {
            let is_entry = |binding: &Binding<D>| {
                core::ptr::eq(&*binding.device, device) && binding.gid_index == gid_index
            };
            let key = (endpoint.demux.0.get(&Bh::disable()).iter())
                .find(|binding| is_entry(binding))
                .map(|binding| (binding.address, binding.interface.index));
            endpoint.demux.0.remove(&mut endpoint.spare, is_entry);
            if let Some((address, ifindex)) = key {
                endpoint.listener.remove_address(address, ifindex);
            }
        });
    }
}

/// Keeps an endpoint open while its device has no address, so that connections survive that.
pub struct Reservation<D: Terminal> {
    endpoints: Arc<Endpoints<D>>,
    namespace: u64,
}

impl<D: Terminal> Reservation<D> {
    /// Opens the port in `namespace`, if it is not open yet.
    pub fn new(endpoints: &Arc<Endpoints<D>>, namespace: &Namespace) -> Result<Self> {
        endpoints.acquire(namespace, |_| Ok(()))?;
        Ok(Self {
            endpoints: endpoints.clone(),
            namespace: namespace.cookie(),
        })
    }
}

impl<D: Terminal> Drop for Reservation<D> {
    fn drop(&mut self) {
        self.endpoints.release(self.namespace, |_| {});
    }
}
