// SPDX-License-Identifier: GPL-2.0

//! The responder: it grants the data of WRITEs and sends that of READs. It needs no timer.

use soft_transport::{
    extension::{Check, Content, Incoming, Port, Private, Region, ResponderExtension, Role, Slot},
    Access, Failure, Psn, Refusal,
};

use super::{
    message::{Message, Peer, Request},
    receiver::Receiver,
    sender::Sender,
    transfer::{Transfer, PACKET_SIZES},
    Event, Shared,
};

/// The receiving half of TID.
pub struct TidResponder<S> {
    shared: S,
    /// That of the latest request. An offer changes nothing, since it may be stale.
    generation: Option<u32>,
    /// The latest request, unless an ordinary one has followed.
    latest: Option<Psn>,
    /// The generation and size of an offer that is to be accepted.
    offer: Option<(u32, u32)>,
    /// The hidden entries of the ack queue.
    writes: Receiver,
    reads: Sender,
    /// Whether a TID ACK is due even if a grant tells of the progress.
    ack_due: bool,
    /// Whether that ACK is to say that a page fault blocks the transfers.
    fault_pending: bool,
    failure: Option<(Psn, Failure)>,
}

impl<S: Shared> TidResponder<S> {
    /// A responder that has had no request.
    pub fn new(shared: S) -> Self {
        Self {
            shared,
            generation: None,
            latest: None,
            offer: None,
            writes: Receiver::default(),
            reads: Sender::default(),
            ack_due: false,
            fault_pending: false,
            failure: None,
        }
    }

    fn send(&mut self, port: &mut dyn Port) -> Result<(), Refusal> {
        let role = Role::ToRequester;
        if let Some((generation, size)) = self.offer {
            let padding = Content::Padding(size.min(port.config().private_mtu));
            Peer {
                port,
                role,
                generation,
            }
            .send(Psn::new(0), Message::Offer, padding)?;
            self.offer = None;
        }
        let peer = &mut Peer {
            port,
            role,
            generation: self.generation.unwrap_or(0),
        };
        if self.writes.has_output() {
            self.ack_due |= !self.writes.transmit(peer, &self.shared)?;
        }
        if let Some(psn) = self.latest.filter(|_| self.ack_due) {
            let ack = Message::Ack {
                placed: self.writes.placed,
                completed: self.writes.completed,
                not_ready: self.writes.is_starved() || self.fault_pending,
            };
            peer.tell(psn, ack)?;
        }
        (self.ack_due, self.fault_pending) = (false, false);
        self.fail_if_refused(self.writes.transfers().oldest().copied());
        self.reads.transmit(peer)
    }

    /// Fails if `oldest`, before which all requests have ended, is refused.
    fn fail_if_refused(&mut self, oldest: Option<Transfer>) {
        if let Some(Transfer {
            psn,
            refusal: Some(failure),
            ..
        }) = oldest
        {
            self.failure = Some((psn, failure));
            self.reads.clear();
        }
    }
}

impl<S: Shared> ResponderExtension for TidResponder<S> {
    fn restart(&mut self) {
        (self.generation, self.latest, self.offer) = (None, None, None);
        self.writes = Receiver::default();
        self.reads = Sender::default();
        (self.ack_due, self.fault_pending, self.failure) = (false, false, None);
    }

    fn slot(&self, request: &Private) -> Slot {
        match Request::decode(request) {
            Some(Request { write: true, .. }) => Slot::Hidden,
            _ => Slot::User,
        }
    }

    fn hidden(&self) -> usize {
        self.writes.transfers().len()
    }

    fn execute(&mut self, psn: Psn, request: &Private, check: Check<'_>) -> bool {
        let valid = |it: &Request| it.range.len > 0 && PACKET_SIZES.contains(&it.packet_size);
        let Some(Request {
            generation,
            write,
            packet_size,
            range,
        }) = Request::decode(request).filter(valid)
        else {
            return false;
        };
        if self.generation != Some(generation) {
            self.restart();
        }
        (self.generation, self.latest) = (Some(generation), Some(psn));
        let access = if write {
            Access::REMOTE_WRITE
        } else {
            Access::REMOTE_READ
        };
        let transfer = Transfer {
            psn,
            region: Region::Named(range, access),
            len: range.len,
            packet_size,
            refusal: check(range, access).err(),
        };
        if write {
            self.shared.count(Event::ReceivedWrite, 1);
            self.reads.clear();
            return self.writes.add(transfer);
        }
        self.shared.count(Event::ReceivedRead, 1);
        // Nothing acknowledges a READ. But its requester has no more outstanding than fit here.
        if self.reads.transfers.is_full() {
            self.reads.transfers.pop();
        }
        self.hidden() == 0 && self.reads.transfers.push(transfer)
    }

    fn admit_ordinary(&mut self) -> bool {
        if self.latest.take().is_some() {
            self.reads.clear();
        }
        self.hidden() == 0
    }

    fn receive(
        &mut self,
        psn: Psn,
        header: &Private,
        payload: &dyn Incoming,
    ) -> Result<(), Refusal> {
        let Some((generation, message)) = Message::decode(psn, header) else {
            self.shared.count(Event::Stale, 1);
            return Ok(());
        };
        match message {
            Message::Offer => self.offer = Some((generation, payload.size())),
            _ if self.generation != Some(generation) => self.shared.count(Event::Stale, 1),
            Message::Data(data) => {
                let completed = self.writes.completed;
                self.writes.take(psn, data, payload, &self.shared)?;
                self.ack_due |= self.writes.completed != completed;
            }
            Message::Resync { serial } => {
                self.writes.resync(serial, &self.shared);
                self.ack_due = true;
            }
            Message::Grant { grant, .. } => _ = self.reads.take(grant),
            Message::Probe => {
                self.reads.resync = self.latest;
                let oldest = self.reads.transfers.find(|it| it.psn == psn).copied();
                self.fail_if_refused(oldest);
            }
            Message::Ack { .. } => self.shared.count(Event::Stale, 1),
        }
        Ok(())
    }

    fn congestion_experienced(&mut self) {
        self.writes.congested();
    }

    fn report_page_fault(&mut self) -> bool {
        self.fault_pending = self.latest.is_some();
        self.ack_due |= self.fault_pending;
        self.fault_pending
    }

    fn has_output(&self) -> bool {
        self.writes.has_output()
            || self.reads.has_output()
            || self.ack_due
            || self.offer.is_some()
            || self.failure.is_some()
    }

    fn transmit(&mut self, port: &mut dyn Port) {
        // Whatever refuses a packet also starts another run.
        let _ = self.send(port);
    }

    fn take_failure(&mut self) -> Option<(Psn, Failure)> {
        self.failure.take()
    }
}
