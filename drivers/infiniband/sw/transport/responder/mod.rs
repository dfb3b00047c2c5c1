// SPDX-License-Identifier: GPL-2.0

//! The receiving half of a queue pair, for all three services.

mod answer;
mod datagram;
mod execute;
mod extended;
mod pacer;

pub use answer::AnswerQueue;

use crate::{
    extension::{ResponderExtension, Role},
    rnr_timer, Body, Completed, Completion, Config, Counter, Header, Link, Nak, Nanos, Packet, Psn,
    QpHeap, RecvHost, RecvRequest, Refusal, Service, Sge, Status, Syndrome, FLUSH_BUDGET,
};
use execute::Error;
use pacer::Pacer;

/// Why a responder has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The peer sent an invalid request.
    InvalidRequest,
    /// The peer cuts its messages for another path MTU.
    WrongMtu,
    /// The peer used a wrong key, range or right.
    AccessViolation,
    /// A receive completed with this status, which tells the application.
    Receive(Status),
}

/// The message that is arriving.
#[derive(Clone, Copy)]
enum Inbound {
    /// A SEND, of which this many bytes are placed.
    Send(u32),
    /// A WRITE: what is left of its range, and its whole length.
    Write(Sge, u32),
}

/// The state that starts afresh with each connection.
#[derive(Clone, Copy, Default)]
struct Stream {
    expected: Psn,
    /// The packets before `expected`.
    packet_count: u64,
    /// Messages received, of which the low 24 bits go on the wire.
    msn: u32,
    inbound: Option<Inbound>,
    /// Whether the expected packet was asked for, so that later ones are dropped in silence.
    missing: bool,
    /// The ACK or NAK to send after the answers. A newer one replaces it.
    verdict: Option<(Psn, Syndrome)>,
    /// Whether a congestion notification is to be sent.
    congested: bool,
    /// The timer code of an RNR NAK that is to be sent for a page fault.
    fault_rnr_timer: Option<u8>,
    pacer: Pacer,
    failure: Option<Failure>,
}

/// Executes requests, and answers and acknowledges them.
pub struct Responder<A: QpHeap> {
    config: Config,
    stream: Stream,
    /// The receive that was taken for the present or the next message.
    receive: Option<RecvRequest>,
    list: A::Array<u8>,
    answers: AnswerQueue<A>,
    extension: Option<A::Boxed<dyn ResponderExtension>>,
}

impl<A: QpHeap> Responder<A> {
    /// A responder for receives of up to `max_sge` entries.
    pub fn new(config: Config, max_sge: usize) -> Result<Self, A::Error> {
        Ok(Self {
            config,
            stream: Stream::default(),
            receive: None,
            list: A::array(0, max_sge.saturating_mul(Sge::SIZE))?,
            answers: AnswerQueue::new(0)?,
            extension: None,
        })
    }

    /// Takes new attributes.
    pub fn configure(&mut self, config: Config) {
        self.config = config;
    }

    /// The attributes in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Moves the answers into `answers`, and leaves the old queue there to be freed.
    pub fn resize_answers(&mut self, answers: &mut AnswerQueue<A>) {
        answers.adopt(&self.answers);
        core::mem::swap(&mut self.answers, answers);
    }

    /// Forgets every request, the receive that was taken and any failure, and expects `psn` next.
    pub fn restart(&mut self, psn: Psn) {
        self.stream = Stream {
            expected: psn,
            ..Stream::default()
        };
        self.receive = None;
        self.answers.clear();
        if let Some(extension) = &mut self.extension {
            extension.restart();
        }
    }

    /// The number of the next packet.
    pub fn expected_psn(&self) -> Psn {
        self.stream.expected
    }

    /// What stopped this responder, once the peer has been told. The host then calls
    /// [`Self::flush`].
    pub fn failure(&self) -> Option<Failure> {
        self.stream.failure.filter(|_| !self.has_output())
    }

    /// Whether a read or an atomic waits to be answered.
    #[inline]
    pub fn has_answers(&self) -> bool {
        self.answers.is_pending()
    }

    /// Whether the waiting answers should be sent before `request` is taken, because it could change
    /// what a read returns, or would find no room. Otherwise they can share a batch with later ones.
    #[inline]
    pub fn answers_precede(&self, request: &Body) -> bool {
        let conflicts = || self.answers.is_reading() && !matches!(request, Body::Read(_));
        self.has_answers() && (conflicts() || !self.answers.has_room())
    }

    /// Whether [`Self::transmit`] has anything to send.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.has_answers()
            || self.stream.verdict.is_some()
            || self.stream.congested
            || self.stream.fault_rnr_timer.is_some()
            || self
                .extension
                .as_ref()
                .is_some_and(|extension| extension.has_output())
    }

    /// Notes that a packet of the connection was marked as having met congestion.
    pub fn congestion_experienced(&mut self) {
        self.stream.congested = self.config.service == Service::Rc;
        if let Some(extension) = &mut self.extension {
            extension.congestion_experienced();
        }
    }

    /// Slows READ responses down for a CNP.
    pub fn handle_cnp(&mut self, now: Nanos) {
        self.stream.pacer.reduce_rate(now);
    }

    /// When [`Self::transmit`] must next be called, if responses wait for the rate limit.
    #[inline]
    pub fn deadline(&self) -> Option<Nanos> {
        self.stream.pacer.deadline().filter(|_| self.has_answers())
    }

    /// Has the next [`Self::transmit`] send an RNR NAK, because a page fault blocks this responder.
    ///
    /// The NAK names the first response that cannot be sent, or else the expected PSN. Its timer is
    /// the longer of `min_delay` and `min_rnr_timer`. No state depends on the retransmission, so
    /// the host may still deliver the packets that it holds. Does nothing on UC and UD.
    pub fn queue_rnr_nak(&mut self, min_delay: Nanos) {
        if self.config.service != Service::Rc || self.stream.failure.is_some() {
            return;
        }
        let extension = self
            .extension
            .as_mut()
            .filter(|_| !self.answers.is_pending());
        if !extension.is_some_and(|extension| extension.report_page_fault()) {
            let delay = rnr_timer::decode_delay(self.config.min_rnr_timer).max(min_delay);
            self.stream.fault_rnr_timer = Some(rnr_timer::encode_delay(delay));
        }
    }

    /// Completes receives as flushed. Returns whether there may be more.
    pub fn flush(&mut self, host: &mut impl RecvHost) -> bool {
        for _ in 0..FLUSH_BUDGET {
            if !self.take_receive(host) {
                return false;
            }
            self.fail_receive(host, Status::Flushed);
        }
        true
    }

    /// Takes a request on a connection. [`Self::transmit`] should follow the last one of a run.
    #[inline]
    pub fn receive<H: RecvHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
    ) -> Result<(), Refusal> {
        let reliable = self.config.service == Service::Rc;
        if let (Body::Private(private), None) = (&packet.header.body, self.stream.failure) {
            if private.role != Role::Request || self.extension.is_none() {
                return self.receive_private(host, packet, private);
            }
        }
        if self.stream.failure.is_some() {
            host.count(Counter::WrongState, 1);
            return Ok(());
        }
        let rest = packet.rest_from(self.stream.expected).filter(|_| reliable);
        if let Some(rest) = &rest {
            host.count(Counter::Duplicate, packet.span - rest.span);
        }
        let packet = rest.as_ref().unwrap_or(packet);
        if !self.admit(host, &packet.header, packet.span, reliable) {
            return Ok(());
        }
        let psn = packet.header.psn;
        match self.execute(host, packet) {
            Ok(packets) => {
                let stream = &mut self.stream;
                stream.expected = psn.plus(packets);
                stream.packet_count = stream.packet_count.wrapping_add(packets.into());
                stream.missing = false;
                stream.fault_rnr_timer = None;
                // A NAK that is still unsent is out of date, and an answer includes the ACK.
                let wanted = packet.header.ack_request || stream.verdict.is_some();
                let is_data = matches!(packet.header.body, Body::Send(..) | Body::Write { .. });
                stream.verdict = match packet.header.body {
                    // Its answer may be long in coming.
                    Body::Private(_) => stream.verdict.filter(|(_, kind)| *kind == Syndrome::Ack),
                    _ => (reliable && wanted && is_data)
                        .then_some((stream.expected.previous(), Syndrome::Ack)),
                };
            }
            Err(Error::Refused(refusal)) => return Err(refusal),
            Err(Error::NotReady) if reliable => {
                host.count(Counter::SentRnr, 1);
                self.stream.missing = true;
                self.stream.verdict = Some((psn, Syndrome::NotReady(self.config.min_rnr_timer)));
            }
            Err(Error::NotReady) => {
                host.count(Counter::NoReceive, 1);
                self.stream.inbound = None;
            }
            // With responses that leave at once, as on rdma_rxe, the same peer would see no error.
            Err(Error::AckQueueFull) => self.queue_sequence_nak(host),
            Err(Error::Failed(failure)) => self.fail(host, psn, failure),
        }
        Ok(())
    }

    /// Decides by its sequence number whether to execute a request.
    #[inline]
    fn admit(&mut self, host: &impl RecvHost, header: &Header, span: u32, reliable: bool) -> bool {
        let stream = &mut self.stream;
        if !reliable {
            // An unreliable connection drops the message with the gap, and takes up the next.
            let begins = match header.body {
                Body::Send(position, _) => position.first,
                Body::Write { range, .. } => range.is_some(),
                _ => false,
            };
            let in_sequence = header.psn == stream.expected;
            if !in_sequence {
                host.count(Counter::OutOfSequence, span);
            } else if !begins && stream.inbound.is_none() {
                host.count(Counter::Orphan, span);
            }
            if begins || !in_sequence {
                stream.inbound = None;
            }
            return begins || stream.inbound.is_some();
        }
        if header.psn == stream.expected {
            return true;
        }
        if header.psn.is_before(stream.expected) {
            host.count(Counter::Duplicate, span);
            self.handle_duplicate(host, header);
        } else {
            host.count(Counter::OutOfSequence, span);
            if !stream.missing {
                self.queue_sequence_nak(host);
            }
        }
        false
    }

    /// Asks for a retransmission from the expected PSN, once the pending responses are sent.
    fn queue_sequence_nak(&mut self, host: &impl RecvHost) {
        host.count(Counter::SentSequenceNak, 1);
        self.stream.missing = true;
        self.stream.verdict = Some((self.stream.expected, Syndrome::Sequence));
    }

    /// Acknowledges a duplicate request, or repeats its response.
    fn handle_duplicate(&mut self, host: &impl RecvHost, header: &Header) {
        let (stream, psn) = (&mut self.stream, header.psn);
        if matches!(header.body, Body::Send(..) | Body::Write { .. }) {
            // An earlier ACK would reach rdma_rxe amid its retransmission. If it then times out
            // again, it gives the same message new PSNs.
            if !header.ack_request {
                return;
            }
            let age = stream.expected.since(psn).into();
            let packet_index = stream.packet_count.checked_sub(age);
            if !self.answers.repeat_next_response(packet_index) {
                let ack = (stream.expected.previous(), Syndrome::Ack);
                stream.verdict.get_or_insert(ack);
            }
        } else if self.answers.repeat(header, self.config.mtu)
            && stream.pacer.record_retransmission(psn)
        {
            stream.pacer.reduce_rate(host.read_clock());
        }
    }

    /// Refuses request `psn`. A peer cannot break an unreliable connection that way.
    fn fail(&mut self, host: &mut impl RecvHost, psn: Psn, failure: Failure) {
        let (counter, nak) = match failure {
            Failure::InvalidRequest => (Counter::InvalidRequest, Nak::Invalid),
            Failure::WrongMtu => (Counter::WrongMtu, Nak::Invalid),
            Failure::AccessViolation => (Counter::AccessViolation, Nak::Access),
            Failure::Receive(Status::LocalLength | Status::RemoteInvalid) => {
                (Counter::ReceiveError, Nak::Invalid)
            }
            Failure::Receive(_) => (Counter::ReceiveError, Nak::Operation),
        };
        host.count(counter, 1);
        if let Failure::Receive(status) = failure {
            self.fail_receive(host, status);
        }
        self.stream.inbound = None;
        if self.config.service == Service::Rc {
            self.stream.verdict = Some((psn, Syndrome::Fatal(nak)));
            self.stream.failure = Some(failure);
        } else if nak == Nak::Operation {
            self.stream.failure = Some(failure);
        }
    }

    /// Sends the answers, in order, and then the latest ACK or NAK.
    pub fn transmit<H: RecvHost>(&mut self, host: &mut H, link: &mut impl Link<H::Memory>) {
        let config = self.config;
        if self.stream.congested {
            let header = Header::reliable(&config, Psn::new(0), Body::Congestion);
            if link.send(&Packet::empty(header)).is_err() {
                return;
            }
            host.count(Counter::SentCnp, 1);
            self.stream.congested = false;
        }
        if self.has_answers() {
            self.transmit_responses(host, link);
        }
        if let Some(timer) = self.stream.fault_rnr_timer {
            self.transmit_fault_rnr_nak(host, link, timer);
        }
        if self.has_answers() || !self.transmit_private(host, link) {
            return;
        }
        if let Some((psn, syndrome)) = self.stream.verdict {
            let header =
                Header::reliable(&config, psn, Body::Acknowledge(syndrome, self.stream.msn));
            if link.send(&Packet::empty(header)).is_ok() {
                self.stream.verdict = None;
            }
        }
    }

    /// Sends READ and atomic responses, within the rate limit.
    #[inline]
    fn transmit_responses<H: RecvHost>(&mut self, host: &mut H, link: &mut impl Link<H::Memory>) {
        let (answers, pacer) = (&mut self.answers, &mut self.stream.pacer);
        // A link from memory to memory has no congestion.
        let now = (pacer.is_active() && link.span_bytes() == 0).then(|| host.read_clock());
        let packet_limit = now.map_or(u32::MAX, |now| pacer.begin_run(now));
        let mut remaining = packet_limit;
        let result = answers.transmit(host.memory(), link, &self.config, pacer, &mut remaining);
        pacer.end_run(now, packet_limit - remaining, remaining == 0);
        if let Err(psn) = result {
            self.answers.clear();
            self.fail(host, psn, Failure::AccessViolation);
        }
    }

    /// Sends the NAK of [`Self::queue_rnr_nak`], which does not wait behind blocked responses.
    #[cold]
    fn transmit_fault_rnr_nak<H: RecvHost>(
        &mut self,
        host: &H,
        link: &mut impl Link<H::Memory>,
        timer: u8,
    ) {
        let stream = &mut self.stream;
        let psn = self.answers.next_pending_psn().unwrap_or(stream.expected);
        let body = Body::Acknowledge(Syndrome::NotReady(timer), stream.msn);
        let header = Header::reliable(&self.config, psn, body);
        if link.send(&Packet::empty(header)).is_ok() {
            host.count(Counter::SentRnr, 1);
            stream.fault_rnr_timer = None;
            // A sequence NAK for the packets behind it would end the requester's delay.
            stream.missing |= psn == stream.expected;
        }
    }

    /// Makes sure of holding a receive. Returns whether there was one.
    #[inline]
    fn take_receive(&mut self, host: &mut impl RecvHost) -> bool {
        if self.receive.is_none() {
            self.receive = host.next_receive(&mut self.list);
        }
        self.receive.is_some()
    }

    fn fail_receive(&mut self, host: &mut impl RecvHost, status: Status) {
        if let Some(receive) = self.receive.take() {
            host.complete(&Completion::bare(receive.id, Completed::Receive, status));
        }
    }
}
