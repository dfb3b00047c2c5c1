// SPDX-License-Identifier: GPL-2.0

//! The receive half of a queue pair.

use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use rdma::{
    ib::{Event, QpState},
    net::TxQueue,
    sync::{
        task::{self, Task},
        Bh,
    },
};
use soft_transport::{
    wire::Encoder, Completion, Counter, Host, Link, Nanos, Packet, Psn, RecvHost, RecvRequest,
    Refusal, Responder, Service,
};

use super::{failure::Cause, run::Half, Qp, Side};
use crate::{
    memory::Session,
    net::{Arrival, Budget, Stall, Wire},
    srq::Srq,
    Accounted, Origin, RecvQueue,
};

/// Where receives come from.
pub(super) enum Receives {
    Own(KBox<dyn RecvQueue>),
    Shared(Arc<Srq>),
}

pub(super) struct RecvHalf {
    pub(super) responder: Responder<Accounted>,
    receives: Receives,
    pub(super) side: Side,
    tx_queue: TxQueue,
    /// Whether the last request came straight from a queue pair of this device, which then also
    /// fetches the responses.
    pub(super) direct: bool,
    /// Whether that queue pair waits for one of our pages.
    pub(super) awaited: bool,
    /// Whether a packet has arrived since the last reset.
    established: bool,
    /// Whether the owner knows that no more shared receives are taken.
    detached: bool,
    /// Whether the error state also flushes the receives of its SRQ.
    flushes_shared: bool,
}

/// The responder's surroundings.
struct Receiving<'a> {
    qp: &'a Qp,
    side: &'a Side,
    tx_queue: &'a TxQueue,
    receives: &'a mut Receives,
    memory: Session<'a>,
    origin: Origin,
    flushes_shared: bool,
}

impl<'a> Host for Receiving<'a> {
    type Memory = Session<'a>;

    #[inline]
    fn memory(&self) -> &Session<'a> {
        &self.memory
    }

    #[inline]
    fn count(&self, counter: Counter, amount: u32) {
        self.side.device.count(counter, amount.into());
    }
}

impl RecvHost for Receiving<'_> {
    fn read_clock(&self) -> Nanos {
        task::now()
    }

    #[inline]
    fn next_receive(&mut self, list: &mut [u8]) -> Option<RecvRequest> {
        match self.receives {
            Receives::Own(_) if self.side.abandoned.load(Relaxed) && is_receiving(self.qp) => None,
            Receives::Own(queue) => queue.pop(list),
            Receives::Shared(_) if self.qp.state() == QpState::Error && !self.flushes_shared => {
                None
            }
            Receives::Shared(srq) => srq.pop(list, self.memory.bh),
        }
    }

    #[inline]
    fn complete(&mut self, completion: &Completion) {
        let origin = completion.source_qpn.map(|_| self.origin);
        self.side.complete(self.qp, completion, origin);
    }
}

impl RecvHalf {
    pub(super) fn new(responder: Responder<Accounted>, receives: Receives, side: Side) -> Self {
        Self {
            responder,
            receives,
            side,
            tx_queue: TxQueue::new(true),
            direct: false,
            awaited: false,
            established: false,
            detached: false,
            flushes_shared: false,
        }
    }

    pub(super) fn reset(&mut self) {
        self.responder.restart(Psn::new(0));
        if let Receives::Own(queue) = &mut self.receives {
            queue.reset();
        }
        self.side.reset();
        (self.direct, self.established, self.detached) = (false, false, false);
    }

    #[inline]
    fn split<'a>(
        &'a mut self,
        qp: &'a Qp,
        bh: &'a Bh,
    ) -> (&'a mut Responder<Accounted>, Receiving<'a>) {
        let host = Receiving {
            qp,
            side: &self.side,
            tx_queue: &self.tx_queue,
            receives: &mut self.receives,
            memory: self.side.session(bh),
            origin: Origin::default(),
            flushes_shared: self.flushes_shared,
        };
        (&mut self.responder, host)
    }

    /// Notes that requests are about to arrive, one way or the other.
    #[inline]
    pub(super) fn begin(&mut self, qp: &Qp, direct: bool) {
        self.direct = direct;
        let first = !core::mem::replace(&mut self.established, true);
        if first && qp.state() == QpState::Rtr && qp.service != Service::Ud {
            qp.events.raise(Event::Established);
        }
    }

    /// Gives the responder a request.
    #[inline]
    pub(super) fn take(
        &mut self,
        qp: &Qp,
        packet: &Packet<'_, Session<'_>>,
        arrival: &Arrival,
        bh: &Bh,
    ) -> Result<(), Refusal> {
        let (responder, mut host) = self.split(qp, bh);
        if qp.service != Service::Ud {
            return responder.receive(&mut host, packet);
        }
        host.origin = Origin {
            ipv6: arrival.envelope.source().is_ipv6(),
            vlan: arrival.interface.vlan,
            source_mac: arrival.source_mac,
        };
        let grh = arrival.envelope.grh(Encoder::new(packet).size());
        responder.receive_datagram(&mut host, packet, &grh)
    }

    /// Lets the responder send into `link`.
    #[inline]
    pub(super) fn transmit(&mut self, qp: &Qp, link: &mut impl for<'a> Link<Session<'a>>, bh: &Bh) {
        let (responder, mut host) = self.split(qp, bh);
        responder.transmit(&mut host, link);
    }

    /// Sends responses as far as `budget` goes. Returns why the link took no more, if it did not.
    pub(super) fn respond(&mut self, qp: &Qp, budget: &mut Budget, bh: &Bh) -> Option<Stall> {
        let (responder, mut host) = self.split(qp, bh);
        let side = host.side;
        let mut wire = Wire::with_queue(&side.device, side.path.as_ref(), host.tx_queue, bh);
        core::mem::swap(&mut wire.budget, budget);
        responder.transmit(&mut host, &mut wire);
        core::mem::swap(&mut wire.budget, budget);
        wire.finish().0
    }

    /// Does a bounded amount of whatever is due, and schedules the rest.
    pub(super) fn run(&mut self, qp: &Task<Qp>, bh: &Bh) {
        if !self.side.backlog.is_empty() && !self.side.faults.is_waiting() && is_receiving(qp) {
            let (mut backlog, device) = (
                core::mem::take(&mut self.side.backlog),
                self.side.device.clone(),
            );
            if backlog.replay(&device, |packet, arrival| {
                self.take(qp, packet, arrival, bh)
            }) {
                qp.schedule();
            }
            self.side.backlog = backlog;
        }
        if self.awaited && !self.side.faults.is_waiting() {
            self.awaited = false;
            if let Some(peer) = self
                .side
                .device
                .qps
                .get(self.responder.config().dest_qpn, bh)
            {
                peer.schedule();
            }
        }
        self.conclude(qp, &mut { Budget::RUN }, bh);
    }

    /// Ends a run: sends the responses that are due, and acts on what has happened.
    #[inline]
    pub(super) fn conclude(&mut self, qp: &Task<Qp>, budget: &mut Budget, bh: &Bh) {
        let due = self.responder.has_output() && !self.direct && is_receiving(qp);
        let mut more = false;
        if due {
            match self.respond(qp, budget, bh) {
                Some(Stall::Budget) => more = true,
                Some(Stall::Congested) => qp.wake_at(self.tx_queue.get_retry_time(task::now())),
                None => {
                    if let Some(deadline) = self.responder.deadline() {
                        qp.wake_at(deadline);
                    }
                }
            }
        }
        more |= !self.side.resolve_faults(qp, Half::Recv, bh);
        let config = self.responder.config();
        self.side.check_overflow(qp, config);
        if let Some(failure) = self.responder.failure() {
            self.side.fail(qp, config, Cause::Responder(failure));
        } else if qp.service != Service::Rc && self.side.abandoned.load(Relaxed) {
            self.side.fail(qp, config, Cause::Receive);
        }
        if qp.state() == QpState::Error {
            more = self.flush(qp, bh);
        }
        if more {
            qp.schedule();
        }
    }

    /// Has [`Self::flush`] take the receives of its SRQ too, and returns how many that can be.
    pub(super) fn adopt_shared_receives(&mut self) -> u32 {
        self.flushes_shared = true;
        match self.receives {
            Receives::Shared(_) => self.side.device.profile.limits.depth,
            Receives::Own(_) => 0,
        }
    }

    pub(super) fn flush(&mut self, qp: &Qp, bh: &Bh) -> bool {
        self.side.backlog = Default::default();
        let (responder, mut host) = self.split(qp, bh);
        let more = responder.flush(&mut host);
        let shared = matches!(self.receives, Receives::Shared(_));
        if shared && !core::mem::replace(&mut self.detached, true) {
            qp.events.raise(Event::LastReceive);
        }
        more
    }
}

/// Passes a CNP on to the responder, whose READ responses may be what the peer found marked.
#[cold]
pub(super) fn handle_cnp(qp: &Qp, bh: &Bh) {
    if let Some(mut half) = qp.recv.lock(bh) {
        half.responder.handle_cnp(task::now());
    }
}

/// Whether the state lets requests in.
#[inline]
pub(super) fn is_receiving(qp: &Qp) -> bool {
    matches!(
        qp.state(),
        QpState::Rtr | QpState::Rts | QpState::Sqd | QpState::Sqe
    )
}
