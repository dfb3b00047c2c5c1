// SPDX-License-Identifier: GPL-2.0

//! The GID table, paths and address handles.

use core::net::{IpAddr, Ipv4Addr};

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{aref::ARef, Arc, SpinLockIrq},
};
use rdma::{
    ib::{udp_source_port, AhAttr, AhOps, Gid, RoceOps, Udata},
    net::{NetDevice, Route, Sender},
    sync::Slot,
};
use soft_transport::wire::{Envelope, Flow};

use super::{endpoint::Binding, Interface};
use crate::device::{Device, Pd};

/// As many as the index in an address can name.
pub(crate) const MAX_GIDS: u16 = 256;

/// Half of the numbers, so that a random one is soon found free.
pub(crate) const MAX_ADDRESSES: u32 = 1 << (ADDRESS_BITS - 1);
const ADDRESS_BITS: u32 = 20;

/// For a path that leaves the hop limit zero, which no host may send.
const DEFAULT_HOP_LIMIT: u8 = 64;

/// One of the device's addresses.
#[derive(Clone)]
struct Source {
    address: IpAddr,
    interface: Interface,
    netdev: ARef<NetDevice>,
    sender: Sender,
}

/// The device's addresses, by GID index.
#[pin_data]
pub(crate) struct Gids {
    #[pin]
    table: SpinLockIrq<KVec<Option<Source>>>,
}

impl Gids {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            table <- new_spinlock_irq!(KVec::from_elem(None, MAX_GIDS.into(), GFP_KERNEL)?),
        })
    }

    fn replace(&self, index: u16, source: Option<Source>) -> Option<Source> {
        core::mem::replace(self.table.lock().get_mut(usize::from(index))?, source)
    }
}

impl RoceOps for Device {
    fn add_gid(self: &Arc<Self>, index: u16, gid: Gid, netdev: &NetDevice) -> Result {
        // A device on a VLAN must not attract its neighbours' connections. Entry 0 is no address,
        // but is made from the Ethernet address.
        if index != 0 && self.netdev.vlan().is_some() && !self.netdev.carries(netdev) {
            return Err(EADDRNOTAVAIL);
        }
        // An address in a namespace that is going is about to be deleted again.
        let Some(namespace) = netdev.namespace() else {
            return Ok(());
        };
        let address = gid.ip();
        let interface = Interface::new(netdev, &namespace);
        let binding = Binding {
            address,
            interface,
            device: self.clone(),
            gid_index: index,
            inherited: !core::ptr::eq(netdev, &*self.netdev),
        };
        let sender = match self.shared.endpoints.bind(&namespace, binding) {
            // So is one whose netdev is going.
            Err(ENODEV) => return Ok(()),
            bound => bound?,
        };
        let source = Source {
            address,
            interface,
            netdev: netdev.into(),
            sender,
        };
        self.gids.replace(index, Some(source));
        Ok(())
    }

    fn del_gid(&self, index: u16) {
        if let Some(source) = self.gids.replace(index, None) {
            self.shared
                .endpoints
                .unbind(source.interface.namespace, self, index);
        }
    }
}

/// Everything that is the same for all packets to one peer.
#[derive(Clone)]
pub(crate) struct Path {
    pub(super) sender: Sender,
    pub(crate) route: Route,
    pub(crate) envelope: Envelope,
    pub(crate) interface: Interface,
    /// The netdev of the peer's address, if that is another address of this device.
    pub(crate) local: Option<Interface>,
    /// What such a peer is told that packets came from.
    pub(crate) source_mac: [u8; 6],
}

impl Path {
    /// `ends` tells the path from others between the same addresses. Works in any context.
    pub(crate) fn new(device: &Device, attr: &AhAttr, ends: (u32, u32)) -> Result<Self> {
        let dest = destination(attr.dest);
        let table = device.gids.table.lock();
        let source = table.get(usize::from(attr.source_index)).cloned().flatten();
        let source = source.ok_or(EADDRNOTAVAIL)?;
        // A link-local address may be another host's on another link.
        let scoped = matches!(dest, IpAddr::V6(dest) if dest.is_unicast_link_local());
        let local = table.iter().flatten().find(|other| {
            other.address == dest
                && other.interface.namespace == source.interface.namespace
                && (!scoped || other.interface == source.interface)
                && other.netdev.get_vrf_index() == source.netdev.get_vrf_index()
        });
        let flow = Flow {
            source: source.address,
            dest,
            source_port: udp_source_port(attr.flow_label, ends.0, ends.1),
            traffic_class: attr.traffic_class,
            hop_limit: match attr.hop_limit {
                0 => DEFAULT_HOP_LIMIT,
                limit => limit,
            },
            flow_label: attr.flow_label,
        };
        Ok(Self {
            envelope: Envelope::new(&flow).ok_or(EINVAL)?,
            route: Route {
                source: source.address,
                dest,
                interface: source.interface.index,
                traffic_class: attr.traffic_class,
                priority: Route::get_priority(attr.service_level)?,
            },
            local: local.map(|other| other.interface),
            source_mac: device.netdev.ether_address().unwrap_or_default(),
            interface: source.interface,
            sender: source.sender,
        })
    }
}

/// The IP address that packets for `gid` go to. RoCEv1 spelt an IPv4 group `ff0e::ffff:a.b.c.d`,
/// and applications still do.
pub(super) fn destination(gid: Gid) -> IpAddr {
    match gid.0 {
        [0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a @ 224..=239, b, c, d] => {
            Ipv4Addr::new(a, b, c, d).into()
        }
        _ => gid.ip(),
    }
}

/// What an address handle stands for.
pub(crate) struct Address {
    pub(crate) pd: u64,
    pub(crate) path: Path,
}

impl AhOps for Device {
    fn create_ah(
        &self,
        pd: &Pd,
        attr: &AhAttr,
        udata: Option<&Udata<'_>>,
    ) -> Result<Slot<Address>> {
        let pick = || (rdma::random() >> (32 - ADDRESS_BITS)).max(1);
        let slot = self.addresses.reserve(udata.is_none(), pick)?;
        let path = Path::new(self, attr, (slot.number(), 1))?;
        if let Some((provider, udata)) = pd.provider.as_ref().zip(udata) {
            provider.create_ah(slot.number(), udata)?;
        }
        slot.publish(Address { pd: pd.id, path });
        Ok(slot)
    }
}
