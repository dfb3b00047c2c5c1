// SPDX-License-Identifier: GPL-2.0

//! The rings of soft_efa. What is taken from them is carried out by the simulator.

#[path = "../../../../../drivers/infiniband/sw/efa/qp/ring.rs"]
mod ring;

use fastrand::Rng;
use kernel::prelude::*;
use rdma::{
    mm::{TrapPage, PAGE_SIZE},
    sync::Arc,
};
use ring::Ring;
use simulator::{cluster::Cluster, Choices, Conditions, ALL_RIGHTS};
use soft_srd::{Receive, Work};

use super::{
    formats,
    process::{Process, Publish, Queue},
};
use crate::MAX_STEPS;

/// The entries that are taken from a ring at one time.
const BATCH: usize = 8;

/// Node 1 has the sends, and node 0 the receives.
pub(super) fn play(mut choices: Choices<'_>, process: &Process) {
    let doorbells =
        [(); 2].map(|()| Arc::new(TrapPage::new(PAGE_SIZE).unwrap(), GFP_KERNEL_ACCOUNT).unwrap());
    let size = choices.pick(&[256, 256, 64, 0]);
    let [mut sends, mut receives] = doorbells
        .each_ref()
        .map(|doorbell| Ring::new(size, doorbell).unwrap());
    let queue = |memory, format, entry_size: usize| Queue {
        format,
        memory,
        slots: (0, entry_size, (size as usize / entry_size).max(1)),
        publish: Publish::Doorbell(memory + 2),
        posted: 0,
    };
    let mut queues = [
        queue(0, formats::EFA_SEND, Work::SIZE),
        queue(1, formats::EFA_RECEIVE, Receive::DESCRIPTOR_SIZE),
    ];
    let rings = [sends.memory.clone(), receives.memory.clone()];
    process
        .0
        .borrow_mut()
        .extend(rings.into_iter().chain(doorbells));
    let (rng, reliable) = (&mut Rng::with_seed(0), choices.below(4) < 3);
    let mut cluster = Cluster::of_depth(rng, (2, 4), Conditions::CLEAN, |config| {
        (config.reliable, config.qkey, config.rnr_retry) = (reliable, 0, 0);
    });
    let [region, _] = [0, 1].map(|node| {
        cluster
            .rings(node)
            .memory
            .register(vec![0; 3000], ALL_RIGHTS)
    });
    cluster.rings(0).knows_nobody = choices.flag();
    let mut posted = 0;
    while !choices.0.is_empty() {
        match choices.below(16) {
            0..10 => process.post(&mut queues[choices.below(2)], &mut choices, region),
            10..12 => process.scribble(&mut choices),
            12 => [&mut sends, &mut receives]
                .into_iter()
                .for_each(Ring::reset),
            _ => {
                [&mut sends, &mut receives].into_iter().for_each(Ring::look);
                let taken = (0..BATCH).map_while(|_| receives.pop());
                cluster.rings(0).receives.extend(taken);
                let taken = (0..BATCH).map_while(|_| sends.pop());
                cluster
                    .rings(1)
                    .requests
                    .extend(taken.inspect(|_| posted += 1));
            }
        }
    }
    assert!((0..MAX_STEPS).any(|_| !cluster.advance()), "livelock");
    assert_eq!(
        cluster
            .rings(1)
            .completions
            .iter()
            .filter(|it| !it.is_receive)
            .count(),
        posted
    );
    for completion in cluster
        .nodes
        .iter()
        .flat_map(|node| &node.rings.completions)
    {
        assert_eq!(completion.encode(true, true)[3] & 1, 1, "the phase is lost");
    }
}
