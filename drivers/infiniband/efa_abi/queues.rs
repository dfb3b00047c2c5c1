// SPDX-License-Identifier: GPL-2.0

//! Completion queues and queue pairs.

use core::mem::offset_of;

use kernel::{
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::ib::{
    CqOps, Events, Mappable, Mapping, QpAttr, QpCap, QpChange, QpInit, QpOps, QpType, Udata,
};

use crate::{
    capability,
    commands::{CqCreated, CreateCq, CreateQp, QpCreated},
    Backend, CqRequest, Efa, QpRequest, Window,
};

const SHORT_CQE: u32 = 16;
const FULL_CQE: u32 = 32;
const SEND_ENTRY: u32 = 64;
/// The WQE size that a provider chooses for inline RDMA WRITE, and for over 32 inline bytes.
const WIDE_SEND_ENTRY: u32 = 128;
const RECV_DESCRIPTOR: u32 = 16;
/// The provider counts entries in 16 bits.
const MAX_RING_ENTRIES: u32 = 1 << 15;
/// What a queue pair has until it is told otherwise: no limit.
const DEFAULT_RNR_RETRY: u8 = 7;

/// An object, and the offers to map its memory, which are withdrawn before it is destroyed.
pub struct Mapped<T> {
    offers: KVec<Mapping>,
    inner: T,
}

impl<T> Mapped<T> {
    fn new(inner: T) -> Self {
        Self {
            offers: KVec::new(),
            inner,
        }
    }

    /// Returns the key for `mmap`, and the length to map.
    fn offer(&mut self, memory: Arc<dyn Mappable>, udata: &Udata<'_>) -> Result<(u64, u64)> {
        let size = memory.size() as u64;
        let mapping = udata.context().offer(memory)?;
        let key = mapping.offset();
        self.offers.push(mapping, GFP_KERNEL_ACCOUNT)?;
        Ok((key, size))
    }

    /// Returns the key for `mmap`, and the offset in the mapping.
    fn offer_window(&mut self, window: Window, udata: &Udata<'_>) -> Result<(u64, u32)> {
        Ok((self.offer(window.memory, udata)?.0, window.offset))
    }
}

/// A queue pair.
pub struct Qp<B: Backend> {
    inner: B::Qp,
    attr: Pin<KBox<Mutex<QpAttr>>>,
}

impl<B: Backend> Efa<B> {
    /// Fails if `wanted`, and the device lacks the capability.
    fn need(&self, wanted: bool, capability: u32) -> Result<bool> {
        let lacking = wanted && self.0.properties().capabilities & capability == 0;
        (!lacking).then_some(wanted).ok_or(EOPNOTSUPP)
    }
}

impl<B: Backend> CqOps for Efa<B> {
    fn create_cq(
        self: &Arc<Self>,
        entries: u32,
        events: Events,
        vector: usize,
        user: Option<(&Self::Context, &Udata<'_>)>,
    ) -> Result<(Self::Cq, u32)> {
        let (device, (context, udata)) = (self.0.properties(), user.ok_or(EOPNOTSUPP)?);
        let command: CreateCq = udata.request(offset_of!(CreateCq, flags))?;
        if command.extensions != 0
            || command.flags & !(CreateCq::WITH_CHANNEL | CreateCq::WITH_SOURCE) != 0
        {
            return Err(EOPNOTSUPP);
        }
        let with_channel = self.need(
            command.flags & CreateCq::WITH_CHANNEL != 0,
            capability::CQ_EVENTS,
        )?;
        let with_source = self.need(
            command.flags & CreateCq::WITH_SOURCE != 0,
            capability::SOURCE_GID,
        )?;
        let valid = command.reserved == [0; 5]
            && (1..=device.max_cqe).contains(&entries)
            && command.sub_cqs == device.sub_cqs
            && (command.entry_size == FULL_CQE
                || (command.entry_size == SHORT_CQE && !with_source));
        valid.then_some(()).ok_or(EINVAL)?;

        let request = CqRequest {
            entries,
            entry_size: command.entry_size,
            with_source,
            events: with_channel.then_some(events),
            vector,
        };
        let (cq, layout) = self.0.create_cq(context, request)?;
        let mut cq = Mapped::new(cq);
        let mut reply = CqCreated {
            number: layout.number,
            ..CqCreated::default()
        };
        (reply.ring_key, reply.ring_size) = cq.offer(layout.ring, udata)?;
        if let Some(doorbell) = layout.doorbell {
            (reply.doorbell_key, reply.doorbell_offset) = cq.offer_window(doorbell, udata)?;
            reply.has_doorbell = 1;
        }
        udata.reply(&reply)?;
        Ok((cq, layout.entries))
    }

    fn resize_cq(&self, _cq: &Self::Cq, _entries: u32, _udata: &Udata<'_>) -> Result<u32> {
        Err(EOPNOTSUPP)
    }
}

/// Whether a ring of `size` bytes is one that the provider can index, with room for `entries`.
fn is_ring(size: u32, entry_size: u32, entries: u32) -> bool {
    let has = size.checked_div(entry_size).unwrap_or(0);
    (size == 0 || (size.is_power_of_two() && has > 0))
        && (entries..=MAX_RING_ENTRIES).contains(&has)
}

impl<B: Backend> QpOps for Efa<B> {
    const OWN_TYPE: bool = true;

    fn create_qp(
        self: &Arc<Self>,
        init: &mut QpInit<'_, Self>,
        udata: Option<&Udata<'_>>,
    ) -> Result<(Self::Qp, u32)> {
        let (device, udata) = (self.0.properties(), udata.ok_or(EOPNOTSUPP)?);
        let command: CreateQp = udata.request(offset_of!(CreateQp, flags))?;
        let known = init.qp_type == QpType::Ud
            && (!init.own_type || command.own_type == CreateQp::SRD)
            && command.extensions == 0
            && command.flags & !CreateQp::UNSOLICITED == 0;
        known.then_some(()).ok_or(EOPNOTSUPP)?;
        let (cap, max) = (init.cap, device.max_cap);
        // No field has the WQE size: it is the size of the ring over its depth.
        let has_wqe_size = |size| cap.send_depth.checked_mul(size) == Some(command.send_ring_size);
        if cap.send_depth > 0 && has_wqe_size(WIDE_SEND_ENTRY) {
            return Err(EOPNOTSUPP);
        }
        let valid = command.reserved == [0; 5]
            && cap.send_depth <= max.send_depth
            && cap.recv_depth <= max.recv_depth
            && cap.send_sge <= max.send_sge
            && cap.recv_sge <= max.recv_sge
            && cap.inline <= max.inline
            && command.send_ring_size <= device.max_send_ring
            && has_wqe_size(SEND_ENTRY)
            && is_ring(command.send_ring_size, SEND_ENTRY, cap.send_depth)
            && is_ring(command.recv_ring_size, RECV_DESCRIPTOR, cap.recv_depth);
        valid.then_some(()).ok_or(EINVAL)?;

        let attr = QpAttr {
            rnr_retry: DEFAULT_RNR_RETRY,
            ..QpAttr::default()
        };
        let attr = KBox::pin_init(
            rdma::new_named_mutex!(attr, c"efa_uverbs qp"),
            GFP_KERNEL_ACCOUNT,
        )?;
        let (inner, layout) = self.0.create_qp(&QpRequest {
            context: &*init.pd.context,
            pd: &init.pd.inner,
            send_cq: &init.send_cq.inner,
            recv_cq: &init.recv_cq.inner,
            reliable: init.own_type,
            unsolicited: self.need(
                command.flags & CreateQp::UNSOLICITED != 0,
                capability::UNSOLICITED_WRITE,
            )?,
            service_level: command.service_level,
            cap,
            send_ring_size: command.send_ring_size,
            recv_ring_size: command.recv_ring_size,
        })?;
        let (mut qp, mut reply) = (Mapped::new(Qp { inner, attr }), QpCreated::default());
        (reply.send_sub_cq, reply.recv_sub_cq) = layout.sub_cqs;
        (reply.send_ring_key, reply.send_ring_offset) = qp.offer_window(layout.send_ring, udata)?;
        (reply.send_doorbell_key, reply.send_doorbell_offset) =
            qp.offer_window(layout.send_doorbell, udata)?;
        if let Some((ring, doorbell)) = layout.recv {
            (reply.recv_ring_key, reply.recv_ring_size) = qp.offer(ring, udata)?;
            (reply.recv_doorbell_key, reply.recv_doorbell_offset) =
                qp.offer_window(doorbell, udata)?;
        }
        udata.reply(&reply)?;
        Ok((qp, layout.number.into()))
    }

    fn modify_qp(&self, qp: &Self::Qp, change: &QpChange<'_>) -> Result {
        let mut attr = qp.inner.attr.lock();
        let mut old = *attr;
        if B::CHANGES_QP_STATE {
            old.state = change.cur_state().unwrap_or(old.state);
        }
        let new = change.apply(&old)?;
        self.need(new.rnr_retry != old.rnr_retry, capability::RNR_RETRY)?;
        // No EFA device raises `IB_EVENT_SQ_DRAINED`.
        if new.notify_drained {
            return Err(EOPNOTSUPP);
        }
        B::modify_qp(&qp.inner.inner, change, &old, &new)?;
        *attr = new;
        Ok(())
    }

    fn query_qp(qp: &Self::Qp) -> QpAttr {
        let mut attr = *qp.inner.attr.lock();
        B::query_qp(&qp.inner.inner, &mut attr);
        attr
    }

    fn flush_qp(qp: &Self::Qp, _cap: &QpCap) {
        B::flush_qp(&qp.inner.inner);
    }

    fn describe_qp(qp: &Self::Qp, report: &mut dyn FnMut(&CStr, u32) -> Result) -> Result {
        B::describe_qp(&qp.inner.inner, report)
    }
}
