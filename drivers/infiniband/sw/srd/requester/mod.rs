// SPDX-License-Identifier: GPL-2.0

//! The sending half of a queue pair.
//!
//! Each peer has a flow of its own: a sequence of packets, a congestion window and timers. Flows
//! take turns on the link, and share nothing else.

mod flow;
mod pool;
mod round_trip;
mod transmit;

use soft_transport::{Heap, Memory, Nanos, Payload};

use crate::{
    wire::{self, Header, Kind, NO_VERDICT},
    Address, Completion, Config, Counter, Link, Map, Operation, Peer, PeerHeap, SendHost, Status,
    MAX_DEPTH, MAX_PEERS,
};
use flow::{Flow, HOLD, NEVER};
use pool::{Pool, Slot};
use transmit::Turn;

/// How often a request retries the allocation of its flow, and after how long it fails.
const ALLOCATION_INTERVAL: Nanos = 1_000_000;
const ALLOCATION_TIMEOUT: Nanos = 5_000_000_000;

/// A request that waits for memory to be reclaimed for its flow. Later requests stay in the ring.
#[derive(Clone, Copy)]
struct Stalled {
    slot: Slot,
    since: Nanos,
}

/// How far the flow to one peer has got.
#[derive(Clone, Copy)]
pub struct Progress {
    /// The peer.
    pub peer: Peer,
    /// The first packet that was never sent.
    pub next_psn: u64,
    /// The oldest packet without a verdict.
    pub unacked_psn: u64,
    /// The congestion window, in packets.
    pub window: u32,
}

/// Turns requests into packets, and verdicts into completions.
pub struct Requester<H: PeerHeap> {
    /// The queue pair's attributes.
    pub config: Config,
    pool: Pool<H::Setup>,
    flows: H::Map<Peer, Flow<H>>,
    flow_count: usize,
    /// The first and the last of the flows that have something to do.
    ready: Option<(Peer, Peer)>,
    /// No timer of any flow runs out before this.
    deadline: Nanos,
    stalled: Option<Stalled>,
    random: u64,
}

impl<H: PeerHeap> Requester<H> {
    /// A requester for a send queue of `depth` entries. Flows are named after `seed`, which must
    /// differ from that of any earlier queue pair with this number.
    pub fn new(config: Config, depth: u16, seed: u64) -> Result<Self, <H::Setup as Heap>::Error> {
        Ok(Self {
            config,
            pool: Pool::new(depth.min(MAX_DEPTH))?,
            flows: Default::default(),
            flow_count: 0,
            ready: None,
            deadline: NEVER,
            stalled: None,
            random: seed,
        })
    }

    /// Forgets all requests, with no completion.
    pub fn reset(&mut self) {
        self.forget_flows();
        self.pool.clear();
        self.stalled = None;
    }

    fn forget_flows(&mut self) {
        (self.flows, self.flow_count) = Default::default();
        (self.ready, self.deadline) = (None, NEVER);
    }

    /// When [`Self::run`] must be called at the latest.
    pub fn deadline(&self) -> Option<Nanos> {
        (self.deadline != NEVER).then_some(self.deadline)
    }

    /// How many peers it has a flow to, and the flow with the most packets that lack a verdict.
    pub fn progress(&mut self) -> (usize, Option<Progress>) {
        let mut busiest: Option<Progress> = None;
        self.flows.sweep(|&peer, flow| {
            if busiest.is_none_or(|it| flow.next_psn - flow.floor > it.next_psn - it.unacked_psn) {
                busiest = Some(Progress {
                    peer,
                    next_psn: flow.next_psn,
                    unacked_psn: flow.floor,
                    window: flow.window.size(),
                });
            }
            true
        });
        (self.flow_count, busiest)
    }

    /// Whether completions wait for room in their queue.
    pub fn has_completions(&self) -> bool {
        self.pool.has_finished()
    }

    /// Takes new requests, acts on timers and verdicts, sends and completes what it can. If the
    /// link is busy, the caller must run it again.
    pub fn run<S: SendHost>(&mut self, host: &mut S, link: &mut impl Link<S::Memory>) {
        self.report(host);
        self.start_requests(host);
        if self.deadline <= host.now() {
            self.expire(host);
        }
        if self.stalled.is_some() {
            self.deadline = self.deadline.min(host.now() + ALLOCATION_INTERVAL);
        }
        self.transmit(host, link);
        self.report(host);
    }

    /// Takes the place of [`Self::run`] in the error state: ends all requests, old and new.
    pub fn flush(&mut self, host: &mut impl SendHost) {
        self.flows.sweep(|_, flow| {
            flow.abandon(Status::Flushed, &mut self.pool, &self.config, host.now());
            true
        });
        self.forget_flows();
        if let Some(Stalled { slot, .. }) = self.stalled.take() {
            self.pool.finish(slot, Status::Flushed);
        }
        while let Some(slot) = self.pool.admit(|| host.next_request()) {
            self.pool.finish(slot, Status::Flushed);
        }
        self.report(host);
    }

    /// Takes a response. [`Self::run`] follows the last of a batch.
    #[inline]
    pub fn take(&mut self, from: &Address, header: &Header, data: &[u8], host: &impl SendHost) {
        let peer = Peer {
            qpn: header.source_qpn,
            address: *from,
        };
        let Some(flow) = self.flows.find(&peer).filter(|flow| flow.id == header.flow) else {
            host.count(Counter::StaleResponses, 1);
            return host.count(Counter::RxDrops, 1);
        };
        // A read response is its own verdict.
        let (verdicts, read) = match header.kind {
            Kind::Verdicts => (data, None),
            _ => (&[Status::Success.to_verdict()][..], Some(data)),
        };
        for (psn, &verdict) in (header.psn..).zip(verdicts) {
            let Some(record) = flow.unsettled(psn).filter(|_| verdict != NO_VERDICT) else {
                continue;
            };
            let Some(request) = self.pool.get(record.slot) else {
                continue;
            };
            let (offset, len) = request.part(record.index);
            let status = match (
                Status::from_verdict(verdict),
                request.is(Operation::Read),
                read,
            ) {
                (_, true, Some(data)) if data.len() == len as usize => {
                    let placed =
                        Payload::Bytes(data).place(&request.work.buffer(host.memory()), offset);
                    placed.map_or(Status::BadLocalKey, |()| Status::Success)
                }
                (_, _, Some(_)) | (Status::Success, true, None) => Status::BadResponse,
                (status, ..) => status,
            };
            match status {
                Status::Success => {}
                Status::NotReady => host.count(Counter::PeerNotReady, 1),
                Status::Busy => host.count(Counter::PeerBusy, 1),
                Status::RemoteAccess => host.count(Counter::PeerDenied, 1),
                _ => host.count(Counter::PeerRefused, 1),
            }
            flow.arrived(psn, &record, host.now());
            flow.settle(psn, status, &mut self.pool, &self.config, host.now());
        }
        if flow.ready.is_none() {
            self.make_ready(peer);
        }
    }

    /// A step of a linear congruential generator, of which the upper half is of use.
    fn random(&mut self) -> u32 {
        self.random = self
            .random
            .wrapping_mul(0x5851_f42d_4c95_7f2d)
            .wrapping_add(1);
        (self.random >> 32) as u32
    }

    fn start_requests(&mut self, host: &mut impl SendHost) -> Option<()> {
        let now = host.now();
        loop {
            let request = self.stalled.take().or_else(|| {
                let slot = self.pool.admit(|| host.next_request())?;
                Some(Stalled { slot, since: now })
            })?;
            match self.start(request.slot, host) {
                Ok(()) => {}
                Err(Status::Busy) if now.saturating_sub(request.since) < ALLOCATION_TIMEOUT => {
                    self.stalled = Some(request);
                    return None;
                }
                Err(Status::Busy) => self.pool.finish(request.slot, Status::Internal),
                Err(status) => self.pool.finish(request.slot, status),
            }
        }
    }

    /// Checks a new request, and hands it to its flow. Fails with `Busy` if memory is short.
    fn start(&mut self, slot: Slot, host: &impl SendHost) -> Result<(), Status> {
        let dice = if self.config.reorder {
            self.random()
        } else {
            0
        };
        let request = self.pool.get(slot).ok_or(Status::Internal)?;
        let work = request.work;
        let allowed = |operation: &Operation| self.config.reliable || *operation == Operation::Send;
        work.operation.filter(allowed).ok_or(Status::BadOperation)?;
        let address = host.address_of(work.handle).ok_or(Status::BadHandle)?;
        request.len = work.len().ok_or(Status::BadLength)?;
        request.stride = wire::stride(&address, host.mtu());
        request.backwards = dice & 1 != 0;
        let buffer = work.buffer(host.memory());
        for range in buffer.list.filter(|range| range.len > 0) {
            buffer
                .memory
                .check(range, buffer.access)
                .map_err(|_| Status::BadLocalKey)?;
        }

        let peer = Peer {
            qpn: work.qpn,
            address,
        };
        if self.flows.find(&peer).is_none() {
            self.add_flow(peer).ok_or(Status::Busy)?;
        }
        let flow = self.flows.find(&peer).ok_or(Status::Internal)?;
        match dice & 2 {
            0 => self.pool.push_back(&mut flow.waiting, slot),
            _ => flow.pause(slot, &mut self.pool, host.now() + HOLD),
        }
        if flow.ready.is_none() {
            self.make_ready(peer);
        }
        Ok(())
    }

    fn add_flow(&mut self, peer: Peer) -> Option<()> {
        if self.flow_count >= MAX_PEERS {
            self.flows.sweep(|_, flow| {
                self.flow_count -= usize::from(flow.is_idle());
                !flow.is_idle()
            });
        }
        let flow = Flow::new(self.random())?;
        self.flows.add(peer, flow)?;
        self.flow_count += 1;
        Some(())
    }

    /// Puts a flow that is not among the ready ones behind them.
    fn make_ready(&mut self, peer: Peer) -> Option<()> {
        self.flows.find(&peer)?.ready = Some(None);
        if let Some((_, last)) = self.ready {
            self.flows.find(&last)?.ready = Some(Some(peer));
        }
        self.ready = Some((self.ready.map_or(peer, |(first, _)| first), peer));
        Some(())
    }

    fn expire(&mut self, host: &impl SendHost) {
        self.deadline = NEVER;
        self.flows.sweep(|peer, flow| {
            if flow.deadline() > host.now() {
                self.deadline = self.deadline.min(flow.deadline());
                return true;
            }
            flow.expire(&mut self.pool, &self.config, host);
            if flow.ready.is_none() {
                flow.ready = Some(self.ready.map(|(first, _)| first));
                self.ready = Some((*peer, self.ready.map_or(*peer, |(_, last)| last)));
            }
            true
        });
    }

    fn transmit<S: SendHost>(&mut self, host: &S, link: &mut impl Link<S::Memory>) -> Option<()> {
        loop {
            let (peer, last) = self.ready?;
            let flow = self.flows.find(&peer)?;
            self.ready = flow.ready.take().flatten().map(|next| (next, last));
            flow.detect_losses(host.now());
            let (pool, config) = (&mut self.pool, &self.config);
            let sent = Turn {
                flow,
                peer: &peer,
                pool,
                config,
                host,
                link,
            }
            .transmit();
            self.deadline = self.deadline.min(flow.deadline());
            if sent.is_err() {
                return self.make_ready(peer);
            }
        }
    }

    fn report(&mut self, host: &mut impl SendHost) -> Option<()> {
        while self.pool.has_finished() && host.has_room() {
            let request = self.pool.retire()?;
            let operation = request.work.operation.unwrap_or(Operation::Send);
            let (requests, bytes, errors) = match operation {
                Operation::Send => (Counter::Sends, Counter::SendBytes, None),
                Operation::Read => (
                    Counter::Reads,
                    Counter::ReadBytes,
                    Some(Counter::ReadErrors),
                ),
                Operation::Write => (
                    Counter::Writes,
                    Counter::WriteBytes,
                    Some(Counter::WriteErrors),
                ),
            };
            if request.status == Status::Success {
                host.count(requests, 1);
                host.count(bytes, request.len);
            } else {
                errors.inspect(|&errors| host.count(errors, 1));
                host.failed(request.work.handle, request.work.qpn, request.status);
            }
            host.complete(&Completion {
                id: request.work.id,
                qpn: self.config.qpn,
                status: request.status,
                operation,
                is_receive: false,
                received: None,
            });
        }
        Some(())
    }
}
