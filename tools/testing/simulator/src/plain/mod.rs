// SPDX-License-Identifier: GPL-2.0

//! A second, deliberately plain implementation of RC, to run the transport against.
//!
//! It shares the packet codec and the memory model with the transport, and no protocol logic. It
//! sends whole READs and no probes, has no congestion window, rounds its depths up to a power of
//! two, and completes whichever WQE ends at the PSN of an ACK. It handles no page faults, and
//! panics where a real peer would report an error: tests give it only valid requests. It counts an
//! old ACK amid a READ response as `StaleResponse`.

mod requester;
mod responder;

use std::collections::VecDeque;

use soft_transport::{
    Access, Body, Header, Link, Memory, Nanos, Packet, Payload, Psn, Service, Sge, SgeList,
};

use crate::{ModelHost, ModelMemory, Settings};
use requester::PlainRequester;
use responder::PlainResponder;

/// The choices in which conforming implementations differ.
#[derive(Clone, Copy, Debug)]
pub struct PlainOptions {
    /// Before rounding up.
    pub max_rd_atomic: u8,
    /// Before rounding up.
    pub max_dest_rd_atomic: u8,
    /// Whether a gap within one READ response causes a retry at once, and not at the timeout.
    pub retries_on_response_gap: bool,
    /// Whether a duplicate is acknowledged with its own PSN, and not with the latest.
    pub acks_duplicate_psn: bool,
    /// Whether the packet behind an RNR NAK causes a sequence NAK.
    pub naks_after_rnr: bool,
}

/// One packet. PSNs are counts from the start of the connection, without the 24-bit wrap.
struct PlainPacket {
    psn: i64,
    body: Body,
    ack_request: bool,
    solicited: bool,
    payload: Vec<u8>,
}

impl PlainPacket {
    fn new(psn: i64, body: Body, payload: &[u8]) -> Self {
        Self {
            psn,
            body,
            ack_request: false,
            solicited: false,
            payload: payload.to_vec(),
        }
    }
}

/// One RC queue pair.
pub struct PlainPeer {
    requester: PlainRequester,
    responder: PlainResponder,
    dest_qpn: u32,
    first_psn: i64,
    output: VecDeque<PlainPacket>,
}

impl PlainPeer {
    /// A queue pair with the attributes of `settings`, except for the depths in `options`.
    pub fn new(settings: &Settings, options: PlainOptions) -> Self {
        Self {
            requester: PlainRequester::new(settings.config, options),
            responder: PlainResponder::new(settings.config, options),
            dest_qpn: settings.config.dest_qpn,
            first_psn: settings.psn.get().into(),
            output: VecDeque::new(),
        }
    }

    /// Sends a CNP with the next transmission.
    pub fn queue_cnp(&mut self) {
        let cnp = PlainPacket::new(-self.first_psn, Body::Congestion, &[]);
        self.output.push_back(cnp);
    }

    pub(crate) fn deadline(&self) -> Option<Nanos> {
        self.requester.deadline
    }

    /// The count nearest to `reference` that has `wire_psn` on the wire.
    fn extend_psn(&self, wire_psn: Psn, reference: i64) -> i64 {
        let distance = i64::from(wire_psn.get()) - self.first_psn - reference;
        reference + (distance + (1 << 23)).rem_euclid(1 << 24) - (1 << 23)
    }

    pub(crate) fn receive(&mut self, host: &mut ModelHost, packet: &Packet<'_, ModelMemory>) {
        let header = packet.header;
        let mut bytes = vec![0; packet.payload.size() as usize];
        packet.payload.read(&mut bytes).unwrap();
        let is_response = header.body.is_response();
        let reference = match is_response {
            true => self.requester.unacked_psn,
            false => self.responder.expected_psn,
        };
        // The decoder coalesces consecutive middle packets.
        let size = bytes.len() / packet.span as usize;
        for index in 0..packet.span as usize {
            let psn = self.extend_psn(header.psn, reference) + index as i64;
            let single = PlainPacket {
                ack_request: header.ack_request && index + 1 == packet.span as usize,
                solicited: header.solicited,
                ..PlainPacket::new(psn, header.body, &bytes[index * size..][..size])
            };
            match is_response {
                true => self.requester.receive(host, &single),
                false => self.responder.receive(host, &single, &mut self.output),
            }
        }
    }

    pub(crate) fn transmit(&mut self, host: &mut ModelHost, link: &mut impl Link<ModelMemory>) {
        self.requester.transmit(host, &mut self.output);
        while let Some(packet) = self.output.front() {
            let header = Header {
                service: Service::Rc,
                dest_qpn: self.dest_qpn,
                psn: Psn::new((self.first_psn + packet.psn) as u32),
                solicited: packet.solicited,
                ack_request: packet.ack_request,
                extended: false,
                body: packet.body,
            };
            let (span, payload) = (1, Payload::Bytes(&packet.payload));
            let packet = Packet {
                header,
                span,
                payload,
            };
            if link.send(&packet).is_err() {
                return;
            }
            self.output.pop_front();
        }
    }
}

/// The payloads of the packets of `message`. An empty message has one.
fn split_message(message: &[u8], mtu: usize) -> Vec<&[u8]> {
    match message {
        [] => vec![message],
        _ => message.chunks(mtu).collect(),
    }
}

fn read_range(host: &ModelHost, range: Sge, access: Access) -> Vec<u8> {
    let mut bytes = vec![0; range.len as usize];
    if range.len > 0 {
        host.memory.read(range, access, &mut bytes).unwrap();
    }
    bytes
}

/// Writes `bytes` at `offset` of the SG list `list`.
fn scatter_bytes(host: &ModelHost, list: &[u8], mut offset: usize, mut bytes: &[u8]) {
    for sge in SgeList(list) {
        let skipped = offset.min(sge.len as usize);
        offset -= skipped;
        let piece;
        (piece, bytes) = bytes.split_at(bytes.len().min(sge.len as usize - skipped));
        if !piece.is_empty() {
            let range = sge.skip(skipped as u32);
            let written = host.memory.write(range, Access::LOCAL_WRITE, piece);
            written.unwrap();
        }
    }
    assert!(bytes.is_empty(), "the payload exceeds the SG list");
}
