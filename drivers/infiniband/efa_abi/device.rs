// SPDX-License-Identifier: GPL-2.0

//! The device, its contexts, protection domains and address handles.

use kernel::{device, prelude::*, sync::Arc};
use rdma::{
    ib::{
        self, cap, AhAttr, AhOps, Builder, DeviceAttr, DeviceOps, DriverId, Gid, GidOps, Identity,
        PortAttr, Udata,
    },
    net::Namespace,
};

use crate::{
    commands::{DeviceLimits, Numbered, Open, Opened, ABI_VERSION},
    memory::{Mr, METHODS},
    queues::{Mapped, Qp},
    Backend,
};

const AMAZON: u32 = 0x1d0f;

/// An EFA device, as ib_core sees it.
pub struct Efa<B>(pub(crate) Arc<B>);

/// A protection domain, and the context that it is of.
pub struct Pd<B: Backend> {
    pub(crate) inner: B::Pd,
    pub(crate) context: Arc<B::Context>,
}

impl<B: Backend> ib::Driver for Efa<B> {
    type Context = Arc<B::Context>;
    type Pd = Pd<B>;
    type Cq = Mapped<B::Cq>;
    type Qp = Mapped<Qp<B>>;
    type Srq = ();
    type Ah = B::Ah;
    type Mr = Mr<B>;
    type Mw = ();
}

impl<B: Backend> Efa<B> {
    /// Sets up a device with all of its verbs; see [`Builder::new`].
    ///
    /// libfabric needs `parent` to have a driver, and a name that reads as a PCI address.
    pub fn builder(
        backend: Arc<B>,
        owner: &'static ThisModule,
        parent: &device::Device,
        guid: [u8; 8],
        namespace: &Namespace,
    ) -> Result<Builder<Self>> {
        let identity = Identity {
            driver_id: DriverId::Efa,
            abi_version: ABI_VERSION,
            commands: &[],
            description: B::DESCRIPTION,
        };
        let driver = Arc::new(Self(backend), GFP_KERNEL)?;
        Builder::new(driver, owner, &identity, guid, namespace)?
            .parent(parent)
            .own_protocol()
            .address_handles()
            .completion_queues()
            .queue_pairs()
            .regions()
            .methods(METHODS)
    }
}

impl<B: Backend> DeviceOps for Efa<B> {
    fn query_device(&self, attr: &mut DeviceAttr, udata: Option<&Udata<'_>>) -> Result {
        let device = self.0.properties();
        let max = device.max_cap;
        if device.removable {
            attr.kernel_cap_flags = cap::IBK_ALLOW_USER_UNREG.into();
        }
        (attr.vendor_id, attr.vendor_part_id) = (AMAZON, device.part.into());
        attr.hw_ver = device.version.into();
        (attr.max_mr_size, attr.page_size_cap) = (device.max_mr_size, device.page_sizes);
        (attr.max_qp, attr.max_cq, attr.max_pd) = (device.max_qp, device.max_cq, device.max_pd);
        (attr.max_mr, attr.max_ah, attr.max_cqe) = (device.max_mr, device.max_ah, device.max_cqe);
        attr.max_qp_wr = max.send_depth.min(max.recv_depth);
        (attr.max_send_sge, attr.max_recv_sge) = (max.send_sge, max.recv_sge);
        attr.max_sge_rd = device.max_rdma_sge.into();
        let limits = DeviceLimits {
            extensions: 0,
            send_depth: max.send_depth,
            recv_depth: max.recv_depth,
            send_sge: u16::try_from(max.send_sge)?,
            recv_sge: u16::try_from(max.recv_sge)?,
            max_rdma_size: device.max_rdma_size,
            capabilities: device.capabilities,
        };
        udata.map_or(Ok(()), |udata| udata.reply(&limits))
    }

    fn query_port(&self) -> PortAttr {
        self.0.port()
    }

    fn gbps(&self) -> Option<u16> {
        self.0.gbps()
    }

    fn counter_names(&self) -> &[&'static CStr] {
        self.0.counter_names()
    }

    fn counter(&self, index: usize) -> u64 {
        self.0.counter(index)
    }

    fn open(self: &Arc<Self>, udata: &Udata<'_>) -> Result<Self::Context> {
        let (device, request) = (self.0.properties(), udata.request::<Open>(0)?);
        if request.reserved != 0 {
            return Err(EINVAL);
        }
        // An old provider would not keep to a limit that it has not heard of.
        let ignores = |bit, limit| limit != 0 && request.understood & bit == 0;
        if ignores(Open::MAX_BATCH, device.max_batch)
            || ignores(Open::MIN_SEND_DEPTH, device.min_send_depth)
        {
            return Err(EOPNOTSUPP);
        }
        let context = Arc::new(self.0.open()?, GFP_KERNEL_ACCOUNT)?;
        let inline = u16::try_from(device.max_cap.inline)?;
        udata.reply(&Opened {
            replies: Opened::REPLIES,
            sub_cqs: device.sub_cqs,
            inline,
            wide_inline: inline,
            max_send_ring: device.max_send_ring,
            max_batch: device.max_batch,
            min_send_depth: device.min_send_depth,
            ..Opened::default()
        })?;
        Ok(context)
    }

    fn alloc_pd(&self, user: Option<(&Self::Context, &Udata<'_>)>) -> Result<Pd<B>> {
        let (context, udata) = user.ok_or(EOPNOTSUPP)?;
        let (inner, number) = self.0.alloc_pd()?;
        udata.reply(&Numbered::new(number))?;
        Ok(Pd {
            inner,
            context: context.clone(),
        })
    }

    fn removed(&self) {
        self.0.removed();
    }
}

impl<B: Backend> GidOps for Efa<B> {
    fn gid(&self) -> Gid {
        self.0.gid()
    }
}

impl<B: Backend> AhOps for Efa<B> {
    fn create_ah(&self, pd: &Pd<B>, attr: &AhAttr, udata: Option<&Udata<'_>>) -> Result<B::Ah> {
        let udata = udata.ok_or(EOPNOTSUPP)?;
        let (handle, number) = self.0.create_ah(&pd.inner, attr.dest)?;
        udata.reply(&Numbered::new(number))?;
        Ok(handle)
    }
}
