// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use core::mem::ManuallyDrop;

use kernel::{prelude::*, sync::Arc};

use super::{
    context::{check_no_udata_io, ContextObject},
    event::{EventsOwner, Subject, WithEvents},
    object::{status, Object},
    registration::driver,
    Builder, DeviceOps, Driver, Events, QpId, Udata, PORT,
};
use crate::bindings;

/// Which completion raises the next event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notify {
    /// One that is solicited, or has failed.
    Solicited,
    /// Any.
    Next,
}

/// The values for the opcode and flags of a [`WorkCompletion`].
pub mod wc {
    pub use crate::bindings::{
        IB_WC_ATOMIC_WRITE, IB_WC_BIND_MW, IB_WC_COMP_SWAP, IB_WC_FETCH_ADD, IB_WC_FLUSH,
        IB_WC_GRH, IB_WC_LOCAL_INV, IB_WC_RDMA_READ, IB_WC_RDMA_WRITE, IB_WC_RECV,
        IB_WC_RECV_RDMA_WITH_IMM, IB_WC_REG_MR, IB_WC_SEND, IB_WC_WITH_IMM, IB_WC_WITH_INVALIDATE,
    };
}

/// A completion for a kernel client, with the encodings of `struct ib_wc`.
#[derive(Clone, Copy)]
pub struct WorkCompletion {
    /// The request's identifier.
    pub id: u64,
    /// Its queue pair.
    pub qp: QpId,
    /// How it ended.
    pub status: u32,
    /// What it was.
    pub opcode: u32,
    /// The length of the message.
    pub len: u32,
    /// Whether there is a GRH, an immediate or an invalidated key.
    pub flags: u32,
    /// That immediate or key.
    pub extra: u32,
    /// The sender of a datagram.
    pub source_qpn: u32,
    /// Whether the datagram came over IPv6.
    pub ipv6: bool,
    /// The VLAN that it came on.
    pub vlan: Option<u16>,
}

impl WorkCompletion {
    /// The flags as libibverbs numbers them, which differs for an invalidated key.
    #[inline]
    pub fn user_flags(&self) -> u32 {
        let invalidated = self.flags & bindings::IB_WC_WITH_INVALIDATE;
        (self.flags ^ invalidated) | (invalidated << 1)
    }

    fn to_raw(self) -> bindings::ib_wc {
        let mut wc = bindings::ib_wc {
            status: self.status,
            opcode: self.opcode,
            byte_len: self.len,
            qp: self.qp.as_raw(),
            src_qp: self.source_qpn,
            wc_flags: self.flags as c_int,
            port_num: PORT,
            ..Default::default()
        };
        wc.__bindgen_anon_1.wr_id = ManuallyDrop::new(self.id);
        wc.ex.invalidate_rkey = ManuallyDrop::new(self.extra);
        if self.flags & bindings::IB_WC_GRH != 0 {
            wc.wc_flags |= bindings::IB_WC_WITH_NETWORK_HDR_TYPE as c_int;
            wc.network_hdr_type = match self.ipv6 {
                true => bindings::RDMA_NETWORK_IPV6 as u8,
                false => bindings::RDMA_NETWORK_IPV4 as u8,
            };
        }
        if let Some(vlan) = self.vlan {
            wc.wc_flags |= bindings::IB_WC_WITH_VLAN as c_int;
            wc.vlan_id = vlan;
        }
        wc
    }
}

/// Completion queues.
pub trait CqOps: DeviceOps {
    /// Makes a queue of at least `entries`, and returns how many it has.
    fn create_cq(
        self: &Arc<Self>,
        entries: u32,
        events: Events,
        vector: usize,
        user: Option<(&Self::Context, &Udata<'_>)>,
    ) -> Result<(Self::Cq, u32)>;

    /// Resizes a process's queue, and returns how many entries it has.
    fn resize_cq(&self, cq: &Self::Cq, entries: u32, udata: &Udata<'_>) -> Result<u32>;
}

/// The verbs on completion queues that are calls into the driver. They work in any context.
pub trait KernelCqOps: CqOps {
    /// Takes the oldest completion of a kernel client's queue.
    fn poll_cq(cq: &Self::Cq) -> Option<WorkCompletion>;

    /// Arms the queue, and returns whether it has completions already.
    fn arm_cq(cq: &Self::Cq, notify: Notify) -> bool;
}

type CqObject<D> = Object<bindings::ib_cq, WithEvents<<D as Driver>::Cq>>;

/// # Safety
///
/// `cq` is a queue of a device of `D`, and lives during `'a`.
#[inline]
pub(super) unsafe fn value<'a, D: Driver>(cq: *mut bindings::ib_cq) -> &'a D::Cq {
    // SAFETY: By the caller's promise.
    &unsafe { CqObject::<D>::get(cq) }.value
}

impl<D: CqOps> Builder<D> {
    /// Offers completion queues.
    pub fn completion_queues(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.create_cq = Some(create_cq::<D>);
        ops.resize_user_cq = Some(resize_cq::<D>);
        ops.destroy_cq = Some(destroy_cq::<D>);
        ops.size_ib_cq = CqObject::<D>::SIZE;
        self
    }
}

impl<D: KernelCqOps> Builder<D> {
    /// Offers polling and arming through the driver.
    pub fn polling(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.poll_cq = Some(poll_cq::<D>);
        ops.req_notify_cq = Some(arm_cq::<D>);
        self
    }
}

/// # Safety
///
/// Only ib_core calls this, with a new `CqObject<D>`.
unsafe extern "C" fn create_cq<D: CqOps>(
    cq: *mut bindings::ib_cq,
    init: *const bindings::ib_cq_init_attr,
    attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: ib_core passes valid pointers. The events go with the value, before the queue.
    status(|| unsafe {
        if (*init).flags != 0 {
            return Err(EOPNOTSUPP);
        }
        let udata = Udata::from_raw(bindings::uverbs_driver_udata(attrs));
        if let Some(udata) = &udata {
            udata.reject_attrs_above(bindings::UVERBS_ATTR_CREATE_CQ_EVENT_FD)?;
        }
        let user = udata
            .as_ref()
            .map(|udata| (ContextObject::<D>::of(udata), udata));
        let _events = EventsOwner::new(Subject::Cq(cq))?;
        let device = driver::<D>((*cq).device);
        let vector = (*init).comp_vector as usize;
        let (value, entries) = device.create_cq((*init).cqe, _events.events(), vector, user)?;
        (*cq).cqe = c_int::try_from(entries)?;
        CqObject::<D>::set(cq, WithEvents { _events, value });
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, for a process's live queue.
unsafe extern "C" fn resize_cq<D: CqOps>(
    cq: *mut bindings::ib_cq,
    entries: c_uint,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    status(|| unsafe {
        let udata = Udata::from_raw(udata).ok_or(EINVAL)?;
        udata.clear_response()?;
        let entries = driver::<D>((*cq).device).resize_cq(value::<D>(cq), entries, &udata)?;
        (&raw mut (*cq).cqe).write_volatile(c_int::try_from(entries)?);
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, once for each queue, when no verb uses it.
unsafe extern "C" fn destroy_cq<D: CqOps>(
    cq: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the caller's promise. A handler that is running may still poll the queue, so the
    // value stays in place until the events have stopped.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        CqObject::<D>::slot(cq).drop_in_place();
        Ok(())
    })
}

/// # Safety
///
/// `cq` is live, and `out` has room for `count` completions.
unsafe extern "C" fn poll_cq<D: KernelCqOps>(
    cq: *mut bindings::ib_cq,
    count: c_int,
    out: *mut bindings::ib_wc,
) -> c_int {
    for index in 0..count {
        // SAFETY: By the caller's promise.
        let Some(completion) = D::poll_cq(unsafe { value::<D>(cq) }) else {
            return index;
        };
        // SAFETY: As above.
        unsafe { out.add(index as usize).write(completion.to_raw()) };
    }
    count.max(0)
}

/// # Safety
///
/// `cq` is live.
unsafe extern "C" fn arm_cq<D: KernelCqOps>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    let notify = match flags & bindings::IB_CQ_SOLICITED_MASK {
        bindings::IB_CQ_SOLICITED => Notify::Solicited,
        _ => Notify::Next,
    };
    // SAFETY: By the caller's promise.
    let missed = D::arm_cq(unsafe { value::<D>(cq) }, notify);
    (missed && flags & bindings::IB_CQ_REPORT_MISSED_EVENTS != 0).into()
}
