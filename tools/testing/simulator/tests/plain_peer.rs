// SPDX-License-Identifier: GPL-2.0

//! The transport against the plain RC peer, as its responder and as its requester.

use fastrand::Rng;
use simulator::*;
use soft_transport::{Counter, Mtu, Nanos, Operation, Psn, Service, Status};

const OURS: usize = 0;
const PLAIN: usize = 1;

const LOSS: Conditions = Conditions {
    loss: 0.08,
    ..Conditions::CLEAN
};

const ALL_IMPAIRMENTS: Conditions = Conditions {
    loss: 0.03,
    duplication: 0.05,
    reordering: 0.05,
    max_hold: 5 * MILLISECOND,
    ..Conditions::CLEAN
};

/// One connection. All depths are `depth`, except the plain peer's `max_dest_rd_atomic`.
fn connect(
    rng: &mut Rng,
    conditions: Conditions,
    mtu: Mtu,
    depth: u8,
    max_dest_rd_atomic: u8,
) -> Simulation {
    let mut settings = Settings::new(Service::Rc);
    (settings.config.mtu, settings.config.max_rd_atomic) = (mtu, depth);
    settings.psn = Psn::new(0u32.wrapping_sub(rng.u32(..300)));
    let options = PlainOptions {
        max_rd_atomic: depth,
        max_dest_rd_atomic,
        retries_on_response_gap: rng.bool(),
        acks_duplicate_psn: rng.bool(),
        naks_after_rnr: rng.bool(),
    };
    let mut simulation = Simulation::new(rng, 1, &settings, conditions);
    simulation.nodes[PLAIN].plain = Some(PlainPeer::new(&settings, options));
    simulation
}

/// Random requests of every kind from each of `senders`, with all data and completions checked.
fn run_mixed_traffic(senders: &[usize], conditions: Conditions) {
    for_seeds(100, |rng| {
        let mtu = Mtu::from_code(rng.u32(1..=5)).unwrap();
        let depth = rng.choice([1, 3, 16]).unwrap();
        let mut simulation = connect(rng, conditions, mtu, depth, depth);
        simulation.budget = rng.choice([3, 64, 1000]).unwrap();
        let new_workload = |sender: &usize| Workload::new(rng, &mut simulation, *sender);
        let mut workloads: Vec<_> = senders.iter().map(new_workload).collect();
        for _ in 0..30 {
            for workload in &mut workloads {
                (0..rng.u8(..8)).for_each(|_| workload.post_random(&mut simulation));
                if rng.u8(..4) > 0 {
                    workload.post_receives(&mut simulation);
                }
            }
            for _ in 0..rng.u8(..40) {
                simulation.step();
                for workload in &mut workloads {
                    workload.verify_progress(&simulation);
                }
            }
        }
        for workload in &mut workloads {
            workload.post_receives(&mut simulation);
        }
        simulation.finish();
        for workload in &workloads {
            workload.verify_end(&simulation);
        }
    });
}

macro_rules! test_each_role {
    ($($name:ident: $conditions:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn our_responder() {
                run_mixed_traffic(&[PLAIN], $conditions);
            }

            #[test]
            fn our_requester() {
                run_mixed_traffic(&[OURS], $conditions);
            }
        }
    )*};
}

test_each_role! {
    loss: LOSS,
    duplication: Conditions { duplication: 0.2, ..Conditions::CLEAN },
    reordering: Conditions { reordering: 0.1, ..Conditions::CLEAN },
    all_impairments: ALL_IMPAIRMENTS,
}

#[test]
fn both_roles_at_once() {
    run_mixed_traffic(&[OURS, PLAIN], ALL_IMPAIRMENTS);
}

/// Runs `round_count` times: an optional WRITE and `read_count` READs of `len` bytes, all at once.
fn run_read_rounds(
    simulation: &mut Simulation,
    sender: usize,
    with_write: bool,
    (read_count, len): (usize, usize),
    round_count: u8,
) {
    for round in 1..=round_count {
        let source = simulation.nodes[sender ^ 1].buffer(vec![round; len]);
        let node = &mut simulation.nodes[sender];
        if with_write {
            node.post(Operation::Write(source.into(), None), &[]);
        }
        let targets: Vec<_> = (0..read_count).map(|_| node.buffer(vec![0; len])).collect();
        for target in &targets {
            node.post(Operation::Read(source.into()), &[*target]);
        }
        simulation.finish();
        let host = &mut simulation.nodes[sender].host;
        for completion in host.sent.drain(..) {
            assert_eq!(completion.status, Status::Success);
        }
        let is_correct = host.memory.contents(&targets) == vec![round; read_count * len];
        assert!(is_correct, "a READ of round {round} has wrong data");
    }
}

#[test]
fn the_ack_for_a_duplicate_write_completes_no_read() {
    for_seeds(20, |rng| {
        let mut simulation = connect(rng, LOSS, Mtu::at_most(1024), 16, 16);
        run_read_rounds(&mut simulation, PLAIN, true, (1, 64), 250);
    });
}

#[test]
fn no_old_ack_interrupts_a_read_response() {
    for_seeds(10, |rng| {
        // The ACK timeout passes before any response arrives, so every request has a duplicate.
        let delay = 50 * MILLISECOND;
        let mut simulation = connect(
            rng,
            Conditions { delay, ..LOSS },
            Mtu::at_most(1024),
            16,
            16,
        );
        run_read_rounds(&mut simulation, PLAIN, true, (1, 16 << 10), 50);
        assert_eq!(
            simulation.nodes[PLAIN].host.counter(Counter::StaleResponse),
            0
        );
    });
}

#[test]
fn a_requester_may_round_its_depth_up() {
    for_seeds(20, |rng| {
        let mut simulation = connect(rng, LOSS, Mtu::at_most(1024), 3, 3);
        run_read_rounds(&mut simulation, PLAIN, false, (4, 64), 50);
    });
}

#[test]
fn reads_need_no_more_depth_than_the_application_uses() {
    for_seeds(20, |rng| {
        let loss = 0.01;
        let read_count = rng.choice([1, 2, 4]).unwrap();
        let conditions = Conditions { loss, ..LOSS };
        let mut simulation = connect(rng, conditions, Mtu::at_most(1024), 16, read_count);
        let reads = (read_count.into(), 256 << 10);
        run_read_rounds(&mut simulation, OURS, false, reads, 5);
    });
}

#[test]
fn a_probe_does_not_restart_a_read_beyond_a_lost_response() {
    for_seeds(20, |rng| {
        let mut simulation = connect(rng, Conditions::CLEAN, Mtu::at_most(1024), 16, 16);
        for _ in 0..50 {
            // After 100 ms without a loss, a timeout leads to probes.
            simulation.run_for(200 * MILLISECOND);
            simulation.network.conditions.loss = 0.2;
            run_read_rounds(&mut simulation, OURS, false, (2, 3000), 1);
        }
    });
}

#[test]
fn a_requester_beyond_our_depth_is_only_delayed() {
    for_seeds(4, |rng| {
        let mut simulation = connect(rng, Conditions::CLEAN, Mtu::at_most(1024), 16, 16);
        let Ok(mut ack_queue) = soft_transport::AnswerQueue::new(1);
        simulation.nodes[OURS]
            .responder
            .resize_answers(&mut ack_queue);
        simulation.budget = 3;
        run_read_rounds(&mut simulation, PLAIN, false, (4, 16 << 10), 2);
    });
}

/// Starts a READ of `len` bytes by a plain peer that reacts to a gap at once, as adapters do.
fn start_long_read(conditions: Conditions, len: usize) -> Simulation {
    let settings = Settings::new(Service::Rc);
    let options = PlainOptions {
        max_rd_atomic: 16,
        max_dest_rd_atomic: 16,
        retries_on_response_gap: true,
        acks_duplicate_psn: false,
        naks_after_rnr: false,
    };
    let mut simulation = Simulation::new(&mut Rng::with_seed(0), 1, &settings, conditions);
    // 8 Gbit/s.
    simulation.budget = 1;
    let source = simulation.nodes[OURS].buffer(vec![1; len]);
    let node = &mut simulation.nodes[PLAIN];
    node.plain = Some(PlainPeer::new(&settings, options));
    let target = node.buffer(vec![0; len]);
    node.post(Operation::Read(source.into()), &[target]);
    simulation
}

#[test]
fn cnps_slow_read_responses_down_and_the_rate_recovers() {
    let mut simulation = start_long_read(Conditions::CLEAN, 64 << 20);
    let count_packets = |simulation: &mut Simulation, duration: Nanos| {
        let before = simulation.nodes[PLAIN]
            .host
            .counter(Counter::ReceivedPackets);
        simulation.run_for(duration);
        simulation.nodes[PLAIN]
            .host
            .counter(Counter::ReceivedPackets)
            - before
    };
    let unpaced_count = count_packets(&mut simulation, 5 * MILLISECOND);
    for _ in 0..400 {
        let node = &mut simulation.nodes[PLAIN];
        node.plain.as_mut().unwrap().queue_cnp();
        node.ring();
        simulation.run_for(50 * MICROSECOND);
    }
    let paced_count = count_packets(&mut simulation, 5 * MILLISECOND);
    let counts = format!("unpaced_count={unpaced_count}, paced_count={paced_count}");
    assert!((1..unpaced_count / 50).contains(&paced_count), "{counts}");
    // At the reduced rate, the rest would take more than 10 s.
    assert!(simulation.finish() < 1000 * MILLISECOND);
}

#[test]
fn read_responses_adapt_to_a_remote_bottleneck() {
    const LEN: usize = 32 << 20;
    let bottleneck = Bottleneck {
        megabits_per_second: 200,
        queue_bytes: 256_000,
    };
    let conditions = Conditions {
        bottleneck: Some(bottleneck),
        ..Conditions::CLEAN
    };
    let mut simulation = start_long_read(conditions, LEN);
    let (duration, line_time) = (simulation.finish(), bottleneck.duration(LEN as u64));
    assert!(
        duration < 2 * line_time,
        "duration={duration}, line_time={line_time}"
    );
}
