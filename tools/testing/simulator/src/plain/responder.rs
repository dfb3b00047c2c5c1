// SPDX-License-Identifier: GPL-2.0

//! The plain responder: it responds to each packet at once.

use std::collections::VecDeque;

use soft_transport::{
    Access, Atomic, Body, Completed, Completion, Config, KeyChange, Memory, Position, RecvHost,
    Sge, Status, Suffix, Syndrome,
};

use super::{read_range, scatter_bytes, split_message, PlainOptions, PlainPacket};
use crate::{ModelHost, MAX_SGE};

/// What is kept of a READ or an atomic, for its duplicates.
struct Resource {
    first_psn: i64,
    end_psn: i64,
    /// `None` for a READ, which is executed again.
    response: Option<Body>,
}

pub(super) struct PlainResponder {
    config: Config,
    options: PlainOptions,
    pub(super) expected_psn: i64,
    msn: u32,
    is_nak_sent: bool,
    /// The latest `max_dest_rd_atomic`. A duplicate of an older request is dropped.
    resources: VecDeque<Resource>,
    /// The number and the SG list of the receive in use.
    receive: Option<(u64, Vec<u8>)>,
    /// The bytes so far, while a message is incomplete.
    received_len: Option<usize>,
    write_range: Sge,
}

impl PlainResponder {
    pub(super) fn new(config: Config, options: PlainOptions) -> Self {
        Self {
            config,
            options,
            expected_psn: 0,
            msn: 0,
            is_nak_sent: false,
            resources: VecDeque::new(),
            receive: None,
            received_len: None,
            write_range: Sge::default(),
        }
    }

    fn build_ack(&self, psn: i64, syndrome: Syndrome) -> PlainPacket {
        PlainPacket::new(psn, Body::Acknowledge(syndrome, self.msn), &[])
    }

    pub(super) fn receive(
        &mut self,
        host: &mut ModelHost,
        packet: &PlainPacket,
        output: &mut VecDeque<PlainPacket>,
    ) {
        let is_data = matches!(packet.body, Body::Send(..) | Body::Write { .. });
        if packet.psn > self.expected_psn {
            if !std::mem::replace(&mut self.is_nak_sent, true) {
                output.push_back(self.build_ack(self.expected_psn, Syndrome::Sequence));
            }
        } else if packet.psn == self.expected_psn {
            self.is_nak_sent = false;
            match is_data {
                true => output.extend(self.execute_data(host, packet)),
                false => output.extend(self.execute_rd_atomic(host, packet)),
            }
        } else if !is_data {
            output.extend(self.repeat_response(host, packet));
        } else if self.options.acks_duplicate_psn {
            output.push_back(self.build_ack(packet.psn, Syndrome::Ack));
        } else {
            output.push_back(self.build_ack(self.expected_psn - 1, Syndrome::Ack));
        }
    }

    fn execute_data(&mut self, host: &mut ModelHost, packet: &PlainPacket) -> Option<PlainPacket> {
        let (first, last, kind, suffix) = match packet.body {
            Body::Send(Position { first, last }, suffix) => {
                (first, last, Some(Completed::Receive), suffix)
            }
            Body::Write {
                range,
                last,
                immediate,
            } => {
                self.write_range = range.unwrap_or(self.write_range);
                let suffix = immediate.map_or(Suffix::None, Suffix::Immediate);
                let kind = immediate.map(|_| Completed::ReceiveWrite);
                (range.is_some(), last, kind, suffix)
            }
            body => panic!("invalid request {body:?}"),
        };
        assert_eq!(first, self.received_len.is_none(), "opcode out of sequence");
        assert!(last || packet.payload.len() == self.config.mtu.bytes() as usize);
        if kind.is_some() && self.receive.is_none() {
            let mut list = vec![0; MAX_SGE * Sge::SIZE];
            let Some(receive) = host.next_receive(&mut list) else {
                self.is_nak_sent = !self.options.naks_after_rnr;
                let rnr_nak = Syndrome::NotReady(self.config.min_rnr_timer);
                return Some(self.build_ack(packet.psn, rnr_nak));
            };
            list.truncate(usize::from(receive.entries.unwrap()) * Sge::SIZE);
            self.receive = Some((receive.id, list));
        }

        let offset = self.received_len.unwrap_or(0);
        if let (Body::Send(..), Some((_, list))) = (packet.body, &self.receive) {
            scatter_bytes(host, list, offset, &packet.payload);
        } else if !packet.payload.is_empty() {
            let range = self.write_range.skip(offset as u32);
            let written = (host.memory).write(range, Access::REMOTE_WRITE, &packet.payload);
            written.unwrap();
        }
        let len = offset + packet.payload.len();
        self.received_len = (!last).then_some(len);
        self.msn += u32::from(last);
        self.expected_psn += 1;
        if let Suffix::Invalidate(key) = suffix {
            host.memory.change_key(&KeyChange::Invalidate(key)).unwrap();
        }
        if let Some(kind) = kind.filter(|_| last) {
            let (id, _) = self.receive.take().unwrap();
            host.complete(&Completion {
                len: len as u32,
                suffix,
                solicited: packet.solicited,
                ..Completion::bare(id, kind, Status::Success)
            });
        }
        (packet.ack_request).then(|| self.build_ack(packet.psn, Syndrome::Ack))
    }

    fn execute_rd_atomic(&mut self, host: &ModelHost, packet: &PlainPacket) -> Vec<PlainPacket> {
        assert_eq!(self.received_len, None, "opcode out of sequence");
        self.msn += 1;
        let empty_response = Body::ReadResponse(Position::ONLY, self.msn);
        let response = match packet.body {
            Body::Read(_) => None,
            Body::Atomic(remote, change) => {
                let (addr, len, key) = (remote.addr, 8, remote.key);
                let original = host.memory.atomic(Sge { addr, len, key }, change).unwrap();
                Some(match change {
                    Atomic::Write(_) => empty_response,
                    _ => Body::AtomicResponse(original, self.msn),
                })
            }
            Body::Flush { .. } => Some(empty_response),
            body => panic!("invalid request {body:?}"),
        };
        let packets = self.build_response(host, packet, response);
        self.expected_psn += packets.len() as i64;
        let depth = usize::from(self.options.max_dest_rd_atomic).next_power_of_two();
        if self.resources.len() == depth {
            self.resources.pop_front();
        }
        self.resources.push_back(Resource {
            first_psn: packet.psn,
            end_psn: self.expected_psn,
            response,
        });
        packets
    }

    fn repeat_response(&mut self, host: &ModelHost, packet: &PlainPacket) -> Vec<PlainPacket> {
        let holds_psn = |it: &&mut Resource| (it.first_psn..it.end_psn).contains(&packet.psn);
        let Some(resource) = self.resources.iter_mut().find(holds_psn) else {
            return Vec::new();
        };
        // A requester has received everything before the PSN at which it restarts a READ.
        resource.first_psn = packet.psn;
        let (end_psn, response) = (resource.end_psn, resource.response);
        let packets = self.build_response(host, packet, response);
        let duplicate_end_psn = packet.psn + packets.len() as i64;
        assert_eq!(
            duplicate_end_psn, end_psn,
            "a duplicate READ has another end"
        );
        packets
    }

    fn build_response(
        &self,
        host: &ModelHost,
        request: &PlainPacket,
        response: Option<Body>,
    ) -> Vec<PlainPacket> {
        let Body::Read(range) = request.body else {
            return vec![PlainPacket::new(request.psn, response.unwrap(), &[])];
        };
        let message = read_range(host, range, Access::REMOTE_READ);
        let payloads = split_message(&message, self.config.mtu.bytes() as usize);
        let build_packet = |(index, payload): (usize, &&[u8])| {
            let (first, last) = (index == 0, index + 1 == payloads.len());
            let body = Body::ReadResponse(Position { first, last }, self.msn);
            PlainPacket::new(request.psn + index as i64, body, payload)
        };
        payloads.iter().enumerate().map(build_packet).collect()
    }
}
