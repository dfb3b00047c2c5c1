// SPDX-License-Identifier: GPL-2.0

//! A port that is neither InfiniBand nor RoCE, and the devices that a port is tied to.

use core::mem::ManuallyDrop;

use kernel::{device, prelude::*, sync::aref::ARef};

use super::{
    registration::{driver, DeviceObject},
    Builder, DeviceHandle, DeviceOps, Gid, PORT,
};
use crate::{bindings, net::NetDevice};

/// A port with a protocol of its own, and one address.
pub trait GidOps: DeviceOps {
    /// The address, or zeros if there is none. See [`DeviceHandle::gid_changed`].
    fn gid(&self) -> Gid;
}

impl<D: GidOps> Builder<D> {
    /// Gives the port no link layer, and no management.
    pub fn own_protocol(mut self) -> Self {
        let raw = self.raw();
        raw.node_type = bindings::RDMA_NODE_UNSPECIFIED as u8;
        raw.ops.get_link_layer = Some(get_link_layer);
        raw.ops.get_port_immutable = Some(get_port_immutable);
        raw.ops.query_gid = Some(query_gid::<D>);
        self
    }
}

impl<D: DeviceOps> Builder<D> {
    /// Places the device below `parent` in sysfs.
    pub fn parent(mut self, parent: &device::Device) -> Self {
        self.data().parent = Some(parent.into());
        let (device, parent) = (self.raw(), core::ptr::from_ref(parent).cast_mut().cast());
        // SAFETY: `Device` is transparent. The data holds the parent until the device is gone.
        unsafe { (*bindings::ib_device_dev(device)).parent = parent };
        self
    }

    /// Reports `netdev` as the port's network device.
    ///
    /// The port is not entered in ib_core's table of network devices. `rdma_rxe` searches that for
    /// its driver id, and takes whatever it finds for one of its own.
    pub fn netdev(mut self, netdev: &NetDevice) -> Self {
        self.data().netdev = Some(netdev.into());
        self.raw().ops.get_netdev = Some(get_netdev::<D>);
        self
    }
}

impl DeviceHandle {
    /// Has ib_core ask [`GidOps::gid`] again.
    pub fn gid_changed(&self) {
        self.dispatch(bindings::IB_EVENT_GID_CHANGE);
    }

    /// Tells every user that the device has stopped working. Works in any context.
    pub fn failed(&self) {
        self.dispatch(bindings::IB_EVENT_DEVICE_FATAL);
    }

    fn dispatch(&self, event: bindings::ib_event_type) {
        self.if_registered(|device| {
            let mut event = bindings::ib_event {
                device,
                event,
                ..Default::default()
            };
            event.element.port_num = ManuallyDrop::new(PORT);
            // SAFETY: The device is registered, and the event is copied.
            unsafe { bindings::ib_dispatch_event(&event) };
        });
    }
}

/// # Safety
///
/// Only ib_core calls this, for a device of a `Builder<D>`.
unsafe extern "C" fn get_netdev<D: DeviceOps>(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::net_device {
    // SAFETY: By the caller's promise.
    let netdev = unsafe { DeviceObject::<D>::get(device) }.netdev.clone();
    netdev.map_or(core::ptr::null_mut(), |held| {
        ARef::into_raw(held).as_ptr().cast()
    })
}

extern "C" fn get_link_layer(_: *mut bindings::ib_device, _: u32) -> bindings::rdma_link_layer {
    bindings::IB_LINK_LAYER_UNSPECIFIED
}

/// # Safety
///
/// `immutable` is valid for writes.
unsafe extern "C" fn get_port_immutable(
    _device: *mut bindings::ib_device,
    _port: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    let tables = bindings::ib_port_immutable {
        pkey_tbl_len: 1,
        gid_tbl_len: 1,
        ..Default::default()
    };
    // SAFETY: By the caller's promise.
    unsafe { immutable.write(tables) };
    0
}

/// # Safety
///
/// Only ib_core calls this, for a device of a `Builder<D>`.
unsafe extern "C" fn query_gid<D: GidOps>(
    device: *mut bindings::ib_device,
    _port: u32,
    _index: c_int,
    gid: *mut bindings::ib_gid,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    unsafe { (*gid).raw = ManuallyDrop::new(driver::<D>(device).gid().0) };
    0
}
