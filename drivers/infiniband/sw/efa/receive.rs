// SPDX-License-Identifier: GPL-2.0

//! Packets on their way in, from the socket to the queue pairs.

use rdma::{net::Received, sync::Bh, trace::Way};
use soft_srd::{
    wire::{self, Codec},
    Counter,
};
use soft_transport::wire::Envelope;
use verbs::{Demux, KernelCrc, Session, Terminal};

use crate::{
    device::Device,
    qp::Inbox,
    transmit::{to_gid, Outlet},
};

impl Terminal for Device {
    const UDP_PORT: u16 = wire::UDP_PORT;
    const MAX_DATAGRAM: usize = wire::MAX_PACKET;

    fn receive(demux: &Demux<Self>, batch: Received<'_>, bh: &Bh) {
        let ingress = batch.ingress();
        let drop_as = |cause, dest| {
            if let Some(device) = demux.nearest(dest, ingress, bh) {
                device.count_drop(cause);
            }
        };
        let Some(envelope) = Envelope::parse(batch.headers()) else {
            return drop_as(Counter::Malformed, None);
        };
        let Some(binding) = demux.find(envelope.dest(), ingress, bh) else {
            return drop_as(Counter::WrongAddress, Some(envelope.dest()));
        };
        let (device, from) = (&*binding.device, to_gid(envelope.source()));
        let codec = Codec::<KernelCrc>::new(&from, &to_gid(binding.address));
        let mut answers = Outlet::for_answers(device, bh);
        let mut open: Option<Inbox<'_>> = None;
        let (mut packets, mut bytes) = (0, 0);
        let mut take = |datagram: &&[u8]| {
            let (header, data) = match codec.decode(datagram) {
                Ok(packet) => packet,
                Err(cause) => return device.count_drop(cause),
            };
            (packets, bytes) = (packets + 1, bytes + datagram.len() as u64);
            device.trace(Way::Received, &header, data.len() as u32);
            if let Some(other) = open.take_if(|inbox| !inbox.takes(&header)) {
                other.close(&mut answers);
            }
            if open.is_none() {
                open = Inbox::open(device, &header, bh);
            }
            match &mut open {
                Some(inbox) => inbox.put(&from, &header, data, &mut answers),
                None => {
                    device.count_drop(Counter::UnknownQp);
                    soft_srd::turn_away::<Session<'_>>(&from, &header, &mut answers);
                }
            }
        };
        batch.for_each(|datagrams| datagrams.iter().for_each(&mut take));
        if let Some(inbox) = open {
            inbox.close(&mut answers);
        }
        answers.finish();
        device.count(Counter::RxPackets, packets);
        device.count(Counter::RxBytes, bytes);
    }
}
