// SPDX-License-Identifier: GPL-2.0

//! A device: its limits, its port, and the back end of its verbs.

use efa_abi::{capability::*, Backend, CqLayout, CqRequest, Properties, QpLayout, QpRequest};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};
use rdma::{
    ib::{Gid, PortAttr, QpAttr, QpCap, QpChange, QpState, Udata, UserRange},
    mm::PAGE_SIZE,
    net::NetDevice,
    sync::{Bh, RcuCell, Table},
};
use soft_srd::{Counter, Receive, Work, MAX_DEPTH, MAX_RDMA, MAX_SEND};
use soft_transport::Mtu;
use verbs::{Key, Keys, Monitor, Quota};

use crate::{
    cq::{self, CqObject},
    domain::{self, Domain, Handle},
    qp::{self, QpObject, QpRef},
    transmit::{to_gid, Source},
};

/// The limit on domains, and on completion queues.
const QUOTA: u32 = 1 << 16;

const PROPERTIES: Properties = Properties {
    // The libraries use RDMA WRITE only from this generation on.
    part: 0xefa3,
    version: 0xefa3,
    removable: true,
    capabilities: READ | WRITE | UNSOLICITED_WRITE | RNR_RETRY | CQ_EVENTS | SOURCE_GID,
    max_qp: qp::MAX_QPS,
    max_cq: QUOTA,
    max_pd: QUOTA,
    max_mr: Keys::MAX,
    max_ah: domain::MAX_HANDLES,
    max_mr_size: u64::MAX,
    page_sizes: PAGE_SIZE as u64,
    max_cqe: cq::MAX_ENTRIES,
    sub_cqs: 1,
    max_cap: QpCap {
        send_depth: MAX_DEPTH as u32,
        recv_depth: 8192,
        send_sge: Work::MAX_SGE as u32,
        recv_sge: Receive::MAX_SGE as u32,
        inline: Work::MAX_INLINE as u32,
    },
    max_rdma_sge: 1,
    max_rdma_size: MAX_RDMA,
    max_send_ring: MAX_DEPTH as u32 * Work::SIZE as u32,
    max_batch: 0,
    min_send_depth: 0,
};

pub(crate) struct Device {
    pub(crate) netdev: ARef<NetDevice>,
    /// Its address, if the netdev has one.
    pub(crate) source: RcuCell<Source>,
    pub(crate) qps: Arc<Table<QpRef>>,
    pub(crate) keys: Keys,
    pds: Quota,
    cqs: Quota,
    handles: Quota,
    pub(crate) monitor: Arc<Monitor>,
    serial: Atomic<u64>,
    removed: AtomicFlag,
}

impl Device {
    pub(crate) fn new(netdev: &NetDevice) -> Result<Arc<Self>> {
        let device = Self {
            netdev: netdev.into(),
            source: RcuCell::new(),
            qps: Table::new(qp::MAX_QPS)?,
            keys: Keys::new()?,
            pds: Quota::new(QUOTA)?,
            cqs: Quota::new(QUOTA)?,
            handles: Quota::new(domain::MAX_HANDLES)?,
            monitor: Monitor::new(&[Counter::NAMES])?,
            serial: Atomic::new(0),
            removed: AtomicFlag::new(false),
        };
        Ok(Arc::new(device, GFP_KERNEL)?)
    }

    #[inline]
    pub(crate) fn count(&self, counter: Counter, amount: u64) {
        self.monitor.count(counter as usize, amount);
    }

    /// Counts a packet that is dropped on its way in.
    pub(crate) fn count_drop(&self, cause: Counter) {
        self.count(cause, 1);
        self.count(Counter::RxDrops, 1);
    }

    /// Counts packets that the network refused with `error`.
    pub(crate) fn count_unsent(&self, error: Error, packets: u64) {
        self.count(Counter::TxErrors, packets);
        self.monitor.count_unsent(error, packets);
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.removed.load(Relaxed)
    }
}

impl Backend for Device {
    type Context = ();
    type Pd = Arc<Domain>;
    type Cq = CqObject;
    type Qp = QpObject;
    type Ah = Handle;
    type Mr = Key;

    const DESCRIPTION: &'static CStr = c"soft_efa";

    fn properties(&self) -> &Properties {
        &PROPERTIES
    }

    fn port(&self) -> PortAttr {
        PortAttr {
            up: self.netdev.is_up(),
            active: self.netdev.is_active(),
            // Messages are cut to fit the netdev.
            mtu: Mtu::MAX.code(),
            max_message: MAX_SEND,
            gids: 1,
            bad_pkeys: 0,
            bad_qkeys: 0,
        }
    }

    fn gid(&self) -> Gid {
        Gid(self
            .source
            .get(&Bh::disable())
            .map_or([0; 16], |source| to_gid(source.address)))
    }

    fn counter_names(&self) -> &[&'static CStr] {
        self.monitor.counter_names()
    }

    fn counter(&self, index: usize) -> u64 {
        self.monitor.counter(index)
    }

    fn removed(&self) {
        self.removed.store(true, Relaxed);
        verbs::reap_links();
    }

    fn open(self: &Arc<Self>) -> Result {
        Ok(())
    }

    fn alloc_pd(self: &Arc<Self>) -> Result<(Arc<Domain>, u16)> {
        let id = self.serial.fetch_add(1, Relaxed);
        // No request names a domain, so its number may repeat.
        Ok((Domain::new(id, self.pds.take()?)?, id as u16))
    }

    fn create_cq(
        self: &Arc<Self>,
        _context: &(),
        request: CqRequest,
    ) -> Result<(CqObject, CqLayout)> {
        let number = self.serial.fetch_add(1, Relaxed) as u16;
        CqObject::new(request, number, self.cqs.take()?)
    }

    fn create_qp(self: &Arc<Self>, request: &QpRequest<'_, Self>) -> Result<(QpObject, QpLayout)> {
        QpObject::new(self, request)
    }

    fn modify_qp(qp: &QpObject, _change: &QpChange<'_>, _old: &QpAttr, new: &QpAttr) -> Result {
        // The requester does not report when its send queue has drained.
        if new.state == QpState::Sqd {
            return Err(EOPNOTSUPP);
        }
        qp.modify(new)
    }

    fn flush_qp(qp: &QpObject) {
        qp.flush_for_removal();
    }

    fn describe_qp(qp: &QpObject, report: &mut dyn FnMut(&CStr, u32) -> Result) -> Result {
        qp.describe(report)
    }

    fn create_ah(self: &Arc<Self>, pd: &Arc<Domain>, dest: Gid) -> Result<(Handle, u16)> {
        if dest.ip().is_unspecified() || dest.ip().is_multicast() {
            return Err(EINVAL);
        }
        Handle::new(pd, dest.0, self.handles.take()?)
    }

    fn register(
        self: &Arc<Self>,
        pd: &Arc<Domain>,
        range: UserRange,
        access: u32,
        udata: &Udata<'_>,
    ) -> Result<(Key, efa_abi::Keys)> {
        let (region, remote) = self.keys.register(pd.id, range, access, udata)?;
        let local = region.number();
        Ok((region, efa_abi::Keys { local, remote }))
    }
}
