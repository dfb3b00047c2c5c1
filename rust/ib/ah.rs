// SPDX-License-Identifier: GPL-2.0

//! Addresses and address handles.

use core::{
    mem::ManuallyDrop,
    net::{IpAddr, Ipv6Addr},
};

use kernel::prelude::*;

use super::{
    context::check_no_udata_io,
    device::PdObject,
    object::{status, Object},
    registration::driver,
    Builder, DeviceOps, Driver, Udata, PORT,
};
use crate::bindings;

/// A global identifier: on RoCEv2 an IPv6 address, or an IPv4 address mapped to one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub(super) fn from_raw(raw: &bindings::ib_gid) -> Self {
        // SAFETY: Any bits are valid for either member.
        Self(unsafe { *raw.raw })
    }

    /// The IP address that it stands for.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

/// The path to a peer.
#[derive(Clone, Copy, Default)]
pub struct AhAttr {
    /// The peer's address.
    pub dest: Gid,
    /// Our address, as an index into the GID table.
    pub source_index: u8,
    /// The flow label.
    pub flow_label: u32,
    /// The time to live.
    pub hop_limit: u8,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The service level.
    pub service_level: u8,
}

impl AhAttr {
    pub(super) fn from_raw(raw: &bindings::rdma_ah_attr) -> Self {
        Self {
            dest: Gid::from_raw(&raw.grh.dgid),
            source_index: raw.grh.sgid_index,
            flow_label: raw.grh.flow_label,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
            service_level: raw.sl,
        }
    }

    pub(super) fn to_raw(self) -> bindings::rdma_ah_attr {
        bindings::rdma_ah_attr {
            grh: bindings::ib_global_route {
                sgid_attr: core::ptr::null(),
                dgid: bindings::ib_gid {
                    raw: ManuallyDrop::new(self.dest.0),
                },
                flow_label: self.flow_label,
                sgid_index: self.source_index,
                hop_limit: self.hop_limit,
                traffic_class: self.traffic_class,
            },
            sl: self.service_level,
            port_num: PORT,
            ah_flags: bindings::IB_AH_GRH as u8,
            type_: bindings::RDMA_AH_ATTR_TYPE_ROCE,
            ..Default::default()
        }
    }
}

/// Address handles.
pub trait AhOps: DeviceOps {
    /// Makes a handle. Without `udata` it is a kernel client's, and this may not sleep.
    fn create_ah(
        &self,
        pd: &Self::Pd,
        attr: &AhAttr,
        udata: Option<&Udata<'_>>,
    ) -> Result<Self::Ah>;
}

pub(super) type AhObject<D> = Object<bindings::ib_ah, (<D as Driver>::Ah, AhAttr)>;

impl<D: AhOps> Builder<D> {
    /// Offers address handles.
    pub fn address_handles(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.create_ah = Some(create_ah::<D>);
        ops.create_user_ah = Some(create_ah::<D>);
        ops.query_ah = Some(query_ah::<D>);
        ops.destroy_ah = Some(destroy_ah::<D>);
        ops.size_ib_ah = AhObject::<D>::SIZE;
        self
    }
}

/// # Safety
///
/// Only ib_core calls this, with a new `AhObject<D>`.
unsafe extern "C" fn create_ah<D: AhOps>(
    ah: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers, and keeps the domain.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        let attr = AhAttr::from_raw(&*(*init).ah_attr);
        let (pd, udata) = (PdObject::<D>::get((*ah).pd), Udata::from_raw(udata));
        let value = driver::<D>((*ah).device).create_ah(pd, &attr, udata.as_ref())?;
        AhObject::<D>::set(ah, (value, attr));
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, for a live handle.
unsafe extern "C" fn query_ah<D: AhOps>(
    ah: *mut bindings::ib_ah,
    attr: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    unsafe { attr.write(AhObject::<D>::get(ah).1.to_raw()) };
    0
}

/// # Safety
///
/// Only ib_core calls this, once for each handle, when no verb uses it.
unsafe extern "C" fn destroy_ah<D: AhOps>(ah: *mut bindings::ib_ah, _flags: u32) -> c_int {
    // SAFETY: By the caller's promise.
    drop(unsafe { AhObject::<D>::take(ah) });
    0
}
