// SPDX-License-Identifier: GPL-2.0

//! How much of a bottleneck RC uses. `-- --nocapture` shows the figures.

use fastrand::Rng;
use simulator::*;
use soft_transport::{Mtu, Operation, Remote, Service, Status};

const MESSAGE: usize = 1 << 20;

type Transfer = fn(Remote) -> Operation;

const TRANSFERS: [(&str, Transfer); 2] = [
    ("write", |remote| Operation::Write(remote, None)),
    ("read", Operation::Read),
];

struct Case {
    senders: usize,
    mtu: u32,
    megabits_per_second: u64,
    loss: f64,
}

impl Case {
    /// Each sender's payload as a share of the line rate, at depth 128.
    fn shares(&self, rng: &mut Rng, (name, transfer): (&str, Transfer)) -> Vec<f64> {
        let Self {
            senders,
            mtu,
            megabits_per_second,
            loss,
        } = *self;
        let bottleneck = Bottleneck {
            megabits_per_second,
            queue_bytes: 64_000,
        };
        let conditions = Conditions {
            bottleneck: Some(bottleneck),
            loss,
            ..Conditions::CLEAN
        };
        let mut settings = Settings::new(Service::Rc);
        settings.config.mtu = Mtu::at_most(mtu);
        let mut simulation = Simulation::new(rng, senders, &settings, conditions);
        for pair in simulation.nodes.chunks_mut(2) {
            let (local, remote) = (
                pair[0].buffer(vec![1; MESSAGE]),
                pair[1].buffer(vec![2; MESSAGE]),
            );
            for _ in 0..128 {
                pair[0].post(transfer(remote.into()), &[local]);
            }
        }
        let line_bytes = (32 * senders * MESSAGE) as u64;
        simulation.run_for(bottleneck.duration(line_bytes));
        let share = |node: &Node| {
            assert!(node
                .host
                .sent
                .iter()
                .all(|each| each.status == Status::Success));
            let packets = node.requester.unacked_psn().since(settings.psn);
            f64::from(packets * mtu) / line_bytes as f64
        };
        let shares: Vec<_> = simulation.nodes.iter().step_by(2).map(share).collect();
        println!("{name}, MTU {mtu}, {megabits_per_second} Mb/s, loss {loss}: {shares:.2?}");
        shares
    }
}

/// Checks the shares of reads and writes, at two MTUs and two rates.
fn check(senders: usize, loss: f64, is_enough: impl Fn(&Case, &[f64]) -> bool) {
    for_seeds(1, |rng| {
        let mut short = 0;
        for (mtu, megabits_per_second) in [
            (1024, 100),
            (1024, 1000),
            (4096, 1000),
            (1024, 10_000),
            (4096, 10_000),
        ] {
            let case = Case {
                senders,
                mtu,
                megabits_per_second,
                loss,
            };
            for transfer in TRANSFERS {
                short += u32::from(!is_enough(&case, &case.shares(rng, transfer)));
            }
        }
        assert_eq!(short, 0, "cases that fall short");
    });
}

#[test]
fn one_sender_fills_a_bottleneck() {
    check(1, 0.0, |_, shares| shares[0] >= 0.8);
}

#[test]
fn one_percent_loss_leaves_useful_goodput() {
    // At the highest rate, the round trip and not the line limits the small window that loss leaves.
    check(1, 0.01, |case, shares| {
        shares[0]
            >= if case.megabits_per_second > 1000 {
                0.08
            } else {
                0.5
            }
    });
}

#[test]
fn senders_share_a_bottleneck() {
    check(4, 0.0, |_, shares| {
        let total: f64 = shares.iter().sum();
        total >= 0.8 && shares.iter().all(|share| *share >= total / 8.0)
    });
}
