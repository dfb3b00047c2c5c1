// SPDX-License-Identifier: GPL-2.0

//! Long READs of an application that has few outstanding, so that few parts may be.

use fastrand::Rng;
use simulator::*;
use soft_transport::{Mtu, Operation, Service, Status};

const READ_LEN: usize = 1 << 20;
const READ_COUNT: usize = 32;

/// The share of the bottleneck that `depth` outstanding READs get.
fn measure_share(depth: u64, mtu: u32, megabits_per_second: u64) -> f64 {
    let bottleneck = Bottleneck {
        megabits_per_second,
        queue_bytes: 64_000,
    };
    let conditions = Conditions {
        bottleneck: Some(bottleneck),
        ..Conditions::CLEAN
    };
    let mut settings = Settings::new(Service::Rc);
    settings.config.mtu = Mtu::at_most(mtu);
    let mut simulation = Simulation::new(&mut Rng::with_seed(0), 1, &settings, conditions);
    let source = simulation.nodes[1].buffer(vec![1; READ_LEN]);
    let target = simulation.nodes[0].buffer(vec![0; READ_LEN]);
    for _ in 0..READ_COUNT {
        simulation.nodes[0].post(Operation::Read(source.into()), &[target]);
        simulation.run_until(|this| this.nodes[0].host.outstanding() < depth);
    }
    let duration = simulation.finish();
    for completion in &simulation.nodes[0].host.sent {
        assert_eq!(completion.status, Status::Success);
    }
    bottleneck.duration((READ_COUNT * READ_LEN) as u64) as f64 / duration as f64
}

#[test]
fn few_outstanding_reads_use_much_of_a_bottleneck() {
    let mut min_share = 1f64;
    for depth in [1, 2, 4] {
        for (mtu, rate) in [
            (1024, 100),
            (1024, 1000),
            (4096, 1000),
            (1024, 10_000),
            (4096, 10_000),
        ] {
            let share = measure_share(depth, mtu, rate);
            println!("depth {depth}, MTU {mtu}, {rate} Mb/s: {share:.2}");
            min_share = min_share.min(share);
        }
    }
    assert!(min_share > 0.3, "min_share={min_share}");
}
