// SPDX-License-Identifier: GPL-2.0

//! Random requests on overlapping memory, and a model that carries each out before the next.

use std::{collections::VecDeque, ops::Range};

use fastrand::Rng;
use simulator::*;
use soft_transport::{
    Atomic, Completion, Destination, Operation, SendRequest, Sge, Status, Suffix,
};

use crate::rig::THRESHOLD;

const ARENA: usize = 48_000;

pub struct Model {
    from: usize,
    /// The peer's memory, and what it holds after the requests so far.
    remote: (Sge, Vec<u8>),
    /// The same for the memory that reads share.
    local: (Sge, Vec<u8>),
    /// What the private buffers of requests must hold once they have completed.
    results: VecDeque<(u64, Vec<Sge>, Vec<u8>)>,
    /// Each receive, and its message.
    messages: Vec<(Sge, Vec<u8>)>,
    /// The peer's memory after the latest request, which is a SEND, if none is to follow for now.
    barrier: Option<Vec<u8>>,
    completions: Vec<Completion>,
    /// Whether TID is known to be in use, so that long reads need no fence behind them.
    negotiated: bool,
    /// Whether an ordinary read may still be carried out again.
    needs_fence: bool,
    /// The number of the next request.
    next: u64,
}

fn part(whole: Sge, range: &Range<usize>) -> Sge {
    Sge {
        len: range.len() as u32,
        ..whole.skip(range.start as u32)
    }
}

impl Model {
    pub fn new(rng: &mut Rng, nodes: &mut [Node], from: usize, negotiated: bool) -> Self {
        let mut arena = |node: usize| {
            let bytes = random_bytes(rng, ARENA);
            (nodes[node].buffer(bytes.clone()), bytes)
        };
        Self {
            from,
            remote: arena(from ^ 1),
            local: arena(from),
            results: VecDeque::new(),
            messages: Vec::new(),
            barrier: None,
            completions: Vec::new(),
            negotiated,
            needs_fence: false,
            next: negotiated.into(),
        }
    }

    /// Registers `bytes` as a list of up to three entries.
    fn scatter(&self, rng: &mut Rng, nodes: &mut [Node], bytes: &[u8]) -> Vec<Sge> {
        let (front, back) = bytes.split_at(rng.usize(..=bytes.len()));
        let (middle, back) = back.split_at(rng.usize(..=back.len()));
        [front, middle, back]
            .map(|it| nodes[self.from].buffer(it.to_vec()))
            .to_vec()
    }

    pub fn post_random(&mut self, rng: &mut Rng, nodes: &mut [Node]) {
        if self.barrier.is_some() {
            return;
        }
        let len = match rng.u8(..8) {
            0 => rng.usize(..=ARENA),
            1 => THRESHOLD as usize - 1 + rng.usize(..3),
            2 | 3 => rng.usize(..THRESHOLD as usize),
            _ => rng.usize(THRESHOLD as usize..ARENA / 4),
        };
        let [range, shared] = [(); 2]
            .map(|()| rng.usize(..=ARENA - len))
            .map(|at| at..at + len);
        let target = part(self.remote.0, &range);
        let (operation, list) = match rng.u8(..12) {
            0..=4 => {
                let bytes = random_bytes(rng, len);
                self.remote.1[range].copy_from_slice(&bytes);
                (
                    Operation::Write(target.into(), None),
                    self.scatter(rng, nodes, &bytes),
                )
            }
            5 | 6 => {
                self.local.1[shared.clone()].copy_from_slice(&self.remote.1[range]);
                (
                    Operation::Read(target.into()),
                    vec![part(self.local.0, &shared)],
                )
            }
            7..=9 => {
                let list = self.scatter(rng, nodes, &vec![0; len]);
                self.results
                    .push_back((self.next, list.clone(), self.remote.1[range].to_vec()));
                (Operation::Read(target.into()), list)
            }
            10 => self.fetch_add(rng, nodes),
            _ => self.send(rng, nodes, len),
        };
        self.post(rng, nodes, operation, &list);
    }

    fn fetch_add(&mut self, rng: &mut Rng, nodes: &mut [Node]) -> (Operation, Vec<Sge>) {
        let (at, add) = (8 * rng.usize(..ARENA / 8), rng.u64(..));
        let word: &mut [u8; 8] = self.remote.1[at..].first_chunk_mut().unwrap();
        let list = vec![nodes[self.from].buffer(vec![0; 8])];
        self.results
            .push_back((self.next, list.clone(), word.to_vec()));
        *word = u64::from_ne_bytes(*word).wrapping_add(add).to_ne_bytes();
        let remote = self.remote.0.skip(at as u32).into();
        (Operation::Atomic(remote, Atomic::FetchAdd(add)), list)
    }

    fn send(&mut self, rng: &mut Rng, nodes: &mut [Node], len: usize) -> (Operation, Vec<Sge>) {
        let bytes = random_bytes(rng, len);
        let receive = nodes[self.from ^ 1].buffer(vec![0; len]);
        nodes[self.from ^ 1].host.post_receive(&[receive]);
        let list = self.scatter(rng, nodes, &bytes);
        self.messages.push((receive, bytes));
        self.barrier = rng.bool().then(|| self.remote.1.clone());
        (Operation::Send(Suffix::None, Destination::default()), list)
    }

    fn post(&mut self, rng: &mut Rng, nodes: &mut [Node], operation: Operation, list: &[Sge]) {
        let len = list.iter().map(|sge| sge.len).sum();
        // RC lets a later change overtake the repetition of a read, unless it is fenced.
        let fence = match operation {
            Operation::Write(..) | Operation::Atomic(..) => std::mem::take(&mut self.needs_fence),
            _ => false,
        };
        self.needs_fence |=
            matches!(operation, Operation::Read(_)) && !(self.negotiated && len >= THRESHOLD);
        let (fence, signalled) = (fence || rng.u8(..16) == 0, rng.bool());
        let request = SendRequest {
            fence,
            signalled,
            ..request(operation, list.len())
        };
        assert_eq!(
            nodes[self.from].post_request(request, list_bytes(list)),
            self.next
        );
        if signalled {
            let bare = Completion::bare(self.next, (&operation).into(), Status::Success);
            self.completions.push(Completion { len, ..bare });
        }
        self.next += 1;
    }

    /// Checks what must be true by now.
    pub fn verify_progress(&mut self, nodes: &[Node]) {
        let (ours, theirs) = (&nodes[self.from].host, &nodes[self.from ^ 1].host);
        assert!(!nodes[self.from].has_failed(), "{:?}", ours.sent);
        let ended = self.next - ours.outstanding();
        while self.results.front().is_some_and(|(id, ..)| *id < ended) {
            let (id, list, bytes) = self.results.pop_front().unwrap();
            assert!(
                ours.memory.contents(&list) == bytes,
                "request {id} got wrong data"
            );
        }
        if let Some(bytes) = self
            .barrier
            .take_if(|_| theirs.received.len() == self.messages.len())
        {
            let found = theirs.memory.contents(&[self.remote.0]);
            assert!(found == bytes, "a SEND overtook a WRITE");
        }
    }

    pub fn verify_end(&mut self, nodes: &[Node]) {
        self.verify_progress(nodes);
        let (ours, theirs) = (&nodes[self.from].host, &nodes[self.from ^ 1].host);
        assert_eq!(ours.sent, self.completions);
        assert_eq!(theirs.received.len(), self.messages.len());
        assert!(ours.memory.contents(&[self.local.0]) == self.local.1);
        for (range, bytes) in self.messages.iter().chain([&self.remote]) {
            assert!(theirs.memory.contents(&[*range]) == *bytes);
        }
    }
}
