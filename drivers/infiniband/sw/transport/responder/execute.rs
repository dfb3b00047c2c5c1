// SPDX-License-Identifier: GPL-2.0

//! Carrying out a request that is in sequence.

use super::{answer::Reply, Failure, Inbound, Responder};
use crate::{
    Access, Atomic, Body, Buffer, Completed, Completion, Config, CopyFault, Fault, KeyChange,
    Memory, Packet, Payload, Position, QpHeap, RecvHost, Refusal, Remote, Sge, SgeList, Status,
    Suffix, MAX_MESSAGE,
};

/// Why a request was not carried out.
pub(super) enum Error {
    /// It must be offered again.
    Refused(Refusal),
    /// No receive is posted.
    NotReady,
    /// More than `max_dest_rd_atomic` responses would be pending.
    AckQueueFull,
    /// It never will be.
    Failed(Failure),
}

const INVALID: Error = Error::Failed(Failure::InvalidRequest);

impl Error {
    /// The error for a copy, where `denied` is what a wrong key of ours means.
    fn copying(fault: CopyFault, denied: Failure) -> Self {
        match fault {
            CopyFault::Source(fault) => Self::Refused(Refusal::Source(fault)),
            CopyFault::Target(Fault::Absent) => Self::Refused(Refusal::Busy),
            CopyFault::Target(Fault::Denied) => Self::Failed(denied),
        }
    }

    /// The error for memory that the peer named.
    fn remote(fault: Fault) -> Self {
        Self::copying(CopyFault::Target(fault), Failure::AccessViolation)
    }
}

#[inline]
fn require(valid: bool) -> Result<(), Error> {
    valid.then_some(()).ok_or(INVALID)
}

#[inline]
fn require_fit<M: Memory>(
    packet: &Packet<'_, M>,
    position: Position,
    config: &Config,
) -> Result<(), Error> {
    let fits = packet.has_valid_length(position, config.mtu);
    fits.then_some(()).ok_or(Error::Failed(Failure::WrongMtu))
}

/// Checks a range that the peer named. An empty one needs no valid key.
pub(super) fn check(
    config: &Config,
    memory: &impl Memory,
    range: Sge,
    access: Access,
) -> Result<(), Failure> {
    if !config.access.contains(access) || range.len > MAX_MESSAGE {
        return Err(Failure::InvalidRequest);
    }
    let granted = range.len == 0 || memory.check(range, access).is_ok();
    granted.then_some(()).ok_or(Failure::AccessViolation)
}

impl<A: QpHeap> Responder<A> {
    /// Returns how many sequence numbers the request takes.
    #[inline]
    pub(super) fn execute<H: RecvHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
    ) -> Result<u32, Error> {
        let ordinary = !matches!(packet.header.body, Body::Private(_));
        if let Some(extension) = self.extension.as_mut().filter(|_| ordinary) {
            require(extension.admit_ordinary())?;
        }
        match packet.header.body {
            Body::Private(request) => {
                require(self.stream.inbound.is_none())?;
                require(self.execute_converted(host.memory(), packet.header.psn, &request))?;
                self.end_message();
            }
            Body::Send(position, suffix) => self.send(host, packet, position, suffix)?,
            Body::Write {
                range,
                last,
                immediate,
            } => self.write(host, packet, range, last, immediate)?,
            body => {
                require(self.stream.inbound.is_none() && !self.answers.is_disabled())?;
                if !self.answers.has_room() {
                    return Err(Error::AckQueueFull);
                }
                let reply = self.reply(host.memory(), body)?;
                self.stream.msn = self.stream.msn.wrapping_add(1);
                let (psn, index, msn) =
                    (packet.header.psn, self.stream.packet_count, self.stream.msn);
                return Ok(self.answers.push(psn, index, msn, reply, self.config.mtu));
            }
        }
        Ok(packet.span)
    }

    #[inline]
    fn send<H: RecvHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
        position: Position,
        suffix: Suffix,
    ) -> Result<(), Error> {
        let offset = match (self.stream.inbound, position.first) {
            (None, true) => 0,
            (Some(Inbound::Send(offset)), false) => offset,
            _ => return Err(INVALID),
        };
        require_fit(packet, position, &self.config)?;
        let len = self.scatter(host, &packet.payload, offset)?;
        if !position.last {
            self.stream.inbound = Some(Inbound::Send(len));
            return Ok(());
        }
        if let Suffix::Invalidate(key) = suffix {
            let invalidated = host.memory().change_key(&KeyChange::Invalidate(key));
            invalidated.map_err(|_| Error::Failed(Failure::Receive(Status::RemoteInvalid)))?;
        }
        self.end_message();
        self.complete(host, packet, Completed::Receive, len, suffix);
        Ok(())
    }

    /// Places `payload` at `offset` in the receive, and returns where it ends.
    #[inline]
    pub(super) fn scatter<H: RecvHost>(
        &mut self,
        host: &mut H,
        payload: &Payload<'_, H::Memory>,
        offset: u32,
    ) -> Result<u32, Error> {
        let failed = |status| Error::Failed(Failure::Receive(status));
        if !self.take_receive(host) {
            return Err(Error::NotReady);
        }
        let list = self.receive.and_then(|receive| receive.list(&self.list));
        let list = list.ok_or(failed(Status::LocalOperation))?;
        let end = u64::from(offset) + u64::from(payload.size());
        if end > list.total().min(MAX_MESSAGE.into()) {
            return Err(failed(Status::LocalLength));
        }
        let target = Buffer {
            memory: host.memory(),
            list,
            access: Access::LOCAL_WRITE,
        };
        let denied = Failure::Receive(Status::LocalProtection);
        let placed = payload.place(&target, offset);
        placed.map_err(|fault| Error::copying(fault, denied))?;
        Ok(end as u32)
    }

    #[inline]
    fn write<H: RecvHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
        range: Option<Sge>,
        last: bool,
        immediate: Option<u32>,
    ) -> Result<(), Error> {
        let first = range.is_some();
        let (rest, total) = match (self.stream.inbound, range) {
            (None, Some(range)) => (range, range.len),
            (Some(Inbound::Write(rest, total)), None) => (rest, total),
            _ => return Err(INVALID),
        };
        let len = packet.payload.size();
        require_fit(packet, Position { first, last }, &self.config)?;
        require(len <= rest.len && last == (len == rest.len))?;
        require(self.config.access.contains(Access::REMOTE_WRITE))?;
        // Placing checks only its own bytes, and nothing may be placed of a range that overruns.
        if first && !last {
            check(&self.config, host.memory(), rest, Access::REMOTE_WRITE)
                .map_err(Error::Failed)?;
        }
        if immediate.is_some() && !self.take_receive(host) {
            return Err(Error::NotReady);
        }
        let list = rest.to_bytes();
        let target = Buffer {
            memory: host.memory(),
            list: SgeList(&list),
            access: Access::REMOTE_WRITE,
        };
        let placed = packet.payload.place(&target, 0);
        placed.map_err(|fault| Error::copying(fault, Failure::AccessViolation))?;
        if !last {
            self.stream.inbound = Some(Inbound::Write(rest.skip(len), total));
            return Ok(());
        }
        self.end_message();
        if let Some(value) = immediate {
            let suffix = Suffix::Immediate(value);
            self.complete(host, packet, Completed::ReceiveWrite, total, suffix);
        }
        Ok(())
    }

    /// Carries out a request that is answered.
    fn reply(&self, memory: &impl Memory, body: Body) -> Result<Reply, Error> {
        match body {
            Body::Read(range) => {
                check(&self.config, memory, range, Access::REMOTE_READ).map_err(Error::Failed)?;
                Ok(Reply::Data(range))
            }
            Body::Atomic(remote, change) => self.atomic(memory, remote, change),
            Body::Flush {
                range,
                placement: placement @ 1..=3,
                level: level @ 0..=1,
            } => {
                let access = Access(u32::from(placement) * Access::FLUSH_GLOBAL.0);
                require(self.config.access.contains(access))?;
                let flushed = memory.flush(range, level == 1, access);
                flushed.map_err(Error::remote)?;
                Ok(Reply::Done)
            }
            _ => Err(INVALID),
        }
    }

    fn atomic(&self, memory: &impl Memory, at: Remote, change: Atomic) -> Result<Reply, Error> {
        require(self.config.access.contains(change.access()) && at.addr % 8 == 0)?;
        let original = memory.atomic(at.range(8), change).map_err(Error::remote)?;
        Ok(match change {
            Atomic::Write(_) => Reply::Done,
            _ => Reply::Original(original),
        })
    }

    #[inline]
    fn end_message(&mut self) {
        self.stream.inbound = None;
        self.stream.msn = self.stream.msn.wrapping_add(1);
    }

    /// Completes the receive with the message that `packet` ends.
    #[inline]
    pub(super) fn complete<H: RecvHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
        kind: Completed,
        len: u32,
        suffix: Suffix,
    ) {
        let Some(receive) = self.receive.take() else {
            return;
        };
        host.complete(&Completion {
            id: receive.id,
            status: Status::Success,
            kind,
            len,
            suffix,
            source_qpn: match packet.header.body {
                Body::Datagram { source_qpn, .. } => Some(source_qpn),
                _ => None,
            },
            solicited: packet.header.solicited,
        });
    }
}
