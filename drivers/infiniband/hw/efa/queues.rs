// SPDX-License-Identifier: GPL-2.0

//! Completion queues and queue pairs.
//!
//! A handle is always declared so that it is dropped before the memory that the adapter uses for it.

use efa_abi::{CqLayout, CqRequest, QpLayout, QpRequest, Window};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    ib::{Mappable, QpAttr, QpChange, QpField, QpState},
    mm::{DmaPages, PAGE_SIZE},
    pci::UserBar,
};

use crate::{
    adapter::Adapter,
    admin::Handle,
    commands::{CreateCq, CreateQp, ModifyQp, Opcode, QueryQp},
    events::Listener,
};

const WITH_EVENTS: u8 = 1 << 5;
const WITH_SOURCE: u8 = 1 << 5;
const HAS_DOORBELL: u32 = 1 << 0;

const UD: u8 = 1;
const SRD: u8 = 2;
const UNSOLICITED: u8 = 1 << 2;

pub(crate) struct Cq {
    _listener: Option<Listener>,
    handle: Handle,
    _ring: Arc<DmaPages>,
}

pub(crate) struct Qp {
    handle: Handle,
    _recv_ring: Option<Arc<DmaPages>>,
}

impl Adapter {
    fn ring(&self, size: usize) -> Result<Arc<DmaPages>> {
        let pages = DmaPages::new(&self.admin.registers.function, size)?;
        Ok(Arc::new(pages, GFP_KERNEL_ACCOUNT)?)
    }

    fn window(&self, bar: &UserBar, offset: u32, len: u32) -> Result<Window> {
        let Some(pages) = bar.window(offset.into(), len.into()) else {
            // The adapter is at fault, not the process.
            kernel::do_once_lite!(dev_err!(self.admin.log(), "a queue lies outside its BAR\n"));
            return Err(EPROTO);
        };
        Ok(Window {
            memory: Arc::new(pages, GFP_KERNEL_ACCOUNT)?,
            offset: offset % PAGE_SIZE as u32,
        })
    }

    fn doorbell(&self, offset: u32) -> Result<Window> {
        self.window(&self.doorbells, offset, size_of::<u32>() as u32)
    }

    pub(crate) fn make_cq(&self, context: &Handle, request: CqRequest) -> Result<(Cq, CqLayout)> {
        let (entries, sub_cqs) = (request.entries.next_power_of_two(), self.properties.sub_cqs);
        let depth = u16::try_from(entries)?;
        let eq = match request.events {
            Some(_) => *self.event_queues.get(request.vector).ok_or(EINVAL)?,
            None => 0,
        };
        let ring = self.ring((entries * request.entry_size) as usize * usize::from(sub_cqs))?;
        let reply = self.admin.execute(&CreateCq {
            flags: u8::from(request.events.is_some()) * WITH_EVENTS,
            format: (request.entry_size / 4) as u8 | (u8::from(request.with_source) * WITH_SOURCE),
            depth,
            eq,
            ring: ring.address(),
            sub_cqs,
            context: context.number(),
            ..Default::default()
        })?;
        let handle = self.admin.own(Opcode::DestroyCq, reply.number.into());
        let doorbell = (reply.flags & HAS_DOORBELL != 0).then(|| self.doorbell(reply.doorbell));
        let layout = CqLayout {
            number: reply.number,
            entries,
            ring: ring.clone(),
            doorbell: doorbell.transpose()?,
        };
        let listen = |events| self.listeners.add(reply.number, events);
        let cq = Cq {
            _listener: request.events.map(listen).transpose()?,
            handle,
            _ring: ring,
        };
        Ok((cq, layout))
    }

    pub(crate) fn make_qp(&self, request: &QpRequest<'_, Self>) -> Result<(Qp, QpLayout)> {
        let size = request.recv_ring_size as usize;
        let recv_ring = (size > 0).then(|| self.ring(size)).transpose()?;
        let reply = self.admin.execute(&CreateQp {
            pd: request.pd.handle.number(),
            service: if request.reliable { SRD } else { UD },
            flags: u8::from(request.unsolicited) * UNSOLICITED,
            recv_ring: recv_ring.as_ref().map_or(0, |ring| ring.address()),
            send_cq: request.send_cq.handle.id,
            recv_cq: request.recv_cq.handle.id,
            send_ring_size: request.send_ring_size,
            send_depth: request.cap.send_depth,
            recv_ring_size: request.recv_ring_size,
            recv_depth: request.cap.recv_depth,
            context: request.context.number(),
            service_level: request.service_level,
            ..Default::default()
        })?;
        let handle = self.admin.own(Opcode::DestroyQp, reply.handle);
        let with_doorbell = |ring: Arc<DmaPages>| -> Result<(Arc<dyn Mappable>, Window)> {
            Ok((ring, self.doorbell(reply.recv_doorbell)?))
        };
        let layout = QpLayout {
            number: reply.number,
            send_ring: match request.send_ring_size {
                // No page of the BAR is this queue pair's, and nothing will be written.
                0 => self.doorbell(reply.send_doorbell)?,
                size => self.window(&self.send_rings, reply.send_ring, size)?,
            },
            send_doorbell: self.doorbell(reply.send_doorbell)?,
            recv: recv_ring.clone().map(with_doorbell).transpose()?,
            sub_cqs: (reply.send_sub_cq, reply.recv_sub_cq),
        };
        let qp = Qp {
            handle,
            _recv_ring: recv_ring,
        };
        Ok((qp, layout))
    }
}

impl Qp {
    pub(crate) fn modify(&self, change: &QpChange<'_>, old: &QpAttr, new: &QpAttr) -> Result {
        let mut fields = 0;
        let mut given = |bit: u32, field, value: u32| {
            let set = u32::from(change.sets(field));
            fields |= set << bit;
            set * value
        };
        // The adapter numbers the states as ib_core does.
        let command = ModifyQp {
            qp: self.handle.id,
            state: given(0, QpField::State, new.state as u32),
            old_state: given(1, QpField::State, old.state as u32),
            qkey: given(2, QpField::Qkey, new.qkey),
            psn: given(3, QpField::SqPsn, new.sq_psn),
            notify_drained: given(4, QpField::NotifyDrained, new.notify_drained.into()) as u8,
            rnr_retry: given(5, QpField::RnrRetry, new.rnr_retry.into()) as u8,
            fields,
        };
        self.handle.admin.execute(&command)
    }

    /// A queue pair that the adapter will not report on is in error.
    pub(crate) fn query(&self, attr: &mut QpAttr) {
        attr.state = QpState::Error;
        if let Ok(status) = self.handle.admin.execute(&QueryQp { qp: self.handle.id }) {
            attr.state = QpState::from_raw(status.state).unwrap_or(QpState::Error);
            (attr.qkey, attr.sq_psn) = (status.qkey, status.psn);
            (attr.draining, attr.rnr_retry) = (status.draining != 0, status.rnr_retry);
        }
    }
}
