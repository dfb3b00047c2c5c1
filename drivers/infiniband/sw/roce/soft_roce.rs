// SPDX-License-Identifier: GPL-2.0

//! Soft RoCEv2, driven by rdma-core's rxe provider.

#![forbid(unsafe_code)]

mod abi;
mod provider;
mod sends;

use kernel::{prelude::*, sync::Arc};
use rdma::{
    ib::{Command, DriverId, Udata},
    module::ModuleHold,
};
use verbs::{Front, Limits, Monitor, Profile, Provider};

verbs::module_roce_driver! {
    front: Device,
    profile: PROFILE,
    name: "soft_roce",
    description: "Software RoCEv2 device for the rxe provider",
    license: "GPL",
    alias: ["rdma-link-soft_roce"],
}

const PROFILE: Profile = Profile {
    link_type: c"soft_roce",
    driver_id: DriverId::Rxe,
    abi_version: 2,
    commands: &[Command::PostSend, Command::ArmCq],
    limits: Limits::MAX,
    windows: true,
    flush: true,
    counters: &[],
};

struct Device {
    /// Unloading `rdma_rxe` would unregister every device that has its driver id.
    _rxe: Pin<KBox<ModuleHold>>,
}

impl Front for Device {
    fn new(_monitor: &Arc<Monitor>) -> Result<Self> {
        ModuleHold::new(c"rdma_rxe").map(|_rxe| Self { _rxe })
    }

    fn open(&self, udata: &Udata<'_>) -> Result<KBox<dyn Provider>> {
        udata.check_input_empty()?;
        Ok(KBox::new(provider::Rxe, GFP_KERNEL)?)
    }
}
