// SPDX-License-Identifier: GPL-2.0

//! The verbs that every device has: queries, counters and protection domains.

use kernel::{prelude::*, sync::Arc};

use super::{
    context::{check_no_udata_io, ContextObject},
    object::{status, Object},
    registration::{driver, DeviceObject},
    Driver, Udata, PORT,
};
use crate::bindings;

/// What a device can do and its limits: `struct ib_device_attr`.
pub type DeviceAttr = bindings::ib_device_attr;

/// The values for the fields of a [`DeviceAttr`].
pub mod cap {
    pub use crate::bindings::{
        IBK_ALLOW_USER_UNREG, IBK_ON_DEMAND_PAGING, IB_ATOMIC_GLOB, IB_DEVICE_ATOMIC_WRITE,
        IB_DEVICE_BAD_PKEY_CNTR, IB_DEVICE_BAD_QKEY_CNTR, IB_DEVICE_CURR_QP_STATE_MOD,
        IB_DEVICE_FLUSH_GLOBAL, IB_DEVICE_MEM_MGT_EXTENSIONS, IB_DEVICE_MEM_WINDOW,
        IB_DEVICE_MEM_WINDOW_TYPE_2B, IB_DEVICE_PORT_ACTIVE_EVENT, IB_DEVICE_RC_RNR_NAK_GEN,
        IB_DEVICE_SRQ_RESIZE, IB_DEVICE_SYS_IMAGE_GUID, IB_ODP_SUPPORT, IB_ODP_SUPPORT_ATOMIC,
        IB_ODP_SUPPORT_ATOMIC_WRITE, IB_ODP_SUPPORT_FLUSH, IB_ODP_SUPPORT_IMPLICIT,
        IB_ODP_SUPPORT_READ, IB_ODP_SUPPORT_RECV, IB_ODP_SUPPORT_SEND, IB_ODP_SUPPORT_SRQ_RECV,
        IB_ODP_SUPPORT_WRITE,
    };
}

/// The state of the port.
#[derive(Clone, Copy)]
pub struct PortAttr {
    /// Whether it is enabled.
    pub up: bool,
    /// Whether it also has a link.
    pub active: bool,
    /// The present MTU, in the specification's encoding.
    pub mtu: u32,
    /// The longest message.
    pub max_message: u32,
    /// The size of the GID table.
    pub gids: u16,
    /// Packets dropped for their partition key.
    pub bad_pkeys: u32,
    /// Packets dropped for their Q_Key.
    pub bad_qkeys: u32,
}

/// The verbs that every device has.
pub trait DeviceOps: Driver {
    /// Fills in the zeroed `attr`, and the provider's own reply if it asks for one.
    fn query_device(&self, attr: &mut DeviceAttr, udata: Option<&Udata<'_>>) -> Result;

    /// The state of the port.
    fn query_port(&self) -> PortAttr;

    /// The port's rate in Gb/s, if it knows.
    fn gbps(&self) -> Option<u16> {
        None
    }

    /// The names of the port's counters.
    fn counter_names(&self) -> &[&'static CStr];

    /// The value of one of them.
    fn counter(&self, index: usize) -> u64;

    /// A process opens the device.
    fn open(self: &Arc<Self>, udata: &Udata<'_>) -> Result<Self::Context>;

    /// Allocates a protection domain, for a process or for a kernel client.
    fn alloc_pd(&self, user: Option<(&Self::Context, &Udata<'_>)>) -> Result<Self::Pd>;

    /// The device is gone, or failed to register. Must not wait for its registration.
    fn removed(&self);
}

pub(super) type PdObject<D> = Object<bindings::ib_pd, <D as Driver>::Pd>;

pub(super) fn install<D: DeviceOps>(ops: &mut bindings::ib_device_ops) {
    ops.query_device = Some(query_device::<D>);
    ops.query_port = Some(query_port::<D>);
    ops.query_pkey = Some(query_pkey);
    ops.alloc_hw_port_stats = Some(alloc_stats::<D>);
    ops.get_hw_stats = Some(get_stats::<D>);
    ops.alloc_pd = Some(alloc_pd::<D>);
    ops.dealloc_pd = Some(dealloc_pd::<D>);
    ops.size_ib_pd = PdObject::<D>::SIZE;
}

/// # Safety
///
/// Only ib_core calls this, for a device of a `Builder<D>`.
unsafe extern "C" fn query_device<D: DeviceOps>(
    device: *mut bindings::ib_device,
    attr: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers. User data with room for a reply is a process's.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        let asks = udata.as_ref().is_some_and(|udata| udata.outlen > 0);
        let udata = asks.then(|| Udata::from_raw(udata)).flatten();
        attr.write(Default::default());
        (*attr).sys_image_guid = (*device).node_guid;
        (*attr).max_pkeys = 1;
        driver::<D>(device).query_device(&mut *attr, udata.as_ref())
    })
}

/// # Safety
///
/// Only ib_core calls this, for a device of a `Builder<D>`.
pub(super) unsafe extern "C" fn query_port<D: DeviceOps>(
    device: *mut bindings::ib_device,
    _port: u32,
    attr: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: ib_core passes valid pointers, and has checked the port.
    let (port, attr) = unsafe { (driver::<D>(device).query_port(), &mut *attr) };
    let (state, physical) = match (port.active, port.up) {
        (true, _) => (
            bindings::IB_PORT_ACTIVE,
            bindings::IB_PORT_PHYS_STATE_LINK_UP,
        ),
        (false, true) => (bindings::IB_PORT_DOWN, bindings::IB_PORT_PHYS_STATE_POLLING),
        (false, false) => (
            bindings::IB_PORT_DOWN,
            bindings::IB_PORT_PHYS_STATE_DISABLED,
        ),
    };
    attr.state = state;
    attr.phys_state = physical as u8;
    attr.max_mtu = bindings::IB_MTU_4096;
    attr.active_mtu = port.mtu;
    attr.max_msg_sz = port.max_message;
    attr.gid_tbl_len = port.gids.into();
    attr.pkey_tbl_len = 1;
    attr.bad_pkey_cntr = port.bad_pkeys;
    attr.qkey_viol_cntr = port.bad_qkeys;
    attr.max_vl_num = 1;
    // SAFETY: As above.
    let gbps = unsafe { driver::<D>(device) }.gbps();
    (attr.active_width, attr.active_speed) = lanes(gbps);
    0
}

/// The width and speed that come closest to a rate from below; 10 Gb/s, where nothing tells better.
fn lanes(gbps: Option<u16>) -> (u8, u16) {
    let (width, speed) = match gbps.unwrap_or(0) {
        1600.. => (bindings::IB_WIDTH_8X, bindings::IB_SPEED_XDR),
        800.. => (bindings::IB_WIDTH_8X, bindings::IB_SPEED_NDR),
        400.. => (bindings::IB_WIDTH_4X, bindings::IB_SPEED_NDR),
        200.. => (bindings::IB_WIDTH_4X, bindings::IB_SPEED_HDR),
        100.. => (bindings::IB_WIDTH_4X, bindings::IB_SPEED_EDR),
        50.. => (bindings::IB_WIDTH_1X, bindings::IB_SPEED_HDR),
        25.. => (bindings::IB_WIDTH_1X, bindings::IB_SPEED_EDR),
        _ => (bindings::IB_WIDTH_1X, bindings::IB_SPEED_QDR),
    };
    (width as u8, speed as u16)
}

/// # Safety
///
/// `pkey` is valid for writes.
unsafe extern "C" fn query_pkey(
    _device: *mut bindings::ib_device,
    _port: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: By the caller's promise.
    unsafe { pkey.write(0xffff) };
    status(|| (index == 0).then_some(()).ok_or(EINVAL))
}

/// # Safety
///
/// Only ib_core calls this, for a device of a `Builder<D>`.
unsafe extern "C" fn alloc_stats<D: DeviceOps>(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The descriptions stay until the device is unregistered.
    unsafe {
        let counters = &DeviceObject::<D>::get(device).counters;
        bindings::rdma_alloc_hw_stats_struct(counters.as_ptr(), counters.len() as c_int, 0)
    }
}

/// # Safety
///
/// Only ib_core calls this, with statistics from `alloc_stats`.
unsafe extern "C" fn get_stats<D: DeviceOps>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    if port != PORT {
        return EINVAL.to_errno();
    }
    // SAFETY: The statistics have that many values, and ib_core holds their lock.
    unsafe {
        let values = (&raw mut (*stats).value).cast::<u64>();
        for index in 0..(*stats).num_counters as usize {
            values.add(index).write(driver::<D>(device).counter(index));
        }
        (*stats).num_counters
    }
}

/// # Safety
///
/// Only ib_core calls this, with a new `PdObject<D>`.
unsafe extern "C" fn alloc_pd<D: DeviceOps>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers, and keeps the caller's context.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        let udata = Udata::from_raw(udata);
        let user = udata
            .as_ref()
            .map(|udata| (ContextObject::<D>::of(udata), udata));
        PdObject::<D>::set(pd, driver::<D>((*pd).device).alloc_pd(user)?);
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, once for each domain, when nothing uses it.
unsafe extern "C" fn dealloc_pd<D: DeviceOps>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the caller's promise.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        drop(PdObject::<D>::take(pd));
        Ok(())
    })
}
