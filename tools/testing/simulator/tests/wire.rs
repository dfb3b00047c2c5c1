// SPDX-License-Identifier: GPL-2.0

//! The wire format. The IPv4 samples are from scapy's RoCE layer, and the IPv6 ICRC is zlib's
//! CRC-32 over the fields that annex A17 lists.

use simulator::*;
use soft_transport::{
    wire::{decode, Envelope, Icrc},
    Body, Counter, Header, Packet, Payload, Position, Psn, Service, Sge, Suffix, Syndrome,
};

const IPV4_NODE: usize = 1;
const IPV6_NODE: usize = 3;

/// One packet, with IPv4 identification 0 and 1.
const WRITES: [&str; 2] = [
    "0a70ffff00000011801234561122334455667788aabbccdd0000000568656c6c6f0000000c8aca47",
    "0a70ffff00000011801234561122334455667788aabbccdd0000000568656c6c6f000000fd8f862e",
];

fn unhex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn header(body: Body) -> Header {
    Header {
        service: Service::Rc,
        dest_qpn: 0x11,
        psn: Psn::new(0x12_3456),
        solicited: false,
        ack_request: !body.is_response(),
        extended: false,
        body,
    }
}

fn encoded(header: Header, payload: &[u8], to: usize, index: u16) -> Vec<u8> {
    let packet = Packet {
        header,
        span: 1,
        payload: Payload::Bytes(payload),
    };
    encode(&packet, to, index).unwrap().bytes
}

fn decoded(bytes: &[u8], icrc: &mut Icrc<Crc>, index: u16) -> Result<(Header, Vec<u8>), Counter> {
    let packet = decode::<ModelMemory, _>(bytes, icrc, index)?;
    let mut payload = vec![0; packet.payload.size() as usize];
    packet.payload.read(&mut payload).unwrap();
    Ok((packet.header, payload))
}

#[test]
fn known_ipv4_packets() {
    let range = Some(Sge {
        addr: 0x1122_3344_5566_7788,
        len: 5,
        key: 0xaabb_ccdd,
    });
    let write = header(Body::Write {
        range,
        last: true,
        immediate: None,
    });
    for (index, sample) in (0..).zip(WRITES) {
        assert_eq!(encoded(write, b"hello", IPV4_NODE, index), unhex(sample));
    }
    let ack = encoded(
        header(Body::Acknowledge(Syndrome::Ack, 7)),
        &[],
        IPV4_NODE,
        0,
    );
    assert_eq!(ack, unhex("1140ffff00000011001234561f00000728838e5b"));
    let ip_header = unhex("45020030000040004011b6b7c0000201c0000202");
    assert_eq!(envelope(IPV4_NODE, 0).grh(ack.len())[20..], ip_header);
}

#[test]
fn known_ipv6_packet() {
    let payload = Vec::from_iter(0..200);
    let send = header(Body::Send(Position::ONLY, Suffix::None));
    let expected = [
        unhex("0440ffff0000001180123456"),
        payload.clone(),
        unhex("9b3a71a2"),
    ];
    assert_eq!(encoded(send, &payload, IPV6_NODE, 5), expected.concat());
}

#[test]
fn a_batch_may_have_rising_or_fixed_ids() {
    let accepted = |ids: [usize; 2]| {
        let mut icrc = Icrc::new(&envelope(IPV4_NODE, 0));
        [0, 1].map(|index| decoded(&unhex(WRITES[ids[index]]), &mut icrc, index as u16).is_ok())
    };
    assert_eq!(accepted([0, 1]), [true, true]);
    assert_eq!(accepted([0, 0]), [true, true]);
    assert_eq!(accepted([1, 1]), [false, true]);
}

#[test]
fn packets_round_trip() {
    for_seeds(5000, |rng| {
        let service = rng
            .choice([Service::Rc, Service::Rc, Service::Uc, Service::Ud])
            .unwrap();
        let (to, index, first_id) = (rng.usize(..4), rng.u16(..), rng.u16(..));
        let regions = &[Sge {
            addr: rng.u64(16..),
            len: 0,
            key: rng.u32(..),
        }];
        let input = random_bytes(rng, 64);
        let choices = &mut Choices(&input);
        let (header, payload) = Arbitrary { choices, regions }.packet(service);
        let bytes = encoded(header, &payload, to, index);
        let mut icrc = Icrc::new(&envelope(to, first_id));
        let found = decoded(&bytes, &mut icrc, index.wrapping_sub(first_id));
        assert_eq!(found, Ok((header, payload)));
    });
}

#[test]
fn the_icrc_covers_all_but_what_routers_change() {
    let send = header(Body::Send(Position::ONLY, Suffix::None));
    for (to, variant) in [
        (IPV4_NODE, &[1, 8, 10, 11, 26, 27, 32][..]),
        (IPV6_NODE, &[0, 1, 2, 3, 7, 46, 47, 52]),
    ] {
        let front = envelope(to, 0);
        let front = front.as_bytes();
        // Each datagram of a batch has its own lengths, so those in the envelope do not count.
        let lengths = if to == IPV4_NODE {
            [2, 3, 24, 25]
        } else {
            [4, 5, 44, 45]
        };
        let good = [front, &encoded(send, &[9; 300], to, 0)].concat();
        for byte in 0..good.len() {
            let mut bad = good.clone();
            bad[byte] ^= 1;
            let (front, packet) = bad.split_at(front.len());
            let accepted = Envelope::parse(front)
                .is_some_and(|front| decoded(packet, &mut Icrc::new(&front), 0).is_ok());
            assert_eq!(
                accepted,
                variant.contains(&byte) || lengths.contains(&byte),
                "byte {byte}"
            );
        }
    }
}
