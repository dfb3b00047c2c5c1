// SPDX-License-Identifier: GPL-2.0

//! Random RC traffic in both directions, under each kind of trouble.

use fastrand::Rng;
use simulator::*;
use soft_transport::{Counter, Mtu, Psn, Service};

fn random_simulation(rng: &mut Rng, conditions: Conditions) -> Simulation {
    let mut settings = Settings::new(Service::Rc);
    settings.config.mtu = Mtu::from_code(rng.u32(1..=5)).unwrap();
    settings.config.max_rd_atomic = rng.choice([0, 1, 2, 3, 16, 255]).unwrap();
    settings.config.min_rnr_timer = rng.u8(1..14);
    settings.depth = rng.choice([1, 2, 5, 32, 128]).unwrap();
    settings.psn = Psn::new(
        rng.choice([0u32, 1 << 23])
            .unwrap()
            .wrapping_sub(rng.u32(..300)),
    );
    let mut simulation = Simulation::new(rng, 2, &settings, conditions);
    simulation.budget = rng.choice([1, 3, 64, 1000]).unwrap();
    simulation
}

/// Posts in bursts with late receives, and calls `disturb` in between.
fn exercise(conditions: Conditions, disturb: impl Fn(&mut Rng, &mut Simulation)) {
    for_seeds(60, |rng| {
        let mut simulation = random_simulation(rng, conditions);
        let first = 2 * rng.usize(..2);
        let mut workloads =
            [first, first + 1].map(|from| Workload::new(rng, &mut simulation, from));
        for _ in 0..40 {
            let workload = &mut workloads[rng.usize(..2)];
            for _ in 0..rng.u8(..8) {
                workload.post_random(&mut simulation);
            }
            if rng.u8(..4) > 0 {
                workload.post_receives(&mut simulation);
            }
            disturb(rng, &mut simulation);
            for _ in 0..rng.u8(..20) {
                simulation.step();
                workloads
                    .iter_mut()
                    .for_each(|each| each.verify_progress(&simulation));
            }
        }
        workloads
            .iter_mut()
            .for_each(|each| each.post_receives(&mut simulation));
        simulation.finish();
        workloads
            .iter()
            .for_each(|each| each.verify_end(&simulation));
    });
}

fn undisturbed(_: &mut Rng, _: &mut Simulation) {}

fn evict(rng: &mut Rng, simulation: &mut Simulation) {
    for node in &mut simulation.nodes {
        node.host.memory.evict(rng, 0.1);
    }
}

const HOSTILE: Conditions = Conditions {
    loss: 0.03,
    duplication: 0.03,
    reordering: 0.03,
    corruption: 0.02,
    max_hold: 5 * MILLISECOND,
    ..Conditions::CLEAN
};

#[test]
fn clean() {
    exercise(Conditions::CLEAN, undisturbed);
}

#[test]
fn loss() {
    exercise(
        Conditions {
            loss: 0.08,
            ..Conditions::CLEAN
        },
        undisturbed,
    );
}

#[test]
fn duplication() {
    exercise(
        Conditions {
            duplication: 0.2,
            ..Conditions::CLEAN
        },
        undisturbed,
    );
}

#[test]
fn reordering() {
    exercise(
        Conditions {
            reordering: 0.1,
            ..Conditions::CLEAN
        },
        undisturbed,
    );
}

#[test]
fn corruption() {
    exercise(
        Conditions {
            corruption: 0.05,
            ..Conditions::CLEAN
        },
        undisturbed,
    );
}

#[test]
fn long_delay() {
    exercise(
        Conditions {
            delay: 25 * MILLISECOND,
            loss: 0.01,
            ..Conditions::CLEAN
        },
        undisturbed,
    );
}

#[test]
fn small_queue() {
    let bottleneck = Some(Bottleneck {
        megabits_per_second: 1000,
        queue_bytes: 16_000,
    });
    exercise(
        Conditions {
            bottleneck,
            ..Conditions::CLEAN
        },
        undisturbed,
    );
}

#[test]
fn direct() {
    exercise(Conditions::CLEAN, |_, simulation| simulation.direct = true);
}

#[test]
fn page_faults_on_the_wire() {
    exercise(Conditions::CLEAN, evict);
}

#[test]
fn page_faults_on_the_direct_link() {
    exercise(Conditions::CLEAN, |rng, simulation| {
        simulation.direct = true;
        evict(rng, simulation);
    });
}

#[test]
fn everything_at_once_while_switching_links() {
    exercise(HOSTILE, |rng, simulation| {
        simulation.direct = rng.u8(..3) == 0;
        evict(rng, simulation);
    });
}

#[test]
fn a_clean_network_needs_no_resend_and_no_timer() {
    for_seeds(200, |rng| {
        let mut simulation = random_simulation(
            rng,
            Conditions {
                delay: MICROSECOND,
                ..Conditions::CLEAN
            },
        );
        simulation.direct = rng.bool();
        let mut workload = Workload::new(rng, &mut simulation, 0);
        for left in (0..30).rev() {
            workload.signal_all = left == 0;
            workload.post_random(&mut simulation);
            workload.post_receives(&mut simulation);
            simulation.run_for(rng.u64(..3) * MICROSECOND);
        }
        // No timer is as short as this.
        simulation.run_until(|simulation| {
            let deadline = simulation.nodes[0].requester.deadline();
            assert!(deadline.is_none_or(|deadline| deadline > simulation.now() + MILLISECOND));
            simulation.nodes[0].host.outstanding() == 0
        });
        assert!(simulation.now() < 2 * MILLISECOND);
        workload.verify_end(&simulation);
        assert_eq!(simulation.nodes[0].host.counter(Counter::Resent), 0);
        assert_eq!(simulation.nodes[0].host.counter(Counter::Timeout), 0);
    });
}

#[test]
fn a_paused_queue_drains_and_resumes() {
    for_seeds(100, |rng| {
        let mut simulation = random_simulation(
            rng,
            Conditions {
                loss: 0.02,
                ..Conditions::CLEAN
            },
        );
        let mut workload = Workload::new(rng, &mut simulation, 0);
        (0..30).for_each(|_| workload.post_random(&mut simulation));
        workload.post_receives(&mut simulation);
        simulation.run_for(rng.u64(..200 * MICROSECOND));

        simulation.nodes[0].requester.set_paused(true);
        workload.post_random(&mut simulation);
        workload.post_receives(&mut simulation);
        simulation.run_until(|simulation| simulation.nodes[0].requester.is_drained());
        let state = |node: &Node| (node.requester.next_psn(), node.host.outstanding());
        let drained = state(&simulation.nodes[0]);
        simulation.run_for(1000 * MILLISECOND);
        assert_eq!(state(&simulation.nodes[0]), drained);
        assert!(drained.1 > 0);

        simulation.nodes[0].requester.set_paused(false);
        simulation.nodes[0].ring();
        simulation.finish();
        workload.verify_end(&simulation);
    });
}
