// SPDX-License-Identifier: GPL-2.0

//! What a driver is to the core.

use kernel::{prelude::*, sync::Arc};
use rdma::ib::{Command, DeviceAttr, DriverId, QpCap, SrqAttr, Udata};
use soft_transport::{
    extension::{RequesterExtension, ResponderExtension},
    Service,
};

use crate::{CompletionQueue, Monitor, Notifier, RecvQueue, SendQueue};

/// The largest objects that a provider's formats can hold.
pub struct Limits {
    /// Requests in a send, receive or shared receive queue.
    pub depth: u32,
    /// Entries in a request's list.
    pub sge: u32,
    /// Bytes of inline data.
    pub inline: u32,
    /// Entries in a completion queue.
    pub cqe: u32,
    /// Reads and atomics that a queue pair may have outstanding, in either direction.
    pub rd_atomic: u8,
}

impl Limits {
    /// The core's own.
    pub const MAX: Self = Self {
        depth: (1 << 16) - 1,
        sge: 32,
        inline: 512,
        cqe: (1 << 20) - 1,
        rd_atomic: 128,
    };
}

/// What is the same for all devices of a driver.
pub struct Profile {
    /// The type for `rdma link add`.
    pub link_type: &'static CStr,
    /// Which provider drives it.
    pub driver_id: DriverId,
    /// The version of that provider's ABI.
    pub abi_version: u32,
    /// The commands that the provider needs beyond the usual ones.
    pub commands: &'static [Command],
    /// What its formats can hold.
    pub limits: Limits,
    /// Whether it can ask for memory windows.
    pub windows: bool,
    /// Whether it can ask for FLUSH and atomic write.
    pub flush: bool,
    /// The driver's own counters, which follow [`soft_transport::Counter`] in its [`Monitor`].
    pub counters: &'static [&'static CStr],
}

/// What a driver adds to one reliable connection.
pub struct Extension {
    /// Its sending half.
    pub requester: KBox<dyn RequesterExtension>,
    /// Its receiving half.
    pub responder: KBox<dyn ResponderExtension>,
    /// The entries of the ack queue that it needs beyond [`Limits::rd_atomic`]. No verb shows them.
    pub extra_rd_atomic: u8,
}

/// A driver's part of one device.
pub trait Front: Send + Sync {
    /// Makes it.
    fn new(monitor: &Arc<Monitor>) -> Result<Self>
    where
        Self: Sized;

    /// Changes what the core has filled in, such as the vendor.
    fn describe(&self, _attr: &mut DeviceAttr) {}

    /// The extension for a new RC queue pair, of a process or of a kernel client.
    fn extension(&self, _qpn: u32) -> Result<Option<Extension>> {
        Ok(None)
    }

    /// A process opens the device.
    fn open(&self, udata: &Udata<'_>) -> Result<KBox<dyn Provider>>;
}

/// Who completes the requests of a queue pair that has failed.
///
/// A provider that has begun to flush a queue goes on until the queue pair is reset. So there, any
/// failed completion on such a queue fails the whole queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flushing {
    /// The core, with a completion for each.
    ByCore,
    /// The provider flushes a queue after its first failed completion, and both after
    /// [`CompletionQueue::push_terminal`].
    AfterTerminal,
    /// The provider flushes the send queue after its first failed completion, and the core flushes
    /// the receives. No event reports the failure.
    SendsAfterError,
}

/// A queue pair that a process is making.
pub struct NewQp {
    /// Its number.
    pub number: u32,
    /// Its service.
    pub service: Service,
    /// The sizes asked for, within the [`Limits`]. The driver raises them to what it gives.
    pub cap: QpCap,
    /// Whether it takes its receives from a shared queue, and so has none of its own.
    pub shared_receives: bool,
    /// For the driver to set: the [`Cqe::tag`](crate::Cqe::tag) of its completions.
    pub tag: u64,
    /// For the driver to set, if not [`Flushing::ByCore`].
    pub flushing: Flushing,
}

/// The rings of a queue pair. Where one is missing, requests are posted by system call.
pub struct QpQueues {
    /// The send queue.
    pub send: Option<KBox<dyn SendQueue>>,
    /// The receive queue.
    pub recv: Option<KBox<dyn RecvQueue>>,
}

/// A driver's part of one process's context: its side of each command, and the rings.
///
/// The core has checked all sizes against the [`Limits`]. Rings are dropped where they may sleep.
pub trait Provider: Send + Sync {
    /// Answers the allocation of a protection domain.
    fn alloc_pd(&self, _udata: &Udata<'_>) -> Result {
        Ok(())
    }

    /// Makes a ring of at least `entries`. `notifier` is for a provider that arms it by a doorbell.
    fn create_cq(
        &self,
        entries: u32,
        notifier: &Notifier,
        udata: &Udata<'_>,
    ) -> Result<KBox<dyn CompletionQueue>>;

    /// Makes the ring that is to take over from another; see [`CompletionQueue::hand_over`].
    fn resize_cq(&self, entries: u32, udata: &Udata<'_>) -> Result<KBox<dyn CompletionQueue>>;

    /// Makes the rings of a queue pair.
    fn create_qp(&self, qp: &mut NewQp, udata: &Udata<'_>) -> Result<QpQueues>;

    /// Makes the ring of a shared receive queue, and raises the sizes in `attr` to what it has.
    fn create_srq(&self, attr: &mut SrqAttr, udata: &Udata<'_>) -> Result<KBox<dyn RecvQueue>>;

    /// Makes the ring that is to take over from another; see [`RecvQueue::hand_over`].
    fn resize_srq(&self, attr: &mut SrqAttr, udata: &Udata<'_>) -> Result<KBox<dyn RecvQueue>>;

    /// Checks the driver input of a `modify_srq` that does not resize.
    fn check_modify_srq_input(&self, udata: &Udata<'_>) -> Result {
        udata.check_input_empty()
    }

    /// Tells the provider the number, of at most 20 bits, by which requests name a new handle.
    fn create_ah(&self, number: u32, udata: &Udata<'_>) -> Result;
}
