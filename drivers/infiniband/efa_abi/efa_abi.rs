// SPDX-License-Identifier: GPL-2.0

//! The user ABI of rdma-core's efa provider, for any device that speaks it.
//!
//! [`Efa`] is the driver that ib_core sees. It checks each command against the device's
//! [`Properties`], has a [`Backend`] carry it out, offers the rings for mapping, and replies.

#![forbid(unsafe_code)]

mod backend;
mod commands;
mod device;
mod memory;
mod queues;

pub use backend::{
    capability, Backend, CqLayout, CqRequest, Interconnects, Keys, Properties, QpLayout, QpRequest,
    Window,
};
pub use device::Efa;

use kernel::prelude::*;

module! {
    type: EfaAbi,
    name: "efa_uverbs",
    description: "User ABI of EFA devices",
    license: "GPL",
}

struct EfaAbi;

impl kernel::Module for EfaAbi {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}
