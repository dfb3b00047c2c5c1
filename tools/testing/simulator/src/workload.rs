// SPDX-License-Identifier: GPL-2.0

//! Random mixes of valid RC requests, and what must come of them.

use std::collections::VecDeque;

use fastrand::Rng;
use soft_transport::{
    Access, Atomic, Completed, Completion, Data, Destination, KeyChange, Operation, Remote,
    SendRequest, Sge, Status, Suffix,
};

use crate::{list_bytes, random_bytes, request, Node, Simulation, ALL_RIGHTS, MAX_INLINE, MAX_SGE};

/// What a list in one node's memory must hold.
struct Placement {
    node: usize,
    list: Vec<Sge>,
    bytes: Vec<u8>,
}

impl Placement {
    fn verify(&self, nodes: &[Node]) {
        let found = nodes[self.node].host.memory.contents(&self.list);
        assert!(found == self.bytes, "wrong data in {:?}", self.list);
    }
}

/// The requests of one node to its peer.
pub struct Workload {
    rng: Rng,
    from: usize,
    /// The word that all fetch-and-adds and compare-and-swaps change, and its value after them.
    word: (Sge, u64),
    /// Each with the number of the request by whose completion it holds.
    placements: Vec<(u64, Placement)>,
    verified: usize,
    sent: Vec<Completion>,
    received: Vec<Completion>,
    unposted_receives: VecDeque<Vec<Sge>>,
    posted: u64,
    /// Whether every request is signalled.
    pub signal_all: bool,
}

impl Workload {
    /// A workload for node `from`.
    pub fn new(rng: &mut Rng, simulation: &mut Simulation, from: usize) -> Self {
        Self {
            rng: rng.fork(),
            from,
            word: (simulation.nodes[from ^ 1].buffer(vec![0; 8]), 0),
            placements: Vec::new(),
            verified: 0,
            sent: Vec::new(),
            received: Vec::new(),
            unposted_receives: VecDeque::new(),
            posted: 0,
            signal_all: false,
        }
    }

    /// Posts one operation. The receive that it may need waits for [`Self::post_receives`].
    pub fn post_random(&mut self, simulation: &mut Simulation) {
        let nodes = &mut simulation.nodes[..];
        let mtu = nodes[self.from].requester.config().mtu.bytes() as usize;
        let len = match self.rng.u8(..16) {
            0 => self.rng.usize(..200 * mtu).min(150_000),
            1..=4 => (self.rng.usize(..4) * mtu + self.rng.usize(..3)).saturating_sub(1),
            5..=9 => self.rng.usize(..8 * mtu),
            _ => self.rng.usize(..MAX_INLINE),
        };
        let message = random_bytes(&mut self.rng, len);
        match self.rng.u8(..12) {
            0..=2 => self.send(nodes, message),
            3..=5 => self.write(nodes, message, None),
            6..=7 => self.read(nodes, message),
            8..=9 => self.fetching_atomic(nodes),
            10 => self.atomic_write_and_flush(nodes),
            _ => self.reregister(nodes),
        }
    }

    /// Posts the receives for all requests so far.
    pub fn post_receives(&mut self, simulation: &mut Simulation) {
        for list in self.unposted_receives.drain(..) {
            simulation.nodes[self.from ^ 1].host.post_receive(&list);
        }
    }

    /// Checks the data of the requests that have ended since the last call.
    pub fn verify_progress(&mut self, simulation: &Simulation) {
        let ended = self.posted - simulation.nodes[self.from].host.outstanding();
        let unverified = self.placements[self.verified..].iter();
        for (_, placement) in unverified.take_while(|(id, _)| *id < ended) {
            placement.verify(&simulation.nodes);
            self.verified += 1;
        }
    }

    /// Checks all completions and data.
    pub fn verify_end(&self, simulation: &Simulation) {
        let (ours, theirs) = (
            &simulation.nodes[self.from].host,
            &simulation.nodes[self.from ^ 1].host,
        );
        for (found, expected) in [(&ours.sent, &self.sent), (&theirs.received, &self.received)] {
            found
                .iter()
                .zip(expected)
                .for_each(|(a, b)| assert_eq!(a, b));
            assert_eq!(found.len(), expected.len());
        }
        for (_, placement) in &self.placements {
            placement.verify(&simulation.nodes);
        }
        assert_eq!(
            theirs.memory.contents(&[self.word.0]),
            self.word.1.to_ne_bytes()
        );
    }

    /// Registers `bytes` in random pieces, with empty entries of garbage among them.
    fn scatter(&mut self, node: &mut Node, mut bytes: &[u8], access: Access) -> Vec<Sge> {
        let mut list = Vec::new();
        for left in (0..self.rng.usize(1..=MAX_SGE)).rev() {
            let len = match (left, self.rng.u8(..4)) {
                (0, _) => bytes.len(),
                (_, 0) => 0,
                _ => self.rng.usize(..=bytes.len()),
            };
            list.push(self.region(node, &bytes[..len], access));
            bytes = &bytes[len..];
        }
        list
    }

    fn region(&mut self, node: &mut Node, bytes: &[u8], access: Access) -> Sge {
        match bytes {
            [] => Sge {
                addr: self.rng.u64(..),
                len: 0,
                key: self.rng.u32(..),
            },
            _ => node.host.memory.register(bytes.to_vec(), access),
        }
    }

    /// Notes what the next request places.
    fn expect(&mut self, node: usize, list: &[Sge], bytes: &[u8]) {
        let (list, bytes) = (list.to_vec(), bytes.to_vec());
        self.placements
            .push((self.posted, Placement { node, list, bytes }));
    }

    fn expect_receive(&mut self, list: Vec<Sge>, kind: Completed, len: usize, suffix: Suffix) {
        self.unposted_receives.push_back(list);
        self.received.push(Completion {
            len: len as u32,
            suffix,
            solicited: self.is_solicited(),
            ..Completion::bare(self.received.len() as u64, kind, Status::Success)
        });
    }

    fn is_solicited(&self) -> bool {
        self.posted % 3 == 0
    }

    fn post(&mut self, nodes: &mut [Node], mut request: SendRequest, data: Vec<u8>, len: usize) {
        request.signalled = self.signal_all || self.rng.bool();
        request.solicited = self.is_solicited();
        request.fence |= self.rng.u8(..10) == 0;
        let id = nodes[self.from].post_request(request, data);
        self.posted += 1;
        if request.signalled {
            let bare = Completion::bare(id, (&request.operation).into(), Status::Success);
            self.sent.push(Completion {
                len: len as u32,
                ..bare
            });
        }
    }

    fn post_list(&mut self, nodes: &mut [Node], operation: Operation, list: &[Sge], len: usize) {
        self.post(nodes, request(operation, list.len()), list_bytes(list), len);
    }

    fn post_message(&mut self, nodes: &mut [Node], operation: Operation, message: Vec<u8>) {
        let len = message.len();
        if len <= MAX_INLINE && self.rng.bool() {
            let data = Data::Inline(len as u16);
            return self.post(
                nodes,
                SendRequest {
                    data,
                    ..request(operation, 0)
                },
                message,
                len,
            );
        }
        let list = self.scatter(&mut nodes[self.from], &message, Access::LOCAL_READ);
        self.post_list(nodes, operation, &list, len);
    }

    fn send(&mut self, nodes: &mut [Node], message: Vec<u8>) {
        let peer = &mut nodes[self.from ^ 1];
        let suffix = match self.rng.u8(..3) {
            0 => Suffix::None,
            1 => Suffix::Immediate(self.rng.u32(..)),
            _ => Suffix::Invalidate(peer.buffer(vec![0]).key),
        };
        let mut expected = message.clone();
        expected.resize(message.len() + self.rng.usize(..3), 0);
        let list = self.scatter(peer, &vec![0; expected.len()], Access::LOCAL_WRITE);
        self.expect(self.from ^ 1, &list, &expected);
        self.expect_receive(list, Completed::Receive, message.len(), suffix);
        self.post_message(
            nodes,
            Operation::Send(suffix, Destination::default()),
            message,
        );
    }

    /// Writes `message`, which with `fetched` is what an unfinished read puts into that list.
    fn write(&mut self, nodes: &mut [Node], message: Vec<u8>, fetched: Option<&[Sge]>) {
        let len = message.len();
        let target = self.region(
            &mut nodes[self.from ^ 1],
            &vec![0; len],
            Access::REMOTE_WRITE,
        );
        self.expect(self.from ^ 1, &[target], &message);
        let immediate = self.rng.bool().then(|| self.rng.u32(..));
        if let Some(value) = immediate {
            self.expect_receive(
                Vec::new(),
                Completed::ReceiveWrite,
                len,
                Suffix::Immediate(value),
            );
        }
        let operation = Operation::Write(Remote::from(target), immediate);
        match fetched {
            Some(list) => {
                let fenced = SendRequest {
                    fence: true,
                    ..request(operation, list.len())
                };
                self.post(nodes, fenced, list_bytes(list), len);
            }
            None => self.post_message(nodes, operation, message),
        }
    }

    fn read(&mut self, nodes: &mut [Node], message: Vec<u8>) {
        let source = self.region(&mut nodes[self.from ^ 1], &message, Access::REMOTE_READ);
        let list = self.scatter(
            &mut nodes[self.from],
            &vec![0; message.len()],
            Access::LOCAL_WRITE,
        );
        self.expect(self.from, &list, &message);
        self.post_list(nodes, Operation::Read(source.into()), &list, message.len());
        if self.rng.u8(..4) == 0 {
            self.write(nodes, message, Some(&list));
        }
    }

    fn fetching_atomic(&mut self, nodes: &mut [Node]) {
        let (word, original) = self.word;
        let value = self.rng.u64(..);
        let swap_if = |compare| Atomic::CompareSwap {
            compare,
            swap: value,
        };
        let (change, result) = match self.rng.u8(..4) {
            0 => (swap_if(original), value),
            1 => (swap_if(!original), original),
            _ => (Atomic::FetchAdd(value), original.wrapping_add(value)),
        };
        self.word.1 = result;
        let list = self.scatter(&mut nodes[self.from], &[0xff; 8], Access::LOCAL_WRITE);
        self.expect(self.from, &list, &original.to_ne_bytes());
        self.post_list(nodes, Operation::Atomic(word.into(), change), &list, 8);
    }

    fn atomic_write_and_flush(&mut self, nodes: &mut [Node]) {
        let range = nodes[self.from ^ 1].buffer(vec![0; 8]);
        let value = self.rng.u64(..);
        self.expect(self.from ^ 1, &[range], &value.to_ne_bytes());
        self.post_list(
            nodes,
            Operation::Atomic(range.into(), Atomic::Write(value)),
            &[],
            8,
        );
        let (placement, level) = (self.rng.u8(1..=3), self.rng.u8(..=1));
        self.post_list(
            nodes,
            Operation::Flush {
                range,
                placement,
                level,
            },
            &[],
            0,
        );
    }

    /// Either change fails if it is made twice or out of order.
    fn reregister(&mut self, nodes: &mut [Node]) {
        let Sge { addr, key, .. } = nodes[self.from].buffer(vec![0]);
        let register = KeyChange::Register {
            key: key + 1,
            addr,
            len: 1,
            access: ALL_RIGHTS,
        };
        for change in [KeyChange::Invalidate(key), register] {
            self.post_list(nodes, Operation::Key(change), &[], 0);
        }
    }
}
