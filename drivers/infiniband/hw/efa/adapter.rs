// SPDX-License-Identifier: GPL-2.0

//! The adapter, as the user ABI sees it.

use efa_abi::{
    capability, Backend, CqLayout, CqRequest, Interconnects, Keys, Properties, QpLayout, QpRequest,
};
use kernel::{
    device::Bound,
    new_mutex, pci,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    ib::{Gid, PortAttr, QpAttr, QpChange, Udata, UserRange},
    pci::{Caching, UserBar},
};

use crate::{
    address::{Ah, Pd},
    admin::{Admin, Handle},
    commands::{AllocContext, NetworkFeature, Opcode},
    counters::{self, DriverCounter, Snapshot},
    events::Listeners,
    features::Features,
    queues::{Cq, Qp},
    region::Region,
    registers,
};

pub(crate) const SEND_RING_BAR: u16 = 2;
/// For an adapter that does not say.
const DEFAULT_GBPS: u16 = 100;
/// Local write and remote write.
const WRITES: u32 = 0b11;

pub(crate) struct Adapter {
    pub(crate) admin: Arc<Admin>,
    pub(crate) properties: Properties,
    pub(crate) send_rings: UserBar,
    pub(crate) doorbells: UserBar,
    pub(crate) listeners: Listeners,
    /// The number of the queue for each completion vector.
    pub(crate) event_queues: KVec<u16>,
    network: NetworkFeature,
    gbps: u16,
    snapshot: Pin<KBox<Mutex<Snapshot>>>,
}

impl Adapter {
    pub(crate) fn new(
        device: &pci::Device<Bound>,
        admin: &Arc<Admin>,
        features: &Features,
        listeners: Listeners,
        queues: &[Handle],
    ) -> Result<Self> {
        let (rings, doorbells) = (SEND_RING_BAR.into(), features.device.doorbell_bar.into());
        rdma::pci::reserve_bar(device, rings, crate::NAME)?;
        if ![registers::BAR, rings].contains(&doorbells) {
            rdma::pci::reserve_bar(device, doorbells, crate::NAME)?;
        }
        let mut event_queues = KVec::new();
        for queue in queues {
            event_queues.push(queue.number(), GFP_KERNEL)?;
        }
        Ok(Self {
            admin: admin.clone(),
            properties: features.properties(device, !queues.is_empty()),
            send_rings: UserBar::new(device, rings, Caching::WriteCombined)?,
            doorbells: UserBar::new(device, doorbells, Caching::Uncached)?,
            listeners,
            event_queues,
            network: features.network,
            gbps: match features.device.gbps {
                0 => DEFAULT_GBPS,
                gbps => gbps,
            },
            snapshot: KBox::pin_init(new_mutex!(Snapshot::default()), GFP_KERNEL)?,
        })
    }
}

impl Backend for Adapter {
    type Context = Handle;
    type Pd = Pd;
    type Cq = Cq;
    type Qp = Qp;
    type Ah = Ah;
    type Mr = Region;

    const DESCRIPTION: &'static CStr = crate::NAME;
    const CHANGES_QP_STATE: bool = true;

    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn port(&self) -> PortAttr {
        let healthy = self.admin.is_healthy();
        PortAttr {
            up: healthy,
            active: healthy,
            mtu: self.network.mtu.clamp(256, 4096).ilog2() - 7,
            max_message: self.network.mtu,
            gids: 1,
            bad_pkeys: 0,
            bad_qkeys: 0,
        }
    }

    fn gbps(&self) -> Option<u16> {
        Some(self.gbps)
    }

    fn gid(&self) -> Gid {
        Gid(self.network.address)
    }

    fn counter_names(&self) -> &[&'static CStr] {
        counters::NAMES
    }

    fn counter(&self, index: usize) -> u64 {
        let has_write = self.properties.capabilities & capability::WRITE != 0;
        match index.checked_sub(DriverCounter::COUNT) {
            None => self.admin.counters.read(index),
            Some(index) => self.snapshot.lock().get(&self.admin, index, has_write),
        }
    }

    /// Only unbinding removes it.
    fn removed(&self) {}

    fn open(self: &Arc<Self>) -> Result<Handle> {
        let number = self.admin.execute(&AllocContext {})?;
        Ok(self.admin.own(Opcode::FreeContext, number.into()))
    }

    fn alloc_pd(self: &Arc<Self>) -> Result<(Pd, u16)> {
        let pd = Pd::new(&self.admin)?;
        let number = pd.handle.number();
        Ok((pd, number))
    }

    fn create_cq(self: &Arc<Self>, context: &Handle, request: CqRequest) -> Result<(Cq, CqLayout)> {
        self.make_cq(context, request)
    }

    fn create_qp(self: &Arc<Self>, request: &QpRequest<'_, Self>) -> Result<(Qp, QpLayout)> {
        self.make_qp(request)
    }

    fn modify_qp(qp: &Qp, change: &QpChange<'_>, old: &QpAttr, new: &QpAttr) -> Result {
        qp.modify(change, old, new)
    }

    fn query_qp(qp: &Qp, attr: &mut QpAttr) {
        qp.query(attr);
    }

    fn create_ah(self: &Arc<Self>, pd: &Pd, dest: Gid) -> Result<(Ah, u16)> {
        pd.create_ah(dest)
    }

    fn register(
        self: &Arc<Self>,
        pd: &Pd,
        range: UserRange,
        access: u32,
        udata: &Udata<'_>,
    ) -> Result<(Region, Keys)> {
        let memory = udata.map_for_dma(range, access & WRITES != 0, self.properties.page_sizes)?;
        // The adapter numbers the rights as ib_core does.
        Region::new(&pd.handle, memory, range, u8::try_from(access)?)
    }

    fn interconnects(region: &Region) -> Interconnects {
        region.buses
    }
}
