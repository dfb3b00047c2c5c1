// SPDX-License-Identifier: GPL-2.0

//! The requester: it converts requests, sends the data of WRITEs and grants that of READs.

use soft_transport::{
    extension::{Heard, Incoming, Port, Private, Region, RequesterExtension, Role, Slot},
    Access, Nanos, Operation, Psn, Refusal, Remote, Sge, Status,
};

use super::{
    message::{is_after, Message, Peer, Request},
    negotiation::Negotiation,
    receiver::Receiver,
    sender::Sender,
    transfer::Transfer,
    Event, Shared,
};

/// How many rounds of grants in a row count as progress although no data is placed. A path that
/// carries grants and loses all data must still end in an error.
const MAX_GRANT_ROUNDS: u8 = 8;

/// The sending half of TID. Its transfers are either all WRITEs or all READs.
pub struct TidRequester<S> {
    shared: S,
    threshold: u32,
    /// Tells this connection's packets from those of the queue pair's earlier ones.
    generation: u32,
    negotiation: Negotiation,
    writes: Sender,
    reads: Receiver,
    /// What the responder has last reported of the WRITEs.
    placed: u32,
    completed: u32,
    /// Transfers that have succeeded, and that RC has not yet asked about.
    succeeded: u32,
    probe_due: bool,
    /// The rounds of grants since data was last placed.
    grant_round_count: u8,
    /// Whether the latest round has been counted. A timeout ends it.
    grant_round_open: bool,
}

impl<S: Shared> TidRequester<S> {
    /// Converts requests of `threshold` bytes and more. `generation` should be unpredictable.
    pub fn new(shared: S, threshold: u32, generation: u32) -> Self {
        Self {
            shared,
            threshold: threshold.max(1),
            generation,
            negotiation: Negotiation::default(),
            writes: Sender::default(),
            reads: Receiver::default(),
            placed: 0,
            completed: 0,
            succeeded: 0,
            probe_due: false,
            grant_round_count: 0,
            grant_round_open: false,
        }
    }

    fn packet_size(&self) -> u32 {
        self.negotiation.packet_size.unwrap_or(0)
    }

    /// Returns whether the responder has placed more than was known.
    fn note_placed(&mut self, placed: u32) -> bool {
        let more = is_after(placed, self.placed);
        if more {
            self.placed = placed;
        }
        more
    }

    /// Notes that packets are granted, for the first time or again. Returns whether that is progress.
    ///
    /// Their data takes a second round trip, which an ACK timeout that suits RC has no time for.
    fn start_grant_round(&mut self) -> bool {
        let is_new = !core::mem::replace(&mut self.grant_round_open, true);
        self.grant_round_count = self.grant_round_count.saturating_add(is_new.into());
        is_new && self.grant_round_count <= MAX_GRANT_ROUNDS
    }

    fn send(&mut self, peer: &mut Peer<'_>) -> Result<(), Refusal> {
        self.negotiation.transmit(peer)?;
        self.reads.transmit(peer, &self.shared)?;
        if let Some(oldest) = self.reads.transfers().oldest().filter(|_| self.probe_due) {
            peer.tell(oldest.psn, Message::Probe)?;
        }
        self.probe_due = false;
        self.writes.transmit(peer)
    }
}

impl<S: Shared> RequesterExtension for TidRequester<S> {
    fn restart(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        self.negotiation = Negotiation::default();
        self.writes = Sender::default();
        self.reads = Receiver::default();
        (self.placed, self.completed, self.succeeded) = (0, 0, 0);
        (self.grant_round_count, self.grant_round_open) = (0, false);
    }

    fn announced(&mut self, now: Nanos) {
        self.negotiation.announced(now);
    }

    fn negotiated(&self) -> (&'static core::ffi::CStr, u32) {
        (c"tid_packet_size", self.packet_size())
    }

    fn convert(&self, operation: &Operation, len: u32) -> Option<Slot> {
        match operation {
            _ if len < self.threshold || self.negotiation.packet_size.is_none() => None,
            Operation::Write(_, None) => Some(Slot::Hidden),
            Operation::Read(_) => Some(Slot::User),
            _ => None,
        }
    }

    fn admits(&self, converted: Option<Slot>, answers_due: bool) -> bool {
        let (writes, reads) = (&self.writes.transfers, self.reads.transfers());
        match converted {
            None => writes.is_empty() && reads.is_empty(),
            Some(Slot::Hidden) => reads.is_empty() && !writes.is_full(),
            // The answer to an ordinary read must not be placed over later data.
            Some(Slot::User) if reads.is_empty() => writes.is_empty() && !answers_due,
            Some(Slot::User) => !reads.is_full(),
        }
    }

    fn request(&self, operation: &Operation, len: u32) -> Private {
        let range = match *operation {
            Operation::Write(Remote { addr, key }, _) | Operation::Read(Remote { addr, key }) => {
                Sge { addr, len, key }
            }
            _ => Sge::default(),
        };
        let request = Request {
            generation: self.generation,
            write: matches!(operation, Operation::Write(..)),
            packet_size: self.packet_size(),
            range,
        };
        request.encode()
    }

    fn begin(&mut self, psn: Psn, ticket: u64, slot: Slot, len: u32) {
        let packet_size = self.packet_size();
        let transfer = |access| Transfer {
            psn,
            region: Region::Posted(ticket, access),
            len,
            packet_size,
            refusal: None,
        };
        if slot == Slot::Hidden {
            self.writes.transfers.push(transfer(Access::LOCAL_READ));
            self.shared.count(Event::SentWrite, 1);
        } else {
            self.reads.add(transfer(Access::LOCAL_WRITE));
            self.shared.count(Event::SentRead, 1);
        }
    }

    fn receive(
        &mut self,
        psn: Psn,
        header: &Private,
        payload: &dyn Incoming,
    ) -> Result<Heard, Refusal> {
        let current = Message::decode(psn, header).filter(|(of, _)| *of == self.generation);
        let (mut is_granted, read_grant_count) = (false, self.reads.grant_count());
        let progress = match current.map(|(_, message)| message) {
            None | Some(Message::Probe) => {
                self.shared.count(Event::Stale, 1);
                return Ok(Heard::Nothing);
            }
            Some(Message::Offer) => {
                let first = self.negotiation.accepted(payload.size());
                self.shared.count(Event::Negotiated, first.into());
                return Ok(Heard::Nothing);
            }
            Some(Message::Grant { grant, placed }) => {
                is_granted = self.writes.take(grant);
                self.note_placed(placed)
            }
            Some(Message::Ack {
                placed,
                completed,
                not_ready,
            }) => {
                while is_after(completed, self.completed) && self.writes.transfers.pop().is_some() {
                    self.completed = self.completed.wrapping_add(1);
                    self.succeeded += 1;
                }
                self.note_placed(placed) || not_ready
            }
            Some(Message::Data(data)) => {
                let (placed, completed) = (self.reads.placed, self.reads.completed);
                self.reads.take(psn, data, payload, &self.shared)?;
                self.succeeded += self.reads.completed.wrapping_sub(completed);
                self.reads.placed != placed
            }
            Some(Message::Resync { serial }) => {
                self.reads.resync(serial, &self.shared);
                false
            }
        };
        if progress {
            (self.grant_round_count, self.grant_round_open) = (0, false);
            return Ok(Heard::Progress);
        }
        // A READ's grant that ends with nothing placed is made again.
        is_granted |= self.reads.grant_count() < read_grant_count;
        Ok(if is_granted && self.start_grant_round() {
            Heard::Progress
        } else {
            Heard::Executed
        })
    }

    fn transmit(&mut self, port: &mut dyn Port) {
        let (role, generation) = (Role::ToResponder, self.generation);
        // Whatever refuses a packet also starts another run.
        let _ = self.send(&mut Peer {
            port,
            role,
            generation,
        });
    }

    fn is_waiting(&self) -> bool {
        self.reads.is_starved()
    }

    fn congestion_experienced(&mut self) {
        self.reads.congested();
    }

    fn timed_out(&mut self) {
        self.grant_round_open = false;
        self.writes.resync = self.writes.transfers.oldest().map(|oldest| oldest.psn);
        self.probe_due = !self.reads.transfers().is_empty();
        self.shared.count(
            Event::Resync,
            (self.probe_due || self.writes.resync.is_some()).into(),
        );
    }

    fn take_outcome(&mut self) -> Option<Status> {
        if self.succeeded > 0 {
            self.succeeded -= 1;
            return Some(Status::Success);
        }
        let oldest = self
            .writes
            .transfers
            .oldest()
            .or(self.reads.transfers().oldest())?;
        oldest.refusal.map(|_| Status::LocalProtection)
    }
}
