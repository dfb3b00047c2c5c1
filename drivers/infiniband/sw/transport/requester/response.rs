// SPDX-License-Identifier: GPL-2.0

//! Turning responses into completions.

use super::{psn, Requester};
use crate::{
    Access, Atomic, Body, Buffer, CopyFault, Counter, Fault, Nak, Operation, Packet, Payload,
    QpHeap, Refusal, SendHost, SgeList, Status, Syndrome,
};

impl<A: QpHeap> Requester<A> {
    /// Takes a response. [`Self::transmit`] should follow the last one of a run, unless it is idle.
    pub fn receive<H: SendHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
    ) -> Result<(), Refusal> {
        if packet.header.body == Body::Congestion {
            host.count(Counter::ReceivedCnp, 1);
            self.window
                .congested(self.sequence.acked, self.sequence.high);
            return Ok(());
        }
        if let Body::Private(private) = &packet.header.body {
            return self.receive_private(host, packet, private);
        }
        if let Some(extension) = &mut self.extension {
            if packet.header.extended {
                extension.announced(host.now());
            }
            self.conclude(host);
        }
        let rest = packet.rest_from(psn(self.sequence.acked));
        let packet = rest.as_ref().unwrap_or(packet);
        let number = self.number_of(packet.header.psn);
        if self.failure.is_some() || number + u64::from(packet.span) > self.sequence.high {
            host.count(Counter::StaleResponse, packet.span);
            return Ok(());
        }

        // Every response acknowledges the packets before it, and an ACK also its own.
        let is_ack = matches!(packet.header.body, Body::Acknowledge(Syndrome::Ack, _));
        let end = number + u64::from(is_ack);
        self.acknowledge(host, end);
        if self.failure.is_some() {
            return Ok(());
        }
        if self.sequence.acked < end {
            host.count(Counter::EarlyResponse, packet.span);
            self.missed_answer(host, number);
            return Ok(());
        }
        match packet.header.body {
            Body::Acknowledge(syndrome, _) => self.take_verdict(host, syndrome),
            _ => return self.take_answer(host, packet),
        }
        Ok(())
    }

    /// Acknowledges the packets before `end`, but stops at one that needs an answer.
    #[inline]
    pub(super) fn acknowledge(&mut self, host: &mut impl SendHost, end: u64) {
        while let (None, Some(entry)) = (self.failure, self.queue.oldest()) {
            let reached = end.min(entry.end());
            if reached <= self.sequence.acked || entry.is_answered() {
                return;
            }
            self.progress(host, reached);
        }
    }

    /// Notes that everything before `acked` has arrived.
    #[inline]
    pub(super) fn progress(&mut self, host: &mut impl SendHost, acked: u64) {
        let sequence = &mut self.sequence;
        let packet_count = (acked - sequence.acked) as u32;
        self.window.acknowledged(packet_count);
        if let Some(limit) = sequence.rnr_window {
            let limit = limit.saturating_add(packet_count);
            sequence.rnr_window = (limit < self.window.size()).then_some(limit);
        }
        sequence.response_faulted = false;
        sequence.acked = acked;
        sequence.cursor = sequence.cursor.max(acked);
        sequence.beyond_gap = None;
        self.retry.progressed(acked, host.now());
        if acked < sequence.high {
            self.retry.start(host.now(), &self.config);
        }
        self.retire(host);
    }

    /// Asks again for an answer that response `number` has overtaken.
    fn missed_answer(&mut self, host: &impl SendHost, number: u64) {
        // Responses that were on their way keep coming. Only when they start over has the answer
        // been lost again.
        let previous = self.sequence.beyond_gap.replace(number);
        if previous.is_none_or(|previous| number < previous) {
            self.lost(host);
        }
    }

    fn lost(&mut self, host: &impl SendHost) {
        host.count(Counter::ReceivedSequenceNak, 1);
        self.window.lost(self.sequence.acked);
        self.retry.lost(host.now());
        self.rewind();
    }

    /// Acts on an ACK or NAK for the oldest packet.
    fn take_verdict(&mut self, host: &mut impl SendHost, syndrome: Syndrome) {
        match syndrome {
            Syndrome::Ack => {}
            // rdma_rxe sends one for the packets behind an RNR NAK, though none was lost.
            Syndrome::Sequence if self.retry.is_delayed() => {}
            Syndrome::Sequence => self.lost(host),
            Syndrome::NotReady(_) if self.retry.is_delayed() => host.count(Counter::ReceivedRnr, 1),
            Syndrome::NotReady(timer) => {
                host.count(Counter::ReceivedRnr, 1);
                if self.retry.delay(timer, host.now(), &self.config) {
                    self.sequence.rnr_window = Some(1);
                    self.rewind();
                } else {
                    host.count(Counter::RnrRetryExceeded, 1);
                    self.fail(host, Status::RnrRetryExceeded);
                }
            }
            Syndrome::Fatal(nak) => {
                host.count(Counter::ReceivedFatalNak, 1);
                let (cause, status) = match nak {
                    Nak::Invalid => (Counter::ReceivedInvalidNak, Status::RemoteInvalid),
                    Nak::Access => (Counter::ReceivedAccessNak, Status::RemoteAccess),
                    Nak::Operation => (Counter::ReceivedOperationNak, Status::RemoteOperation),
                };
                host.count(cause, 1);
                self.fail(host, status);
            }
        }
    }

    /// Takes the answer for the oldest packet.
    #[inline]
    fn take_answer<H: SendHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
    ) -> Result<(), Refusal> {
        let Some((entry, list)) = self.queue.oldest_with_data() else {
            return Ok(());
        };
        let index = self.sequence.acked.saturating_sub(entry.first) as u32;
        let offset = entry.mtu.span(index);
        let len = packet.payload.size();
        let target = Buffer {
            memory: host.memory(),
            list: SgeList(list),
            access: Access::LOCAL_WRITE,
        };
        let placed = match (&entry.request.operation, packet.header.body) {
            _ if entry.converted.is_some() => None,
            (Operation::Read(_), Body::ReadResponse(..))
                if index + packet.span <= entry.packets
                    && len == entry.mtu.span(packet.span).min(entry.len - offset) =>
            {
                Some(packet.payload.place(&target, offset))
            }
            (Operation::Flush { .. } | Operation::Atomic(_, Atomic::Write(_)), body) => {
                (matches!(body, Body::ReadResponse(..)) && len == 0).then_some(Ok(()))
            }
            (Operation::Atomic(..), Body::AtomicResponse(original, _)) => {
                Some(Payload::Bytes(&original.to_ne_bytes()).place(&target, 0))
            }
            _ => None,
        };
        match placed {
            None => {
                host.count(Counter::BadResponse, 1);
                self.fail(host, Status::BadResponse);
            }
            Some(Err(CopyFault::Source(fault))) => return Err(Refusal::Source(fault)),
            Some(Err(CopyFault::Target(Fault::Absent))) => {
                self.sequence.response_faulted = true;
                return Err(Refusal::Busy);
            }
            Some(Err(CopyFault::Target(Fault::Denied))) => self.fail(host, Status::LocalProtection),
            Some(Ok(())) => {
                let sequence = &mut self.sequence;
                let ended = self.part_ends.take(sequence.acked, packet.span);
                sequence.answers_due = sequence.answers_due.saturating_sub(ended);
                let acked = sequence.acked + u64::from(packet.span);
                sequence.is_mid_response = ended == 0;
                let outstanding = &mut sequence.rd_atomic.outstanding;
                *outstanding = outstanding.saturating_sub((acked == entry.end()).into());
                self.progress(host, acked);
            }
        }
        Ok(())
    }
}
