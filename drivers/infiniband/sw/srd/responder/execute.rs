// SPDX-License-Identifier: GPL-2.0

//! Carrying out a packet that has not arrived before. An error is its verdict.

use soft_transport::{wire::GRH_SIZE, Access, Memory, Payload};

use super::{receives::Assembly, FlowId, Responder};
use crate::{
    wire::{Header, Kind},
    Completion, Counter, Operation, Peer, PeerHeap, Receive, Received, RecvHost, Status,
};

fn need_room(host: &mut impl RecvHost) -> Result<(), Status> {
    if !host.has_room() {
        host.count(Counter::CqFull, 1);
        return Err(Status::Busy);
    }
    Ok(())
}

impl<H: PeerHeap> Responder<H> {
    /// Checks that the peer may use the whole of its message's range, once for a run of packets.
    #[inline]
    pub(super) fn authorise(
        &mut self,
        peer: &Peer,
        header: &Header,
        access: Access,
        host: &impl RecvHost,
    ) -> Result<(), Status> {
        let claim = Some((*peer, header.message, access));
        if self.authorised != claim {
            host.handle_of(&peer.address).ok_or(Status::UnknownPeer)?;
            if header.message.len > 0 {
                host.memory()
                    .check(header.message, access)
                    .map_err(|_| Status::RemoteAccess)?;
            }
            self.authorised = claim;
        }
        Ok(())
    }

    /// Leaves a receive that was taken to the next message.
    pub(super) fn put_back(&mut self, receive: Receive) {
        self.receives.keep(Assembly {
            receive,
            ..Assembly::default()
        });
    }

    pub(super) fn fail_receive(&self, receive: &Receive, status: Status, host: &mut impl RecvHost) {
        host.complete(&Completion {
            id: receive.id,
            qpn: self.config.qpn,
            status,
            operation: Operation::Send,
            is_receive: true,
            received: None,
        });
    }

    fn deliver(
        &self,
        receive: Option<Receive>,
        from: &Peer,
        header: &Header,
        len: u32,
        host: &mut impl RecvHost,
    ) {
        let (operation, counter, amount) = match (header.kind, receive) {
            (Kind::Write, None) => (Operation::Write, Counter::UnsolicitedWrites, 1),
            (Kind::Write, Some(_)) => (Operation::Write, Counter::SolicitedWrites, 1),
            _ => (Operation::Send, Counter::RecvBytes, header.message.len),
        };
        host.count(counter, amount);
        host.count(Counter::Receives, receive.is_some().into());
        host.complete(&Completion {
            id: receive.map_or(0, |receive| receive.id),
            qpn: self.config.qpn,
            status: Status::Success,
            operation,
            is_receive: true,
            received: Some(Received {
                len,
                from: *from,
                handle: host.handle_of(&from.address),
                immediate: header.immediate,
                unsolicited: receive.is_none(),
            }),
        });
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        peer: &Peer,
        header: &Header,
        data: &[u8],
        host: &mut impl RecvHost,
    ) -> Result<(), Status> {
        if header.immediate.is_some() && header.unsolicited != self.config.unsolicited {
            return Err(Status::Mismatch);
        }
        self.authorise(peer, header, Access::REMOTE_WRITE, host)?;
        let mut receive = None;
        if header.notifies {
            need_room(host)?;
            receive = (!self.config.unsolicited)
                .then(|| self.receives.next(&peer.address, host))
                .transpose()?;
        }
        let range = header.message.skip(header.offset);
        if !data.is_empty()
            && host
                .memory()
                .write(range, Access::REMOTE_WRITE, data)
                .is_err()
        {
            receive
                .into_iter()
                .for_each(|receive| self.put_back(receive));
            return Err(Status::RemoteAccess);
        }
        host.count(Counter::WriteRecvBytes, data.len() as u32);
        if header.notifies {
            self.deliver(receive, peer, header, header.message.len, host);
        }
        Ok(())
    }

    /// The assembly that a packet of a SEND belongs to, taken out of those that are held.
    fn assembly(
        &mut self,
        flow: &FlowId,
        header: &Header,
        host: &mut impl RecvHost,
    ) -> Result<Assembly, Status> {
        let first = header.psn - u64::from(header.count);
        let (message, len) = (Some((*flow, first)), header.message.len);
        if header.packets() > 1 {
            if let Some(assembly) = self
                .receives
                .remove(|held| held.message == message && held.len == len)
            {
                return Ok(assembly);
            }
            // If part of it was refused, or went with a receive that it lost, it can never be whole.
            let packets = first..first + u64::from(header.packets());
            self.ledgers
                .find(flow)
                .filter(|ledger| ledger.is_new(packets))
                .ok_or(Status::Busy)?;
        }
        need_room(host)?;
        let receive = self.receives.next(&flow.0.address, host)?;
        Ok(Assembly {
            message,
            receive,
            len,
            ..Assembly::default()
        })
    }

    pub(super) fn send(
        &mut self,
        flow: &FlowId,
        header: &Header,
        data: &[u8],
        host: &mut impl RecvHost,
    ) -> Result<(), Status> {
        let mut assembly = self.assembly(flow, header, host)?;
        let receive = assembly.receive;
        let lead = if self.config.reliable {
            0
        } else {
            GRH_SIZE as u32
        };
        let buffer = receive.buffer(host.memory());
        let failure = if !receive.whole {
            Some((Status::BadOperation, Status::RemoteAbort))
        } else if buffer.list.total() < (lead + assembly.len).into() {
            Some((Status::BadLength, Status::RemoteLength))
        } else {
            let placed = Payload::Bytes(data).place(&buffer, lead + header.offset);
            placed
                .err()
                .map(|_| (Status::BadLocalKey, Status::RemoteAbort))
        };
        assembly.placed += data.len() as u32;
        if failure.is_none() && assembly.placed < assembly.len {
            self.receives.keep(Assembly {
                heard_at: host.now(),
                ..assembly
            });
            return Ok(());
        }
        need_room(host).inspect_err(|_| self.put_back(receive))?;
        if let Some((ours, theirs)) = failure {
            self.fail_receive(&receive, ours, host);
            return Err(theirs);
        }
        self.deliver(Some(receive), &flow.0, header, lead + assembly.len, host);
        Ok(())
    }
}
