// SPDX-License-Identifier: GPL-2.0

//! One queue pair, with the triggers on which the kernel runs its halves.

use std::collections::VecDeque;

use soft_transport::{
    wire::Decoder, AnswerQueue, Body, Config, Counter, Host, Memory, Mtu, Nanos, Operation, Packet,
    Payload, Psn, Refusal, Requester, Responder, SendRequest, Service, Sge,
};

use crate::{
    envelope, link::Run, list_bytes, request, Crc, Datagram, ModelHost, ModelMemory, PlainPeer,
    VecHeap, ALL_RIGHTS, MICROSECOND,
};

/// The most entries in a list.
pub const MAX_SGE: usize = 8;
/// The most inline bytes.
pub const MAX_INLINE: usize = 600;

const MAX_BATCH: u16 = 32;

/// The wait before a run that a busy link cut short goes on.
const BUSY_DELAY: Nanos = MICROSECOND;
const FAULT_DELAY: Nanos = 50 * MICROSECOND;

/// What both ends of a connection are set up with.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The attributes.
    pub config: Config,
    /// The first sequence number.
    pub psn: Psn,
    /// The most requests in progress.
    pub depth: usize,
}

impl Settings {
    /// The values that applications commonly choose.
    pub fn new(service: Service) -> Self {
        let config = Config {
            dest_qpn: 0x11,
            mtu: Mtu::at_most(1024),
            qkey: 0x1111,
            access: ALL_RIGHTS,
            timeout: 14,
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            max_rd_atomic: 16,
            ..Config::new(service, 0x11, false)
        };
        Self {
            config,
            psn: Psn::new(0xff_fff0),
            depth: 128,
        }
    }
}

/// A queue pair and its host.
pub struct Node {
    /// The sending half.
    pub requester: Requester<VecHeap>,
    /// The receiving half.
    pub responder: Responder<VecHeap>,
    /// Another implementation of RC. If it is set, it replaces both halves.
    pub plain: Option<PlainPeer>,
    /// Its queues and memory.
    pub host: ModelHost,
    /// How long a page fault takes.
    pub fault_delay: Nanos,
    index: usize,
    /// Datagrams that have arrived. Any that stay wait behind a fault.
    pub(crate) backlog: VecDeque<Datagram>,
    requester_due: Option<Nanos>,
    responder_due: Option<Nanos>,
    fault_due: Option<Nanos>,
}

impl Node {
    /// Node number `index`, which is connected to number `index ^ 1`.
    pub fn new(index: usize, settings: &Settings) -> Self {
        let Settings { config, psn, depth } = *settings;
        let Ok(mut requester) = Requester::new(config, depth, MAX_INLINE);
        let Ok(mut responder) = Responder::new(config, MAX_SGE);
        let Ok(mut answers) = AnswerQueue::new(config.max_rd_atomic.max(1).into());
        responder.resize_answers(&mut answers);
        requester.restart(psn);
        responder.restart(psn);
        Self {
            requester,
            responder,
            plain: None,
            host: ModelHost::default(),
            fault_delay: FAULT_DELAY,
            index,
            backlog: VecDeque::new(),
            requester_due: None,
            responder_due: None,
            fault_due: None,
        }
    }

    /// Registers `bytes` with every right.
    pub fn buffer(&mut self, bytes: Vec<u8>) -> Sge {
        self.host.memory.register(bytes, ALL_RIGHTS)
    }

    /// Posts a signalled request, and returns its number.
    pub fn post(&mut self, operation: Operation, list: &[Sge]) -> u64 {
        self.post_request(request(operation, list.len()), list_bytes(list))
    }

    /// Posts a request with its list or inline bytes, and returns its number.
    pub fn post_request(&mut self, request: SendRequest, data: Vec<u8>) -> u64 {
        self.ring();
        self.host.push_request(request, data)
    }

    /// Has the requester run.
    pub fn ring(&mut self) {
        self.requester_due = Some(self.host.now);
    }

    /// Has both halves run.
    pub fn wake(&mut self) {
        self.ring();
        self.responder_due = Some(self.host.now);
    }

    /// Whether the queue pair is in the error state.
    pub fn has_failed(&self) -> bool {
        self.requester.failure().is_some() || self.responder.failure().is_some()
    }

    pub(crate) fn next_event(&self) -> Option<Nanos> {
        let events = [
            self.requester_due,
            self.responder_due,
            self.fault_due,
            self.requester.deadline(),
            self.responder.deadline(),
            self.plain.as_ref().and_then(PlainPeer::deadline),
        ];
        events.into_iter().flatten().min()
    }

    /// Returns whether pages have just arrived.
    pub(crate) fn serve_faults(&mut self) -> bool {
        let now = self.host.now;
        let resolved = self.fault_due.take_if(|due| *due <= now).is_some();
        if resolved {
            self.host.memory.resolve_faults();
        }
        resolved
    }

    pub(crate) fn notice_faults(&mut self) {
        if self.host.memory.has_faults() {
            self.fault_due
                .get_or_insert(self.host.now + self.fault_delay);
        }
    }

    pub(crate) fn take_direct(&mut self, packet: &Packet<'_, ModelMemory>) -> Result<(), Refusal> {
        if !packet.header.body.is_response() && self.responder.has_answers() {
            return Err(Refusal::Busy);
        }
        // As in the kernel: a receiver that drops a message does not read it.
        if let Payload::Registered {
            buffer, offset: 0, ..
        } = &packet.payload
        {
            for range in buffer.list.filter(|range| range.len > 0) {
                let checked = buffer.memory.check(range, buffer.access);
                checked.map_err(Refusal::Source)?;
            }
        }
        self.take(packet, 0)
    }

    fn take(&mut self, packet: &Packet<'_, ModelMemory>, wire_len: usize) -> Result<(), Refusal> {
        let service = self.responder.config().service;
        if let Some(plain) = &mut self.plain {
            plain.receive(&mut self.host, packet);
        } else if self.has_failed() {
            self.host.count(Counter::WrongState, 1);
        } else if packet.header.service != service {
            self.host.count(Counter::UnknownQp, 1);
        } else if packet.header.body.is_response() {
            if packet.header.body == Body::Congestion {
                self.responder.handle_cnp(self.host.now);
            }
            self.requester.receive(&mut self.host, packet)?;
            self.ring();
        } else if service == Service::Ud {
            let grh = envelope(self.index, 0).grh(wire_len);
            self.responder
                .receive_datagram(&mut self.host, packet, &grh)?;
        } else {
            self.responder.receive(&mut self.host, packet)?;
            self.responder_due = Some(self.host.now);
        }
        Ok(())
    }

    /// Offers the oldest datagram of the backlog, or train. Returns whether it was taken.
    pub(crate) fn take_from_backlog(&mut self) -> bool {
        let Some(first) = self.backlog.front().map(|datagram| datagram.id) else {
            return false;
        };
        // As GRO does, merge datagrams for as long as their identification rises.
        let backlog = std::mem::take(&mut self.backlog);
        let merged = backlog
            .iter()
            .zip(0..MAX_BATCH)
            .take_while(|(datagram, index)| datagram.id == first.wrapping_add(*index));
        let batch: Vec<&[u8]> = merged.map(|(datagram, _)| &datagram.bytes[..]).collect();
        let mut rest = &batch[..];
        let taken = match Decoder::<Crc>::new(&envelope(self.index, first)).take(&mut rest) {
            Ok(packet) => self
                .take(&packet, batch[0].len())
                .map(|()| (Counter::ReceivedPackets, packet.span)),
            Err(counter) => Ok((counter, 1)),
        };
        let used = batch.len() - rest.len();
        self.backlog = backlog;
        if let Ok((counter, amount)) = taken {
            self.host.count(counter, amount);
            self.backlog.drain(..used);
        }
        taken.is_ok()
    }

    pub(crate) fn run_responder(&mut self, mut link: Run<'_>) {
        let now = self.host.now;
        let triggers = [self.responder_due, self.responder.deadline()];
        if triggers.into_iter().flatten().any(|due| due <= now) {
            self.responder.transmit(&mut self.host, &mut link);
            self.responder_due = link.was_busy.then_some(now + BUSY_DELAY);
        }
    }

    pub(crate) fn run_requester(&mut self, mut link: Run<'_>) {
        let now = self.host.now;
        if let Some(plain) = &mut self.plain {
            plain.transmit(&mut self.host, &mut link);
            self.requester_due = link.was_busy.then_some(now + BUSY_DELAY);
            return;
        }
        let mut triggers = [self.requester_due, self.requester.deadline()]
            .into_iter()
            .flatten();
        if triggers.any(|due| due <= now) {
            let more = !self.has_failed() && self.requester.transmit(&mut self.host, &mut link);
            self.requester_due = (more || link.was_busy).then_some(now + BUSY_DELAY);
        }
        if self.has_failed() {
            while self.requester.flush(&mut self.host) {}
            while self.responder.flush(&mut self.host) {}
        }
    }
}
