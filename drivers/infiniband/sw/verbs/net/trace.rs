// SPDX-License-Identifier: GPL-2.0

//! A RoCE packet, as the tracepoint shows it.

use kernel::prelude::*;
use rdma::trace::{self, Way};
use soft_transport::{Body, Memory, Nak, Packet, Syndrome};

use crate::device::Device;

fn opcode(body: &Body) -> &'static CStr {
    match body {
        Body::Send(..) => c"SEND",
        Body::Datagram { .. } => c"DATAGRAM",
        Body::Write { .. } => c"WRITE",
        Body::Read(_) => c"READ",
        Body::Atomic(..) => c"ATOMIC",
        Body::Flush { .. } => c"FLUSH",
        Body::ReadResponse(..) => c"READ_RESPONSE",
        Body::AtomicResponse(..) => c"ATOMIC_RESPONSE",
        Body::Acknowledge(syndrome, _) => match syndrome {
            Syndrome::Ack => c"ACK",
            Syndrome::NotReady(_) => c"NAK_RNR",
            Syndrome::Sequence => c"NAK_SEQUENCE",
            Syndrome::Fatal(Nak::Invalid) => c"NAK_INVALID",
            Syndrome::Fatal(Nak::Access) => c"NAK_ACCESS",
            Syndrome::Fatal(Nak::Operation) => c"NAK_OPERATION",
        },
        Body::Congestion => c"CNP",
        Body::Private(_) => c"PRIVATE",
    }
}

impl Device {
    /// Shows each packet of a train by itself.
    #[inline(always)]
    pub(crate) fn trace_front<M: Memory>(&self, way: Way, packet: &Packet<'_, M>, packets: u32) {
        for index in 0..packets {
            self.monitor.trace_packet(way, || trace::Packet {
                psn: packet.header.psn.plus(index).get().into(),
                len: packet.payload.size() / packet.span.max(1),
                ..describe(packet)
            });
        }
    }

    #[inline(always)]
    pub(crate) fn trace<M: Memory>(&self, way: Way, packet: &Packet<'_, M>) {
        self.monitor.trace_packet(way, || describe(packet));
    }
}

fn describe<M: Memory>(packet: &Packet<'_, M>) -> trace::Packet {
    trace::Packet {
        opcode: opcode(&packet.header.body),
        dest_qpn: packet.header.dest_qpn,
        psn: packet.header.psn.get().into(),
        len: packet.payload.size(),
    }
}
