// SPDX-License-Identifier: GPL-2.0

//! What a device is to the user ABI.

use kernel::{prelude::*, sync::Arc};
use rdma::ib::{Events, Gid, Mappable, PortAttr, QpAttr, QpCap, QpChange, Udata, UserRange};

/// The bits of [`Properties::capabilities`].
pub mod capability {
    /// RDMA READ.
    pub const READ: u32 = 1 << 0;
    /// A limit on RNR retries.
    pub const RNR_RETRY: u32 = 1 << 1;
    /// Completion events.
    pub const CQ_EVENTS: u32 = 1 << 2;
    /// The address of an unknown sender, in its completion.
    pub const SOURCE_GID: u32 = 1 << 3;
    /// RDMA WRITE.
    pub const WRITE: u32 = 1 << 5;
    /// RDMA WRITE with immediate that takes no receive.
    pub const UNSOLICITED_WRITE: u32 = 1 << 6;
}

/// What a device is, what it can do, and its limits.
#[derive(Clone, Copy)]
pub struct Properties {
    /// The PCI device id, from which libraries tell the generation.
    pub part: u16,
    /// The hardware version.
    pub version: u16,
    /// Whether `rdma link del` removes it.
    pub removable: bool,
    /// See [`capability`].
    pub capabilities: u32,
    /// Queue pairs. Their numbers differ modulo the power of two that this rounds up to.
    pub max_qp: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Protection domains.
    pub max_pd: u32,
    /// Memory regions.
    pub max_mr: u32,
    /// Address handles.
    pub max_ah: u32,
    /// The bytes of a region.
    pub max_mr_size: u64,
    /// A bit for each size of page that a region may have.
    pub page_sizes: u64,
    /// The entries of a completion queue.
    pub max_cqe: u32,
    /// The rings that make up a completion queue.
    pub sub_cqs: u16,
    /// The largest queues and lists of a queue pair.
    pub max_cap: QpCap,
    /// The entries in the list of an RDMA request.
    pub max_rdma_sge: u16,
    /// The bytes of an RDMA request.
    pub max_rdma_size: u32,
    /// The bytes of a send ring.
    pub max_send_ring: u32,
    /// The 64-byte units that one doorbell may announce; 0 for any number.
    pub max_batch: u16,
    /// The shallowest send queue; 0 for any.
    pub min_send_depth: u16,
}

/// Memory for the process to map, and where in it something lies.
pub struct Window {
    /// The memory.
    pub memory: Arc<dyn Mappable>,
    /// The offset, within the first page. It is 0 for a receive or completion ring.
    pub offset: u32,
}

/// A completion queue that a process asks for, within the [`Properties`].
pub struct CqRequest {
    /// The entries of each ring.
    pub entries: u32,
    /// The size of an entry: 16 or 32.
    pub entry_size: u32,
    /// Whether entries name an unknown sender's address.
    pub with_source: bool,
    /// Its events, if it has a completion channel.
    pub events: Option<Events>,
    /// The completion vector that they should use.
    pub vector: usize,
}

/// A completion queue, as the process sees it.
pub struct CqLayout {
    /// Its number.
    pub number: u16,
    /// The entries of each ring: a power of two, and at least those asked for.
    pub entries: u32,
    /// The rings.
    pub ring: Arc<dyn Mappable>,
    /// The doorbell.
    pub doorbell: Option<Window>,
}

/// A queue pair that a process asks for, within the [`Properties`].
pub struct QpRequest<'a, B: Backend> {
    /// The caller's context.
    pub context: &'a B::Context,
    /// Its domain.
    pub pd: &'a B::Pd,
    /// Where sends complete.
    pub send_cq: &'a B::Cq,
    /// Where receives complete.
    pub recv_cq: &'a B::Cq,
    /// SRD, and not UD.
    pub reliable: bool,
    /// Whether an RDMA WRITE with immediate takes no receive.
    pub unsolicited: bool,
    /// The service level.
    pub service_level: u8,
    /// The sizes of its queues.
    pub cap: QpCap,
    /// The bytes of the send ring: 0 or a power of two.
    pub send_ring_size: u32,
    /// The bytes of the receive ring: 0 or a power of two.
    pub recv_ring_size: u32,
}

/// A queue pair, as the process sees it.
pub struct QpLayout {
    /// Its number.
    pub number: u16,
    /// The send ring.
    pub send_ring: Window,
    /// Its doorbell.
    pub send_doorbell: Window,
    /// The receive ring and its doorbell, unless that has no entries.
    pub recv: Option<(Arc<dyn Mappable>, Window)>,
    /// Which ring of its completion queue the send queue uses, and which the receive queue.
    pub sub_cqs: (u16, u16),
}

/// The keys of a region.
#[derive(Clone, Copy)]
pub struct Keys {
    /// The local one, of 24 bits.
    pub local: u32,
    /// The remote one.
    pub remote: u32,
}

/// The buses over which the device reaches a region, where it can tell.
#[derive(Clone, Copy, Default)]
pub struct Interconnects {
    /// For receives.
    pub receive: Option<u16>,
    /// For RDMA READ.
    pub read: Option<u16>,
    /// For arriving RDMA WRITEs.
    pub write: Option<u16>,
}

/// A device. Every method may sleep, and dropping an object destroys it.
pub trait Backend: Send + Sync + Sized + 'static {
    /// A process's use of the device.
    type Context: Send + Sync;
    /// A protection domain.
    type Pd: Send + Sync;
    /// A completion queue.
    type Cq: Send + Sync;
    /// A queue pair.
    type Qp: Send + Sync;
    /// An address handle.
    type Ah: Send + Sync;
    /// A memory region.
    type Mr: Send + Sync;

    /// The node description.
    const DESCRIPTION: &'static CStr;
    /// Whether a QP can change state without a verb. The device then checks `IB_QP_CUR_STATE`,
    /// which [`Self::modify_qp`] gets as `old.state`.
    const CHANGES_QP_STATE: bool = false;

    /// What it is and can do.
    fn properties(&self) -> &Properties;
    /// The state of its port.
    fn port(&self) -> PortAttr;
    /// The port's rate in Gb/s, if it knows.
    fn gbps(&self) -> Option<u16> {
        None
    }
    /// Its address, or zeros.
    fn gid(&self) -> Gid;
    /// The names of the port's counters.
    fn counter_names(&self) -> &[&'static CStr];
    /// The value of one of them.
    fn counter(&self, index: usize) -> u64;
    /// The device is gone, or failed to register. Must not wait for its registration.
    fn removed(&self);

    /// A process opens the device.
    fn open(self: &Arc<Self>) -> Result<Self::Context>;
    /// Allocates a protection domain, and returns its number.
    fn alloc_pd(self: &Arc<Self>) -> Result<(Self::Pd, u16)>;
    /// Makes a completion queue.
    fn create_cq(
        self: &Arc<Self>,
        context: &Self::Context,
        request: CqRequest,
    ) -> Result<(Self::Cq, CqLayout)>;
    /// Makes a queue pair.
    fn create_qp(self: &Arc<Self>, request: &QpRequest<'_, Self>) -> Result<(Self::Qp, QpLayout)>;
    /// Makes a valid `change`, which turns `old` into `new`, or none of it. Calls for one queue
    /// pair are serialised.
    fn modify_qp(qp: &Self::Qp, change: &QpChange<'_>, old: &QpAttr, new: &QpAttr) -> Result;
    /// Updates the attributes that the device changes by itself.
    fn query_qp(_qp: &Self::Qp, _attr: &mut QpAttr) {}
    /// Completes the outstanding requests of a process's queue pair with an error, just before it
    /// is destroyed because its device goes. The process may still poll its rings.
    fn flush_qp(_qp: &Self::Qp) {}
    /// Reports the device's own details, for `rdma resource show qp -dd`.
    fn describe_qp(_qp: &Self::Qp, _report: &mut dyn FnMut(&CStr, u32) -> Result) -> Result {
        Ok(())
    }
    /// Makes a handle, and returns its number, which is the same for one domain and address.
    fn create_ah(self: &Arc<Self>, pd: &Self::Pd, dest: Gid) -> Result<(Self::Ah, u16)>;
    /// Registers memory, with no rights but local write, remote write and remote read.
    fn register(
        self: &Arc<Self>,
        pd: &Self::Pd,
        range: UserRange,
        access: u32,
        udata: &Udata<'_>,
    ) -> Result<(Self::Mr, Keys)>;
    /// Makes a region unusable, or refuses to. It is dropped after this succeeds.
    fn deregister(_mr: &Self::Mr) -> Result {
        Ok(())
    }
    /// How the device reaches a region.
    fn interconnects(_mr: &Self::Mr) -> Interconnects {
        Interconnects::default()
    }
}
