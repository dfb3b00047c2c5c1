// SPDX-License-Identifier: GPL-2.0

//! What each side of an RC connection reports when a request is wrong.

mod common;

use common::*;
use simulator::*;
use soft_transport::{
    Access, Atomic, Body, Data, Destination, Failure, Header, KeyChange, Mtu, Operation, Packet,
    Payload, Remote, SendRequest, Service, Sge, Status, Suffix,
};

const LEN: usize = 3000;
const ADD: Atomic = Atomic::FetchAdd(1);

/// Posts a faulty request between two good ones, over each link. `post` gets both nodes with a
/// buffer in each, and the remote one must stay as it is.
fn check(status: Status, failure: Option<Failure>, post: impl Fn(&mut [Node], Sge, Sge)) {
    for direct in [false, true] {
        let mut simulation = pair(Service::Rc, |_| {});
        simulation.direct = direct;
        let nodes = &mut simulation.nodes;
        let (local, remote) = (nodes[0].buffer(vec![1; LEN]), nodes[1].buffer(vec![0; LEN]));
        let good = Operation::Write(remote.into(), None);
        nodes[0].post_request(
            SendRequest {
                signalled: false,
                ..request(good, 0)
            },
            Vec::new(),
        );
        post(nodes, local, remote);
        nodes[0].post(good, &[]);
        assert!(simulation.finish() < MILLISECOND);

        let nodes = &simulation.nodes;
        assert_eq!(statuses(&nodes[0].host.sent), [status, Status::Flushed]);
        assert_eq!(nodes[0].requester.failure(), Some(status));
        assert_eq!(nodes[1].responder.failure(), failure);
        if let Some(Failure::Receive(status)) = failure {
            assert_eq!(statuses(&nodes[1].host.received), [status]);
        }
        assert_eq!(nodes[1].host.memory.contents(&[remote]), [0; LEN]);
    }
}

const REMOTE_OPERATIONS: [fn(Remote) -> Operation; 5] = [
    |at| Operation::Write(at, None),
    Operation::Read,
    |at| Operation::Atomic(at, ADD),
    |at| Operation::Atomic(at, Atomic::Write(1)),
    |Remote { addr, key }| Operation::Flush {
        range: Sge { addr, len: 8, key },
        placement: 1,
        level: 0,
    },
];

#[test]
fn a_wrong_remote_key_range_or_right() {
    let faults: [fn(&mut Node, Sge) -> Sge; 4] = [
        |_, good| Sge {
            key: good.key + 1,
            ..good
        },
        |_, good| good.skip(LEN as u32),
        |_, good| Sge {
            addr: u64::MAX - 7,
            ..good
        },
        |node, _| node.host.memory.register(vec![0; LEN], Access::LOCAL_WRITE),
    ];
    for operation in REMOTE_OPERATIONS {
        for fault in faults {
            check(
                Status::RemoteAccess,
                Some(Failure::AccessViolation),
                |nodes, local, remote| {
                    let target = fault(&mut nodes[1], remote);
                    nodes[0].post(operation(target.into()), &[local]);
                },
            );
        }
    }
}

#[test]
fn a_write_that_overruns_places_nothing() {
    check(
        Status::RemoteAccess,
        Some(Failure::AccessViolation),
        |nodes, local, remote| {
            nodes[0].post(Operation::Write(remote.skip(1).into(), None), &[local]);
        },
    );
}

#[test]
fn an_operation_that_the_queue_pair_does_not_allow() {
    for operation in REMOTE_OPERATIONS {
        let mut simulation = pair(Service::Rc, |config| config.access = Access::LOCAL_WRITE);
        let [local, remote] = [0, 1].map(|node| simulation.nodes[node].buffer(vec![0; 8]));
        simulation.nodes[0].post(operation(remote.into()), &[local]);
        simulation.finish();
        assert_eq!(
            statuses(&simulation.nodes[0].host.sent),
            [Status::RemoteInvalid]
        );
        assert_eq!(
            simulation.nodes[1].responder.failure(),
            Some(Failure::InvalidRequest)
        );
    }
}

#[test]
fn a_misaligned_atomic() {
    check(
        Status::RemoteInvalid,
        Some(Failure::InvalidRequest),
        |nodes, local, remote| {
            nodes[0].post(Operation::Atomic(remote.skip(4).into(), ADD), &[local]);
        },
    );
}

#[test]
fn a_receive_that_cannot_take_its_message() {
    let invalidating = Operation::Send(Suffix::Invalidate(!0), Destination::default());
    for (operation, len, access, ours, theirs) in [
        (
            SEND,
            LEN - 1,
            ALL_RIGHTS,
            Status::RemoteInvalid,
            Status::LocalLength,
        ),
        (
            SEND,
            LEN,
            Access::LOCAL_READ,
            Status::RemoteOperation,
            Status::LocalProtection,
        ),
        (
            invalidating,
            LEN,
            ALL_RIGHTS,
            Status::RemoteInvalid,
            Status::RemoteInvalid,
        ),
    ] {
        check(ours, Some(Failure::Receive(theirs)), |nodes, local, _| {
            let buffer = nodes[1].host.memory.register(vec![0; len], access);
            nodes[1].host.post_receive(&[buffer]);
            nodes[0].post(operation, &[local]);
        });
    }
}

#[test]
fn a_wrong_local_key() {
    for operation in &REMOTE_OPERATIONS[..3] {
        check(Status::LocalProtection, None, |nodes, local, _| {
            let remote = nodes[1].buffer(vec![0; LEN]);
            nodes[0].post(operation(remote.into()), &[Sge { key: !0, ..local }]);
        });
    }
}

#[test]
fn a_wrong_length() {
    check(Status::LocalLength, None, |nodes, local, _| {
        nodes[0].post(
            SEND,
            &[
                Sge {
                    len: 1 << 31,
                    ..local
                },
                local,
            ],
        );
    });
    check(Status::LocalLength, None, |nodes, local, remote| {
        nodes[0].post(
            Operation::Atomic(remote.into(), ADD),
            &[Sge { len: 7, ..local }],
        );
    });
}

#[test]
fn a_malformed_request() {
    let too_long = Data::Inline(MAX_INLINE as u16 + 1);
    for (operation, data) in [
        (SEND, too_long),
        (SEND, Data::List(u16::MAX)),
        (Operation::Read(Sge::default().into()), Data::Inline(8)),
        (Operation::Invalid(Status::LocalOperation), Data::List(0)),
    ] {
        check(Status::LocalOperation, None, |nodes, _, _| {
            nodes[0].post_request(
                SendRequest {
                    data,
                    ..request(operation, 0)
                },
                Vec::new(),
            );
        });
    }
}

#[test]
fn invalidating_an_unknown_key() {
    check(Status::Bind, None, |nodes, _, _| {
        nodes[0].post(Operation::Key(KeyChange::Invalidate(!0)), &[]);
    });
}

#[test]
fn an_answer_of_the_wrong_kind() {
    let mut simulation = pair(Service::Rc, |_| {});
    simulation.network.conditions.loss = 1.0;
    simulation.nodes[0].post(SEND, &[]);
    simulation.step();
    let node = &mut simulation.nodes[0];
    let header = Header {
        service: Service::Rc,
        dest_qpn: 0x11,
        psn: node.requester.unacked_psn(),
        solicited: false,
        ack_request: false,
        extended: false,
        body: Body::AtomicResponse(0, 1),
    };
    let packet = Packet {
        header,
        span: 1,
        payload: Payload::EMPTY,
    };
    node.requester.receive(&mut node.host, &packet).unwrap();
    assert_eq!(statuses(&node.host.sent), [Status::BadResponse]);
}

#[test]
fn a_flushed_requester_sends_nothing() {
    let mut simulation = pair(Service::Rc, |_| {});
    let node = &mut simulation.nodes[0];
    node.post(SEND, &[]);
    node.requester.flush(&mut node.host);
    node.post(SEND, &[]);
    simulation.finish();
    assert_eq!(
        statuses(&simulation.nodes[0].host.sent),
        [Status::Flushed; 2]
    );
}

#[test]
fn a_message_in_progress_keeps_its_mtu() {
    let mut simulation = pair(Service::Rc, |_| {});
    simulation.budget = 2;
    let [local, remote] = [0, 1].map(|node| simulation.nodes[node].buffer(vec![node as u8; LEN]));
    simulation.nodes[0].post(Operation::Write(remote.into(), None), &[local]);
    simulation.step();
    let mut config = *simulation.nodes[0].requester.config();
    config.mtu = Mtu::MAX;
    simulation.nodes[0].requester.configure(config);
    simulation.finish();
    assert_eq!(
        simulation.nodes[1].host.memory.contents(&[remote]),
        [0; LEN]
    );
}

#[test]
fn a_duplicate_read_needs_the_right_too() {
    let mut simulation = pair(Service::Rc, |_| {});
    let remote = simulation.nodes[1].buffer(vec![1; 8]);
    let local = simulation.nodes[0].buffer(vec![0; 8]);
    simulation.nodes[0].post(Operation::Read(remote.into()), &[local]);
    simulation.step();
    let request = simulation.network.receive(u64::MAX).unwrap();
    simulation.network.schedule(0, request.clone());
    simulation.finish();

    let responder = &mut simulation.nodes[1];
    assert!(responder.host.memory.take_used(remote));
    let mut config = *responder.responder.config();
    config.access = Access::LOCAL_READ;
    responder.responder.configure(config);
    simulation.network.schedule(0, request);
    simulation.finish();
    assert!(!simulation.nodes[1].host.memory.take_used(remote));
}
