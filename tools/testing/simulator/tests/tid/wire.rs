// SPDX-License-Identifier: GPL-2.0

//! Private packets: their CRC, and what arbitrary ones can do.

use simulator::*;
use soft_transport::{
    extension::{Private, Role},
    wire::{decode, Icrc},
    Body, Header, Operation, Packet, Payload, Psn, Service,
};

use crate::rig::Rig;

fn datagram(to: usize, psn: Psn, private: Private, payload: &[u8]) -> Datagram {
    let header = Header {
        service: Service::Rc,
        dest_qpn: 0x11,
        psn,
        solicited: false,
        ack_request: false,
        extended: true,
        body: Body::Private(private),
    };
    encode(
        &Packet {
            header,
            span: 1,
            payload: Payload::Bytes(payload),
        },
        to,
        0,
    )
    .unwrap()
}

fn parse(bytes: &[u8]) -> Option<Header> {
    let packet = decode::<ModelMemory, Crc>(bytes, &mut Icrc::new(&envelope(0, 0)), 0);
    Some(packet.ok()?.header)
}

/// Division by x^128 + x^64 + x^49 + 1, a bit at a time.
fn long_division(bytes: &[u8]) -> [u8; 16] {
    let generator = [64, 49, 0]
        .iter()
        .fold(0, |sum, power| sum | (1u128 << (127 - power)));
    let mut register = u128::MAX;
    for index in 0..bytes.len().next_multiple_of(8) {
        register ^= u128::from(*bytes.get(index).unwrap_or(&0));
        for _ in 0..8 {
            register = (register >> 1) ^ ((register & 1) * generator);
        }
    }
    (!register).to_le_bytes()
}

#[test]
fn the_crc_is_the_documented_one_and_covers_every_bit() {
    for_seeds(30, |rng| {
        let words = [(); 6].map(|()| rng.u32(..));
        let private = Private {
            role: Role::ToResponder,
            kind: rng.u8(..8),
            words,
        };
        let len = rng.usize(..1417);
        let mut bytes = datagram(0, Psn::new(1), private, &random_bytes(rng, len)).bytes;
        assert_eq!(parse(&bytes).unwrap().body, Body::Private(private));
        let (covered, trailer) = bytes.split_last_chunk().unwrap();
        assert_eq!(*trailer, long_division(covered));
        for bit in 0..8 * bytes.len() {
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(parse(&bytes), None);
            bytes[bit / 8] ^= 1 << (bit % 8);
        }
    });
}

/// Packets with a right CRC and wrong fields may fail requests, but not panic, hang or stray.
#[test]
fn altered_packets_are_contained() {
    for_seeds(1000, |rng| {
        let mut rig = Rig::pair();
        let mut guarded = Vec::new();
        for _ in 0..6 {
            let nodes = &mut rig.simulation.nodes;
            let (local, remote) = (
                nodes[0].buffer(vec![1; 20_008]),
                nodes[1].buffer(vec![2; 20_000]),
            );
            guarded.push(local.skip(20_000));
            let verbs = [
                Operation::Read(remote.into()),
                Operation::Write(remote.into(), None),
            ];
            nodes[0].post(
                verbs[rng.usize(..2)],
                &[soft_transport::Sge {
                    len: 20_000,
                    ..local
                }],
            );
        }
        for _ in 0..60 {
            rig.step();
            let network = &mut rig.simulation.network;
            let Some(arrival) = network.next_arrival() else {
                continue;
            };
            let original = network.receive(arrival).unwrap();
            if let Some(Header {
                psn,
                body: Body::Private(mut private),
                ..
            }) = parse(&original.bytes)
            {
                let word = &mut private.words[rng.usize(1..6)];
                *word = rng
                    .choice([0, 1, *word ^ 1, word.wrapping_add(64), 1 << 31, u32::MAX])
                    .unwrap();
                if rng.u8(..4) == 0 {
                    private.kind = rng.u8(..8);
                }
                let payload = vec![3; rng.choice([0, 1, 1416]).unwrap()];
                network.schedule(arrival, datagram(original.to, psn, private, &payload));
            }
            network.schedule(arrival, original);
        }
        rig.finish();
        assert_eq!(
            rig.simulation.nodes[0].host.memory.contents(&guarded),
            [1; 48]
        );
    });
}
