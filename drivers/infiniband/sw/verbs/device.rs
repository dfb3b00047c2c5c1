// SPDX-License-Identifier: GPL-2.0

//! A device: its limits, port, contexts and protection domains.

use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};
use rdma::{
    ib::{self, cap::*, DeviceAttr, DeviceOps, PortAttr, Udata},
    net::NetDevice,
    sync::Table,
};
use soft_transport::{wire::MAX_OVERHEAD, Counter, Mtu, MAX_MESSAGE};

use crate::{
    cq::UserCq,
    memory::{self, Keys},
    net::{self, Address, Gids, Groups},
    qp::{self, QpRef},
    srq::UserSrq,
    Front, Monitor, Profile, Provider, Quota, Share, Shared,
};

/// The limit on domains, on completion queues and on shared receive queues: two for each queue pair.
const QUOTA: u32 = 2 * qp::MAX_QPS;

/// The number that no vendor has. With a real one, programs would expect that vendor's adapter.
const NO_VENDOR: u32 = 0xff_ffff;

/// The pages of one fast registration.
const FAST_PAGES: u32 = 512;

/// Fast registration takes any power of two. ULPs that read this choose its lowest bit.
const PAGE_SIZE_CAP: u64 = 0xffff_f000;

/// A device with one RoCEv2 port.
#[pin_data]
pub(crate) struct Device {
    pub(crate) front: KBox<dyn Front>,
    pub(crate) profile: &'static Profile,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) netdev: ARef<NetDevice>,
    pub(crate) shared: Shared,
    pub(crate) qps: Arc<Table<QpRef>>,
    pub(crate) keys: Keys,
    pub(crate) addresses: Arc<Table<Address>>,
    pds: Quota,
    pub(crate) cqs: Quota,
    pub(crate) srqs: Quota,
    #[pin]
    pub(crate) gids: Gids,
    #[pin]
    pub(crate) groups: Groups,
    /// The netdev's MTU, as a [`Mtu::code`].
    mtu: Atomic<u32>,
    serial: Atomic<u64>,
    removed: AtomicFlag,
}

/// A protection domain.
pub(crate) struct Pd {
    /// Never reused.
    pub(crate) id: u64,
    /// `None` for a kernel client's.
    pub(crate) provider: Option<Context>,
    _share: Share,
}

/// A process's context.
pub(crate) type Context = Arc<KBox<dyn Provider>>;

impl ib::Driver for Device {
    type Context = Context;
    type Pd = Pd;
    type Cq = UserCq;
    type Qp = qp::QpObject;
    type Srq = UserSrq;
    type Ah = rdma::sync::Slot<Address>;
    type Mr = memory::Key;
    type Mw = memory::Key;
}

impl Device {
    pub(crate) fn new(
        front: KBox<dyn Front>,
        profile: &'static Profile,
        monitor: Arc<Monitor>,
        netdev: &NetDevice,
        shared: Shared,
    ) -> Result<Arc<Self>> {
        let device = try_pin_init!(Self {
            front,
            profile,
            monitor,
            netdev: netdev.into(),
            shared,
            qps: Table::new(qp::MAX_QPS + 1)?,
            keys: Keys::new()?,
            addresses: Table::new(net::MAX_ADDRESSES)?,
            pds: Quota::new(QUOTA)?,
            cqs: Quota::new(QUOTA)?,
            srqs: Quota::new(QUOTA)?,
            gids <- Gids::new(),
            groups <- Groups::new(),
            mtu: Atomic::new(0),
            serial: Atomic::new(0),
            removed: AtomicFlag::new(false),
        });
        let device: Arc<Self> = Arc::pin_init(device, GFP_KERNEL)?;
        device.update_mtu();
        Ok(device)
    }

    #[inline]
    pub(crate) fn count(&self, counter: Counter, amount: u64) {
        self.monitor.count(counter as usize, amount);
    }

    /// Counts packets that the network refused with `error`.
    pub(crate) fn count_unsent(&self, error: Error, packets: u64) {
        self.count(Counter::SendError, packets);
        self.monitor.count_unsent(error, packets);
    }

    /// The largest MTU whose packets fit the netdev.
    #[inline]
    pub(crate) fn mtu(&self) -> Mtu {
        Mtu::from_code(self.mtu.load(Relaxed)).unwrap_or(Mtu::MIN)
    }

    pub(crate) fn update_mtu(&self) {
        let mtu = Mtu::at_most(self.netdev.mtu().saturating_sub(MAX_OVERHEAD));
        self.mtu.store(mtu.code(), Relaxed);
    }

    /// A number that this device has never given out.
    pub(crate) fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.removed.load(Relaxed)
    }

    fn describe_on_demand_paging(&self, attr: &mut DeviceAttr) {
        let datagram = IB_ODP_SUPPORT_SEND | IB_ODP_SUPPORT_RECV | IB_ODP_SUPPORT_SRQ_RECV;
        let connected = datagram | IB_ODP_SUPPORT_WRITE;
        let mut reliable = connected | IB_ODP_SUPPORT_READ | IB_ODP_SUPPORT_ATOMIC;
        if self.profile.flush {
            reliable |= IB_ODP_SUPPORT_FLUSH | IB_ODP_SUPPORT_ATOMIC_WRITE;
        }
        attr.kernel_cap_flags |= u64::from(IBK_ON_DEMAND_PAGING);
        attr.odp_caps.general_caps = (IB_ODP_SUPPORT | IB_ODP_SUPPORT_IMPLICIT).into();
        let caps = &mut attr.odp_caps.per_transport_caps;
        (caps.rc_odp_caps, caps.uc_odp_caps, caps.ud_odp_caps) = (reliable, connected, datagram);
    }
}

impl DeviceOps for Device {
    fn query_device(&self, attr: &mut DeviceAttr, _udata: Option<&Udata<'_>>) -> Result {
        let limits = &self.profile.limits;
        attr.vendor_id = NO_VENDOR;
        attr.kernel_cap_flags = IBK_ALLOW_USER_UNREG.into();
        let mut flags = IB_DEVICE_BAD_PKEY_CNTR
            | IB_DEVICE_BAD_QKEY_CNTR
            | IB_DEVICE_CURR_QP_STATE_MOD
            | IB_DEVICE_MEM_MGT_EXTENSIONS
            | IB_DEVICE_PORT_ACTIVE_EVENT
            | IB_DEVICE_RC_RNR_NAK_GEN
            | IB_DEVICE_SRQ_RESIZE
            | IB_DEVICE_SYS_IMAGE_GUID;
        if self.profile.windows {
            flags |= IB_DEVICE_MEM_WINDOW | IB_DEVICE_MEM_WINDOW_TYPE_2B;
            attr.max_mw = memory::MAX_KEYS;
        }
        if self.profile.flush {
            flags |= IB_DEVICE_FLUSH_GLOBAL | IB_DEVICE_ATOMIC_WRITE;
        }
        attr.device_cap_flags = flags as u64;
        self.describe_on_demand_paging(attr);
        attr.atomic_cap = IB_ATOMIC_GLOB;
        attr.max_mr_size = u64::MAX;
        attr.page_size_cap = PAGE_SIZE_CAP;
        attr.max_fast_reg_page_list_len = FAST_PAGES;
        (attr.max_qp, attr.max_mr, attr.max_ah) =
            (qp::MAX_QPS, memory::MAX_KEYS, net::MAX_ADDRESSES);
        (attr.max_pd, attr.max_cq, attr.max_srq) = (QUOTA, QUOTA, QUOTA);
        (attr.max_qp_wr, attr.max_srq_wr, attr.max_cqe) = (limits.depth, limits.depth, limits.cqe);
        (attr.max_send_sge, attr.max_recv_sge) = (limits.sge, limits.sge);
        (attr.max_sge_rd, attr.max_srq_sge) = (limits.sge, limits.sge);
        attr.max_qp_rd_atom = limits.rd_atomic.into();
        attr.max_qp_init_rd_atom = limits.rd_atomic.into();
        attr.max_res_rd_atom = attr.max_qp_rd_atom * attr.max_qp;
        attr.max_mcast_grp = net::MAX_GROUPS;
        attr.max_mcast_qp_attach = net::MAX_MEMBERS;
        attr.max_total_mcast_qp_attach = net::MAX_GROUPS * net::MAX_MEMBERS;
        // 134 ms, as an exponent like the ACK timeout's: a busy CPU can be that late.
        attr.local_ca_ack_delay = 15;
        self.front.describe(attr);
        Ok(())
    }

    fn query_port(&self) -> PortAttr {
        let saturated = |counter| u32::try_from(self.counter(counter as usize)).unwrap_or(u32::MAX);
        PortAttr {
            up: self.netdev.is_up(),
            active: self.netdev.is_active(),
            mtu: self.mtu().code(),
            max_message: MAX_MESSAGE,
            gids: net::MAX_GIDS,
            bad_pkeys: saturated(Counter::BadPkey),
            bad_qkeys: saturated(Counter::BadQkey),
        }
    }

    fn counter_names(&self) -> &[&'static CStr] {
        self.monitor.counter_names()
    }

    fn counter(&self, index: usize) -> u64 {
        self.monitor.counter(index)
    }

    fn open(self: &Arc<Self>, udata: &Udata<'_>) -> Result<Context> {
        Ok(Arc::new(self.front.open(udata)?, GFP_KERNEL_ACCOUNT)?)
    }

    fn alloc_pd(&self, user: Option<(&Context, &Udata<'_>)>) -> Result<Pd> {
        if let Some((provider, udata)) = user {
            provider.alloc_pd(udata)?;
        }
        Ok(Pd {
            id: self.next_serial(),
            provider: user.map(|(context, _)| context.clone()),
            _share: self.pds.take()?,
        })
    }

    fn removed(&self) {
        self.removed.store(true, Relaxed);
        self.shared.links.schedule();
    }
}
