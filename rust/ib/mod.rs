// SPDX-License-Identifier: GPL-2.0

//! The driver's side of ib_core, for devices with one port.
//!
//! A driver names its object types in [`Driver`], implements the trait of each group of verbs that
//! it offers, and turns those groups on in a [`Builder`]. ib_core allocates most objects, with the
//! driver's value behind its own structure. A verb that creates one returns that value, and
//! destroying the object drops it, so unwinding is the work of destructors. ib_core frees it with no
//! grace period: whatever the data path uses belongs behind an `Arc`.

mod ah;
mod context;
mod cq;
mod device;
mod event;
mod link;
mod method;
pub(crate) mod mmap;
mod mr;
mod mw;
mod object;
mod port;
mod post;
mod qp;
mod qp_attr;
mod registration;
mod roce;
mod srq;

pub use ah::{AhAttr, AhOps, Gid};
pub use context::{Context, Udata};
pub use cq::{wc, CqOps, KernelCqOps, Notify, WorkCompletion};
pub use device::{cap, DeviceAttr, DeviceOps, PortAttr};
pub use event::{Event, Events};
pub use link::{LinkOps, LinkType};
pub use method::{Attribute, Call, Method, MethodOps, DRIVER_NAMESPACE};
pub use mmap::{Mappable, Mapping};
pub use mr::{KernelMrOps, MrChange, MrOps, MrUpdateOps, UserRange};
pub use mw::WindowOps;
pub use port::GidOps;
pub use post::{wr, PostOps, RecvWr, SendOpcode, SendWr, SgList};
pub use qp::{MulticastOps, QpCap, QpId, QpInit, QpOps, QpType};
pub use qp_attr::{QpAttr, QpChange, QpField, QpState};
pub use registration::{Builder, Command, DeviceHandle, DriverId, Identity, Registration};
pub use roce::{udp_source_port, RoceOps};
pub use srq::{SrqAttr, SrqOps};

/// The number of the only port.
pub const PORT: u32 = 1;

/// A device, and the values that it keeps in ib_core's objects.
///
/// Verbs are not serialised, so each may be used from several threads at once.
pub trait Driver: Send + Sync + Sized + 'static {
    /// A process's use of the device.
    type Context: Send + Sync;
    /// A protection domain.
    type Pd: Send + Sync;
    /// A completion queue.
    type Cq: Send + Sync;
    /// A queue pair.
    type Qp: Send + Sync;
    /// A shared receive queue.
    type Srq: Send + Sync;
    /// An address handle. A kernel client's is dropped in any context.
    type Ah: Send + Sync;
    /// A memory region.
    type Mr: Send + Sync;
    /// A memory window.
    type Mw: Send + Sync;
}
