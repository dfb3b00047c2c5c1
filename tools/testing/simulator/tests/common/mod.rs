// SPDX-License-Identifier: GPL-2.0

//! A single connection, for tests that script each step.

use fastrand::Rng;
use simulator::{Conditions, Settings, Simulation};
use soft_transport::{Completion, Config, Destination, Operation, Service, Status, Suffix};

pub const SEND: Operation = Operation::Send(
    Suffix::None,
    Destination {
        address_handle: 0,
        qpn: 0x11,
        qkey: 0x1111,
    },
);

/// Nodes 0 and 1 on a clean network.
pub fn pair(service: Service, adjust: impl FnOnce(&mut Config)) -> Simulation {
    let mut settings = Settings::new(service);
    adjust(&mut settings.config);
    Simulation::new(&mut Rng::with_seed(0), 1, &settings, Conditions::CLEAN)
}

pub fn statuses(completions: &[Completion]) -> Vec<Status> {
    completions.iter().map(|each| each.status).collect()
}
