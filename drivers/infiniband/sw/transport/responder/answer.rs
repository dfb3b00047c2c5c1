// SPDX-License-Identifier: GPL-2.0

//! The answers to reads, atomics and flushes, kept so that a duplicate can be answered again.

use super::pacer::Pacer;
use crate::{
    Access, Body, Buffer, Config, Fault, Header, Heap, Link, Memory, Mtu, Packet, Payload,
    Position, Psn, Refusal, Sge, SgeList,
};

/// What an answer carries.
#[derive(Clone, Copy)]
pub(super) enum Reply {
    /// The part of a read's range that is still to be sent.
    Data(Sge),
    /// What an atomic found.
    Original(u64),
    /// Nothing.
    Done,
}

#[derive(Clone, Copy)]
struct Answer {
    reply: Reply,
    /// `reply` before any of it was sent.
    whole_reply: Reply,
    first: Psn,
    /// The packets of the connection before `first`, which does not wrap as the PSN does.
    first_index: u64,
    packets: u32,
    msn: u32,
    /// The next packet to send, and whether it begins a response.
    pending: Option<(Psn, bool)>,
    /// Whether its last packet was sent at least once.
    delivered: bool,
    /// Whether it is pending only to acknowledge a duplicate before it.
    sends_one_packet: bool,
}

/// A ring of the latest answers. The indices count up for ever.
pub struct AnswerQueue<A: Heap> {
    answers: A::Array<Answer>,
    oldest: usize,
    /// No answer before this one is pending.
    next: usize,
    end: usize,
    /// No answer from this one on reads memory.
    data_end: usize,
}

impl<A: Heap> AnswerQueue<A> {
    /// Room for `depth` answers, the queue pair's `max_dest_rd_atomic`, rounded up to a power of
    /// two: rdma_rxe and mlx5 round their `max_rd_atomic` up, and use all of it.
    pub fn new(depth: usize) -> Result<Self, A::Error> {
        let depth = match depth {
            0 => 0,
            _ => depth.checked_next_power_of_two().unwrap_or(usize::MAX),
        };
        let vacant = Answer {
            reply: Reply::Done,
            whole_reply: Reply::Done,
            first: Psn::new(0),
            first_index: 0,
            packets: 0,
            msn: 0,
            pending: None,
            delivered: true,
            sends_one_packet: false,
        };
        Ok(Self {
            answers: A::array(vacant, depth)?,
            oldest: 0,
            next: 0,
            end: 0,
            data_end: 0,
        })
    }

    #[inline]
    fn get(&self, index: usize) -> Option<&Answer> {
        self.answers.get(index.checked_rem(self.answers.len())?)
    }

    #[inline]
    fn get_mut(&mut self, index: usize) -> Option<&mut Answer> {
        let slot = index.checked_rem(self.answers.len())?;
        self.answers.get_mut(slot)
    }

    pub(super) fn clear(&mut self) {
        (self.oldest, self.next) = (self.end, self.end);
    }

    /// Takes over the latest answers of `other`.
    pub(super) fn adopt(&mut self, other: &Self) {
        (self.end, self.data_end) = (other.end, other.data_end);
        self.oldest = other
            .oldest
            .max(other.end.saturating_sub(self.answers.len()));
        self.next = other.next.max(self.oldest);
        for index in self.oldest..self.end {
            if let (Some(to), Some(from)) = (self.get_mut(index), other.get(index)) {
                *to = *from;
            }
        }
    }

    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        self.next < self.end
    }

    /// The PSN of the next response packet to send.
    pub(super) fn next_pending_psn(&self) -> Option<Psn> {
        let (psn, _) = (self.next..self.end).find_map(|index| self.get(index)?.pending)?;
        Some(psn)
    }

    /// Whether a pending answer may still have to read memory.
    #[inline]
    pub(super) fn is_reading(&self) -> bool {
        self.next < self.data_end
    }

    /// Whether `max_dest_rd_atomic` is 0.
    pub(super) fn is_disabled(&self) -> bool {
        self.answers.is_empty()
    }

    /// Acknowledges a duplicate SEND or WRITE packet with the first packet of the next response.
    /// `packet_index` counts from the start of the connection, and is `None` before it. Returns
    /// whether there is such a response.
    ///
    /// That response may have been lost, and then no ACK is safe. rdma_rxe completes a READ with no
    /// data on an ACK with its PSN, and with partial data on an earlier ACK amid its response.
    pub(super) fn repeat_next_response(&mut self, packet_index: Option<u64>) -> bool {
        let follows = |index: &usize| {
            self.get(*index)
                .is_some_and(|it| Some(it.first_index) > packet_index)
        };
        let Some(index) = (self.oldest..self.end).rev().take_while(follows).last() else {
            return false;
        };
        if let Some(answer) = self.get_mut(index).filter(|it| it.pending.is_none()) {
            (answer.reply, answer.pending) = (answer.whole_reply, Some((answer.first, true)));
            answer.sends_one_packet = true;
            self.next = self.next.min(index);
        }
        true
    }

    /// Whether the peer keeps to the number of requests that it may have outstanding.
    pub(super) fn has_room(&self) -> bool {
        self.end - self.oldest < self.answers.len()
            || self.get(self.oldest).is_some_and(|answer| answer.delivered)
    }

    /// Queues the answer to request `psn`, and returns how many packets it has.
    pub(super) fn push(
        &mut self,
        psn: Psn,
        first_index: u64,
        msn: u32,
        reply: Reply,
        mtu: Mtu,
    ) -> u32 {
        let packets = match reply {
            Reply::Data(range) => mtu.packets(range.len),
            _ => 1,
        };
        if let Some(slot) = self.get_mut(self.end) {
            *slot = Answer {
                reply,
                whole_reply: reply,
                first: psn,
                first_index,
                packets,
                msn,
                pending: Some((psn, true)),
                delivered: false,
                sends_one_packet: false,
            };
            self.end += 1;
            if matches!(reply, Reply::Data(_)) {
                self.data_end = self.end;
            }
            self.oldest = self.oldest.max(self.end.saturating_sub(self.answers.len()));
            self.next = self.next.max(self.oldest);
        }
        packets
    }

    /// Answers a duplicate request again, if it matches one that is remembered. Returns whether
    /// that makes a response restart.
    pub(super) fn repeat(&mut self, request: &Header, mtu: Mtu) -> bool {
        // Newest first: after the sequence has wrapped, an old answer may have the same numbers.
        for index in (self.oldest..self.end).rev() {
            let Some(answer) = self.get_mut(index) else {
                return false;
            };
            let skipped = request.psn.since(answer.first);
            if skipped >= answer.packets {
                continue;
            }
            // It is still to be sent for the first time.
            let unsent = |(next, _): (Psn, bool)| next.since(answer.first) <= skipped;
            if !answer.delivered && answer.pending.is_some_and(unsent) {
                return false;
            }
            match (&mut answer.reply, request.body) {
                (Reply::Data(rest), Body::Read(range))
                    if range.key == rest.key
                        && mtu.packets(range.len) <= answer.packets - skipped =>
                {
                    *rest = range;
                }
                (Reply::Original(_) | Reply::Done, Body::Atomic(..) | Body::Flush { .. }) => {}
                _ => return false,
            }
            (answer.pending, answer.sends_one_packet) = (Some((request.psn, true)), false);
            self.next = self.next.min(index);
            return true;
        }
        false
    }

    /// Sends what is pending, as far as the link takes it, and subtracts the READ response packets
    /// from `packet_limit`.
    ///
    /// # Errors
    ///
    /// The packet whose data may no longer be read.
    #[inline]
    pub(super) fn transmit<M: Memory>(
        &mut self,
        memory: &M,
        link: &mut impl Link<M>,
        config: &Config,
        pacer: &mut Pacer,
        packet_limit: &mut u32,
    ) -> Result<(), Psn> {
        while self.is_pending() {
            let Some(answer) = self.get_mut(self.next) else {
                break;
            };
            while let Some((psn, first)) = answer.pending {
                match answer.send(psn, first, memory, link, config, *packet_limit) {
                    Ok(packet_count) => {
                        pacer.record_sent(psn, packet_count);
                        *packet_limit = packet_limit.saturating_sub(packet_count);
                    }
                    Err(Refusal::Busy | Refusal::Source(Fault::Absent)) => return Ok(()),
                    // A duplicate may be late, and the memory rightly gone by now.
                    Err(Refusal::Source(Fault::Denied)) if answer.delivered => {
                        answer.pending = None
                    }
                    Err(Refusal::Source(Fault::Denied)) => return Err(psn),
                }
            }
            self.next += 1;
        }
        Ok(())
    }
}

impl Answer {
    /// Sends from packet `psn` on, and returns how many packets of data that was.
    #[inline]
    fn send<M: Memory>(
        &mut self,
        psn: Psn,
        first: bool,
        memory: &M,
        link: &mut impl Link<M>,
        config: &Config,
        packet_limit: u32,
    ) -> Result<u32, Refusal> {
        let body = match &mut self.reply {
            Reply::Original(original) => Body::AtomicResponse(*original, self.msn),
            Reply::Done => Body::ReadResponse(Position::ONLY, self.msn),
            // The right may have gone since, and a duplicate names a range of its own.
            Reply::Data(_) if !config.access.contains(Access::REMOTE_READ) => {
                return Err(Refusal::Source(Fault::Denied));
            }
            Reply::Data(_) if packet_limit == 0 => return Err(Refusal::Busy),
            Reply::Data(rest) => {
                let mtu = config.mtu;
                let left = mtu.packets(rest.len);
                let is_train = link.span_bytes() == 0 && !first && left > 2;
                let mut span = match is_train {
                    true => (left - 1).min(packet_limit),
                    false => mtu.packets(link.span_bytes()).min(left),
                };
                let last = span == left;
                let body = Body::ReadResponse(Position { first, last }, self.msn);
                let list = rest.to_bytes();
                let packet = Packet {
                    header: Header::reliable(config, psn, body),
                    span,
                    payload: Payload::Registered {
                        buffer: Buffer {
                            memory,
                            list: SgeList(&list),
                            access: Access::REMOTE_READ,
                        },
                        offset: 0,
                        len: mtu.span(span).min(rest.len),
                    },
                };
                match is_train {
                    true => span = link.send_train(&packet)?,
                    false => link.send(&packet)?,
                }
                *rest = rest.skip(mtu.span(span));
                self.pending = (!last && !self.sends_one_packet).then_some((psn.plus(span), false));
                self.delivered |= last;
                return Ok(span);
            }
        };
        link.send(&Packet::empty(Header::reliable(config, psn, body)))?;
        (self.pending, self.delivered) = (None, true);
        Ok(0)
    }
}
