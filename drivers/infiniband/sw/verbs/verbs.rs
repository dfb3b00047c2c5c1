// SPDX-License-Identifier: GPL-2.0

//! The software verbs core: objects, keys, queues, scheduling and the RoCEv2 port.
//!
//! A driver implements [`Front`] and [`Provider`], its user ABI, and calls [`module_roce_driver`].
//! Everything between its rings and the network is here. A device with another protocol uses the
//! parts alone: [`add_device`], [`Keys`], [`Endpoints`], [`Doorbell`] and [`Monitor`].
//!
//! # Lock order
//!
//! 1. Sleeping: the list of links, the RTNL, the list of endpoints; an object's `changing`.
//! 2. A queue pair's send half.
//! 3. A receive half, of the same queue pair or of any other.
//! 4. A shared receive queue; windows, then regions, then their resident pages.
//! 5. With interrupts off: a completion queue, a posted queue, the GID table.

#![forbid(unsafe_code)]

mod cq;
mod device;
mod doorbell;
mod front;
mod heap;
mod link;
mod memory;
mod monitor;
mod net;
mod notifier;
mod posted;
mod qp;
mod queue;
mod quota;
pub mod ring;
mod roce_link;
mod srq;
mod state;

pub use doorbell::Doorbell;
pub use front::{Extension, Flushing, Front, Limits, NewQp, Profile, Provider, QpQueues};
pub use heap::Accounted;
pub use link::{add_device, guid, reap_links, Driver, Linked};
pub use memory::{Faults, Key, Keys, Scope, Session};
pub use monitor::Monitor;
pub use net::{
    Binding, Budget, Demux, Endpoints, Interface, KernelCrc, Reservation, Sent, Stall, Terminal,
};
pub use notifier::Notifier;
pub use qp::{Cork, Starter};
pub use queue::{CompletionQueue, Cqe, Full, Origin, RecvQueue, SendQueue};
pub use quota::{Quota, Share};
pub use roce_link::add_link;
pub use state::State;

use kernel::{prelude::*, sync::Arc};
use rdma::sync::{task::Task, Bh, RcuCell};

module! {
    type: SoftVerbs,
    name: "soft_verbs",
    description: "Software RDMA verbs core",
    license: "GPL",
}

/// What all devices share.
#[derive(Clone)]
struct Shared {
    links: Arc<Task<link::Links>>,
    endpoints: Arc<Endpoints<device::Device>>,
}

static SHARED: RcuCell<Shared> = RcuCell::new();

impl Shared {
    fn get() -> Result<Self> {
        SHARED.get(&Bh::disable()).cloned().ok_or(ENODEV)
    }
}

struct SoftVerbs;

impl kernel::Module for SoftVerbs {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let shared = Shared {
            links: link::Links::new()?,
            endpoints: Endpoints::new()?,
        };
        SHARED.replace(Some(KBox::new(shared, GFP_KERNEL)?));
        Ok(Self)
    }
}

impl Drop for SoftVerbs {
    fn drop(&mut self) {
        if let Some(shared) = SHARED.replace(None) {
            shared.links.stop();
        }
    }
}

fn this_module() -> &'static ThisModule {
    kernel::module::this_module::<LocalModule>()
}
