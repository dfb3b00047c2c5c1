// SPDX-License-Identifier: GPL-2.0

//! What a requester has for one peer: its requests, its packets in flight, and their verdicts.

use soft_transport::{Heap, Nanos, Window};

use super::{
    pool::{List, Pool, Slot},
    round_trip::RoundTrip,
};
use crate::{Config, Counter, Host, Operation, Peer, PeerHeap, Status, WINDOW};

pub(super) const NEVER: Nanos = Nanos::MAX;
/// A peer is given up when it has been silent for this long and for this many timeouts. The
/// second keeps a host that was itself stopped from blaming the peer.
const GIVE_UP: (Nanos, u32) = (10_000_000_000, 12);
/// After this many timeouts in a row, the path counts as impaired and congested.
const IMPAIRED: u32 = 3;
/// The first wait of a request that was turned back, and how often it doubles.
const PAUSE: Nanos = 100_000;
/// How long a request is held back, at most, so that others overtake it.
pub(super) const HOLD: Nanos = 2_000_000;
const MAX_DOUBLINGS: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Settled,
    InFlight,
    /// To be sent again.
    Lost,
}

/// What a sequence number stands for.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) sent_at: Nanos,
    /// Its number among the packets of its request.
    pub(super) index: u32,
    pub(super) slot: Slot,
    pub(super) fate: Fate,
    pub(super) resent: bool,
}

pub(super) struct Flow<H: PeerHeap> {
    pub(super) id: u32,
    /// The next flow that has something to do, if this is one of them.
    pub(super) ready: Option<Option<Peer>>,
    /// The request whose packets are being numbered.
    pub(super) current: Option<Slot>,
    pub(super) waiting: List,
    /// Requests that wait for `resume_at`.
    paused: List,
    /// The oldest packet without a verdict.
    pub(super) floor: u64,
    pub(super) next_psn: u64,
    records: <H as Heap>::Array<Record>,
    pub(super) in_flight: u32,
    pub(super) lost: u32,
    pub(super) window: Window,
    /// Whether one lost packet may go although the window is full.
    pub(super) probe: bool,
    round_trip: RoundTrip,
    /// When the last packet to be sent of those that arrived was sent, and its number.
    newest: (Nanos, u64),
    /// When the packet of the latest RTT sample was sent.
    sampled_sent_at: Nanos,
    /// When a verdict last came, or the flow became busy.
    pub(super) progress_at: Nanos,
    /// When the present timeout began.
    pub(super) waiting_since: Nanos,
    missed: u32,
    answered: bool,
    overdue_at: Nanos,
    resume_at: Nanos,
    doublings: u32,
}

impl<H: PeerHeap> Flow<H> {
    pub(super) fn new(id: u32) -> Option<Self> {
        let blank = Record {
            sent_at: 0,
            index: 0,
            slot: 0,
            fate: Fate::Settled,
            resent: false,
        };
        Some(Self {
            id,
            ready: None,
            current: None,
            waiting: List::default(),
            paused: List::default(),
            floor: 0,
            next_psn: 0,
            records: H::array(blank, WINDOW).ok()?,
            in_flight: 0,
            lost: 0,
            window: Window::default(),
            probe: false,
            round_trip: RoundTrip::UNKNOWN,
            newest: (0, 0),
            sampled_sent_at: 0,
            progress_at: 0,
            waiting_since: 0,
            missed: 0,
            answered: false,
            overdue_at: NEVER,
            resume_at: NEVER,
            doublings: 0,
        })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.floor == self.next_psn
            && self.current.is_none()
            && self.waiting.is_empty()
            && self.paused.is_empty()
            && self.ready.is_none()
    }

    #[inline]
    pub(super) fn record(&mut self, psn: u64) -> Option<&mut Record> {
        self.records.get_mut(psn as usize % WINDOW)
    }

    /// The record of a packet that was sent and has no verdict.
    #[inline]
    pub(super) fn unsettled(&mut self, psn: u64) -> Option<Record> {
        let sent = (self.floor..self.next_psn).contains(&psn);
        self.record(psn)
            .copied()
            .filter(|record| sent && record.fate != Fate::Settled)
    }

    /// Keeps a request back until `until` at the latest.
    pub(super) fn pause(&mut self, slot: Slot, pool: &mut Pool<H::Setup>, until: Nanos) {
        pool.push_back(&mut self.paused, slot);
        self.resume_at = self.resume_at.min(until);
    }

    /// Learns about the path from the answer to a packet.
    #[inline]
    pub(super) fn arrived(&mut self, psn: u64, record: &Record, now: Nanos) {
        let time = now.saturating_sub(record.sent_at);
        // Packets that left together are one sample.
        if !record.resent && record.sent_at > self.sampled_sent_at {
            self.sampled_sent_at = record.sent_at;
            self.round_trip.sample(time);
        } else if record.resent {
            // On a slow path this ACK is for the first copy, and the other packets are not lost.
            let since_first_copy = now.saturating_sub(self.progress_at);
            self.round_trip.raise_initial_estimate(since_first_copy);
        }
        if !record.resent || self.round_trip.is_plausible(time) {
            self.newest = self.newest.max((record.sent_at, psn));
        }
        if self.window.size() < WINDOW as u32 {
            self.window.acknowledged(1);
        }
        (self.progress_at, self.waiting_since) = (now, now);
        (self.missed, self.answered) = (0, true);
    }

    /// Gives a packet its verdict, and acts on its request if that was the last.
    #[inline]
    pub(super) fn settle(
        &mut self,
        psn: u64,
        status: Status,
        pool: &mut Pool<H::Setup>,
        config: &Config,
        now: Nanos,
    ) -> Option<()> {
        let Record { slot, fate, .. } = self.unsettled(psn)?;
        self.record(psn)?.fate = Fate::Settled;
        match fate {
            Fate::Lost => self.lost -= 1,
            _ => self.in_flight -= 1,
        }
        while self.floor < self.next_psn && self.unsettled(self.floor).is_none() {
            self.floor += 1;
        }
        pool.get(slot)?.unsettled -= 1;
        self.judge(slot, status, pool, config, now)
    }

    /// Notes how part of a request went. If that ends its attempt, ends or repeats the request.
    pub(super) fn judge(
        &mut self,
        slot: Slot,
        status: Status,
        pool: &mut Pool<H::Setup>,
        config: &Config,
        now: Nanos,
    ) -> Option<()> {
        let request = pool.get(slot)?;
        request.note(status);
        self.current
            .take_if(|current| *current == slot && status != Status::Success);
        if request.unsettled > 0 || self.current == Some(slot) {
            return Some(());
        }
        let forever = config.rnr_retry == Config::RETRY_FOREVER;
        match request.status {
            Status::Success if request.holds_immediate() => {
                request.placed = true;
                request.rewind();
                pool.push_front(&mut self.waiting, slot);
            }
            Status::Success => {
                if request.is(Operation::Send) || request.work.immediate.is_some() {
                    // The peer takes messages again, so let the paused ones follow ever faster.
                    self.doublings = 0;
                    pool.promote(
                        &mut self.paused,
                        &mut self.waiting,
                        if forever { 2 } else { 0 },
                    );
                }
                pool.finish(slot, Status::Success);
            }
            Status::NotReady if !forever && request.not_ready >= config.rnr_retry => {
                pool.finish(slot, Status::NotReady);
            }
            refusal @ (Status::NotReady | Status::Busy) => {
                request.not_ready = request
                    .not_ready
                    .saturating_add((refusal == Status::NotReady).into());
                request.rewind();
                if self.resume_at == NEVER {
                    self.doublings = (self.doublings + 1).min(MAX_DOUBLINGS);
                }
                self.pause(slot, pool, now + (PAUSE << self.doublings));
            }
            failure => pool.finish(slot, failure),
        }
        Some(())
    }

    /// Ends every request with `status`.
    pub(super) fn abandon(
        &mut self,
        status: Status,
        pool: &mut Pool<H::Setup>,
        config: &Config,
        now: Nanos,
    ) {
        if let Some(slot) = self.current {
            self.judge(slot, status, pool, config, now);
        }
        for psn in self.floor..self.next_psn {
            self.settle(psn, status, pool, config, now);
        }
        while let Some(slot) = pool
            .pop(&mut self.paused)
            .or_else(|| pool.pop(&mut self.waiting))
        {
            pool.finish(slot, status);
        }
        (self.missed, self.resume_at, self.overdue_at) = (0, NEVER, NEVER);
    }

    fn mark_lost(&mut self, psn: u64) {
        if let Some(record) = self
            .record(psn)
            .filter(|record| record.fate == Fate::InFlight)
        {
            record.fate = Fate::Lost;
            self.in_flight -= 1;
            self.lost += 1;
        }
    }

    /// Finds the packets that later ones have overtaken by too much.
    pub(super) fn detect_losses(&mut self, now: Nanos) {
        self.overdue_at = NEVER;
        for psn in self.floor..self.next_psn {
            let Some(record) = self
                .unsettled(psn)
                .filter(|record| record.fate == Fate::InFlight)
            else {
                continue;
            };
            let due = record.sent_at + self.round_trip.patience();
            match ((record.sent_at, psn) < self.newest, due <= now) {
                (true, true) => {
                    self.mark_lost(psn);
                    self.window.congested(psn, self.next_psn);
                }
                (true, false) => self.overdue_at = self.overdue_at.min(due),
                (false, _) if record.resent => {}
                // All that follow were sent later still.
                (false, _) => break,
            }
        }
    }

    fn timeout_at(&self) -> Nanos {
        match self.in_flight {
            0 => NEVER,
            _ => self.waiting_since + self.round_trip.timeout(self.missed),
        }
    }

    pub(super) fn deadline(&self) -> Nanos {
        self.timeout_at().min(self.overdue_at).min(self.resume_at)
    }

    /// Acts on the timers that have run out.
    pub(super) fn expire(&mut self, pool: &mut Pool<H::Setup>, config: &Config, host: &impl Host) {
        let now = host.now();
        if self.resume_at <= now {
            // Where retries are not counted, one request finds out for all.
            let all = config.rnr_retry != Config::RETRY_FOREVER || config.reorder;
            pool.promote(
                &mut self.paused,
                &mut self.waiting,
                if all { usize::MAX } else { 1 },
            );
            self.resume_at = match self.paused.is_empty() {
                true => NEVER,
                false => {
                    self.doublings = (self.doublings + 1).min(MAX_DOUBLINGS);
                    now + (PAUSE << self.doublings)
                }
            };
        }
        if self.timeout_at() > now {
            return;
        }
        host.count(Counter::Timeouts, 1);
        (self.missed, self.waiting_since) = (self.missed.saturating_add(1), now);
        if self.missed == IMPAIRED {
            host.count(Counter::Impaired, 1);
            self.window.congested(self.floor, self.next_psn);
        }
        if now - self.progress_at >= GIVE_UP.0 && self.missed >= GIVE_UP.1 {
            host.count(Counter::Unresponsive, 1);
            let status = if self.answered {
                Status::Unresponsive
            } else {
                Status::Unreachable
            };
            return self.abandon(status, pool, config, now);
        }
        // The answer to one packet tells which of the others are missing.
        self.mark_lost(self.floor);
        self.probe = true;
    }
}
