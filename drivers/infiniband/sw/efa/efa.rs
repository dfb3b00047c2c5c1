// SPDX-License-Identifier: GPL-2.0

//! A software EFA device, driven by rdma-core's efa provider.
//!
//! [`efa_abi`] speaks to the provider, and [`soft_srd`] to the peers. This joins the two to rings in
//! shared memory, and to the keys, doorbells and UDP port of the verbs core.
//!
//! # Lock order
//!
//! 1. A doorbell.
//! 2. The send half of a queue pair, then its receive half.
//! 3. One of: a completion queue, a domain's handles, a region.

#![forbid(unsafe_code)]

mod cq;
mod device;
mod domain;
mod heap;
mod link;
mod qp;
mod receive;
mod report;
mod transmit;

use kernel::{prelude::*, sync::Arc};
use rdma::{
    ib::LinkOps,
    net::NetDevice,
    sync::{Bh, RcuCell, Table},
};
use soft_srd::wire::UDP_PORT;
use verbs::{Driver, Endpoints};

module! {
    type: SoftEfa,
    name: "soft_efa",
    description: "Software EFA device for the efa provider",
    license: "GPL",
    alias: ["rdma-link-soft_efa"],
    params: {
        reorder: bool {
            default: false,
            description: "Put SRD requests and their data out of order, as adapters may",
        },
    },
}

/// What all devices share.
#[derive(Clone)]
struct Shared {
    endpoints: Arc<Endpoints<device::Device>>,
    /// The numbers in the names of their parents.
    parents: Arc<Table<()>>,
}

static SHARED: RcuCell<Shared> = RcuCell::new();

struct SoftEfa {
    driver: Option<Driver<Self>>,
}

impl kernel::Module for SoftEfa {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let shared = Shared {
            endpoints: Endpoints::new()?,
            parents: Table::new(link::MAX_DEVICES)?,
        };
        let mut this = Self { driver: None };
        SHARED.replace(Some(KBox::new(shared, GFP_KERNEL)?));
        this.driver = Some(Driver::new()?);
        Ok(this)
    }
}

impl Drop for SoftEfa {
    fn drop(&mut self) {
        self.driver = None;
        SHARED.replace(None);
    }
}

impl LinkOps for SoftEfa {
    const TYPE: &'static CStr = c"soft_efa";

    fn new_link(name: &CStr, netdev: &NetDevice) -> Result {
        let shared = SHARED.get(&Bh::disable()).cloned().ok_or(ENODEV)?;
        verbs::add_device::<Self>(name, netdev, UDP_PORT, |namespace| {
            Ok(KBox::new(
                link::Link::new(name, netdev, namespace, &shared)?,
                GFP_KERNEL,
            )?)
        })
    }
}
