// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use kernel::prelude::*;

use super::{
    context::check_no_udata_io,
    device::PdObject,
    event::{EventsOwner, Subject, WithEvents},
    object::{status, Object},
    post,
    registration::driver,
    Builder, Driver, Events, QpOps, RecvWr, Udata,
};
use crate::bindings;

/// The sizes of a shared receive queue.
#[derive(Clone, Copy)]
pub struct SrqAttr {
    /// Requests.
    pub depth: u32,
    /// Entries in each one's list.
    pub max_sge: u32,
    /// An event is raised when fewer requests than this are left; 0 for none.
    pub limit: u32,
}

/// Shared receive queues.
pub trait SrqOps: QpOps {
    /// Makes a queue, and raises the sizes in `attr` to what it has.
    fn create_srq(
        &self,
        pd: &Self::Pd,
        attr: &mut SrqAttr,
        events: Events,
        udata: Option<&Udata<'_>>,
    ) -> Result<Self::Srq>;

    /// Changes the depth, the limit or both.
    fn modify_srq(
        &self,
        srq: &Self::Srq,
        depth: Option<u32>,
        limit: Option<u32>,
        udata: Option<&Udata<'_>>,
    ) -> Result;

    /// The present sizes.
    fn query_srq(srq: &Self::Srq) -> SrqAttr;

    /// Posts a receive, in any context.
    fn post_srq_recv(srq: &Self::Srq, request: &RecvWr<'_>) -> Result;
}

type SrqObject<D> = Object<bindings::ib_srq, WithEvents<<D as Driver>::Srq>>;

/// # Safety
///
/// `srq` is a queue of a device of `D`, and lives during `'a`.
#[inline]
pub(super) unsafe fn value<'a, D: Driver>(srq: *mut bindings::ib_srq) -> &'a D::Srq {
    // SAFETY: By the caller's promise.
    &unsafe { SrqObject::<D>::get(srq) }.value
}

impl<D: SrqOps> Builder<D> {
    /// Offers shared receive queues.
    pub fn shared_receive_queues(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.create_srq = Some(create_srq::<D>);
        ops.modify_srq = Some(modify_srq::<D>);
        ops.query_srq = Some(query_srq::<D>);
        ops.post_srq_recv = Some(post_srq_recv::<D>);
        ops.destroy_srq = Some(destroy_srq::<D>);
        ops.size_ib_srq = SrqObject::<D>::SIZE;
        self
    }
}

/// # Safety
///
/// Only ib_core calls this, with a new `SrqObject<D>`.
unsafe extern "C" fn create_srq<D: SrqOps>(
    srq: *mut bindings::ib_srq,
    init: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers, and keeps the domain. The events go with the value,
    // before the queue.
    status(|| unsafe {
        if (*init).srq_type != bindings::IB_SRQT_BASIC {
            return Err(EOPNOTSUPP);
        }
        let raw = &mut (*init).attr;
        let mut attr = SrqAttr {
            depth: raw.max_wr,
            max_sge: raw.max_sge,
            limit: 0,
        };
        let _events = EventsOwner::new(Subject::Srq(srq))?;
        let (pd, udata) = (PdObject::<D>::get((*srq).pd), Udata::from_raw(udata));
        if let Some(udata) = &udata {
            udata.reject_attrs_above(bindings::UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM)?;
        }
        let device = driver::<D>((*srq).device);
        let value = device.create_srq(pd, &mut attr, _events.events(), udata.as_ref())?;
        (raw.max_wr, raw.max_sge) = (attr.depth, attr.max_sge);
        SrqObject::<D>::set(srq, WithEvents { _events, value });
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, for a live queue.
unsafe extern "C" fn modify_srq<D: SrqOps>(
    srq: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers, and has set the fields that the mask names.
    status(|| unsafe {
        if mask & !(bindings::IB_SRQ_MAX_WR | bindings::IB_SRQ_LIMIT) != 0 {
            return Err(EOPNOTSUPP);
        }
        let depth = (mask & bindings::IB_SRQ_MAX_WR != 0).then(|| (*attr).max_wr);
        let limit = (mask & bindings::IB_SRQ_LIMIT != 0).then(|| (*attr).srq_limit);
        let udata = Udata::from_raw(udata);
        udata.as_ref().map_or(Ok(()), Udata::clear_response)?;
        driver::<D>((*srq).device).modify_srq(value::<D>(srq), depth, limit, udata.as_ref())
    })
}

/// # Safety
///
/// Only ib_core calls this, for a live queue.
unsafe extern "C" fn query_srq<D: SrqOps>(
    srq: *mut bindings::ib_srq,
    out: *mut bindings::ib_srq_attr,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    unsafe {
        let attr = D::query_srq(value::<D>(srq));
        out.write(bindings::ib_srq_attr {
            max_wr: attr.depth,
            max_sge: attr.max_sge,
            srq_limit: attr.limit,
        });
    }
    0
}

/// # Safety
///
/// `srq` is live, `first` is a list of requests, and `bad` is valid for writes.
unsafe extern "C" fn post_srq_recv<D: SrqOps>(
    srq: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the caller's promise.
    unsafe { post::each_receive(first, bad, |wr| D::post_srq_recv(value::<D>(srq), wr)) }
}

/// # Safety
///
/// Only ib_core calls this, once for each queue, when no verb uses it.
unsafe extern "C" fn destroy_srq<D: SrqOps>(
    srq: *mut bindings::ib_srq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the caller's promise. A handler that is running may still post, so the value stays
    // in place until the events have stopped.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        SrqObject::<D>::slot(srq).drop_in_place();
        Ok(())
    })
}
