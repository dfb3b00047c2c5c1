// SPDX-License-Identifier: GPL-2.0

//! Mixed TID and ordinary requests must do what the sequential model does.

use std::cell::Cell;

use fastrand::Rng;
use simulator::*;
use soft_transport::{Counter, Mtu, Psn};

use crate::tid::{Event, MAX_FLOWS};
use crate::{
    model::Model,
    rig::{settings, Rig},
};

fn random_conditions(rng: &mut Rng) -> Conditions {
    let mut chance = || rng.choice([0.0, 0.01, 0.05]).unwrap();
    Conditions {
        loss: chance(),
        duplication: chance(),
        reordering: chance(),
        corruption: chance(),
        max_hold: rng.choice([100 * MICROSECOND, 5 * MILLISECOND]).unwrap(),
        delay: rng
            .choice([MICROSECOND, 20 * MICROSECOND, 3 * MILLISECOND])
            .unwrap(),
        bottleneck: None,
    }
}

fn exercise(rng: &mut Rng, pairs: usize, flows: usize, extended: fn(usize) -> bool) -> Rig {
    let mut settings = settings();
    settings.config.mtu = Mtu::from_code(rng.u32(1..=3)).unwrap();
    settings.config.private_mtu = rng.choice([128, 136, 1416, 8920]).unwrap();
    settings.config.max_rd_atomic = rng.choice([1, 2, 16]).unwrap();
    settings.depth = rng.choice([1, 5, 128, 128]).unwrap();
    settings.psn = Psn::new(0u32.wrapping_sub(rng.u32(..400)));
    let mut rig = Rig::new(rng, pairs, &settings, flows, extended);
    let negotiated = extended(1) && rng.u8(..4) > 0;
    if negotiated {
        rig.warm_up();
    }
    rig.simulation.network.conditions = random_conditions(rng);
    rig.simulation.budget = rng.choice([1, 3, 64, 1000]).unwrap();
    let evicts = rng.u8(..4) == 0;

    let nodes = &mut rig.simulation.nodes;
    let models = (0..2 * pairs).map(|from| Model::new(rng, nodes, from, negotiated));
    let mut models: Vec<_> = models.collect();
    let mut rounds = 12 * pairs;
    while rounds > 0 || rig.is_busy() {
        if rounds > 0 {
            rounds -= 1;
            let from = rng.usize(..2 * pairs);
            for _ in 0..rng.u8(..14) {
                models[from].post_random(rng, &mut rig.simulation.nodes);
            }
            if evicts {
                rig.simulation.nodes[from].host.memory.evict(rng, 0.1);
            }
        }
        for _ in 0..rng.u8(..40) {
            assert!(rig.step() || !rig.is_busy(), "stall");
            for model in &mut models {
                model.verify_progress(&rig.simulation.nodes);
            }
        }
    }
    rig.finish();
    for model in &mut models {
        model.verify_end(&rig.simulation.nodes);
    }
    rig
}

/// Runs the seeds, among which each of `events` must occur.
fn cover(seeds: u64, events: &[Event], run: impl Fn(&mut Rng) -> Rig) {
    let totals = vec![Cell::new(0); events.len()];
    for_seeds(seeds, |rng| {
        let rig = run(rng);
        for (total, event) in totals.iter().zip(events) {
            total.set(total.get() + rig.count(0, *event));
        }
    });
    assert!(totals.iter().all(|total| total.get() > 0), "{totals:?}");
}

#[test]
fn mixed_requests() {
    let events = [
        Event::SentWrite,
        Event::SentRead,
        Event::Resend,
        Event::Resync,
    ];
    cover(2000, &events, |rng| exercise(rng, 1, MAX_FLOWS, |_| true));
}

#[test]
fn mixed_requests_short_of_flows() {
    cover(1000, &[Event::FlowWait], |rng| {
        exercise(rng, 3, 1, |_| true)
    });
}

#[test]
fn a_plain_peer_sees_only_rc() {
    for_seeds(100, |rng| {
        let rig = exercise(rng, 1, MAX_FLOWS, |node| node == 0);
        for event in [Event::Negotiated, Event::SentWrite, Event::ReceivedRead] {
            assert_eq!(rig.count(0, event), 0);
        }
        if rig.simulation.network.conditions.corruption == 0.0 {
            assert_eq!(rig.simulation.nodes[1].host.counter(Counter::Malformed), 0);
        }
    });
}
