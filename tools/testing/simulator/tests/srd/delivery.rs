// SPDX-License-Identifier: GPL-2.0

//! Every request is carried out once, whatever the network does.

use std::collections::BTreeSet;

use fastrand::Rng;
use simulator::{for_seeds, random_bytes, Bottleneck, Conditions, ALL_RIGHTS, MILLISECOND};
use soft_srd::{Counter, Operation, Status, MAX_SEND};
use soft_transport::Sge;

use simulator::cluster::{Cluster, Post};

const ROUGH: Conditions = Conditions {
    loss: 0.05,
    duplication: 0.05,
    reordering: 0.1,
    corruption: 0.01,
    ..Conditions::CLEAN
};
const LOSSY: Conditions = Conditions {
    loss: 0.01,
    ..Conditions::CLEAN
};

/// A request from node `from` to node 0, on memory of its own, and the bytes that it moves.
fn prepare(
    cluster: &mut Cluster,
    rng: &mut Rng,
    from: usize,
    operation: Operation,
    len: usize,
) -> (Post, Vec<u8>) {
    let data = random_bytes(rng, len);
    let (local, remote) = match operation {
        Operation::Read => (vec![0; len], data.clone()),
        _ => (data.clone(), vec![0; len]),
    };
    let local = cluster.rings(from).memory.register(local, ALL_RIGHTS);
    let remote = cluster.rings(0).memory.register(remote, ALL_RIGHTS);
    (Post::new(operation, 0, local, remote), data)
}

fn all_succeeded(cluster: &mut Cluster, node: usize, count: usize) -> bool {
    let completions = &cluster.rings(node).completions;
    let good = completions
        .iter()
        .filter(|completion| completion.status == Status::Success);
    completions.len() == count
        && good
            .map(|completion| completion.id)
            .collect::<BTreeSet<_>>()
            .len()
            == count
}

#[test]
fn mixed_requests_of_two_senders_arrive_once_and_after_their_data() {
    const EACH: usize = 60;
    for_seeds(150, |rng| {
        let (unsolicited, reorder) = (rng.bool(), rng.bool());
        let mut cluster = Cluster::new(rng, 3, ROUGH, |config| {
            (config.unsolicited, config.reorder) = (unsolicited, reorder)
        });
        cluster.rings(0).capacity = rng.usize(1..20);
        let (mut posts, mut awaited) = (Vec::new(), BTreeSet::new());
        for number in 0..2 * EACH {
            let operation = [Operation::Send, Operation::Read, Operation::Write][rng.usize(..3)];
            let longest = if operation == Operation::Send {
                MAX_SEND as usize
            } else {
                60_000
            };
            let len = [0, rng.usize(..1500), rng.usize(..=longest)][rng.usize(..3)];
            let (mut post, data) = prepare(&mut cluster, rng, 1 + number % 2, operation, len);
            if operation == Operation::Send || (operation == Operation::Write && rng.bool()) {
                post = post.with(number as u32);
                awaited.insert(number);
            }
            cluster.rings(1 + number % 2).post(post);
            posts.push((post, data));
        }
        let mut buffers: Vec<Sge> = Vec::new();
        let mut taken = BTreeSet::new();
        while !awaited.is_empty() {
            assert!(
                cluster.now < 60_000 * MILLISECOND,
                "{awaited:?} never arrive"
            );
            cluster.run_for(rng.u64(1..MILLISECOND));
            let rings = cluster.rings(0);
            if buffers.len() - taken.len() < 4 {
                buffers.push(
                    rings
                        .memory
                        .register(vec![0; MAX_SEND as usize], ALL_RIGHTS),
                );
                rings.post_receive(buffers.len() as u16 - 1, buffers[buffers.len() - 1]);
            }
            for completion in std::mem::take(&mut rings.completions) {
                let message = completion.received.unwrap();
                let number = message.immediate.unwrap() as usize;
                let (post, data) = &posts[number];
                assert!(awaited.remove(&number), "delivered twice");
                assert_eq!(usize::from(message.from.qpn), 1 + number % 2);
                assert_eq!(
                    message.unsolicited,
                    unsolicited && post.operation == Operation::Write
                );
                assert!(message.unsolicited || taken.insert(completion.id));
                let place = match post.operation {
                    Operation::Send => buffers[usize::from(completion.id)],
                    _ => post.remote,
                };
                assert!(
                    rings.memory.contents(&[Sge {
                        len: message.len,
                        ..place
                    }]) == *data
                );
            }
        }
        cluster.settle();
        assert!(cluster.rings(0).completions.is_empty());
        assert!(all_succeeded(&mut cluster, 1, EACH) && all_succeeded(&mut cluster, 2, EACH));
        let mut written = 0;
        for (number, (post, data)) in posts.iter().enumerate() {
            assert!(cluster.rings(1 + number % 2).memory.contents(&[post.local]) == *data);
            if post.operation == Operation::Write {
                assert!(cluster.rings(0).memory.contents(&[post.remote]) == *data);
                written += data.len() as u64;
            }
        }
        assert_eq!(cluster.rings(0).counter(Counter::WriteRecvBytes), written);
    });
}

#[test]
fn a_send_that_failed_for_want_of_a_receive_is_never_delivered() {
    for_seeds(100, |rng| {
        let late_copies = Conditions {
            duplication: 0.5,
            max_hold: 5 * MILLISECOND,
            ..ROUGH
        };
        let mut cluster = Cluster::new(rng, 2, late_copies, |config| config.rnr_retry = 1);
        for number in 0..100 {
            let len = rng.usize(..4000);
            let (post, _) = prepare(&mut cluster, rng, 1, Operation::Send, len);
            cluster.rings(1).post(post.with(number));
        }
        for id in 0..50 {
            let buffer = cluster.rings(0).memory.register(vec![0; 4000], ALL_RIGHTS);
            cluster.rings(0).post_receive(id, buffer);
            cluster.run_for(MILLISECOND / 5);
        }
        cluster.settle();
        let sent = cluster.nodes[1]
            .rings
            .completions
            .iter()
            .filter(|sent| sent.status != Status::NotReady);
        let mut sent: Vec<_> = sent.map(|sent| u32::from(sent.id)).collect();
        let received = cluster.nodes[0].rings.completions.iter();
        let mut received: Vec<_> = received
            .filter_map(|completion| completion.received?.immediate)
            .collect();
        sent.sort();
        received.sort();
        assert_eq!(sent, received);
        assert!(!sent.is_empty());
    });
}

/// Moves 4 MB, and returns how long that took.
fn bulk(cluster: &mut Cluster, rng: &mut Rng, operation: Operation) -> u64 {
    let (post, _) = prepare(cluster, rng, 1, operation, 100_000);
    (0..40).for_each(|_| cluster.rings(1).post(post));
    while cluster.rings(1).completions.len() < 40 {
        cluster.run_for(MILLISECOND / 10);
    }
    assert!(all_succeeded(cluster, 1, 40));
    cluster.now
}

#[test]
fn only_what_is_lost_is_sent_again() {
    for_seeds(10, |rng| {
        for operation in [Operation::Write, Operation::Read] {
            let mut cluster = Cluster::new(rng, 2, LOSSY, |_| ());
            bulk(&mut cluster, rng, operation);
            let resent = cluster.rings(1).counter(Counter::ResentBytes);
            assert!((1..4_000_000 * 4 / 100).contains(&resent), "{resent}");
        }
    });
}

#[test]
fn a_bottleneck_is_filled_and_not_flooded() {
    for_seeds(3, |rng| {
        for operation in [Operation::Write, Operation::Read] {
            let bottleneck = Bottleneck {
                megabits_per_second: 1000,
                queue_bytes: 50_000,
            };
            let conditions = Conditions {
                bottleneck: Some(bottleneck),
                ..Conditions::CLEAN
            };
            let mut cluster = Cluster::new(rng, 2, conditions, |_| ());
            let time = bulk(&mut cluster, rng, operation);
            assert!(time < bottleneck.duration(4_000_000) * 5 / 4, "{time}");
            assert!(cluster.rings(1).counter(Counter::ResentBytes) < 4_000_000 / 20);
        }
    });
}

#[test]
fn dead_and_slow_peers_hold_up_no_other() {
    for_seeds(3, |rng| {
        let mut cluster = Cluster::new(rng, 3, Conditions::CLEAN, |_| ());
        let (post, _) = prepare(&mut cluster, rng, 1, Operation::Write, 5000);
        // Node 2 has no receives, and those from 3 on do not exist.
        (0..2000).for_each(|number| {
            cluster
                .rings(1)
                .post(Post::send(2 + number % 2 * (number % 90), post.local))
        });
        cluster.rings(1).post(post);
        cluster.run_for(MILLISECOND / 5);
        assert!(all_succeeded(&mut cluster, 1, 1));
        cluster.run_for(12_000 * MILLISECOND);
        let failed = &cluster.rings(1).completions[1..];
        assert!(
            failed.len() == 1000
                && failed
                    .iter()
                    .all(|failed| failed.status == Status::Unreachable)
        );
    });
}

#[test]
fn reordering_is_off_until_it_is_asked_for() {
    for_seeds(5, |rng| {
        for reorder in [false, true] {
            let mut cluster = Cluster::new(rng, 2, Conditions::CLEAN, |config| {
                (config.reorder, config.unsolicited) = (reorder, true)
            });
            let (post, _) = prepare(&mut cluster, rng, 1, Operation::Write, 8);
            (0..50).for_each(|number| cluster.rings(1).post(post.with(number)));
            cluster.settle();
            let arrivals = cluster.rings(0).completions.iter();
            assert_eq!(
                arrivals.is_sorted_by_key(|arrival| arrival.received.unwrap().immediate),
                !reorder
            );
            assert_eq!(
                cluster
                    .rings(1)
                    .completions
                    .is_sorted_by_key(|sent| sent.id),
                !reorder
            );
        }
    });
}

#[test]
fn reordering_places_the_end_of_some_writes_first() {
    let rng = &mut Rng::with_seed(0);
    let mut cluster = Cluster::new(rng, 2, Conditions::CLEAN, |config| config.reorder = true);
    let ends_first = (0..20).filter(|_| {
        let (post, data) = prepare(&mut cluster, rng, 1, Operation::Write, 1_000_000);
        let before = cluster.rings(0).counter(Counter::WriteRecvBytes);
        cluster.rings(1).post(post);
        while cluster.rings(0).counter(Counter::WriteRecvBytes) == before {
            cluster.run_for(MILLISECOND / 100);
        }
        let early = cluster
            .rings(0)
            .memory
            .contents(&[post.remote])
            .ends_with(&data[999_900..]);
        cluster.settle();
        early
    });
    assert!((1..20).contains(&ends_first.count()));
}

#[test]
fn datagrams_arrive_whole_or_not_at_all() {
    for_seeds(20, |rng| {
        let mut cluster = Cluster::new(rng, 2, ROUGH, |config| config.reliable = false);
        let mut sent = Vec::new();
        for number in 0..100 {
            let len = rng.usize(..=MAX_SEND as usize);
            let (post, data) = prepare(&mut cluster, rng, 1, Operation::Send, len);
            let buffer = cluster.rings(0).memory.register(vec![0; 9000], ALL_RIGHTS);
            cluster.rings(0).post_receive(number, buffer);
            cluster.rings(1).post(post.with(number.into()));
            sent.push((Some(data), buffer));
            cluster.settle();
        }
        assert!(all_succeeded(&mut cluster, 1, 100));
        let rings = cluster.rings(0);
        assert!((50..100).contains(&rings.completions.len()));
        for completion in &rings.completions {
            let message = completion.received.unwrap();
            let place = Sge {
                len: message.len,
                ..sent[usize::from(completion.id)].1
            };
            assert!(
                sent[message.immediate.unwrap() as usize].0.take()
                    == Some(rings.memory.contents(&[place.skip(40)]))
            );
        }
    });
}
