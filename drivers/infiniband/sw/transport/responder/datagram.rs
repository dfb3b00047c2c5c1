// SPDX-License-Identifier: GPL-2.0

//! Receiving datagrams.

use super::{execute::Error, Failure, Responder};
use crate::{
    wire::GRH_SIZE, Body, Completed, Counter, Packet, Payload, QpHeap, RecvHost, Refusal, Status,
    Suffix,
};

/// The general services queue pair, which carries connection management.
const GSI_QPN: u32 = 1;

impl<A: QpHeap> Responder<A> {
    /// Takes a datagram, whose receive gets `grh` in front of the data.
    pub fn receive_datagram<H: RecvHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
        grh: &[u8; GRH_SIZE],
    ) -> Result<(), Refusal> {
        let (
            Body::Datagram {
                qkey, immediate, ..
            },
            None,
        ) = (packet.header.body, self.stream.failure)
        else {
            host.count(Counter::WrongState, 1);
            return Ok(());
        };
        if qkey != self.config.qkey {
            host.count(Counter::BadQkey, 1);
            return Ok(());
        }
        let placed = self
            .scatter(host, &packet.payload, GRH_SIZE as u32)
            .and_then(|len| self.scatter(host, &Payload::Bytes(grh), 0).and(Ok(len)));
        match placed {
            Ok(len) => {
                let suffix = immediate.map_or(Suffix::None, Suffix::Immediate);
                self.complete(host, packet, Completed::Receive, len, suffix);
            }
            Err(Error::Refused(refusal)) => return Err(refusal),
            Err(Error::NotReady | Error::AckQueueFull) => host.count(Counter::NoReceive, 1),
            // The MAD layer never posts a failed receive again, so anyone could use them all up.
            Err(Error::Failed(Failure::Receive(Status::LocalLength)))
                if self.config.qpn == GSI_QPN =>
            {
                host.count(Counter::Malformed, 1);
            }
            Err(Error::Failed(failure)) => self.fail(host, packet.header.psn, failure),
        }
        Ok(())
    }
}
