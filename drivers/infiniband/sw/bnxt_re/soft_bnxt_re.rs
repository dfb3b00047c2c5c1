// SPDX-License-Identifier: GPL-2.0

//! Soft RoCEv2, driven by rdma-core's bnxt_re provider.
//!
//! # Lock order
//!
//! The core's locks, then a CQ's ring. The table of queues is held with no other.

#![deny(unsafe_code)]

mod abi;
mod completions;
mod cqe;
mod doorbell;
mod provider;
mod queues;
mod requests;
mod ring;
mod wqe;

use kernel::{prelude::*, sync::Arc};
use rdma::ib::{cap::IB_DEVICE_SRQ_RESIZE, DeviceAttr, DriverId, Udata};
use verbs::{Front, Limits, Monitor, Profile, Provider};

verbs::module_roce_driver! {
    front: Device,
    profile: PROFILE,
    name: "soft_bnxt_re",
    description: "Software RoCEv2 device for the bnxt_re provider",
    license: "GPL",
    alias: ["rdma-link-soft_bnxt_re"],
}

const PROFILE: Profile = Profile {
    link_type: c"soft_bnxt_re",
    driver_id: DriverId::BnxtRe,
    abi_version: 1,
    commands: &[],
    limits: LIMITS,
    windows: false,
    flush: false,
    counters: &[],
};

const LIMITS: Limits = Limits {
    depth: (1 << 16) - abi::SPARE_SENDS,
    sge: wqe::MAX_SGE as u32,
    inline: wqe::MAX_INLINE as u32,
    ..Limits::MAX
};

struct Device;

impl Front for Device {
    fn new(_monitor: &Arc<Monitor>) -> Result<Self> {
        Ok(Self)
    }

    fn describe(&self, attr: &mut DeviceAttr) {
        (attr.vendor_id, attr.vendor_part_id) = (abi::VENDOR, abi::CHIP);
        // The provider can neither swap a shared queue's ring nor join a group.
        attr.device_cap_flags &= !(IB_DEVICE_SRQ_RESIZE as u64);
        attr.max_mcast_grp = 0;
        (attr.max_mcast_qp_attach, attr.max_total_mcast_qp_attach) = (0, 0);
    }

    fn open(&self, udata: &Udata<'_>) -> Result<KBox<dyn Provider>> {
        let context = provider::Context::open(udata)?;
        Ok(KBox::new(context, GFP_KERNEL_ACCOUNT)?)
    }
}
