// SPDX-License-Identifier: GPL-2.0

//! One half of a queue pair, locked to take a run of packets.

use rdma::{
    ib::QpState,
    sync::{
        task::{self, Task},
        Bh, Present,
    },
};
use soft_transport::{Body, Counter, Header, Packet, Refusal, Service};

use super::{
    recv::{handle_cnp, is_receiving, RecvHalf},
    run,
    send::SendHalf,
    Qp, Side,
};
use crate::{
    device::Device,
    memory::Session,
    net::{Arrival, Budget},
};

enum Locked<'a> {
    Send(Present<'a, SendHalf>),
    Recv(Present<'a, RecvHalf>),
}

pub(crate) struct Inbox<'a> {
    qp: &'a Task<Qp>,
    half: Locked<'a>,
    /// For the answers to this run's reads.
    budget: Budget,
    bh: &'a Bh,
}

impl<'a> Inbox<'a> {
    /// Locks the half of queue pair `qpn` that takes packets like `header`.
    ///
    /// # Errors
    ///
    /// Why such packets are dropped.
    #[inline]
    pub(crate) fn open(
        device: &'a Device,
        qpn: u32,
        header: &Header,
        arrival: &Arrival,
        bh: &'a Bh,
    ) -> Result<Self, Counter> {
        let qp = device
            .qps
            .get(qpn, bh)
            .filter(|qp| qp.service == header.service);
        let qp = qp.ok_or(Counter::UnknownQp)?;
        let admit = |side: &Side, ready: bool| {
            let from_peer = || {
                side.path
                    .as_ref()
                    .is_some_and(|path| arrival.is_reverse_of(path))
            };
            match (ready, qp.service == Service::Ud || from_peer()) {
                (false, _) => Err(Counter::WrongState),
                (_, false) => Err(Counter::WrongAddress),
                _ => Ok(()),
            }
        };
        let half = if header.body.is_response() {
            let mut half = qp.send.lock(bh).ok_or(Counter::UnknownQp)?;
            let ready = match header.body {
                Body::Congestion => is_receiving(qp),
                _ => matches!(qp.state(), QpState::Rts | QpState::Sqd),
            };
            admit(&half.side, ready)?;
            half.now = task::now();
            if arrival.envelope.is_marked()
                && matches!(header.body, Body::ReadResponse(..) | Body::Private(_))
            {
                half.requester.congestion_experienced();
            }
            Locked::Send(half)
        } else {
            let mut half = qp.recv.lock(bh).ok_or(Counter::UnknownQp)?;
            admit(&half.side, is_receiving(qp))?;
            half.begin(qp, false);
            if arrival.envelope.is_marked() {
                half.responder.congestion_experienced();
            }
            Locked::Recv(half)
        };
        Ok(Self {
            qp,
            half,
            budget: Budget::RUN,
            bh,
        })
    }

    /// Whether a packet belongs here too.
    #[inline]
    pub(crate) fn takes(&self, qpn: u32, header: &Header) -> bool {
        qpn == self.qp.number
            && header.service == self.qp.service
            && header.body.is_response() == matches!(self.half, Locked::Send(_))
    }

    /// Hands a packet on, or parks it if it or an earlier one waits for a page.
    #[inline]
    pub(crate) fn put(
        &mut self,
        packet: &Packet<'_, Session<'_>>,
        arrival: &Arrival,
    ) -> Result<(), Refusal> {
        let (qp, bh) = (self.qp, self.bh);
        let (side, taken) = match &mut self.half {
            Locked::Send(half) => {
                if packet.header.body == Body::Congestion {
                    handle_cnp(qp, bh);
                }
                let taken = half
                    .side
                    .backlog
                    .is_empty()
                    .then(|| half.take(qp, packet, bh));
                (&mut half.side, taken)
            }
            Locked::Recv(half) => {
                // With no backlog it is a READ's response that waits, and requests can go ahead.
                if half.side.faults.is_waiting()
                    && half.nak_if_fault_is_slow()
                    && !half.side.backlog.is_empty()
                {
                    return Ok(());
                }
                if half.responder.answers_precede(&packet.header.body) && !self.budget.is_spent() {
                    half.respond(qp, &mut self.budget, bh);
                }
                let taken = half
                    .side
                    .backlog
                    .is_empty()
                    .then(|| half.take(qp, packet, arrival, bh));
                (&mut half.side, taken)
            }
        };
        match taken {
            None | Some(Err(Refusal::Busy)) => side
                .owner
                .charge(|| (side.backlog).park(&side.device, &mut side.faults, packet, arrival)),
            Some(taken) => taken,
        }
    }

    /// Unlocks the half, and lets it act on what it has taken.
    #[inline]
    pub(crate) fn close(mut self) {
        match self.half {
            Locked::Send(mut half) => {
                half.settle(self.qp);
                let idle = half.requester.is_idle() && half.side.backlog.is_empty();
                drop(half);
                if !idle {
                    run::kick(self.qp);
                }
            }
            Locked::Recv(mut half) => half.conclude(self.qp, &mut self.budget, self.bh),
        }
    }
}
