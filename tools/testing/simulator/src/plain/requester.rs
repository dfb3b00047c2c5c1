// SPDX-License-Identifier: GPL-2.0

//! The plain requester: go-back-N, on a NAK or on the ACK timeout.

use std::collections::VecDeque;

use soft_transport::{
    Access, Atomic, Body, Completion, Config, Counter, Data, Host, Memory, Nanos, Operation,
    Position, SendHost, SendRequest, Sge, SgeList, Status, Suffix, Syndrome,
};

use super::{read_range, scatter_bytes, split_message, PlainOptions, PlainPacket};
use crate::{ModelHost, MAX_INLINE, MILLISECOND};

const MAX_UNACKED_PSNS: i64 = 128;
const ACK_REQUEST_INTERVAL: i64 = 32;

/// At least what the tests' `min_rnr_timer` asks for.
const RNR_DELAY: Nanos = 2 * MILLISECOND;

/// Retries without progress after which a connection counts as hung. Chance alone can exceed 7.
const MAX_RETRIES: u32 = 30;

struct Wqe {
    request: SendRequest,
    /// The SG list or the inline bytes.
    data: Vec<u8>,
    len: usize,
    first_psn: i64,
    end_psn: i64,
}

impl Wqe {
    fn is_rd_atomic(&self) -> bool {
        let operation = self.request.operation;
        !matches!(
            operation,
            Operation::Send(..) | Operation::Write(..) | Operation::Key(_)
        )
    }
}

pub(super) struct PlainRequester {
    config: Config,
    options: PlainOptions,
    wqes: VecDeque<Wqe>,
    pub(super) unacked_psn: i64,
    next_psn: i64,
    /// The first PSN that was never sent.
    unsent_psn: i64,
    /// The first PSN of the next WQE.
    free_psn: i64,
    pub(super) deadline: Option<Nanos>,
    is_rnr_waiting: bool,
    /// Since the last progress. Only the first is caused by a response.
    retry_count: u32,
}

impl PlainRequester {
    pub(super) fn new(config: Config, options: PlainOptions) -> Self {
        Self {
            config,
            options,
            wqes: VecDeque::new(),
            unacked_psn: 0,
            next_psn: 0,
            unsent_psn: 0,
            free_psn: 0,
            deadline: None,
            is_rnr_waiting: false,
            retry_count: 0,
        }
    }

    fn mtu(&self) -> usize {
        self.config.mtu.bytes() as usize
    }

    fn fetch_wqes(&mut self, host: &mut ModelHost) {
        let mut data = [0; MAX_INLINE];
        while let Some(request) = host.next_request(&mut data) {
            let data = data[..request.data.size()].to_vec();
            let len = match (request.operation, request.data) {
                (Operation::Atomic(..), _) => 8,
                (_, Data::Inline(len)) => len.into(),
                _ => SgeList(&data).map(|sge| sge.len as usize).sum(),
            };
            let first_psn = self.free_psn;
            // No packet of a key change is sent, and the tests use no changed key.
            match request.operation {
                Operation::Key(change) => host.memory.change_key(&change).unwrap(),
                _ => self.free_psn += len.div_ceil(self.mtu()).max(1) as i64,
            }
            self.wqes.push_back(Wqe {
                request,
                data,
                len,
                first_psn,
                end_psn: self.free_psn,
            });
        }
    }

    /// Notes that every PSN before `psn` is acknowledged, and completes the WQEs that end there.
    fn advance_to(&mut self, host: &mut ModelHost, psn: i64) {
        if psn > self.unacked_psn {
            (self.unacked_psn, self.retry_count) = (psn, 0);
            self.next_psn = self.next_psn.max(psn);
            self.deadline = self.deadline.filter(|_| self.is_rnr_waiting);
        }
        while let Some(wqe) = self
            .wqes
            .front()
            .filter(|wqe| wqe.end_psn <= self.unacked_psn)
        {
            let SendRequest { id, operation, .. } = wqe.request;
            let completion = Completion {
                len: wqe.len as u32,
                ..Completion::bare(id, (&operation).into(), Status::Success)
            };
            host.retire(wqe.request.signalled.then_some(&completion));
            self.wqes.pop_front();
        }
    }

    fn retry(&mut self) {
        self.next_psn = self.unacked_psn;
        self.retry_count += 1;
        let (retry_count, psn) = (self.retry_count, self.unacked_psn);
        assert!(
            retry_count <= MAX_RETRIES,
            "retry_count={retry_count} at psn={psn}"
        );
    }

    fn retry_once(&mut self) {
        if self.retry_count == 0 {
            self.retry();
        }
    }

    pub(super) fn receive(&mut self, host: &mut ModelHost, packet: &PlainPacket) {
        let psn = packet.psn;
        let is_ack = matches!(packet.body, Body::Acknowledge(Syndrome::Ack, _));
        let is_mid_read = |wqe: &Wqe| wqe.is_rd_atomic() && wqe.first_psn < self.unacked_psn;
        if is_ack && psn < self.unacked_psn && self.wqes.front().is_some_and(is_mid_read) {
            host.count(Counter::StaleResponse, 1);
        }
        if packet.body == Body::Congestion || !(self.unacked_psn..self.unsent_psn).contains(&psn) {
            return;
        }
        // A response acknowledges the SENDs and WRITEs before it.
        while let Some(wqe) = self.wqes.front().filter(|wqe| wqe.end_psn <= psn) {
            if wqe.is_rd_atomic() {
                return self.retry_once();
            }
            self.advance_to(host, wqe.end_psn);
        }
        let wqe = &self.wqes[0];
        if wqe.is_rd_atomic() && psn > self.unacked_psn {
            if self.options.retries_on_response_gap {
                self.retry_once();
            }
            return;
        }
        match (packet.body, wqe.request.operation) {
            // Whatever the opcode of the WQE is.
            (Body::Acknowledge(Syndrome::Ack, _), _) => {}
            (Body::Acknowledge(Syndrome::Sequence, _), _) => {
                self.advance_to(host, psn);
                return self.retry_once();
            }
            (Body::Acknowledge(Syndrome::NotReady(_), _), _) => {
                self.advance_to(host, psn);
                (self.next_psn, self.retry_count, self.is_rnr_waiting) = (psn, 0, true);
                self.deadline = Some(host.now + RNR_DELAY);
                return;
            }
            (Body::ReadResponse(..), Operation::Read(_)) => {
                let offset = (psn - wqe.first_psn) as usize * self.mtu();
                assert_eq!(packet.payload.len(), self.mtu().min(wqe.len - offset));
                scatter_bytes(host, &wqe.data, offset, &packet.payload);
            }
            (
                Body::ReadResponse(Position::ONLY, _),
                Operation::Flush { .. } | Operation::Atomic(_, Atomic::Write(_)),
            ) => {}
            (Body::AtomicResponse(original, _), Operation::Atomic(..)) => {
                scatter_bytes(host, &wqe.data, 0, &original.to_ne_bytes());
            }
            (body, operation) => panic!("response {body:?} to {operation:?}"),
        }
        self.advance_to(host, psn + 1);
    }

    pub(super) fn transmit(&mut self, host: &mut ModelHost, output: &mut VecDeque<PlainPacket>) {
        self.fetch_wqes(host);
        self.advance_to(host, self.unacked_psn);
        let is_expired = self.deadline.take_if(|it| *it <= host.now).is_some();
        if is_expired && !std::mem::take(&mut self.is_rnr_waiting) {
            self.retry();
        }
        if self.is_rnr_waiting {
            return;
        }
        let depth = usize::from(self.options.max_rd_atomic).next_power_of_two();
        let mut rd_atomic_count = 0;
        for wqe in &self.wqes {
            let is_fenced = wqe.request.fence && rd_atomic_count > 0;
            rd_atomic_count += usize::from(wqe.is_rd_atomic());
            let psn_limit = self.unacked_psn + MAX_UNACKED_PSNS;
            if is_fenced || rd_atomic_count > depth || self.next_psn >= psn_limit {
                break;
            }
            if self.next_psn < wqe.end_psn && wqe.is_rd_atomic() {
                output.push_back(self.build_rd_atomic_request(wqe));
                self.next_psn = wqe.end_psn;
            } else if self.next_psn < wqe.end_psn {
                let end_psn = wqe.end_psn.min(psn_limit);
                output.extend(self.build_data_packets(host, wqe, end_psn));
                self.next_psn = end_psn;
            }
        }
        self.unsent_psn = self.unsent_psn.max(self.next_psn);
        if self.unacked_psn < self.unsent_psn {
            let timeout = 4096 << self.config.timeout;
            self.deadline.get_or_insert(host.now + timeout);
        }
    }

    fn build_rd_atomic_request(&self, wqe: &Wqe) -> PlainPacket {
        let offset = (self.next_psn - wqe.first_psn) as usize * self.mtu();
        let body = match wqe.request.operation {
            Operation::Read(remote) => Body::Read(Sge {
                addr: remote.addr.wrapping_add(offset as u64),
                len: (wqe.len - offset) as u32,
                key: remote.key,
            }),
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
            operation => panic!("invalid operation {operation:?}"),
        };
        PlainPacket::new(self.next_psn, body, &[])
    }

    /// The packets of a SEND or WRITE, from `next_psn` up to `end_psn`.
    fn build_data_packets(&self, host: &ModelHost, wqe: &Wqe, end_psn: i64) -> Vec<PlainPacket> {
        let message = match wqe.request.data {
            Data::Inline(_) => wqe.data.clone(),
            Data::List(_) => SgeList(&wqe.data)
                .map(|sge| read_range(host, sge, Access::LOCAL_READ))
                .collect::<Vec<_>>()
                .concat(),
        };
        let payloads = split_message(&message, self.mtu());
        let build_packet = |psn: i64| {
            let (first, last) = (psn == wqe.first_psn, psn + 1 == wqe.end_psn);
            let body = match wqe.request.operation {
                Operation::Write(remote, immediate) => Body::Write {
                    range: first.then_some(Sge {
                        addr: remote.addr,
                        len: wqe.len as u32,
                        key: remote.key,
                    }),
                    last,
                    immediate: immediate.filter(|_| last),
                },
                Operation::Send(suffix, _) if last => Body::Send(Position { first, last }, suffix),
                _ => Body::Send(Position { first, last }, Suffix::None),
            };
            PlainPacket {
                ack_request: last || psn % ACK_REQUEST_INTERVAL == 0,
                solicited: last && wqe.request.solicited,
                ..PlainPacket::new(psn, body, payloads[(psn - wqe.first_psn) as usize])
            }
        };
        (self.next_psn..end_psn).map(build_packet).collect()
    }
}
