// SPDX-License-Identifier: GPL-2.0

//! Limits, failures and rates, one situation at a time.

use fastrand::Rng;
use simulator::*;
use soft_transport::{
    Config, Failure, KeyChange, Memory, Operation, Sge, Status,
    Status::{Flushed, LocalProtection, RemoteAccess, RemoteInvalid, RetryExceeded, Success},
};

use crate::rig::{settings, Rig};
use crate::tid::{Event, EXTRA_RD_ATOMIC, MAX_FLOWS};

const LONG: usize = 1 << 20;

type Verb = fn(Sge) -> Operation;
const WRITE: Verb = |range| Operation::Write(range.into(), None);
const READ: Verb = |range| Operation::Read(range.into());

/// Posts from node `from`, whose buffer holds ones where the peer's holds twos.
fn post(rig: &mut Rig, from: usize, verb: Verb, len: usize) -> [Sge; 2] {
    let nodes = &mut rig.simulation.nodes;
    let (local, remote) = (
        nodes[from].buffer(vec![1; len]),
        nodes[from ^ 1].buffer(vec![2; len]),
    );
    nodes[from].post(verb(remote), &[local]);
    [local, remote]
}

fn contents(rig: &Rig, node: usize, range: Sge) -> Vec<u8> {
    rig.simulation.nodes[node].host.memory.contents(&[range])
}

fn revoke(rig: &Rig, node: usize, range: Sge) {
    let memory = &rig.simulation.nodes[node].host.memory;
    memory
        .change_key(&KeyChange::Invalidate(range.key))
        .unwrap();
}

fn statuses(rig: &mut Rig) -> Vec<Status> {
    rig.finish();
    rig.simulation.nodes[0]
        .host
        .sent
        .iter()
        .map(|it| it.status)
        .collect()
}

fn run_until(rig: &mut Rig, done: impl Fn(&Rig) -> bool) {
    while !done(rig) {
        assert!(rig.step(), "stall");
    }
}

#[test]
fn hidden_entries_are_apart_from_the_applications() {
    for (reads, writes) in [(16, 9), (0, 20)] {
        let mut rig = Rig::pair();
        (0..reads).for_each(|_| _ = post(&mut rig, 0, READ, 100));
        (0..writes).for_each(|_| _ = post(&mut rig, 0, WRITE, 5000));
        rig.step();
        rig.simulation.network.conditions.loss = 1.0;
        rig.simulation.run_for(10 * MILLISECOND);
        assert_eq!(rig.count(0, Event::SentWrite), EXTRA_RD_ATOMIC.into());
        assert_eq!(rig.count(1, Event::ReceivedWrite), EXTRA_RD_ATOMIC.into());
        rig.simulation.network.conditions.loss = 0.0;
        assert_eq!(statuses(&mut rig), vec![Success; reads + writes]);
    }
}

#[test]
fn a_peer_that_overruns_the_hidden_entries_is_refused() {
    let mut rig = Rig::pair();
    let config = Config {
        extra_rd_atomic: 9,
        ..settings().config
    };
    rig.simulation.nodes[0].requester.configure(config);
    (0..9).for_each(|_| _ = post(&mut rig, 0, WRITE, 5000));
    assert!(!statuses(&mut rig).contains(&Success));
    assert_eq!(
        rig.simulation.nodes[1].responder.failure(),
        Some(Failure::InvalidRequest)
    );
}

#[test]
fn a_bad_request_fails_in_its_turn() {
    for verb in [WRITE, READ] {
        for (node, status) in [(0, LocalProtection), (1, RemoteAccess)] {
            let mut rig = Rig::pair();
            let buffers = [(); 3].map(|()| post(&mut rig, 0, verb, 100_000));
            revoke(&rig, node, buffers[1][node]);
            assert_eq!(statuses(&mut rig), [Success, status, Flushed]);
            assert_eq!(
                contents(&rig, 0, buffers[0][0]),
                contents(&rig, 1, buffers[0][1])
            );
            for [local, remote] in &buffers[1..] {
                assert_eq!(contents(&rig, 0, *local), [1; 100_000]);
                assert_eq!(contents(&rig, 1, *remote), [2; 100_000]);
            }
        }
    }
}

#[test]
fn the_queue_pairs_rights_apply() {
    for verb in [WRITE, READ] {
        let mut rig = Rig::pair();
        let config = Config {
            access: Default::default(),
            ..settings().config
        };
        rig.simulation.nodes[1].responder.configure(config);
        post(&mut rig, 0, verb, 5000);
        assert_eq!(statuses(&mut rig), [RemoteInvalid]);
    }
}

#[test]
fn revoking_a_key_revokes_its_grants() {
    for (verb, receiver) in [(WRITE, 1), (READ, 0)] {
        let mut rig = Rig::pair();
        let [_, remote] = post(&mut rig, 0, verb, LONG);
        run_until(&mut rig, |rig| rig.count(receiver, Event::Granted) >= 3);
        revoke(&rig, 1, remote);
        let before = contents(&rig, 1, remote);
        assert_eq!(statuses(&mut rig), [RemoteAccess]);
        assert!(contents(&rig, 1, remote) == before);
    }
}

#[test]
fn a_silent_peer_exhausts_the_retries() {
    for (verb, receiver) in [(WRITE, 1), (READ, 0)] {
        let mut rig = Rig::pair();
        post(&mut rig, 0, verb, LONG);
        run_until(&mut rig, |rig| rig.count(receiver, Event::Granted) >= 3);
        rig.simulation.network.conditions.loss = 1.0;
        assert_eq!(statuses(&mut rig), [RetryExceeded]);
    }
}

#[test]
fn waiting_for_a_flow_uses_up_no_retry() {
    for (verb, receiver) in [(WRITE, 1), (READ, 0)] {
        let mut settings = settings();
        (settings.config.retry_count, settings.config.rnr_retry) = (0, 0);
        let mut rig = Rig::new(&mut Rng::with_seed(0), 1, &settings, 0, |_| true);
        rig.warm_up();
        post(&mut rig, 0, verb, 5000);
        rig.simulation.run_for(2000 * MILLISECOND);
        assert_eq!(rig.simulation.nodes[0].host.outstanding(), 1);
        assert_eq!(rig.count(receiver, Event::FlowWait), 1);
    }
}

#[test]
fn a_dead_connection_gives_up_its_flow() {
    let mut rig = Rig::new(&mut Rng::with_seed(0), 2, &settings(), 1, |_| true);
    rig.warm_up();
    post(&mut rig, 2, WRITE, LONG);
    run_until(&mut rig, |rig| rig.count(1, Event::Granted) > 0);
    let dead = &mut rig.simulation.nodes[2];
    dead.requester.flush(&mut dead.host);
    post(&mut rig, 0, WRITE, LONG);
    assert_eq!(statuses(&mut rig), [Success]);
    assert!(rig.count(1, Event::FlowWait) > 0);
}

#[test]
fn the_last_byte_arrives_last() {
    for_seeds(50, |rng| {
        let mut rig = Rig::new(rng, 1, &settings(), MAX_FLOWS, |_| true);
        rig.warm_up();
        let conditions = &mut rig.simulation.network.conditions;
        (conditions.loss, conditions.reordering) = (0.05, 0.1);
        let [_, remote] = post(&mut rig, 0, WRITE, 200_000);
        run_until(&mut rig, |rig| {
            contents(rig, 1, remote.skip(remote.len - 1)) == [1]
        });
        assert!(!contents(&rig, 1, remote).contains(&2));
    });
}

/// The share of a link of 1 Gb/s that long transfers use, and the rig afterwards.
fn efficiency(verb: Verb, loss: f64, queue_bytes: u64) -> (f64, Rig) {
    let bottleneck = Bottleneck {
        megabits_per_second: 1000,
        queue_bytes,
    };
    let mut rig = Rig::pair();
    let conditions = &mut rig.simulation.network.conditions;
    (conditions.loss, conditions.bottleneck) = (loss, Some(bottleneck));
    (0..16).for_each(|_| _ = post(&mut rig, 0, verb, LONG));
    let share = bottleneck.duration(16 * LONG as u64) as f64 / rig.finish() as f64;
    assert_eq!(statuses(&mut rig), [Success; 16]);
    (share, rig)
}

#[test]
fn long_transfers_fill_the_link() {
    for verb in [WRITE, READ] {
        for (loss, queue_bytes, least) in [
            (0.0, 1 << 20, 0.9),
            (0.01, 1 << 20, 0.8),
            (0.0, 30_000, 0.7),
        ] {
            let (share, rig) = efficiency(verb, loss, queue_bytes);
            assert!(
                share > least,
                "{share} with loss {loss} and a queue of {queue_bytes}"
            );
            if least == 0.9 {
                assert_eq!(rig.count(0, Event::Resend) + rig.count(1, Event::Resend), 0);
                assert_eq!(rig.count(0, Event::Resync), 0);
            }
        }
    }
}

#[test]
fn a_round_trip_that_suits_rc_suits_tid() {
    for_seeds(10, |rng| {
        for (verb, loss) in [(WRITE, 0.0), (READ, 0.0), (WRITE, 0.03), (READ, 0.03)] {
            let mut rig = Rig::new(rng, 1, &settings(), MAX_FLOWS, |_| true);
            rig.warm_up();
            let conditions = &mut rig.simulation.network.conditions;
            (conditions.delay, conditions.loss) = (150 * MILLISECOND, loss);
            for _ in 0..3 {
                post(&mut rig, 0, verb, 64 << 10);
                rig.finish();
            }
            assert_eq!(statuses(&mut rig), [Success; 3], "loss={loss}");
        }
    });
}

#[test]
fn a_path_that_loses_only_data_exceeds_the_retries() {
    for verb in [WRITE, READ] {
        let mut rig = Rig::pair();
        rig.simulation.network.conditions.bottleneck = Some(Bottleneck {
            megabits_per_second: 1000,
            queue_bytes: 1000,
        });
        post(&mut rig, 0, verb, LONG);
        assert_eq!(statuses(&mut rig), [RetryExceeded]);
    }
}

#[test]
fn a_slow_page_fault_spends_no_retries_of_either_kind() {
    for (verb, faulting_index) in [(WRITE, 0), (WRITE, 1), (READ, 0), (READ, 1)] {
        let mut rig = Rig::pair();
        let requester = &mut rig.simulation.nodes[0].requester;
        let config = *requester.config();
        requester.configure(Config {
            rnr_retry: 0,
            ..config
        });
        post(&mut rig, 0, verb, 4000);
        let node = &mut rig.simulation.nodes[faulting_index];
        node.fault_delay = 3000 * MILLISECOND;
        node.host.memory.evict(&mut Rng::with_seed(0), 1.0);
        rig.simulation.run_for(MILLISECOND);
        while rig.simulation.nodes[1].host.memory.has_faults() {
            rig.simulation.nodes[1].responder.queue_rnr_nak(0);
            rig.simulation.nodes[1].wake();
            rig.simulation.run_for(200 * MILLISECOND);
        }
        assert_eq!(statuses(&mut rig), [Success]);
    }
}
