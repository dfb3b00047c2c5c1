// SPDX-License-Identifier: GPL-2.0

//! The virtual clock, and the loop that moves it from one event to the next.

use fastrand::Rng;
use soft_transport::Nanos;

use crate::{
    link::{Path, Run},
    Conditions, Network, Node, Settings,
};

/// No test needs this many events unless it has stopped making progress.
const MAX_STEPS: u64 = 5_000_000;

/// Pairs of connected nodes: 0 with 1, 2 with 3, and so on.
pub struct Simulation {
    /// The nodes.
    pub nodes: Vec<Node>,
    /// The network between them.
    pub network: Network,
    /// Whether packets go memory to memory, and not through the network.
    pub direct: bool,
    /// The packets that a link takes in one run.
    pub budget: u16,
    now: Nanos,
    steps: u64,
}

impl Simulation {
    /// `pairs` connections over one network.
    pub fn new(rng: &mut Rng, pairs: usize, settings: &Settings, conditions: Conditions) -> Self {
        Self {
            nodes: (0..2 * pairs)
                .map(|index| Node::new(index, settings))
                .collect(),
            network: Network::new(conditions, rng.fork()),
            direct: false,
            budget: 64,
            now: 0,
            steps: 0,
        }
    }

    /// The virtual time.
    pub fn now(&self) -> Nanos {
        self.now
    }

    fn next_event(&self) -> Option<Nanos> {
        let events = self.nodes.iter().filter_map(Node::next_event);
        events.chain(self.network.next_arrival()).min()
    }

    fn advance(&mut self, time: Nanos) {
        self.now = self.now.max(time);
        for node in &mut self.nodes {
            node.host.now = self.now;
        }
    }

    /// Handles the next event. Returns whether there was one.
    pub fn step(&mut self) -> bool {
        let Some(time) = self.next_event() else {
            return false;
        };
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "livelock at {time} ns");
        self.advance(time);
        while let Some(datagram) = self.network.receive(self.now) {
            self.nodes[datagram.to].backlog.push_back(datagram);
        }
        for index in 0..self.nodes.len() {
            if self.nodes[index].serve_faults() {
                self.nodes[index].wake();
            }
            while self.nodes[index].take_from_backlog() {
                if self.nodes[index].responder.has_answers() {
                    self.run(index, Node::run_responder);
                }
            }
            self.run(index, Node::run_responder);
            self.run(index, Node::run_requester);
        }
        self.nodes.iter_mut().for_each(Node::notice_faults);
        true
    }

    fn run(&mut self, index: usize, half: fn(&mut Node, Run<'_>)) {
        let [node, peer] = &mut self.nodes[index & !1..][..2] else {
            unreachable!();
        };
        let (node, peer) = if index % 2 == 0 {
            (node, peer)
        } else {
            (peer, node)
        };
        let path = if self.direct {
            Path::Direct(peer)
        } else {
            Path::Wire {
                network: &mut self.network,
                to: index ^ 1,
                now: self.now,
            }
        };
        half(node, Run::new(path, self.budget));
    }

    /// Lets `duration` pass.
    pub fn run_for(&mut self, duration: Nanos) {
        let end = self.now + duration;
        while self.next_event().is_some_and(|time| time <= end) {
            self.step();
        }
        self.advance(end);
    }

    /// Runs until `done`. Running out of events before that is a stall.
    pub fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        while !done(self) {
            assert!(self.step(), "stall at {} ns", self.now);
        }
    }

    /// Runs until every request has ended and nothing more happens, and returns when the last ended.
    pub fn finish(&mut self) -> Nanos {
        self.run_until(|this| this.nodes.iter().all(|node| node.host.outstanding() == 0));
        let finished = self.now;
        while self.step() {}
        finished
    }
}
