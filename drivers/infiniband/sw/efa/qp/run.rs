// SPDX-License-Identifier: GPL-2.0

//! Who runs a queue pair, and when: its doorbell, an arriving batch, its timer or its task.

use rdma::{
    ib::QpState,
    sync::{
        task::{self, Job, Task},
        Bh, Present,
    },
};
use soft_srd::{wire::Header, Address};
use soft_transport::Nanos;
use verbs::Stall;

use super::{Qp, RecvHalf, SendHalf};
use crate::{device::Device, transmit::Outlet};

/// Nothing tells when a completion queue has room again. The first look for it comes
/// this soon, and later ones ever more seldom.
const FIRST_WAIT: Nanos = 50_000;
const LONGEST_WAIT: Nanos = 10_000_000;

impl SendHalf {
    /// With `flushing`, receives wait for room in their completion queue.
    fn run(&mut self, qp: &Task<Qp>, flushing: bool, bh: &Bh) {
        let (state, now, requester) = (qp.state(), task::now(), &mut self.requester);
        if matches!(state, QpState::Rts | QpState::Error) {
            self.side.ring.look();
        }
        let (sent, stall) = self.side.host(now, bh, |host| {
            let mut outlet = Outlet::for_qp(host.device, &qp.egress, bh);
            match state {
                QpState::Error => requester.flush(host),
                _ => requester.run(host, &mut outlet),
            }
            (outlet.sent(), outlet.finish())
        });
        self.cork.ran(sent, now);
        self.is_corked = false;
        if stall == Some(Stall::Budget) {
            qp.schedule();
        }
        let waits = flushing || requester.has_completions();
        self.waiting_since = waits.then(|| self.waiting_since.unwrap_or(now));
        let wait = |since: Nanos| (now.saturating_sub(since) / 8).clamp(FIRST_WAIT, LONGEST_WAIT);
        let retry = self.waiting_since.map(|since| now + wait(since));
        let congested = stall == Some(Stall::Congested);
        let tx_retry = congested.then(|| qp.egress.requests.get_retry_time(now));
        let deadlines = [retry, tx_retry, requester.deadline()];
        if let Some(deadline) = deadlines.into_iter().flatten().min() {
            qp.wake_at(deadline);
        }
    }
}

impl RecvHalf {
    /// Returns `false` if the completion queue filled up.
    fn flush(&mut self, qp: &Qp, bh: &Bh) -> bool {
        self.side.ring.look();
        qp.state() != QpState::Error || self.side.host(0, bh, |host| self.responder.flush(host))
    }
}

pub(super) fn run(qp: &Task<Qp>, bh: &Bh) {
    let flushing = qp.state() == QpState::Error
        && qp.recv.lock(bh).is_some_and(|mut half| !half.flush(qp, bh));
    if let Some(mut half) = qp.send.lock(bh) {
        half.run(qp, flushing, bh);
    }
}

impl Job for Qp {
    fn run(qp: &Task<Self>) {
        run(qp, &Bh::disable());
    }

    fn expire(qp: &Task<Self>) {
        run(qp, &Bh::disable());
    }
}

/// Handles a doorbell, in the context of the process that has rung it.
pub(super) fn handle_doorbell(qp: &Task<Qp>) {
    task::grant_runs();
    let bh = Bh::disable();
    if qp.state() != QpState::Rts {
        return run(qp, &bh);
    }
    let Some(mut half) = qp.send.lock(&bh).filter(|half| !half.is_corked) else {
        return;
    };
    match half.cork.hold() {
        Some(delay) => {
            half.is_corked = true;
            qp.wake_at(task::now() + delay);
        }
        None => half.run(qp, false, &bh),
    }
}

enum Locked<'a> {
    Send(Present<'a, SendHalf>),
    Recv(Present<'a, RecvHalf>),
}

/// One half of a queue pair, locked to take a run of packets.
pub(crate) struct Inbox<'a> {
    qp: &'a Task<Qp>,
    half: Locked<'a>,
    now: Nanos,
    bh: &'a Bh,
}

impl<'a> Inbox<'a> {
    /// Locks the half that takes packets like `header`, if it exists and is ready.
    pub(crate) fn open(device: &'a Device, header: &Header, bh: &'a Bh) -> Option<Self> {
        let qp = device.qps.get(header.dest_qpn.into(), bh)?;
        let half = match header.kind.is_response() {
            true => Locked::Send(qp.send.lock(bh)?),
            false => {
                let mut half = qp.recv.lock(bh)?;
                half.side.ring.look();
                Locked::Recv(half)
            }
        };
        let ready = matches!(qp.state(), QpState::Rtr | QpState::Rts | QpState::Sqd);
        ready.then(|| Self {
            qp,
            half,
            now: task::now(),
            bh,
        })
    }

    /// Whether a packet belongs here too.
    #[inline]
    pub(crate) fn takes(&self, header: &Header) -> bool {
        header.dest_qpn == self.qp.number
            && header.kind.is_response() == matches!(self.half, Locked::Send(_))
    }

    #[inline]
    pub(crate) fn put(
        &mut self,
        from: &Address,
        header: &Header,
        data: &[u8],
        answers: &mut Outlet<'a>,
    ) {
        match &mut self.half {
            Locked::Send(half) => {
                let SendHalf {
                    requester, side, ..
                } = &mut **half;
                side.host(self.now, self.bh, |host| {
                    requester.take(from, header, data, host)
                });
            }
            Locked::Recv(half) => {
                answers.set_egress(&self.qp.egress);
                let RecvHalf { responder, side } = &mut **half;
                side.host(self.now, self.bh, |host| {
                    responder.take(from, header, data, host, answers)
                });
            }
        }
    }

    /// Lets the half act on what it has taken, and unlocks it.
    pub(crate) fn close(self, answers: &mut Outlet<'_>) {
        match self.half {
            Locked::Send(mut half) => {
                if task::run_budgeted(|| half.run(self.qp, false, self.bh)).is_none() {
                    self.qp.schedule();
                }
            }
            Locked::Recv(mut half) => half.responder.finish::<verbs::Session<'_>>(answers),
        }
    }
}
