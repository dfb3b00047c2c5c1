// SPDX-License-Identifier: GPL-2.0

//! Turning requests into packets.

use super::{
    psn,
    queue::{Entry, Progress},
    retry::Expiry,
    Requester,
};
use crate::{
    extension::Slot, Access, Body, Buffer, Counter, Data, Fault, Header, KeyChange, Link, Memory,
    Operation, Packet, Payload, Position, QpHeap, Refusal, SendHost, Service, Sge, SgeList, Status,
    Suffix,
};

/// The most key changes in one run, which the link cannot bound since they send nothing.
const KEY_CHANGE_BUDGET: u32 = 256;

/// The longest part of a READ while the depth allows more parts. A loss repeats the rest of a part.
const PREFERRED_PART: u32 = 64;

/// The top bit of a request's Q_Key asks for the queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

/// Why the current request does not go on.
pub(super) enum Stop {
    /// It waits for the link, a page, or an acknowledgement that was asked for.
    Wait,
    /// It waits for every earlier request to complete.
    Drain,
    /// It has failed.
    Fail(Status),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Busy | Refusal::Source(Fault::Absent) => Self::Wait,
            Refusal::Source(Fault::Denied) => Self::Fail(Status::LocalProtection),
        }
    }
}

impl<A: QpHeap> Requester<A> {
    /// Acts on the deadline, and sends what the window and the link allow.
    ///
    /// Returns whether it stopped only to bound the run, for a reason that the link cannot know.
    pub fn transmit<H: SendHost>(&mut self, host: &mut H, link: &mut impl Link<H::Memory>) -> bool {
        self.sequence.starved = false;
        self.catch_up(host);
        if self.failure.is_some() {
            return false;
        }
        self.expire(host, link);
        let mut key_changes = 0;
        while self.failure.is_none() && !self.retry.is_delayed() {
            let Some((entry, _)) = self.queue.current() else {
                let extension = self.extension.as_deref();
                if !self.paused && self.queue.pull(host, &self.config, extension) {
                    continue;
                }
                self.sequence.solicit |= self.paused;
                self.sequence.starved = !self.paused && !self.queue.is_half_full();
                break;
            };
            let result = match (entry.progress, &entry.request.operation) {
                (Progress::Failed(_), _) => Err(Stop::Drain),
                (Progress::Ready, _) if self.sequence.cursor >= entry.end() => {
                    self.queue.advance();
                    Ok(())
                }
                _ if self.paused && entry.first >= self.sequence.high => Err(Stop::Drain),
                _ if self.is_interlocked(entry.first, entry.converted) => Err(Stop::Wait),
                _ if key_changes == KEY_CHANGE_BUDGET => return true,
                (_, &Operation::Key(change)) => {
                    key_changes += 1;
                    let (fence, signalled) = (entry.request.fence, entry.request.signalled);
                    self.sequence.solicit |= signalled;
                    self.change_key(host, &change, fence)
                }
                _ => self.send_next(host, link),
            };
            match result {
                Ok(()) => {}
                Err(Stop::Wait) => break,
                Err(Stop::Drain) => {
                    self.sequence.solicit = true;
                    self.retire(host);
                    break;
                }
                Err(Stop::Fail(status)) => self.queue.set_progress(Progress::Failed(status)),
            }
        }
        if self.sequence.solicit {
            self.solicit(link);
        }
        self.transmit_private(host, link);
        false
    }

    fn expire<H: SendHost>(&mut self, host: &mut H, link: &mut impl Link<H::Memory>) {
        if !self.retry.is_due(host.now()) {
            return;
        }
        // A local page fault delays responses and retransmissions, through no fault of the peer.
        let fault_pending = host.memory().is_fault_pending();
        let sequence = &mut self.sequence;
        // Nothing has asked for an ACK, so none is late.
        let is_unrequested =
            sequence.requested <= sequence.acked && sequence.cursor == sequence.high;
        if fault_pending || (is_unrequested && !sequence.solicit) {
            self.retry.restart_ack_timeout(host.now());
        }
        let Some(expiry) = self.retry.expire(host.now(), &self.config) else {
            return;
        };
        match expiry {
            Expiry::Resume => self.retry.start(host.now(), &self.config),
            Expiry::Exhausted => {
                host.count(Counter::RetryExceeded, 1);
                self.fail(host, Status::RetryExceeded);
            }
            // A second copy of the response could not be placed either.
            Expiry::Timeout if fault_pending && sequence.response_faulted => {}
            Expiry::Timeout if is_unrequested => sequence.solicit = true,
            Expiry::Timeout => {
                if self.hand_over_timeout() {
                    return;
                }
                host.count(Counter::Timeout, 1);
                self.sequence.beyond_gap = None;
                // No later response can reveal that the end of the only one is lost.
                if self.sequence.is_mid_response && self.sequence.answers_due == 1 {
                    self.retry.lost(host.now());
                }
                let lossy = self.retry.is_lossy(host.now());
                if lossy {
                    self.window.lost(self.sequence.acked);
                }
                if lossy || self.probe(host, link).is_none() {
                    self.window.probe();
                    self.rewind();
                }
            }
        }
    }

    /// Asks for the ACK of what was sent without asking.
    ///
    /// A responder answers any duplicate with its latest ACK and does not look into it. An empty
    /// one spares reading a buffer that the application may think it has got back.
    fn solicit<M: Memory>(&mut self, link: &mut impl Link<M>) {
        let sequence = self.sequence;
        let needed = sequence.requested.max(sequence.acked) < sequence.cursor;
        if needed && self.failure.is_none() {
            // The ACK for a duplicate stops before the next READ or atomic.
            if sequence.answers_due > 0 {
                return;
            }
            let body = Body::Send(Position::ONLY, Suffix::None);
            let header = Header {
                psn: psn(sequence.acked).previous(),
                ack_request: true,
                ..self.header(body)
            };
            if link.send(&Packet::empty(header)).is_err() {
                return;
            }
            self.sequence.requested = sequence.cursor;
        }
        self.sequence.solicit = false;
    }

    fn change_key(
        &mut self,
        host: &mut impl SendHost,
        change: &KeyChange,
        fence: bool,
    ) -> Result<(), Stop> {
        if fence && !self.queue.current_is_oldest() {
            return Err(Stop::Drain);
        }
        let changed = host.memory().change_key(change);
        changed.map_err(|_| Stop::Fail(Status::Bind))?;
        self.queue.set_progress(Progress::Ready);
        self.retire(host);
        Ok(())
    }

    #[inline]
    pub(super) fn header(&self, body: Body) -> Header {
        Header {
            service: self.config.service,
            dest_qpn: self.config.dest_qpn,
            psn: psn(self.sequence.cursor),
            solicited: false,
            ack_request: false,
            extended: false,
            body,
        }
    }

    /// Sends the packet at the cursor.
    #[inline]
    fn send_next<H: SendHost>(
        &mut self,
        host: &mut H,
        link: &mut impl Link<H::Memory>,
    ) -> Result<(), Stop> {
        let (entry, _) = self.queue.current().ok_or(Stop::Wait)?;
        let sequence = &self.sequence;
        let is_new = entry.first >= sequence.high;
        let fenced =
            entry.request.fence && sequence.cursor == entry.first && sequence.answers_due > 0;
        let is_rd_atomic = entry.request.operation.is_answered() && entry.converted.is_none();
        if is_rd_atomic && !fenced && sequence.cursor == sequence.high && self.is_depth_limited() {
            self.update_rd_atomic_peak(host, is_new);
        }

        let (entry, data) = self.queue.current().ok_or(Stop::Wait)?;
        let sequence = &self.sequence;
        let in_flight = (sequence.cursor - sequence.acked) as u32;
        let room = self.send_window().saturating_sub(in_flight);
        let index = (sequence.cursor - entry.first) as u32;
        let answered = entry
            .converted
            .map_or(entry.is_answered(), |slot| slot == Slot::User);
        let (needed, depth) = if is_rd_atomic {
            let depth = self.get_rd_atomic_depth();
            (self.part(entry.packets - index, depth), depth)
        } else {
            (1, self.config.max_rd_atomic)
        };
        if room < needed && in_flight > 0 {
            // The window may have shrunk since the last packet decided not to ask for an ACK.
            self.sequence.solicit |= sequence.requested <= sequence.acked;
            return Err(Stop::Wait);
        }
        if fenced || (answered && sequence.answers_due >= depth.max(1)) {
            return Err(Stop::Wait);
        }

        if let Some(slot) = entry.converted {
            self.send_converted(link, slot)?;
            self.sent(host, 1, true);
            // How long it takes says nothing about the round trip.
            self.retry.resent();
            return Ok(());
        }
        let (packets, ack_request) = if answered {
            let body = question(entry, index, needed);
            let header = Header {
                ack_request: true,
                ..self.header(body)
            };
            link.send(&Packet::empty(header))?;
            let sequence = &mut self.sequence;
            sequence.answers_due += 1;
            sequence.rd_atomic.outstanding =
                sequence.rd_atomic.outstanding.saturating_add(is_new.into());
            self.part_ends
                .mark(self.sequence.cursor + u64::from(needed - 1));
            (needed, true)
        } else if let (0, train @ 2..) = (link.span_bytes(), self.train(entry, index, room)) {
            let train = self.data_packet(host.memory(), (entry, data), index, train);
            (link.send_train(&train)?, false)
        } else {
            let span = entry.mtu.packets(link.span_bytes());
            let span = span.min(room).min(entry.packets - index);
            let mut packet = self.data_packet(host.memory(), (entry, data), index, span);
            if let (Operation::Send(_, to), Service::Ud) =
                (&entry.request.operation, self.config.service)
            {
                if !link.select(to.address_handle) {
                    return Err(Stop::Fail(Status::LocalOperation));
                }
                packet.header.dest_qpn = to.qpn;
            }
            link.send(&packet)?;
            (span, packet.header.ack_request)
        };
        self.sent(host, packets, ack_request);
        Ok(())
    }

    /// How many packets from the cursor on can go as a train; see [`Link::send_train`].
    #[inline]
    fn train(&self, entry: &Entry, index: u32, room: u32) -> u32 {
        if index == 0 || matches!(entry.request.data, Data::Inline(_)) {
            return 0;
        }
        let middle = entry.packets - index - 1;
        if self.config.service != Service::Rc {
            return middle;
        }
        let sequence = &self.sequence;
        let until_ack = self.until_stride().min(room).saturating_sub(1);
        match sequence.high - sequence.cursor {
            0 => middle.min(until_ack),
            resent => middle.min(until_ack).min(resent as u32),
        }
    }

    /// How many packets it takes until feedback is due.
    #[inline]
    fn until_stride(&self) -> u32 {
        let sequence = &self.sequence;
        let unasked = sequence
            .cursor
            .saturating_sub(sequence.requested.max(sequence.acked));
        self.stride().saturating_sub(unasked as u32)
    }

    #[inline]
    fn stride(&self) -> u32 {
        self.window.stride(self.config.mtu)
    }

    /// How many packets to ask for at the cursor, of the `left` that an answer still has.
    fn part(&self, left: u32, depth: u8) -> u32 {
        let packets = if self.sequence.cursor < self.sequence.high {
            self.part_ends.rest(self.sequence.cursor)
        } else {
            let share = self.send_window() / u32::from(depth.max(1));
            share.max(self.stride().clamp(1, PREFERRED_PART))
        };
        packets.min(left)
    }

    /// Packets `index..index + span` of a SEND or a WRITE.
    #[inline]
    pub(super) fn data_packet<'a, M: Memory>(
        &self,
        memory: &'a M,
        (entry, data): (&Entry, &'a [u8]),
        index: u32,
        span: u32,
    ) -> Packet<'a, M> {
        let request = &entry.request;
        let first = index == 0;
        let last = index + span == entry.packets;
        let (body, takes_receive) = match request.operation {
            Operation::Write(remote, immediate) => {
                let body = Body::Write {
                    range: first.then(|| remote.range(entry.len)),
                    last,
                    immediate: immediate.filter(|_| last),
                };
                (body, immediate.is_some())
            }
            Operation::Send(suffix, to) if self.config.service == Service::Ud => {
                let own = to.qkey & OWN_QKEY != 0;
                let body = Body::Datagram {
                    qkey: if own { self.config.qkey } else { to.qkey },
                    source_qpn: self.config.qpn,
                    immediate: match suffix {
                        Suffix::Immediate(value) => Some(value),
                        _ => None,
                    },
                };
                (body, true)
            }
            Operation::Send(suffix, _) if last => {
                (Body::Send(Position { first, last }, suffix), true)
            }
            _ => (Body::Send(Position { first, last }, Suffix::None), true),
        };

        let offset = entry.mtu.span(index);
        let len = entry.mtu.span(span).min(entry.len - offset);
        let payload = match request.data {
            Data::Inline(_) => {
                let part = offset as usize..(offset + len) as usize;
                Payload::Bytes(data.get(part).unwrap_or(&[]))
            }
            Data::List(_) => Payload::Registered {
                buffer: Buffer {
                    memory,
                    list: SgeList(data),
                    access: Access::LOCAL_READ,
                },
                offset,
                len,
            },
        };
        Packet {
            header: Header {
                solicited: last && takes_receive && request.solicited,
                ack_request: self.wants_ack(span, last, request.signalled),
                ..self.header(body)
            },
            span,
            payload,
        }
    }

    /// Whether the next `span` packets ask for an ACK. Each costs both sides a trip through the
    /// network stack, so they ask only when a completion or room depends on it.
    #[inline]
    fn wants_ack(&self, span: u32, last: bool, signalled: bool) -> bool {
        let sequence = &self.sequence;
        let end = sequence.cursor + u64::from(span);
        let resent = sequence.cursor < sequence.high;
        self.config.service == Service::Rc
            && (span >= self.until_stride()
                || (end - sequence.acked >= self.send_window().into()
                    && sequence.requested <= sequence.acked)
                || (last && (signalled || resent || self.queue.is_half_full())))
    }

    /// Moves the cursor over `packets` that the link took.
    #[inline]
    fn sent(&mut self, host: &mut impl SendHost, packets: u32, ack_request: bool) {
        let sequence = &mut self.sequence;
        let fresh = sequence.cursor >= sequence.high;
        let was_waiting = sequence.requested > sequence.acked;
        sequence.cursor += u64::from(packets);
        sequence.high = sequence.high.max(sequence.cursor);
        if self.config.service != Service::Rc {
            sequence.acked = sequence.cursor;
            return self.retire(host);
        }
        if ack_request {
            sequence.requested = sequence.cursor;
        }
        if !fresh {
            host.count(Counter::Resent, packets);
            host.resent(psn(sequence.cursor - u64::from(packets)), packets);
            return self.retry.resent();
        }
        if !was_waiting {
            self.retry.start(host.now(), &self.config);
        }
        if ack_request {
            self.retry.time(sequence.cursor, host.now());
        }
    }
}

/// The request for `packets` of the answer to `entry`, from packet `index`.
pub(super) fn question(entry: &Entry, index: u32, packets: u32) -> Body {
    match entry.request.operation {
        Operation::Read(remote) => {
            let rest = remote.range(entry.len).skip(entry.mtu.span(index));
            let len = rest.len.min(entry.mtu.span(packets));
            Body::Read(Sge { len, ..rest })
        }
        Operation::Atomic(remote, change) => Body::Atomic(remote, change),
        Operation::Flush {
            range,
            placement,
            level,
        } => Body::Flush {
            range,
            placement,
            level,
        },
        _ => Body::Read(Sge::default()),
    }
}
