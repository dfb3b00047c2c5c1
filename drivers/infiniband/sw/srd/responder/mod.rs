// SPDX-License-Identifier: GPL-2.0

//! The receiving half of a queue pair.
//!
//! Every packet says all that is needed to carry it out, so packets are taken in any order. A
//! ledger for each flow makes sure that none is carried out twice. Reads need none.

mod execute;
mod ledger;
mod receives;
mod senders;

use soft_transport::{Access, Buffer, Heap, Memory, Payload, Refusal, Sge, SgeList};

use crate::{
    wire::{Header, Kind, MAX_READ_PACKETS},
    Address, Config, Counter, Link, Peer, PeerHeap, RecvHost, Status, WINDOW,
};
use receives::Receives;
use senders::SenderTable;

type FlowId = (Peer, u32);

/// Carries out requests, and answers them.
pub struct Responder<H: PeerHeap> {
    /// The queue pair's attributes.
    pub config: Config,
    ledgers: SenderTable<H>,
    receives: Receives<H::Setup>,
    /// The flow that is owed its verdicts, and their header.
    owed: Option<(FlowId, Header)>,
    /// What was last found allowed in this run.
    authorised: Option<(Peer, Sge, Access)>,
}

/// Refuses a request, and keeps no record of that.
fn refuse<M: Memory>(to: &Address, header: &Header, status: Status, link: &mut impl Link<M>) {
    let count = match header.kind {
        Kind::Read => header.count.into(),
        Kind::Send | Kind::Write => 1,
        _ => return,
    };
    let verdicts = [status.to_verdict(); MAX_READ_PACKETS as usize];
    let verdicts = Payload::Bytes(verdicts.get(..count).unwrap_or(&[]));
    // The requester asks again if this is lost.
    let _ = link.send(to, &header.response(Kind::Verdicts, header.psn), &verdicts);
}

/// Counts a packet that was not carried out.
#[cold]
fn count_refusal(status: Status, host: &impl RecvHost) {
    host.count(Counter::RxDrops, 1);
    let cause = match status {
        Status::NotReady => Counter::NoReceive,
        Status::Busy => Counter::Deferred,
        Status::RemoteAccess => Counter::AccessViolations,
        Status::RemoteQp => Counter::UnknownQp,
        Status::UnknownPeer => Counter::UnknownPeer,
        Status::Mismatch => Counter::Mismatch,
        _ => Counter::ReceiveErrors,
    };
    host.count(cause, 1);
}

/// Answers a packet for a queue pair that does not exist, or is not ready to receive.
pub fn turn_away<M: Memory>(from: &Address, header: &Header, link: &mut impl Link<M>) {
    refuse(from, header, Status::RemoteQp, link);
}

impl<H: PeerHeap> Responder<H> {
    /// A responder that knows no peer.
    pub fn new(config: Config) -> Result<Self, <H::Setup as Heap>::Error> {
        Ok(Self {
            config,
            ledgers: SenderTable::new(),
            receives: Receives::new()?,
            owed: None,
            authorised: None,
        })
    }

    /// Forgets the receives that it holds. The ledgers stay, since their packets may still come.
    pub fn reset(&mut self) {
        self.receives.clear();
    }

    /// Ends all receives, in the error state. Returns `false` if the completion queue filled up.
    pub fn flush(&mut self, host: &mut impl RecvHost) -> bool {
        loop {
            let held = self.receives.remove(|_| true).map(|held| held.receive);
            let Some(receive) = held.or_else(|| host.next_receive()) else {
                return true;
            };
            if !host.has_room() {
                self.put_back(receive);
                return false;
            }
            self.fail_receive(&receive, Status::Flushed, host);
        }
    }

    /// Takes a request. [`Self::finish`] follows the last of a batch.
    #[inline]
    pub fn take<R: RecvHost>(
        &mut self,
        from: &Address,
        header: &Header,
        data: &[u8],
        host: &mut R,
        link: &mut impl Link<R::Memory>,
    ) {
        let peer = Peer {
            qpn: header.source_qpn,
            address: *from,
        };
        if (header.kind == Kind::Datagram) == self.config.reliable {
            count_refusal(Status::RemoteQp, host);
            return turn_away(from, header, link);
        }
        if header.qkey != self.config.qkey {
            host.count(Counter::BadQkey, 1);
            host.count(Counter::RxDrops, 1);
            return turn_away(from, header, link);
        }
        if header.kind == Kind::Read {
            if let Err(status) = self.read(&peer, header, host, link) {
                count_refusal(status, host);
                refuse(from, header, status, link);
            }
            return;
        }
        let flow = (peer, header.flow);
        if self.owed.is_some_and(|(owed, _)| owed != flow) {
            self.finish(link);
        }
        let Some(is_new) = self.admit(&flow, header, host) else {
            host.count(Counter::TooManyPeers, 1);
            return host.count(Counter::RxDrops, 1);
        };
        if self.config.reliable && self.owed.is_none() {
            self.owed = Some((flow, header.response(Kind::Verdicts, 0)));
        }
        if !is_new {
            return host.count(Counter::Duplicates, 1);
        }
        let outcome = match header.kind {
            Kind::Write => self.write(&peer, header, data, host),
            _ => self.send(&flow, header, data, host),
        };
        if let Err(status) = outcome {
            count_refusal(status, host);
        }
        if let Some(ledger) = self.ledgers.find(&flow) {
            ledger.enter(header.psn, outcome.err().unwrap_or(Status::Success));
        }
    }

    /// Sends the verdicts that are owed.
    pub fn finish<M: Memory>(&mut self, link: &mut impl Link<M>) {
        self.authorised = None;
        let Some((flow, header)) = self.owed.take() else {
            return;
        };
        if let Some(ledger) = self.ledgers.find(&flow) {
            let mut room = [0; WINDOW];
            let (psn, verdicts) = ledger.statement(&mut room);
            // The requester asks again if this is lost.
            let _ = link.send(
                &flow.0.address,
                &Header { psn, ..header },
                &Payload::Bytes(verdicts),
            );
        }
    }

    /// Brings the flow's ledger up to date, and returns whether the packet is new. Returns `None`
    /// if there is no room for a ledger.
    #[inline]
    fn admit(&mut self, flow: &FlowId, header: &Header, host: &impl RecvHost) -> Option<bool> {
        let ledger = match self.ledgers.find(flow) {
            Some(ledger) => ledger,
            None => self.ledgers.add(flow, host)?,
        };
        ledger.heard_at = host.now();
        ledger.advance(header.psn - u64::from(header.lag));
        Some(ledger.is_new(header.psn..header.psn + 1))
    }

    /// Answers a read at once. What the link has no room for is asked for again.
    fn read<R: RecvHost>(
        &mut self,
        peer: &Peer,
        header: &Header,
        host: &R,
        link: &mut impl Link<R::Memory>,
    ) -> Result<(), Status> {
        let access = Access::REMOTE_READ;
        self.authorise(peer, header, access, host)?;
        let (list, stride) = (header.message.to_bytes(), u32::from(header.stride));
        for index in 0..u32::from(header.count) {
            let offset = header.offset + index * stride;
            let len = (header.message.len - offset).min(stride);
            let buffer = Buffer {
                memory: host.memory(),
                list: SgeList(&list),
                access,
            };
            let response = header.response(Kind::ReadResponse, header.psn + u64::from(index));
            match link.send(
                &peer.address,
                &response,
                &Payload::Registered {
                    buffer,
                    offset,
                    len,
                },
            ) {
                Ok(()) => host.count(Counter::ReadResponseBytes, len),
                Err(Refusal::Busy) => break,
                Err(Refusal::Source(_)) => return Err(Status::RemoteAccess),
            }
        }
        Ok(())
    }
}
