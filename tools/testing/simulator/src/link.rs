// SPDX-License-Identifier: GPL-2.0

//! The two ways from a queue pair to its peer: encoded on the wire, or memory to memory.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use soft_transport::{
    wire::{train_size, write_train, Crc32, Encoder, Envelope, Flow, Icrc},
    Fault, Link, Nanos, Packet, Refusal,
};

use crate::{Datagram, ModelMemory, Network, Node};

const DIRECT_SPAN: u32 = 64 * 1024;

/// The host's CRC-32.
pub struct Crc;

impl Crc32 for Crc {
    fn update(crc: u32, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(!crc);
        hasher.update(bytes);
        !hasher.finalize()
    }
}

/// The headers of a datagram to node `to` with identification `id`. Every other pair uses IPv6.
pub fn envelope(to: usize, id: u16) -> Envelope {
    let address = |node: usize| match node / 2 % 2 {
        0 => IpAddr::from(Ipv4Addr::new(192, 0, 2, node as u8 + 1)),
        _ => IpAddr::from(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, node as u16 + 1)),
    };
    let flow = Flow {
        source: address(to ^ 1),
        dest: address(to),
        source_port: 0xc000,
        traffic_class: 2,
        hop_limit: 64,
        flow_label: 0x12345,
    };
    Envelope::new(&flow).unwrap().with_id(id)
}

/// The `len` bytes that `fill` writes. It must write them all, since in the kernel it is given
/// pages that hold other connections' packets.
pub(crate) fn filled(
    len: usize,
    mut fill: impl FnMut(&mut [u8]) -> Result<(), Fault>,
) -> Result<Vec<u8>, Fault> {
    let (mut bytes, mut again) = (vec![0; len], vec![0xff; len]);
    fill(&mut bytes)?;
    fill(&mut again)?;
    assert!(bytes == again, "a packet has bytes that were not written");
    Ok(bytes)
}

/// A packet as datagram number `index` of a batch to node `to`.
pub fn encode(packet: &Packet<'_, ModelMemory>, to: usize, index: u16) -> Result<Datagram, Fault> {
    assert_eq!(packet.span, 1);
    let encoder = Encoder::new(packet);
    let mut icrc = Icrc::<Crc>::new(&envelope(to, 0));
    let bytes = filled(encoder.size(), |out| encoder.write(out, &mut icrc, index))?;
    Ok(Datagram {
        to,
        id: index,
        bytes,
    })
}

/// Where the packets of one run go.
pub(crate) enum Path<'a> {
    Wire {
        network: &'a mut Network,
        to: usize,
        now: Nanos,
    },
    Direct(&'a mut Node),
}

/// A link that takes a bounded number of packets.
pub(crate) struct Run<'a> {
    path: Path<'a>,
    budget: u16,
    taken: u16,
    pub(crate) was_busy: bool,
}

impl<'a> Run<'a> {
    pub(crate) fn new(path: Path<'a>, budget: u16) -> Self {
        Self {
            path,
            budget,
            taken: 0,
            was_busy: false,
        }
    }
}

impl Link<ModelMemory> for Run<'_> {
    fn span_bytes(&self) -> u32 {
        match self.path {
            Path::Wire { .. } => 0,
            Path::Direct(_) => DIRECT_SPAN,
        }
    }

    /// Handle 0 is the peer, and there is no other.
    fn select(&mut self, address_handle: u32) -> bool {
        address_handle == 0
    }

    fn send(&mut self, packet: &Packet<'_, ModelMemory>) -> Result<(), Refusal> {
        let result = match &mut self.path {
            _ if self.taken == self.budget => Err(Refusal::Busy),
            Path::Wire { network, to, now } => encode(packet, *to, self.taken)
                .map(|datagram| network.send(*now, datagram))
                .map_err(Refusal::Source),
            Path::Direct(peer) => peer.take_direct(packet),
        };
        self.taken += u16::from(result.is_ok());
        self.was_busy |= result == Err(Refusal::Busy);
        result
    }

    fn send_train(&mut self, train: &Packet<'_, ModelMemory>) -> Result<u32, Refusal> {
        let count = train.span.min((self.budget - self.taken).into());
        let (Path::Wire { network, to, now }, 1..) = (&mut self.path, count) else {
            self.was_busy = true;
            return Err(Refusal::Busy);
        };
        let (size, mut icrc) = (train_size(train), Icrc::<Crc>::new(&envelope(*to, 0)));
        let bytes = filled(count as usize * size, |out| {
            write_train(train, out, &mut icrc, self.taken)
        });
        for bytes in bytes.map_err(Refusal::Source)?.chunks(size) {
            let (to, id, bytes) = (*to, self.taken, bytes.to_vec());
            network.send(*now, Datagram { to, id, bytes });
            self.taken += 1;
        }
        Ok(count)
    }
}
