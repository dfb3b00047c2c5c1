// SPDX-License-Identifier: GPL-2.0

//! A request that fails does so alone, with its own status. Bad input breaks nothing.

use fastrand::Rng;
use simulator::{for_seeds, Conditions, Crc, Datagram, ALL_RIGHTS, MILLISECOND};
use soft_srd::{wire::Codec, Counter, Operation, Status, MAX_DEPTH, MAX_SEND};
use soft_transport::{wire::Crc32, Sge};

use simulator::cluster::{address, Cluster, Post};

const LEN: usize = 10_000;

/// Two nodes, and a write from node 1 to node 0.
fn pair(rng: &mut Rng) -> (Cluster, Post) {
    let mut cluster = Cluster::new(rng, 2, Conditions::CLEAN, |config| config.rnr_retry = 2);
    let local = cluster.rings(1).memory.register(vec![1; LEN], ALL_RIGHTS);
    let remote = cluster.rings(0).memory.register(vec![0; LEN], ALL_RIGHTS);
    (cluster, Post::new(Operation::Write, 0, local, remote))
}

fn outcome(cluster: &mut Cluster, post: Post) -> Status {
    cluster.rings(1).post(post);
    cluster.settle();
    assert_eq!(cluster.rings(1).completions.len(), 1);
    cluster.rings(1).completions.remove(0).status
}

#[test]
fn each_mistake_has_its_status_and_places_nothing() {
    let (mut cluster, write) = pair(&mut Rng::with_seed(0));
    let sized = |len| Sge { len, ..write.local };
    let beyond = Sge {
        addr: write.remote.addr + 1,
        ..write.remote
    };
    for (post, status) in [
        (Post { to: 100, ..write }, Status::BadHandle),
        (Post { to: 9, ..write }, Status::Unreachable),
        (Post { qpn: 9, ..write }, Status::RemoteQp),
        (Post { qkey: 9, ..write }, Status::RemoteQp),
        (
            Post {
                local: Sge {
                    key: 9,
                    ..write.local
                },
                ..write
            },
            Status::BadLocalKey,
        ),
        (
            Post {
                local: sized(9),
                ..write
            },
            Status::BadLength,
        ),
        (
            Post {
                remote: beyond,
                ..write
            },
            Status::RemoteAccess,
        ),
        (
            Post::new(Operation::Read, 0, write.local, beyond),
            Status::RemoteAccess,
        ),
        (
            Post {
                operation: Operation::Read,
                ..write
            }
            .with(1),
            Status::BadOperation,
        ),
        (Post::send(0, sized(MAX_SEND + 1)), Status::BadLength),
        (Post::send(0, sized(MAX_SEND)), Status::NotReady),
    ] {
        assert_eq!(outcome(&mut cluster, post), status);
    }
    assert_eq!(cluster.rings(0).counter(Counter::NoReceive), 3);

    cluster.rings(0).post_receive(
        7,
        Sge {
            len: 4999,
            ..write.remote
        },
    );
    assert_eq!(
        outcome(&mut cluster, Post::send(0, sized(5000))),
        Status::RemoteLength
    );
    assert_eq!(
        cluster.rings(0).completions.remove(0).status,
        Status::BadLength
    );

    for (ours, theirs) in [(true, false), (false, true)] {
        cluster.nodes[1].requester.config.unsolicited = ours;
        cluster.nodes[0].responder.config.unsolicited = theirs;
        assert_eq!(outcome(&mut cluster, write.with(1)), Status::Mismatch);
    }
    cluster.rings(0).knows_nobody = true;
    assert_eq!(outcome(&mut cluster, write), Status::UnknownPeer);
    cluster.rings(0).knows_nobody = false;

    assert!(cluster.rings(0).memory.contents(&[write.remote]) == [0; LEN]);
    assert!(cluster.rings(0).completions.is_empty());
    assert_eq!(outcome(&mut cluster, write), Status::Success);
    cluster.network.conditions.loss = 1.0;
    assert_eq!(outcome(&mut cluster, write), Status::Unresponsive);
    cluster.network.conditions.loss = 0.0;
    assert_eq!(outcome(&mut cluster, write), Status::Success);
}

#[test]
fn a_receive_is_taken_back_from_a_sender_that_stops() {
    let (mut cluster, write) = pair(&mut Rng::with_seed(0));
    let send = Post::send(
        0,
        Sge {
            len: 8000,
            ..write.local
        },
    );
    cluster.rings(0).post_receive(7, write.remote);
    cluster.rings(1).post(send);
    cluster.run_for(1);
    cluster.network.receive(MILLISECOND).unwrap();
    cluster.nodes[1].requester.reset();
    cluster.settle();
    assert!(cluster.rings(0).receives.is_empty() && cluster.rings(0).completions.is_empty());
    cluster.now += 1000 * MILLISECOND;
    assert_eq!(outcome(&mut cluster, send), Status::Success);
    assert_eq!(cluster.rings(0).completions[0].id, 7);
}

#[test]
fn flushing_ends_every_request_once_through_a_small_queue() {
    let (mut cluster, write) = pair(&mut Rng::with_seed(0));
    for id in 0..30 {
        cluster.rings(1).post(Post { to: 9, ..write });
        cluster.rings(1).post_receive(30 + id, write.local);
    }
    cluster.run_for(MILLISECOND);
    let (node, mut ids) = (&mut cluster.nodes[1], Vec::new());
    node.rings.capacity = 7;
    for _ in 0..9 {
        node.requester.flush(&mut node.rings);
        node.responder.flush(&mut node.rings);
        let flushed = node
            .rings
            .completions
            .drain(..)
            .filter(|ended| ended.status == Status::Flushed);
        ids.extend(flushed.map(|ended| ended.id));
    }
    ids.sort();
    assert!(ids.into_iter().eq(0..60));
}

#[test]
fn damaged_requests_and_packets_break_nothing() {
    for_seeds(300, |rng| {
        let (mut cluster, write) = pair(rng);
        for id in 0..30 {
            let operation = [Operation::Send, Operation::Read, Operation::Write][rng.usize(..3)];
            let len = rng.u32(..MAX_SEND);
            let post = Post::new(
                operation,
                0,
                Sge { len, ..write.local },
                Sge {
                    len,
                    ..write.remote
                },
            );
            cluster.rings(0).post_receive(id, write.remote);
            cluster.rings(1).post(post);
            cluster.rings(1).requests.back_mut().unwrap()[rng.usize(..64)] ^= 1 << rng.u8(..8);
            cluster.rings(0).receives.back_mut().unwrap()[rng.usize(..16)] ^= 1 << rng.u8(..8);
        }
        for _ in 0..200 {
            cluster.run_for(10_000);
            let Some(Datagram { to, id, mut bytes }) = cluster.network.receive(u64::MAX) else {
                continue;
            };
            let (source, dest) = (address(id.into()), address(to));
            bytes[rng.usize(..52)] ^= [1, 0x80, 0xff][rng.usize(..3)];
            assert_eq!(
                Codec::<Crc>::new(&source, &dest).decode(&bytes),
                Err(Counter::BadCrc)
            );
            bytes.truncate(bytes.len() - 4);
            let crc = !Crc::update(!0, &[&source[..], &dest, &bytes].concat());
            bytes.extend(crc.to_le_bytes());
            cluster
                .network
                .schedule(cluster.now, Datagram { to, id, bytes });
        }
        cluster.settle();
        assert_eq!(cluster.rings(1).completions.len(), 30);
    });
}

#[test]
fn the_state_for_peers_is_bounded_and_reclaimed() {
    let (mut cluster, write) = pair(&mut Rng::with_seed(0));
    let len = 8;
    let write = Post {
        local: Sge { len, ..write.local },
        remote: Sge {
            len,
            ..write.remote
        },
        ..write
    };
    // The requester forgets idle flows to make room.
    for qpn in 2..2 + 2 * MAX_DEPTH {
        assert_eq!(
            outcome(&mut cluster, Post { qpn, ..write }),
            Status::RemoteQp
        );
    }
    // The responder must remember each for a minute. An address with a handle gets half of the table.
    for _ in 0..3 * MAX_DEPTH / 2 {
        cluster.nodes[1].requester.reset();
        // Waiting for each flow's last timer would let the first flows expire.
        cluster.rings(1).post(write);
        cluster.run_for(MILLISECOND);
        let completion = cluster.rings(1).completions.remove(0);
        assert_eq!(completion.status, Status::Success);
    }
    cluster.nodes[1].requester.reset();
    assert_eq!(outcome(&mut cluster, write), Status::Unreachable);
    cluster.now += 60_000 * MILLISECOND;
    assert_eq!(outcome(&mut cluster, write), Status::Success);
}
