// SPDX-License-Identifier: GPL-2.0

//! UC and UD.

mod common;

use common::*;
use simulator::*;
use soft_transport::{
    wire::GRH_SIZE, Completed, Counter, Destination, Operation, Service, Sge, Status, Suffix,
};

const MAX_LEN: usize = 5000;

/// Sends or writes numbered messages, and checks each that arrives. Returns their numbers.
fn uc_arrivals(rng: &mut fastrand::Rng, simulation: &mut Simulation, count: u32) -> Vec<u32> {
    let mut messages = Vec::new();
    let mut receives = Vec::new();
    for number in 0..count {
        let len = rng.usize(..MAX_LEN);
        let bytes = random_bytes(rng, len);
        let local = simulation.nodes[0].buffer(bytes.clone());
        let remote = simulation.nodes[1].buffer(vec![0; len]);
        // A duplicated message may arrive twice.
        for _ in 0..2 {
            let receive = simulation.nodes[1].buffer(vec![0; MAX_LEN]);
            simulation.nodes[1].host.post_receive(&[receive]);
            receives.push(receive);
        }
        let operation = match rng.bool() {
            true => Operation::Write(remote.into(), Some(number)),
            false => Operation::Send(Suffix::Immediate(number), Destination::default()),
        };
        simulation.nodes[0].post(operation, &[local]);
        messages.push((bytes, remote));
    }
    simulation.finish();
    assert_eq!(
        statuses(&simulation.nodes[0].host.sent),
        vec![Status::Success; count as usize]
    );

    let host = &simulation.nodes[1].host;
    for (bytes, remote) in &messages {
        let found = host.memory.contents(&[*remote]);
        assert!(found
            .iter()
            .zip(bytes)
            .all(|(found, sent)| found == sent || *found == 0));
    }
    let arrivals = host
        .received
        .iter()
        .zip(receives)
        .map(|(completion, receive)| {
            let Suffix::Immediate(number) = completion.suffix else {
                panic!("{completion:?}");
            };
            let (bytes, remote) = &messages[number as usize];
            let place = if completion.kind == Completed::Receive {
                receive
            } else {
                *remote
            };
            assert!(
                host.memory.contents(&[Sge {
                    len: completion.len,
                    ..place
                }]) == *bytes
            );
            number
        });
    arrivals.collect()
}

#[test]
fn uc_delivers_everything_over_a_clean_link() {
    for_seeds(10, |rng| {
        let mut simulation = pair(Service::Uc, |_| {});
        simulation.direct = rng.bool();
        assert_eq!(
            uc_arrivals(rng, &mut simulation, 100),
            Vec::from_iter(0..100)
        );
    });
}

#[test]
fn uc_never_misplaces() {
    for_seeds(50, |rng| {
        let mut simulation = pair(Service::Uc, |_| {});
        let conditions = Conditions {
            loss: 0.05,
            duplication: 0.05,
            reordering: 0.05,
            max_hold: 2 * MICROSECOND,
            ..Conditions::CLEAN
        };
        simulation.network = Network::new(conditions, rng.fork());
        simulation.budget = 2;
        assert!(uc_arrivals(rng, &mut simulation, 100).len() > 30);
    });
}

#[test]
fn uc_drops_only_the_damaged_message() {
    for lost in 0..9 {
        let mut simulation = pair(Service::Uc, |_| {});
        simulation.budget = 1;
        for number in 0..3 {
            let [local, remote] = [0, 1].map(|node| simulation.nodes[node].buffer(vec![0; 3000]));
            simulation.nodes[1].host.post_receive(&[remote]);
            let send = Operation::Send(Suffix::Immediate(number), Destination::default());
            simulation.nodes[0].post(send, &[local]);
        }
        for packet in 0..9 {
            simulation.network.conditions.loss = f64::from(packet == lost);
            simulation.step();
        }
        simulation.finish();
        let arrived = simulation.nodes[1]
            .host
            .received
            .iter()
            .map(|each| each.suffix);
        let intact = (0..3).filter(|number| *number != lost / 3);
        assert!(arrived.eq(intact.map(Suffix::Immediate)));
    }
}

#[test]
fn a_peer_cannot_break_a_uc_connection() {
    let mut simulation = pair(Service::Uc, |_| {});
    let local = simulation.nodes[0].buffer(vec![1; 3000]);
    simulation.nodes[0].post(Operation::Write(Sge::default().into(), None), &[local]);
    simulation.nodes[0].post(SEND, &[local]);
    simulation.finish();
    assert_eq!(
        simulation.nodes[1].host.counter(Counter::AccessViolation),
        1
    );
    assert_eq!(simulation.nodes[1].host.counter(Counter::NoReceive), 1);

    simulation.nodes[1].host.post_receive(&[]);
    simulation.nodes[0].post(SEND, &[]);
    simulation.finish();
    assert_eq!(
        statuses(&simulation.nodes[1].host.received),
        [Status::Success]
    );
}

/// Sends `len` bytes to a receive with `room` after its GRH area.
fn datagram(qpn: u32, to: Destination, len: usize, room: usize) -> (Simulation, Sge) {
    let mut simulation = pair(Service::Ud, |config| config.qpn = qpn);
    let local = simulation.nodes[0].buffer(vec![7; len]);
    let receive = simulation.nodes[1].buffer(vec![0; GRH_SIZE + room]);
    simulation.nodes[1].host.post_receive(&[receive]);
    simulation.nodes[0].post(Operation::Send(Suffix::Immediate(9), to), &[local]);
    simulation.finish();
    (simulation, receive)
}

const PEER: Destination = Destination {
    address_handle: 0,
    qpn: 0x11,
    qkey: 0x1111,
};

#[test]
fn a_datagram_arrives_behind_its_grh() {
    for (len, qkey) in [(0, PEER.qkey), (1, 1 << 31), (1024, PEER.qkey)] {
        let (simulation, receive) = datagram(0x22, Destination { qkey, ..PEER }, len, len);
        let host = &simulation.nodes[1].host;
        let completion = host.received[0];
        assert_eq!(
            (completion.status, completion.len),
            (Status::Success, receive.len)
        );
        assert_eq!(
            (completion.source_qpn, completion.suffix),
            (Some(0x22), Suffix::Immediate(9))
        );
        let bytes = host.memory.contents(&[receive]);
        assert_eq!(bytes[32..GRH_SIZE], [192, 0, 2, 1, 192, 0, 2, 2]);
        assert_eq!(bytes[GRH_SIZE..], vec![7; len]);
    }
}

#[test]
fn a_wrong_datagram_fails_at_the_sender_or_is_dropped() {
    for (to, len, status, bad_qkey) in [
        (PEER, 1025, Status::LocalLength, 0),
        (
            Destination {
                address_handle: 1,
                ..PEER
            },
            1,
            Status::LocalOperation,
            0,
        ),
        (Destination { qkey: 5, ..PEER }, 1, Status::Success, 1),
    ] {
        let (simulation, _) = datagram(0x22, to, len, len);
        assert_eq!(statuses(&simulation.nodes[0].host.sent), [status]);
        assert_eq!(simulation.nodes[1].host.received, []);
        assert_eq!(simulation.nodes[1].host.counter(Counter::BadQkey), bad_qkey);
    }
}

#[test]
fn a_long_datagram_fails_its_receive_except_on_the_gsi_queue_pair() {
    for (qpn, expected) in [(0x22, &[Status::LocalLength][..]), (1, &[])] {
        let (simulation, _) = datagram(qpn, PEER, 100, 99);
        assert_eq!(statuses(&simulation.nodes[1].host.received), expected);
        assert!(!simulation.nodes[1].has_failed());
    }
}

#[test]
fn unreliable_services_refuse_reads() {
    for service in [Service::Uc, Service::Ud] {
        let mut simulation = pair(service, |_| {});
        simulation.nodes[0].post(Operation::Read(Sge::default().into()), &[]);
        simulation.finish();
        assert_eq!(
            statuses(&simulation.nodes[0].host.sent),
            [Status::LocalOperation]
        );
    }
}
