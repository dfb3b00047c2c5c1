// SPDX-License-Identifier: GPL-2.0

//! Queue pairs with TID. The even nodes are on one device, and the odd ones on another.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use soft_transport::{Config, Nanos, Operation, Service};

use crate::{
    tid::{Event, Flows, Shared, TidRequester, TidResponder, EXTRA_RD_ATOMIC, MAX_FLOWS},
    Conditions, Settings, Simulation,
};

pub const THRESHOLD: u32 = 2000;

struct State {
    flows: Flows,
    now: Nanos,
    counters: [u64; Event::NAMES.len()],
}

#[derive(Clone)]
struct Device(Arc<Mutex<State>>);

impl Shared for Device {
    fn count(&self, event: Event, amount: u32) {
        self.0.lock().unwrap().counters[event as usize] += u64::from(amount);
    }

    fn with_flows<R>(&self, use_them: impl FnOnce(&mut Flows, Nanos) -> R) -> R {
        let state = &mut *self.0.lock().unwrap();
        use_them(&mut state.flows, state.now)
    }
}

pub fn settings() -> Settings {
    let mut settings = Settings::new(Service::Rc);
    settings.config.private_mtu = 1416;
    settings.config.extra_rd_atomic = EXTRA_RD_ATOMIC;
    settings
}

pub struct Rig {
    pub simulation: Simulation,
    devices: [Device; 2],
}

impl Rig {
    /// Only the nodes that are `extended` have TID.
    pub fn new(
        rng: &mut Rng,
        pairs: usize,
        settings: &Settings,
        flows: usize,
        extended: fn(usize) -> bool,
    ) -> Self {
        let mut simulation = Simulation::new(rng, pairs, settings, Conditions::CLEAN);
        let devices = [(); 2].map(|()| {
            let (flows, counters) = (Flows::new(flows), Default::default());
            Device(Arc::new(Mutex::new(State {
                flows,
                now: 0,
                counters,
            })))
        });
        for (index, node) in simulation.nodes.iter_mut().enumerate() {
            let device = &devices[index % 2];
            if extended(index) {
                let requester = TidRequester::new(device.clone(), THRESHOLD, rng.u32(..));
                node.requester.extend(Box::new(requester));
                node.responder
                    .extend(Box::new(TidResponder::new(device.clone())));
            } else {
                let config = Config {
                    private_mtu: 0,
                    ..settings.config
                };
                node.requester.configure(config);
                node.responder.configure(config);
            }
        }
        Self {
            simulation,
            devices,
        }
    }

    /// Nodes 0 and 1, which have negotiated.
    pub fn pair() -> Self {
        let mut rig = Self::new(&mut Rng::with_seed(0), 1, &settings(), MAX_FLOWS, |_| true);
        rig.warm_up();
        assert_eq!(rig.count(0, Event::Negotiated), 1);
        rig
    }

    /// Lets each node negotiate, and opens its congestion window.
    pub fn warm_up(&mut self) {
        for index in 0..self.simulation.nodes.len() {
            let target = self.simulation.nodes[index ^ 1].buffer(vec![0; 40_000]);
            let node = &mut self.simulation.nodes[index];
            let source = node.buffer(vec![0; 40_000]);
            node.post(Operation::Write(target.into(), None), &[source]);
        }
        self.finish();
        for node in &mut self.simulation.nodes {
            node.host.sent.clear();
        }
    }

    pub fn count(&self, node: usize, event: Event) -> u64 {
        self.devices[node % 2].0.lock().unwrap().counters[event as usize]
    }

    pub fn step(&mut self) -> bool {
        for device in &self.devices {
            device.0.lock().unwrap().now = self.simulation.now();
        }
        self.simulation.step()
    }

    pub fn is_busy(&self) -> bool {
        self.simulation
            .nodes
            .iter()
            .any(|node| node.host.outstanding() > 0)
    }

    /// Runs until nothing more happens, and returns how long the requests took.
    pub fn finish(&mut self) -> Nanos {
        let start = self.simulation.now();
        while self.is_busy() {
            assert!(self.step(), "stall");
        }
        self.simulation.finish() - start
    }
}
