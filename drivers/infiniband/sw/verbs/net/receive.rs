// SPDX-License-Identifier: GPL-2.0

//! Packets on their way in, from the socket to the queue pairs.

use core::net::IpAddr;

use rdma::{net::Received, sync::Bh, trace::Way};
use soft_transport::{
    wire::{self, Decoder, Envelope},
    Counter, Packet, Refusal, Service,
};

use super::{multicast::MULTICAST_QPN, Demux, Interface, KernelCrc, Path, Terminal};
use crate::{device::Device, memory::Session, qp::Inbox};

/// How a batch of packets has arrived.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) envelope: Envelope,
    pub(crate) interface: Interface,
    pub(crate) source_mac: [u8; 6],
}

impl Arrival {
    /// Whether it comes from the far end of `path`.
    #[inline]
    pub(crate) fn is_reverse_of(&self, path: &Path) -> bool {
        self.envelope.source() == path.route.dest
            && self.envelope.dest() == path.route.source
            && self.interface == path.interface
    }
}

/// Hands the packets of one arrival to their queue pairs, each of which is locked once for as long
/// as the packets stay with it.
pub(crate) struct Delivery<'a> {
    device: &'a Device,
    arrival: Arrival,
    bh: &'a Bh,
    open: Option<Inbox<'a>>,
}

impl<'a> Delivery<'a> {
    #[inline]
    pub(crate) fn new(device: &'a Device, arrival: Arrival, bh: &'a Bh) -> Self {
        Self {
            device,
            arrival,
            bh,
            open: None,
        }
    }

    /// Delivers or drops a packet. Fails only if its payload is still in the sender's memory, and
    /// cannot be read.
    #[inline]
    pub(crate) fn deliver(
        &mut self,
        qpn: u32,
        packet: &Packet<'_, Session<'_>>,
    ) -> Result<(), Refusal> {
        let header = &packet.header;
        if !self
            .open
            .as_ref()
            .is_some_and(|inbox| inbox.takes(qpn, header))
        {
            self.finish();
            match Inbox::open(self.device, qpn, header, &self.arrival, self.bh) {
                Ok(inbox) => self.open = Some(inbox),
                Err(reason) => self.device.count(reason, packet.span.into()),
            }
        }
        let put = |inbox: &mut Inbox<'_>| inbox.put(packet, &self.arrival);
        self.open.as_mut().map_or(Ok(()), put)
    }

    /// Lets the queue pair act on what it has taken.
    #[inline]
    pub(crate) fn finish(&mut self) {
        if let Some(inbox) = self.open.take() {
            inbox.close();
        }
    }

    fn deliver_to_group(&mut self, group: IpAddr, packet: &Packet<'_, Session<'_>>) {
        let header = &packet.header;
        if header.service != Service::Ud || header.dest_qpn != MULTICAST_QPN {
            return self.device.count(Counter::Malformed, 1);
        }
        for qpn in self.device.groups.members(group, self.bh) {
            let _ = self.deliver(qpn, packet);
        }
    }
}

impl Terminal for Device {
    const UDP_PORT: u16 = wire::UDP_PORT;
    const MAX_DATAGRAM: usize = wire::MAX_PACKET;

    fn receive(demux: &Demux<Self>, batch: Received<'_>, bh: &Bh) {
        let ingress = batch.ingress();
        let drop_as = |reason, dest| {
            if let Some(device) = demux.nearest(dest, ingress, bh) {
                device.count(reason, 1);
            }
        };
        let Some(envelope) = Envelope::parse(batch.headers()) else {
            return drop_as(Counter::Malformed, None);
        };
        let dest = envelope.dest();
        let binding = if dest.is_multicast() {
            demux.of_interface(ingress, bh)
        } else {
            demux.find(dest, ingress, bh)
        };
        let Some(binding) = binding else {
            return drop_as(Counter::WrongAddress, Some(dest));
        };

        let (device, interface) = (&*binding.device, binding.interface);
        let mut delivery = Delivery::new(
            device,
            Arrival {
                envelope,
                interface,
                source_mac: batch.source_mac().unwrap_or_default(),
            },
            bh,
        );
        let mut decoder = Decoder::<KernelCrc>::new(&envelope);
        let (mut packets, mut bytes) = (0, 0);
        batch.for_each(|mut datagrams| {
            while let Some(first) = datagrams.first() {
                let packet = match decoder.take(&mut datagrams) {
                    Ok(packet) => packet,
                    Err(reason) => {
                        device.count(reason, 1);
                        continue;
                    }
                };
                packets += u64::from(packet.span);
                bytes += u64::from(packet.span) * first.len() as u64;
                device.trace_front(Way::Received, &packet, packet.span);
                if dest.is_multicast() {
                    delivery.deliver_to_group(dest, &packet);
                } else {
                    let _ = delivery.deliver(packet.header.dest_qpn, &packet);
                }
            }
        });
        delivery.finish();
        device.count(Counter::ReceivedPackets, packets);
        device.count(Counter::ReceivedBytes, bytes);
    }
}
