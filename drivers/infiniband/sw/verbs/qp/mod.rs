// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.
//!
//! A queue pair has two halves, each behind its own lock: the requester with the send queue, and the
//! responder with the receive queue. The state changes under both locks when it is modified, and
//! under either when that half fails.

mod backlog;
mod cork;
mod create;
mod direct;
mod failure;
mod fault;
mod inbox;
mod modify;
mod post;
mod recv;
mod removal;
mod run;
mod send;

pub use cork::Cork;
pub(crate) use inbox::Inbox;
pub use run::Starter;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc, Mutex,
    },
};
use rdma::{
    ib::{Events, Notify, QpAttr, QpId, QpState},
    mm::Account,
    sync::{task::Task, Bh, Revocable, Slot},
};
use soft_transport::{Completion, Config, Counter, RecvRequest, SendRequest, Service, Status};

use crate::{
    cq::Cq,
    device::Device,
    memory::{Faults, Scope, Session},
    net::Path,
    posted::Posted,
    Cqe, Flushing, Full, Origin, State,
};
use backlog::Backlog;
use failure::Cause;
use recv::RecvHalf;
use send::SendHalf;

/// Half of the numbers, so that a random one is soon found free.
pub(crate) const MAX_QPS: u32 = 1 << (QPN_BITS - 1);

/// The bnxt_re provider misreads most source numbers that are longer.
const QPN_BITS: u32 = 16;

/// A queue pair, as the data path sees it. Its halves are taken out when it is destroyed, so that
/// what is left can be dropped in a softirq.
#[pin_data]
pub(crate) struct Qp {
    number: u32,
    service: Service,
    id: QpId,
    tag: u64,
    flushing: Flushing,
    events: Events,
    state: State,
    /// Requests to run the send half. Whoever raises this from zero serves them all.
    claims: Atomic<u32>,
    /// Whether serving them was left to the task.
    handed_over: AtomicFlag,
    /// Whether the next doorbell is to enlarge the requester.
    cramped: AtomicFlag,
    /// Whether it is connected to a queue pair of the same device.
    local: AtomicFlag,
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

/// What each half has of its surroundings.
struct Side {
    device: Arc<Device>,
    cq: Arc<Cq>,
    scope: Scope,
    /// The way to the connected queue pair.
    path: Option<Path>,
    faults: Faults,
    /// Packets that wait for a page.
    backlog: Backlog,
    /// Who is charged for them.
    owner: Account,
    /// Whether a completion was lost.
    overflowed: AtomicFlag,
    /// Whether the provider flushes this half's queue, and whether it has been told to.
    provider_flushes: bool,
    abandoned: AtomicFlag,
}

impl Side {
    #[inline]
    fn session<'a>(&'a self, bh: &'a Bh) -> Session<'a> {
        Session {
            keys: &self.device.keys,
            scope: &self.scope,
            faults: &self.faults,
            bh,
        }
    }

    #[inline]
    fn complete(&self, qp: &Qp, completion: &Completion, origin: Option<Origin>) {
        if self.provider_flushes && completion.status != Status::Success {
            if self.abandoned.load(Relaxed) {
                // The provider makes this completion when it polls, and may be waiting to be told.
                return self.cq.notifier.completed(Notify::Solicited);
            }
            if completion.status == Status::Flushed && qp.flushing == Flushing::AfterTerminal {
                return;
            }
            self.abandoned.store(true, Relaxed);
        }
        let cqe = Cqe {
            completion: *completion,
            qpn: qp.number,
            tag: qp.tag,
            service: qp.service,
            origin,
            qp: qp.id,
        };
        self.note_overflow(self.cq.push(&cqe));
    }

    /// Has the provider flush the queue pair, neither half of which may complete anything more.
    fn terminate(&self, qp: &Qp) {
        self.abandoned.store(true, Relaxed);
        self.note_overflow(self.cq.push_terminal(qp.tag));
    }

    #[inline]
    fn note_overflow(&self, pushed: Result<(), Full>) {
        if pushed.is_err() {
            self.device.count(Counter::CqOverflow, 1);
            self.overflowed.store(true, Relaxed);
        }
    }

    /// Fails the queue pair if a completion was lost.
    #[inline]
    fn check_overflow(&mut self, qp: &Task<Qp>, config: &Config) {
        if core::mem::take(self.overflowed.get_mut()) {
            self.fail(qp, config, Cause::Overflow);
        }
    }

    fn reset(&mut self) {
        self.path = None;
        self.abandoned.store(false, Relaxed);
        self.faults.forget();
        self.backlog = Backlog::default();
    }
}

/// A queue pair, as its owner sees it.
pub(crate) struct QpObject {
    qp: QpRef,
    /// Held for the whole of a change. The state in it is out of date.
    changing: Pin<KBox<Mutex<QpAttr>>>,
    sends: Option<Posted<SendRequest>>,
    receives: Option<Posted<RecvRequest>>,
    _number: Slot<QpRef>,
}

impl QpObject {
    pub(crate) fn number(&self) -> u32 {
        self.qp.number
    }

    /// Removes its completions from a kernel client's queues, after a reset. Sleeps.
    fn purge_completions(&self) -> Result {
        let cqs =
            self.with_halves(|send, recv| Ok([send.side.cq.clone(), recv.side.cq.clone()]))?;
        cqs.iter().for_each(|cq| cq.purge(self.qp.id));
        Ok(())
    }
}

impl Drop for QpObject {
    fn drop(&mut self) {
        let (send, recv) = (self.qp.send.revoke(), self.qp.recv.revoke());
        self.qp.stop();
        if let Some((mut send, mut recv)) = send.zip(recv) {
            send.side.reset();
            recv.side.reset();
            send.side.cq.purge(self.qp.id);
            recv.side.cq.purge(self.qp.id);
        }
    }
}
