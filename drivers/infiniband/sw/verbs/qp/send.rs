// SPDX-License-Identifier: GPL-2.0

//! The send half of a queue pair.

use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use rdma::{
    ib::{Event, QpAttr, QpState},
    net::TxQueue,
    sync::{
        task::{self, Task},
        Bh,
    },
};
use soft_transport::{
    Completion, Config, Counter, Host, Link, Nanos, Packet, Psn, Refusal, Requester, SendHost,
    SendRequest, Service,
};

use super::{cork::Cork, direct::Datagrams, failure::Cause, run::Half, Qp, Side};
use crate::{
    device::Device,
    memory::Session,
    net::{Stall, Wire},
    Accounted, Flushing, SendQueue,
};

/// How late a deadline may be met, if it is at least twice as far off.
const SLACK: Nanos = 1_000_000;

/// How soon after an error to look for receives that were posted since.
const FIRST_FLUSH_DELAY: Nanos = 1_000_000;

pub(super) struct SendHalf {
    pub(super) requester: Requester<Accounted>,
    pub(super) queue: KBox<dyn SendQueue>,
    pub(super) side: Side,
    tx_queue: TxQueue,
    /// The time of the present run.
    pub(super) now: Nanos,
    pub(super) cork: Cork,
    /// Whether the claim was left to the timer, so that no earlier run of the task may use it.
    pub(super) timer_has_claim: bool,
    /// The depth and data size that the requester is to grow to, once it needs them.
    pub(super) full_size: Option<(usize, usize)>,
    /// A second reference, which a run can hold while it changes the half.
    pub(super) spare_device: Option<Arc<Device>>,
    notify_drained: bool,
    /// Whether receives are posted without a call, so that we do not hear of them.
    unannounced_receives: bool,
    failed_at: Option<Nanos>,
    /// Whether the terminal entries are written.
    terminated: bool,
}

/// The requester's surroundings.
struct Sending<'a> {
    qp: &'a Qp,
    side: &'a Side,
    tx_queue: &'a TxQueue,
    queue: &'a mut dyn SendQueue,
    memory: Session<'a>,
    now: Nanos,
}

impl<'a> Host for Sending<'a> {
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

impl SendHost for Sending<'_> {
    #[inline]
    fn now(&self) -> Nanos {
        self.now
    }

    #[inline]
    fn next_request(&mut self, data: &mut [u8]) -> Option<SendRequest> {
        self.queue.pop(data)
    }

    #[inline]
    fn retire(&mut self, completion: Option<&Completion>) {
        self.queue.retire();
        if let Some(completion) = completion {
            self.side.complete(self.qp, completion, None);
        }
    }

    fn resent(&self, first: Psn, packets: u32) {
        let monitor = &self.side.device.monitor;
        monitor.trace_retransmit(self.qp.number, first.get().into(), packets);
    }
}

impl SendHalf {
    pub(super) fn new(
        requester: Requester<Accounted>,
        queue: KBox<dyn SendQueue>,
        side: Side,
        unannounced_receives: bool,
    ) -> Self {
        Self {
            tx_queue: TxQueue::new(requester.config().service == Service::Rc),
            requester,
            queue,
            side,
            now: 0,
            cork: Cork::default(),
            timer_has_claim: false,
            full_size: None,
            spare_device: None,
            notify_drained: false,
            unannounced_receives,
            failed_at: None,
            terminated: false,
        }
    }

    pub(super) fn reset(&mut self) {
        self.requester.restart(Psn::new(0));
        self.queue.reset();
        self.side.reset();
        (self.failed_at, self.terminated) = (None, false);
    }

    /// Forgets the requests that were posted before the queue pair could send.
    pub(super) fn discard(&mut self) {
        self.queue.reset();
    }

    /// Follows a change of state that the owner has made.
    pub(super) fn enter(&mut self, old: QpState, new: &QpAttr) {
        if (old, new.state) == (QpState::Sqe, QpState::Rts) {
            self.requester.restart(self.requester.next_psn());
        }
        self.requester.set_paused(new.state == QpState::Sqd);
        if old != new.state {
            self.notify_drained = new.state == QpState::Sqd && new.notify_drained;
        }
    }

    #[inline]
    fn split<'a>(
        &'a mut self,
        qp: &'a Qp,
        bh: &'a Bh,
    ) -> (&'a mut Requester<Accounted>, Sending<'a>) {
        let host = Sending {
            qp,
            side: &self.side,
            tx_queue: &self.tx_queue,
            queue: &mut *self.queue,
            memory: self.side.session(bh),
            now: self.now,
        };
        (&mut self.requester, host)
    }

    /// Gives the requester a response.
    #[inline]
    pub(super) fn take(
        &mut self,
        qp: &Qp,
        packet: &Packet<'_, Session<'_>>,
        bh: &Bh,
    ) -> Result<(), Refusal> {
        let (requester, mut host) = self.split(qp, bh);
        requester.receive(&mut host, packet)
    }

    /// Lets the requester send into `link`. Returns whether it has more to do at once.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        qp: &Qp,
        link: &mut impl for<'a> Link<Session<'a>>,
        bh: &Bh,
    ) -> bool {
        let (requester, mut host) = self.split(qp, bh);
        requester.transmit(&mut host, link)
    }

    /// Does a bounded amount of whatever is due. Returns whether there is more to do at once.
    pub(super) fn run(&mut self, qp: &Task<Qp>, bh: &Bh) -> bool {
        self.now = task::now();
        let (mut more, mut retry) = (false, None);
        if matches!(qp.state(), QpState::Rts | QpState::Sqd) {
            more = self.replay(qp, bh);
            let stall = match self.run_direct(qp, bh) {
                Some(stall) => stall,
                None => self.run_wire(qp, bh),
            };
            more |= stall == Some(Stall::Budget);
            if !self.side.resolve_faults(qp, Half::Send, bh) || stall == Some(Stall::Congested) {
                retry = Some(self.tx_queue.get_retry_time(self.now));
            }
            self.settle(qp);
        }
        if matches!(qp.state(), QpState::Sqe | QpState::Error) {
            return self.flush(qp, bh);
        }
        if let Some(retry) = retry {
            qp.wake_at(retry);
        }
        if let Some(deadline) = self.requester.deadline() {
            qp.wake_within(
                deadline,
                deadline.saturating_sub(self.now + SLACK).min(SLACK),
            );
        }
        if self.full_size.is_some() && self.requester.is_cramped() {
            qp.cramped.store(true, Relaxed);
        }
        more
    }

    fn run_wire(&mut self, qp: &Qp, bh: &Bh) -> Option<Stall> {
        if qp.service == Service::Ud {
            let (mtu, config) = (self.side.device.mtu(), *self.requester.config());
            self.requester.configure(Config { mtu, ..config });
        }
        let (requester, mut host) = self.split(qp, bh);
        let side = host.side;
        let mut wire = Wire::with_queue(&side.device, side.path.as_ref(), host.tx_queue, bh);
        let more = match qp.service {
            Service::Ud => requester.transmit(&mut host, &mut Datagrams::new(&mut wire, side, bh)),
            _ => requester.transmit(&mut host, &mut wire),
        };
        let (stall, sent) = wire.finish();
        self.cork.ran(sent, self.now);
        stall.or(more.then_some(Stall::Budget))
    }

    /// Offers the parked responses again. Returns whether it stopped only to bound the run.
    fn replay(&mut self, qp: &Qp, bh: &Bh) -> bool {
        if self.side.backlog.is_empty() || self.side.faults.is_waiting() {
            return false;
        }
        let (mut backlog, device) = (
            core::mem::take(&mut self.side.backlog),
            self.side.device.clone(),
        );
        let more = backlog.replay(&device, |packet, _| self.take(qp, packet, bh));
        self.side.backlog = backlog;
        more
    }

    /// Changes the state as the requester's progress demands, before anyone can see it.
    #[inline]
    pub(super) fn settle(&mut self, qp: &Task<Qp>) {
        let config = self.requester.config();
        self.side.check_overflow(qp, config);
        if let Some(status) = self.requester.failure() {
            let answered = self.requester.has_progressed();
            let cause = Cause::Request { status, answered };
            match qp.service == Service::Rc || self.side.provider_flushes {
                true => self.side.fail(qp, config, cause),
                false => self.side.fail_sends(qp, config, cause),
            }
        } else if self.notify_drained && self.requester.is_drained() {
            self.notify_drained = false;
            qp.events.raise(Event::SendQueueDrained);
        }
    }

    fn flush(&mut self, qp: &Task<Qp>, bh: &Bh) -> bool {
        self.side.backlog = Default::default();
        if qp.flushing == Flushing::AfterTerminal && !core::mem::replace(&mut self.terminated, true)
        {
            // Either entry ends both queues, so both halves must be still.
            if let Some(recv) = qp.recv.lock(bh) {
                self.side.terminate(qp);
                match Arc::ptr_eq(&self.side.cq, &recv.side.cq) {
                    true => recv.side.abandoned.store(true, Relaxed),
                    false => recv.side.terminate(qp),
                }
            }
        }
        // Looking ever more seldom finds a late receive soon enough, and costs next to nothing.
        if self.unannounced_receives && qp.state() == QpState::Error {
            let since = self.now - *self.failed_at.get_or_insert(self.now);
            qp.wake_at(self.now + FIRST_FLUSH_DELAY.max(since / 4));
        }
        let (requester, mut host) = self.split(qp, bh);
        requester.flush(&mut host)
    }
}
