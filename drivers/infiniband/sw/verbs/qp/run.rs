// SPDX-License-Identifier: GPL-2.0

//! Who runs a queue pair, and when.
//!
//! Whoever has work for the send half runs it: the process in its doorbell, the softirq that brought
//! an ACK, or the timer. If someone is at it already, that one goes on instead. So a flow stays on
//! one CPU, where its packets cannot overtake each other. Each run is bounded, and what is left over
//! goes to the queue pair's task, behind the other work of that CPU. So does the whole run, if no
//! process pays for it and that CPU's softirq budget is exhausted.

use kernel::sync::atomic::{Acquire, Full, Relaxed, Release};
use rdma::sync::{
    cond_resched,
    task::{self, Job, Task},
    Bh, Present,
};
use soft_transport::{InFlight, Nanos, Service};

use super::{send::SendHalf, Qp, QpRef};

/// The runs that a process does itself before its post returns.
const DOORBELL_RUNS: u32 = 16;

/// Runs the send half of a queue pair, for a driver that has seen its doorbell. Does nothing once
/// the queue pair is destroyed.
#[derive(Clone)]
pub struct Starter(pub(super) QpRef);

impl Starter {
    /// From a process that may sleep.
    #[inline]
    pub fn start(&self) {
        doorbell(&self.0);
    }
}

/// Runs the send half, from a process that may sleep.
#[inline]
pub(super) fn doorbell(qp: &Task<Qp>) {
    task::grant_runs();
    ring(qp);
    if qp.cramped.load(Relaxed) && enlarge(qp).is_some() {
        ring(qp);
    }
}

fn ring(qp: &Task<Qp>) {
    if qp.claims.fetch_add(1, Full) > 0 {
        return;
    }
    if serve_post(qp) {
        return;
    }
    for _ in 1..DOORBELL_RUNS {
        cond_resched();
        if serve(qp) {
            return;
        }
    }
    hand_over(qp);
}

/// Like [`kick`], for a new request.
#[inline]
pub(super) fn ring_atomic(qp: &Task<Qp>) {
    if qp.claims.fetch_add(1, Full) == 0 && !serve_post(qp) {
        hand_over(qp);
    }
}

/// Like [`serve`], but may leave the claim to the timer instead.
#[inline]
fn serve_post(qp: &Task<Qp>) -> bool {
    let mut held = false;
    let done = serve_with(qp, |half, bh| {
        held = hold(qp, half);
        held || half.run(qp, bh)
    });
    done || held
}

/// Gives the requester its full size, at the caller's cost. Without it, it is only slower.
#[cold]
fn enlarge(qp: &Qp) -> Option<()> {
    qp.cramped.store(false, Relaxed);
    let (depth, data_size) = qp.send.lock(&Bh::disable())?.full_size?;
    let mut queue = InFlight::new(depth, data_size).ok()?;
    let bh = Bh::disable();
    let mut half = qp.send.lock(&bh)?;
    half.requester.enlarge(&mut queue);
    half.full_size = None;
    Some(())
}

/// Leaves the claim to the timer, if more small posts are expected before that fires.
#[inline]
fn hold(qp: &Task<Qp>, half: &mut SendHalf) -> bool {
    let delay = half.cork.hold();
    delay
        .inspect(|delay| hand_over_at(qp, half, task::now() + delay))
        .is_some()
}

/// Runs the send half once if this CPU's budget allows, with interrupts enabled and none of its
/// locks held.
#[inline]
pub(super) fn kick(qp: &Task<Qp>) {
    if qp.claims.fetch_add(1, Full) == 0 && task::run_budgeted(|| serve(qp)) != Some(true) {
        hand_over(qp);
    }
}

/// One run for the holder of the claim. Returns whether that was all, and the claim is given up.
fn serve(qp: &Task<Qp>) -> bool {
    serve_with(qp, |half, bh| half.run(qp, bh))
}

/// Like [`serve`]; `run` returns whether there is more to do.
#[inline]
fn serve_with(qp: &Task<Qp>, run: impl FnOnce(&mut SendHalf, &Bh) -> bool) -> bool {
    let claims = qp.claims.load(Acquire);
    // On a virtual link the ACK arrives as this section ends, while the claim is still held.
    let more = {
        let bh = Bh::disable();
        let half = qp.send.lock(&bh);
        half.is_some_and(|mut half| run(&mut half, &bh))
    };
    !more && qp.claims.cmpxchg(claims, 0, Full).is_ok()
}

/// One run for the task, which holds the claim.
fn serve_deferred(qp: &Task<Qp>) {
    if qp.service == Service::Rc {
        if !serve(qp) {
            hand_over(qp);
        }
        return;
    }
    // Nothing puts unreliable packets back in order, so the claim is kept until they are delivered.
    // The task could run again before that, but a timer cannot.
    let (claims, bh) = (qp.claims.load(Acquire), Bh::disable());
    let Some(mut half) = qp.send.lock(&bh) else {
        return;
    };
    let before = half.requester.next_psn();
    let more = half.run(qp, &bh);
    if !more && half.requester.next_psn() != before {
        let delay = half.cork.hold().unwrap_or(0);
        hand_over_at(qp, &mut half, task::now() + delay);
    } else if more || qp.claims.cmpxchg(claims, 0, Full).is_err() {
        hand_over(qp);
    }
}

/// Has the task run the send half, unless the holder of the claim will. Takes no lock.
pub(super) fn schedule_send(qp: &Task<Qp>) {
    if qp.claims.fetch_add(1, Full) == 0 {
        hand_over(qp);
    }
}

fn hand_over(qp: &Task<Qp>) {
    qp.handed_over.store(true, Release);
    qp.schedule();
}

/// Leaves the claim to the timer.
fn hand_over_at(qp: &Task<Qp>, half: &mut SendHalf, when: Nanos) {
    half.timer_has_claim = true;
    qp.wake_at(when);
}

pub(super) fn run_recv(qp: &Task<Qp>) {
    let bh = Bh::disable();
    if let Some(mut half) = qp.recv.lock(&bh) {
        half.run(qp, &bh);
    };
}

impl Job for Qp {
    fn run(qp: &Task<Self>) {
        if qp.handed_over.xchg(false, Acquire) || qp.claims.fetch_add(1, Full) == 0 {
            serve_deferred(qp);
        }
        run_recv(qp);
    }

    fn expire(qp: &Task<Self>) {
        let take_claim =
            |mut half: Present<'_, SendHalf>| core::mem::take(&mut half.timer_has_claim);
        if qp.send.lock(&Bh::disable()).is_some_and(take_claim) {
            qp.handed_over.store(true, Relaxed);
        }
        Self::run(qp);
    }
}

/// Which half of a queue pair.
#[derive(Clone, Copy)]
pub(super) enum Half {
    Send,
    Recv,
}
