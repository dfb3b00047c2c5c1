// SPDX-License-Identifier: GPL-2.0

//! Making a queue pair.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag},
        Arc,
    },
};
use rdma::{
    ib::{QpAttr, QpCap, QpChange, QpInit, QpOps, QpType, Udata},
    mm::Account,
    sync::{task::Task, Revocable},
};
use soft_transport::{Config, Requester, Responder, Service, Sge};

use super::{
    recv::{Receives, RecvHalf},
    send::SendHalf,
    Qp, QpObject, Side, Starter, QPN_BITS,
};
use crate::{
    cq::UserCq, device::Device, memory::Scope, posted::Posted, Flushing, NewQp, QpQueues,
    RecvQueue, SendQueue, State,
};

/// The most requests in progress. The rest wait in the send queue, and take no second copy.
const MAX_IN_FLIGHT: u32 = 256;

/// What a process's queue pair begins with. Most of a large job's never need more.
const FIRST_IN_FLIGHT: usize = 8;

const GSI_QPN: u32 = 1;

impl Device {
    fn check_qp_size(&self, cap: &mut QpCap, shared_receives: bool) -> Result {
        if shared_receives {
            (cap.recv_depth, cap.recv_sge) = (0, 0);
        }
        let limits = &self.profile.limits;
        let valid = cap.send_depth.max(cap.recv_depth) <= limits.depth
            && cap.send_sge.max(cap.recv_sge) <= limits.sge
            && cap.inline <= limits.inline;
        valid.then_some(()).ok_or(EINVAL)
    }
}

impl QpOps for Device {
    fn create_qp(
        self: &Arc<Self>,
        init: &mut QpInit<'_, Self>,
        udata: Option<&Udata<'_>>,
    ) -> Result<(QpObject, u32)> {
        self.check_qp_size(&mut init.cap, init.srq.is_some())?;
        let slot = self.qps.reserve(false, || match init.qp_type {
            QpType::Gsi => GSI_QPN,
            _ => (rdma::random() >> (32 - QPN_BITS)).max(GSI_QPN + 1),
        })?;
        let mut new = NewQp {
            number: slot.number(),
            service: match init.qp_type {
                QpType::Rc => Service::Rc,
                QpType::Uc => Service::Uc,
                QpType::Ud | QpType::Gsi => Service::Ud,
            },
            cap: init.cap,
            shared_receives: init.srq.is_some(),
            tag: 0,
            flushing: Flushing::ByCore,
        };
        let QpQueues { send, recv } = match init.pd.provider.as_ref().zip(udata) {
            Some((provider, udata)) => provider.create_qp(&mut new, udata)?,
            None => QpQueues {
                send: None,
                recv: None,
            },
        };
        let NewQp {
            number,
            service,
            cap,
            tag,
            flushing,
            ..
        } = new;
        init.cap = cap;

        let data_size = (cap.send_sge as usize * Sge::SIZE).max(cap.inline as usize);
        let (mut sends, mut receives) = (None, None);
        let send_queue: KBox<dyn SendQueue> = match send {
            Some(ring) => ring,
            None => {
                let posted = sends.insert(Posted::new(cap.send_depth, data_size)?);
                KBox::new(posted.clone(), GFP_KERNEL_ACCOUNT)?
            }
        };
        let unannounced_receives = recv.is_some();
        let source = match (init.srq, recv) {
            (Some(srq), _) => Receives::Shared(srq.srq.clone()),
            (None, Some(ring)) => Receives::Own(ring),
            (None, None) => {
                let posted = receives.insert(Posted::receives(cap.recv_depth, cap.recv_sge)?);
                Receives::Own(KBox::new(posted.clone(), GFP_KERNEL_ACCOUNT)? as KBox<dyn RecvQueue>)
            }
        };

        let (pd, serial) = (init.pd.id, self.next_serial());
        let side = |cq: &UserCq, local_pd, provider_flushes| Side {
            device: self.clone(),
            cq: cq.cq.clone(),
            scope: Scope {
                pd,
                local_pd,
                qp: serial,
            },
            path: None,
            faults: Default::default(),
            backlog: Default::default(),
            owner: Account::current(),
            overflowed: AtomicFlag::new(false),
            provider_flushes,
            abandoned: AtomicFlag::new(false),
        };
        let extension = (service == Service::Rc).then(|| self.front.extension(number));
        let extension = extension.transpose()?.flatten();
        let config = Config {
            extra_rd_atomic: extension.as_ref().map_or(0, |it| it.extra_rd_atomic),
            ..Config::new(service, number, init.signal_all)
        };
        let in_flight = cap.send_depth.clamp(1, MAX_IN_FLIGHT) as usize;
        let grows = udata.is_some() && in_flight > FIRST_IN_FLIGHT;
        let mut send = SendHalf::new(
            Requester::new(
                config,
                if grows { FIRST_IN_FLIGHT } else { in_flight },
                data_size,
            )?,
            send_queue,
            side(init.send_cq, pd, flushing != Flushing::ByCore),
            unannounced_receives,
        );
        send.full_size = grows.then_some((in_flight, data_size));
        let (recv_pd, recv_sge) = init
            .srq
            .map_or((pd, cap.recv_sge), |srq| (srq.srq.pd, srq.srq.max_sge));
        let mut responder = Responder::new(config, recv_sge as usize)?;
        if let Some(extension) = extension {
            send.requester.extend(extension.requester);
            responder.extend(extension.responder);
        }
        let recv_side = side(init.recv_cq, recv_pd, flushing == Flushing::AfterTerminal);
        let recv = RecvHalf::new(responder, source, recv_side);

        let changing = KBox::pin_init(new_mutex!(QpAttr::default()), GFP_KERNEL_ACCOUNT)?;
        let qp = pin_init!(Qp {
            number,
            service,
            id: init.id,
            tag,
            flushing,
            events: init.events.clone(),
            state: State::new(*number),
            claims: Atomic::new(0),
            handed_over: AtomicFlag::new(false),
            cramped: AtomicFlag::new(false),
            local: AtomicFlag::new(false),
            send <- Revocable::new(send, c"soft_verbs send", kernel::static_lock_class!()),
            recv <- Revocable::new(recv, c"soft_verbs recv", kernel::static_lock_class!()),
        });
        let qp = Task::new(qp, kernel::static_lock_class!(), GFP_KERNEL_ACCOUNT)?;
        slot.publish(qp.clone());
        let object = QpObject {
            qp,
            changing,
            sends,
            receives,
            _number: slot,
        };
        object.with_halves(|send, _| {
            send.queue.attach(Starter(object.qp.clone()));
            Ok(())
        })?;
        Ok((object, number))
    }

    fn modify_qp(&self, qp: &QpObject, change: &QpChange<'_>) -> Result {
        qp.modify(self, change)
    }

    fn flush_qp(qp: &QpObject, cap: &QpCap) {
        qp.flush_for_removal(cap);
    }

    fn query_qp(qp: &QpObject) -> QpAttr {
        qp.query()
    }

    fn describe_qp(qp: &QpObject, report: &mut dyn FnMut(&CStr, u32) -> Result) -> Result {
        qp.describe(report)
    }
}
