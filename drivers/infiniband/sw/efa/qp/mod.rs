// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.
//!
//! Each half has its own lock, and the state changes under both. A request that fails does so
//! alone, so only the owner ever changes the state.

mod host;
mod ring;
mod run;

pub(crate) use run::Inbox;

use efa_abi::{QpLayout, QpRequest, Window};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    ib::{QpAttr, QpState},
    sync::{task::Task, Bh, Revocable, Slot},
};
use soft_srd::{Config, Requester, Responder, Work};
use soft_transport::Nanos;
use verbs::{Cork, Doorbell, State};

use crate::{device::Device, heap::Peers, module_parameters, transmit::Egress};
use host::Side;
use ring::Ring;

/// More than half of the 16-bit numbers, so that the libraries' tables have a place for each, and
/// few enough that a random one is soon found free.
pub(crate) const MAX_QPS: u32 = 3 << 14;

struct SendHalf {
    requester: Requester<Peers>,
    side: Side,
    /// Since when it has been waiting for room.
    waiting_since: Option<Nanos>,
    cork: Cork,
    /// Whether posted WQEs wait for the timer, to be sent in one batch.
    is_corked: bool,
}

struct RecvHalf {
    responder: Responder<Peers>,
    side: Side,
}

/// A queue pair, as the data path sees it. Its halves are taken out when it is destroyed, so that
/// what is left can be dropped in a softirq.
#[pin_data]
pub(crate) struct Qp {
    number: u16,
    state: State,
    egress: Egress,
    #[pin]
    send: Revocable<SendHalf>,
    #[pin]
    recv: Revocable<RecvHalf>,
}

pub(crate) type QpRef = Arc<Task<Qp>>;

impl Qp {
    #[inline]
    fn state(&self) -> QpState {
        self.state.get()
    }
}

/// A queue pair, as its owner sees it.
pub(crate) struct QpObject {
    sq_doorbell: Doorbell,
    /// A receive waits for its message, so this has a handler only while receives are flushed.
    rq_doorbell: Doorbell,
    qp: QpRef,
    _number: Slot<QpRef>,
}

impl QpObject {
    pub(crate) fn new(
        device: &Arc<Device>,
        request: &QpRequest<'_, Device>,
    ) -> Result<(Self, QpLayout)> {
        let slot = device
            .qps
            .reserve(false, || (rdma::random() >> 16).max(1))?;
        let number = u16::try_from(slot.number())?;
        let (sq_doorbell, rq_doorbell) = (Doorbell::new()?, Doorbell::new()?);
        let sends = Ring::new(request.send_ring_size, sq_doorbell.page())?;
        let receives = Ring::new(request.recv_ring_size, rq_doorbell.page())?;
        let window = |doorbell: &Doorbell| Window {
            memory: doorbell.page().clone(),
            offset: 0,
        };
        let layout = QpLayout {
            number,
            send_ring: Window {
                memory: sends.memory.clone(),
                offset: 0,
            },
            send_doorbell: window(&sq_doorbell),
            recv: match request.recv_ring_size {
                0 => None,
                _ => Some((receives.memory.clone(), window(&rq_doorbell))),
            },
            sub_cqs: (0, 0),
        };

        let config = Config {
            qpn: number,
            reliable: request.reliable,
            unsolicited: request.unsolicited,
            reorder: request.reliable && module_parameters::reorder.value(),
            qkey: 0,
            rnr_retry: Config::RETRY_FOREVER,
        };
        let depth = u16::try_from(request.send_ring_size as usize / Work::SIZE)?;
        let send = SendHalf {
            requester: Requester::new(config, depth, rdma::random().into())?,
            side: Side::new(device, request.pd, &request.send_cq.cq, number, sends),
            waiting_since: None,
            cork: Cork::default(),
            is_corked: false,
        };
        let recv = RecvHalf {
            responder: Responder::new(config)?,
            side: Side::new(device, request.pd, &request.recv_cq.cq, number, receives),
        };
        let egress = Egress::new(request.reliable, request.service_level)?;
        let qp = pin_init!(Qp {
            number,
            state: State::new((*number).into()),
            egress,
            send <- Revocable::new(send, c"soft_efa send", kernel::static_lock_class!()),
            recv <- Revocable::new(recv, c"soft_efa recv", kernel::static_lock_class!()),
        });
        let qp = Task::new(qp, kernel::static_lock_class!(), GFP_KERNEL_ACCOUNT)?;
        let object = Self {
            sq_doorbell,
            rq_doorbell,
            qp,
            _number: slot,
        };
        object.run_on_doorbell(&object.sq_doorbell)?;
        object._number.publish(object.qp.clone());
        Ok((object, layout))
    }

    fn run_on_doorbell(&self, doorbell: &Doorbell) -> Result {
        let qp = self.qp.clone();
        doorbell.set_handler(move |_| run::handle_doorbell(&qp))
    }

    pub(crate) fn describe(&self, report: &mut dyn FnMut(&CStr, u32) -> Result) -> Result {
        let (config, (peers, busiest)) = {
            let bh = Bh::disable();
            let mut send = self.qp.send.lock(&bh).ok_or(EINVAL)?;
            (send.requester.config, send.requester.progress())
        };
        report(c"srd", config.reliable.into())?;
        report(c"unsolicited_write", config.unsolicited.into())?;
        report(c"peers", peers as u32)?;
        if let Some(flow) = busiest {
            report(c"peer_qpn", flow.peer.qpn.into())?;
            report(c"next_psn", flow.next_psn as u32)?;
            report(c"unacked_psn", flow.unacked_psn as u32)?;
            report(c"window", flow.window)?;
        }
        Ok(())
    }

    pub(crate) fn modify(&self, attr: &QpAttr) -> Result {
        match attr.state {
            QpState::Error => self.run_on_doorbell(&self.rq_doorbell)?,
            _ => self.rq_doorbell.clear_handler(),
        }
        let bh = &Bh::disable();
        if let Some((mut send, mut recv)) = self.qp.send.lock(bh).zip(self.qp.recv.lock(bh)) {
            send.requester.config.rnr_retry = attr.rnr_retry;
            recv.responder.config.qkey = attr.qkey;
            if attr.state == QpState::Reset {
                send.requester.reset();
                send.side.ring.reset();
                recv.responder.reset();
                recv.side.ring.reset();
            }
            self.qp.state.enter(attr.state, &send.side.device.monitor);
        }
        run::run(&self.qp, bh);
        Ok(())
    }

    /// Completes each outstanding request with a flush error, because the device is being removed.
    pub(crate) fn flush_for_removal(&self) {
        let bh = &Bh::disable();
        if let Some((send, recv)) = self.qp.send.lock(bh).zip(self.qp.recv.lock(bh)) {
            self.qp
                .state
                .enter(QpState::Error, &send.side.device.monitor);
            send.side.cq.note_device_removal();
            recv.side.cq.note_device_removal();
        }
        run::run(&self.qp, bh);
    }
}

impl Drop for QpObject {
    fn drop(&mut self) {
        let _halves = (self.qp.send.revoke(), self.qp.recv.revoke());
        self.qp.stop();
    }
}
