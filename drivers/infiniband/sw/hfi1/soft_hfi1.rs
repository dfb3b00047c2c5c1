// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 with TID RDMA, driven by rdma-core's hfi1verbs provider.

#![forbid(unsafe_code)]

mod provider;
mod shared;
pub mod tid;

use kernel::{prelude::*, sync::Arc};
use rdma::ib::{Command, DriverId, Udata};
use verbs::{Extension, Front, Limits, Monitor, Profile, Provider};

use shared::{Share, State};
use tid::{TidRequester, TidResponder};

verbs::module_roce_driver! {
    front: Device,
    profile: PROFILE,
    name: "soft_hfi1",
    description: "Software RoCEv2 device with TID RDMA, for the hfi1verbs provider",
    license: "GPL",
    alias: ["rdma-link-soft_hfi1"],
    params: {
        tid_threshold: u32 {
            default: 65536,
            description: "The shortest WRITE or READ that uses TID RDMA, in bytes; 0 turns it off",
        },
    },
}

const PROFILE: Profile = Profile {
    link_type: c"soft_hfi1",
    driver_id: DriverId::Hfi1,
    abi_version: 2,
    commands: &[Command::PostSend, Command::ArmCq],
    limits: Limits {
        rd_atomic: tid::RD_ATOMIC,
        ..Limits::MAX
    },
    windows: false,
    flush: false,
    counters: tid::Event::NAMES,
};

struct Device(Arc<State>);

impl Front for Device {
    fn new(monitor: &Arc<Monitor>) -> Result<Self> {
        State::new(monitor).map(Self)
    }

    fn extension(&self, qpn: u32) -> Result<Option<Extension>> {
        let threshold = module_parameters::tid_threshold.value();
        if threshold == 0 {
            return Ok(None);
        }
        let share = || Share {
            state: self.0.clone(),
            qpn,
        };
        let requester = TidRequester::new(share(), threshold, rdma::random());
        Ok(Some(Extension {
            requester: KBox::new(requester, GFP_KERNEL_ACCOUNT)?,
            responder: KBox::new(TidResponder::new(share()), GFP_KERNEL_ACCOUNT)?,
            extra_rd_atomic: tid::EXTRA_RD_ATOMIC,
        }))
    }

    fn open(&self, udata: &Udata<'_>) -> Result<KBox<dyn Provider>> {
        udata.check_input_empty()?;
        Ok(KBox::new(provider::Hfi1Verbs, GFP_KERNEL)?)
    }
}
