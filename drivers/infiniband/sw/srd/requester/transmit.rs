// SPDX-License-Identifier: GPL-2.0

//! Cutting a flow's requests into packets, as far as its window allows.

use soft_transport::{Payload, Refusal, Sge};

use super::{
    flow::{Fate, Flow, Record},
    pool::{Pool, Request},
};
use crate::{
    wire::{Header, Kind, MAX_READ_PACKETS},
    Config, Counter, Link, Operation, Peer, PeerHeap, SendHost, Status, WINDOW,
};

/// A full window goes in at most about this many bursts.
const BURSTS: u32 = 4;

/// The link takes no more in this run.
pub(super) struct Blocked;

/// One flow's turn to send.
pub(super) struct Turn<'a, H: PeerHeap, S, L> {
    pub(super) flow: &'a mut Flow<H>,
    pub(super) peer: &'a Peer,
    pub(super) pool: &'a mut Pool<H::Setup>,
    pub(super) config: &'a Config,
    pub(super) host: &'a S,
    pub(super) link: &'a mut L,
}

impl<H: PeerHeap, S: SendHost, L: Link<S::Memory>> Turn<'_, H, S, L> {
    pub(super) fn transmit(&mut self) -> Result<(), Blocked> {
        let mut psn = self.flow.floor;
        while self.flow.lost > 0 && psn < self.flow.next_psn {
            if self.flow.in_flight >= self.flow.window.size() && !self.flow.probe {
                return Ok(());
            }
            self.resend(psn).transpose()?;
            psn += 1;
        }
        self.flow.probe = false;
        if self.room() >= self.burst() {
            while self.send_next().transpose()?.is_some() {}
        }
        Ok(())
    }

    /// How many new packets the window allows.
    #[inline]
    fn room(&self) -> u32 {
        let span = (self.flow.next_psn - self.flow.floor) as u32;
        let room = self.flow.window.size().saturating_sub(self.flow.in_flight);
        room.min(WINDOW as u32 - span)
    }

    /// The room that is worth waiting for. Each batch is answered by itself, so a sender that filled
    /// every gap at once would end up with batches of one packet.
    #[inline]
    fn burst(&self) -> u32 {
        self.flow.window.size().min(WINDOW as u32) / BURSTS
    }

    /// Sends packet `index` of a request as `psn`. For a read, asks for `count` packets.
    #[inline]
    fn send(&mut self, request: &Request, index: u32, psn: u64, count: u16) -> Result<(), Refusal> {
        let (work, (offset, len)) = (&request.work, request.part(index));
        let (kind, count) = match work.operation {
            Some(Operation::Read) => (Kind::Read, count),
            Some(Operation::Write) => (Kind::Write, 0),
            _ if self.config.reliable => (Kind::Send, index as u16),
            _ => (Kind::Datagram, index as u16),
        };
        // No datagram waits for a verdict, but one that is overtaken should still be taken.
        let floor = if self.config.reliable {
            self.flow.floor
        } else {
            0
        };
        let header = Header {
            kind,
            dest_qpn: self.peer.qpn,
            source_qpn: self.config.qpn,
            flow: self.flow.id,
            psn,
            lag: u8::try_from(psn - floor).unwrap_or(u8::MAX),
            qkey: work.qkey,
            immediate: work.immediate,
            unsolicited: self.config.unsolicited,
            notifies: kind == Kind::Write && work.immediate.is_some() && !request.holds_immediate(),
            message: Sge {
                len: request.len,
                ..work.remote
            },
            offset,
            stride: request.stride,
            count,
        };
        let payload = match kind {
            Kind::Read => Payload::EMPTY,
            _ => work.payload(self.host.memory(), offset, len),
        };
        self.link.send(&self.peer.address, &header, &payload)
    }

    fn resend(&mut self, psn: u64) -> Option<Result<(), Blocked>> {
        let record = self
            .flow
            .unsettled(psn)
            .filter(|record| record.fate == Fate::Lost)?;
        let (request, now) = (*self.pool.get(record.slot)?, self.host.now());
        match self.send(&request, record.index, psn, 1) {
            Err(Refusal::Busy) => return Some(Err(Blocked)),
            Err(Refusal::Source(_)) => {
                self.flow
                    .settle(psn, Status::BadLocalKey, self.pool, self.config, now)?
            }
            Ok(()) => {
                *self.flow.record(psn)? = Record {
                    sent_at: now,
                    fate: Fate::InFlight,
                    resent: true,
                    ..record
                };
                self.flow.lost -= 1;
                self.flow.in_flight += 1;
                (self.flow.probe, self.flow.waiting_since) = (false, now);
                self.host.resent(psn);
                self.host.count(Counter::ResentPackets, 1);
                self.host
                    .count(Counter::ResentBytes, request.part(record.index).1);
            }
        }
        Some(Ok(()))
    }

    /// Sends a new packet. Returns `None` if there is none, or no room for it.
    #[inline]
    fn send_next(&mut self) -> Option<Result<(), Blocked>> {
        let (room, burst) = (self.room(), self.burst());
        let (flow, now) = (&mut *self.flow, self.host.now());
        let psn = flow.next_psn;
        if room == 0 {
            return None;
        }
        if psn == flow.floor {
            (flow.progress_at, flow.waiting_since) = (now, now);
        }
        let slot = flow.current.or_else(|| self.pool.pop(&mut flow.waiting))?;
        flow.current = Some(slot);
        let request = *self.pool.get(slot)?;
        let left = request.packets() - request.issued;
        if request.issued == 0 && room < left.min(burst) {
            return None;
        }
        let count = match request.is(Operation::Read) && !request.backwards {
            true => left.min(room).min(MAX_READ_PACKETS.into()),
            false => 1,
        };
        match self.send(&request, request.issued, psn, count as u16) {
            Ok(()) => {}
            Err(Refusal::Busy) => return Some(Err(Blocked)),
            Err(Refusal::Source(_)) => {
                return self
                    .flow
                    .judge(slot, Status::BadLocalKey, self.pool, self.config, now)
                    .map(Ok);
            }
        }
        for (psn, index) in (psn..).zip(request.issued..request.issued + count) {
            *self.flow.record(psn)? = Record {
                sent_at: now,
                index,
                slot,
                fate: Fate::InFlight,
                resent: false,
            };
        }
        let request = self.pool.get(slot)?;
        request.issued += count;
        request.unsettled += count as u16;
        self.flow.next_psn += u64::from(count);
        self.flow.in_flight += count;
        self.flow.current.take_if(|_| count == left);
        if !self.config.reliable {
            self.flow
                .settle(psn, Status::Success, self.pool, self.config, now);
        }
        Some(Ok(()))
    }
}
