// SPDX-License-Identifier: GPL-2.0

//! A RoCEv2 port on a network device.

use core::mem::ManuallyDrop;

use kernel::{
    prelude::*,
    sync::{
        atomic::{self, Relaxed},
        Arc,
    },
};

use super::{
    device,
    object::status,
    registration::{driver, DeviceObject},
    Builder, DeviceHandle, DeviceOps, Gid, PORT,
};
use crate::{bindings, net::NetDevice};

/// The GID table of a RoCEv2 port, which ib_core fills from the addresses of the network device and
/// of those above it. The calls are serialised, and may hold the RTNL.
pub trait RoceOps: DeviceOps {
    /// Entry `index` is now `gid`, an address of `netdev`.
    fn add_gid(self: &Arc<Self>, index: u16, gid: Gid, netdev: &NetDevice) -> Result;

    /// Entry `index` is gone.
    fn del_gid(&self, index: u16);
}

impl<D: RoceOps> Builder<D> {
    /// Makes the port a RoCEv2 port on `netdev`.
    ///
    /// ib_core gives no addresses to a port on a VLAN device, so it is told of the device below.
    /// [`RoceOps::add_gid`] is then offered the addresses of that one and of its other VLANs too.
    pub fn roce(mut self, netdev: &NetDevice) -> Self {
        let raw = self.raw();
        raw.node_type = bindings::RDMA_NODE_IB_CA as u8;
        raw.ops.get_link_layer = Some(get_link_layer);
        raw.ops.get_port_immutable = Some(get_port_immutable::<D>);
        raw.ops.query_port = Some(query_port::<D>);
        raw.ops.add_gid = Some(add_gid::<D>);
        raw.ops.del_gid = Some(del_gid::<D>);
        self.netdev(netdev.below_vlans())
    }
}

impl DeviceHandle {
    /// Tells consumers if the port has gone up or down with `netdev`.
    pub fn update_port_state(&self, netdev: &NetDevice) {
        self.if_registered(|device| {
            let (state, kind) = match netdev.is_active() {
                true => (bindings::IB_PORT_ACTIVE, bindings::IB_EVENT_PORT_ACTIVE),
                false => (bindings::IB_PORT_DOWN, bindings::IB_EVENT_PORT_ERR),
            };
            let mut event = bindings::ib_event {
                device,
                event: kind,
                ..Default::default()
            };
            event.element.port_num = ManuallyDrop::new(PORT);
            // `ib_dispatch_port_state_event` would refuse a netdev that ib_core was not told of.
            // SAFETY: A registered device has its port's data, of which only that function uses this
            // field. The event is copied.
            unsafe {
                let reported = &raw mut (*(*device).port_data.add(PORT as usize))
                    .cache
                    .last_port_state;
                if atomic::xchg(reported, state, Relaxed) != state {
                    bindings::ib_dispatch_event(&event);
                }
            }
        });
    }
}

/// The UDP source port for a flow label, or if that is zero, for a pair of queue pairs.
pub fn udp_source_port(flow_label: u32, local_qpn: u32, remote_qpn: u32) -> u16 {
    // SAFETY: This has no preconditions.
    unsafe { bindings::rdma_get_udp_sport(flow_label, local_qpn, remote_qpn) }
}

extern "C" fn get_link_layer(_: *mut bindings::ib_device, _: u32) -> bindings::rdma_link_layer {
    bindings::IB_LINK_LAYER_ETHERNET
}

/// # Safety
///
/// Only ib_core calls this, for a device of a `Builder<D>`.
unsafe extern "C" fn get_port_immutable<D: RoceOps>(
    device: *mut bindings::ib_device,
    _port: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    unsafe {
        immutable.write(bindings::ib_port_immutable {
            pkey_tbl_len: 1,
            gid_tbl_len: driver::<D>(device).query_port().gids.into(),
            core_cap_flags: bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
            max_mad_size: bindings::IB_MGMT_MAD_SIZE,
        });
    }
    0
}

/// # Safety
///
/// Only ib_core calls this, for a device of a `Builder<D>`.
unsafe extern "C" fn query_port<D: RoceOps>(
    device: *mut bindings::ib_device,
    port: u32,
    attr: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: ib_core passes valid pointers, and the data holds the network device.
    unsafe {
        device::query_port::<D>(device, port, attr);
        (*attr).port_cap_flags = bindings::IB_PORT_CM_SUP;
        (*attr).set_ip_gids(1);
        // Asking a device that cannot tell would log a warning each time. A failure leaves the
        // default.
        let netdev = DeviceObject::<D>::get(device).netdev.as_ref();
        if netdev.is_some_and(|netdev| bindings::dev_reports_speed(netdev.as_raw())) {
            let (speed, width) = (&raw mut (*attr).active_speed, &raw mut (*attr).active_width);
            bindings::ib_get_eth_speed(device, port, speed, width);
        }
    }
    0
}

/// # Safety
///
/// Only ib_core calls this, with an entry that has a network device.
unsafe extern "C" fn add_gid<D: RoceOps>(
    attr: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: By the caller's promise.
    status(|| unsafe {
        let netdev = NetDevice::from_raw(bindings::ib_gid_attr_ndev(attr));
        driver::<D>((*attr).device).add_gid((*attr).index, Gid::from_raw(&(*attr).gid), netdev)
    })
}

/// # Safety
///
/// Only ib_core calls this, with an entry that was added.
unsafe extern "C" fn del_gid<D: RoceOps>(
    attr: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: By the caller's promise.
    unsafe { driver::<D>((*attr).device).del_gid((*attr).index) };
    0
}
