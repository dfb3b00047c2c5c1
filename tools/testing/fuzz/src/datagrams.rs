// SPDX-License-Identifier: GPL-2.0

//! Three SRD or UD queue pairs of EFA devices, with hostile owners and a hostile network.

use fastrand::Rng;
use simulator::{
    cluster::{Cluster, Post, Rings},
    Arbitrary, Choices, Conditions, Datagram, ALL_RIGHTS, MICROSECOND,
};
use soft_srd::{Counter, Operation, Status, Work};
use soft_transport::{Access, Nanos, Sge};

use crate::{forge, toggle, MAX_STEPS};

const NODES: usize = 3;
const HEADER: usize = 52;
const READ_ONLY: [u8; 3000] = [0xa5; 3000];

/// SRD, and UD in its format.
pub fn srd(input: &[u8]) {
    let mut choices = Choices(input);
    let (kinds, rnr_retry) = (choices.bytes(NODES), choices.pick(&[2, 0, 7]));
    let size = (NODES as u16, choices.pick(&[16, 1, 4, 64]));
    let mut cluster = Cluster::of_depth(&mut Rng::with_seed(0), size, Conditions::CLEAN, |it| {
        let kind = kinds.get(usize::from(it.qpn)).unwrap_or(&0);
        (it.unsolicited, it.reorder) = (kind & 3 == 3, kind & 4 != 0);
        (it.reliable, it.rnr_retry) = (*kind < 200, rnr_retry);
    });
    (cluster.budget, cluster.batched) = (choices.pick(&[100, 2, 7]), choices.flag());
    let [[open, read_only, private], ..] = [0, 1, 2].map(|node| {
        let memory = &mut cluster.rings(node).memory;
        [
            memory.register(vec![0; 40_000], ALL_RIGHTS),
            memory.register(READ_ONLY.into(), Access::REMOTE_READ),
            memory.register(vec![0; 3000], Access::LOCAL_WRITE),
        ]
    });
    let game = Game {
        choices,
        cluster,
        open,
        read_only,
        private,
        posted: [[0; 2]; NODES],
        forgotten: [[0; 2]; NODES],
    };
    game.play();
}

/// All nodes have the same keys.
struct Game<'a> {
    choices: Choices<'a>,
    cluster: Cluster,
    /// It has every right.
    open: Sge,
    read_only: Sge,
    /// It has no remote right, and no list names it.
    private: Sge,
    /// The sends and the receives of each node, which are numbered from 0.
    posted: [[u16; 2]; NODES],
    /// Those before the last reset, which need not end.
    forgotten: [[u16; 2]; NODES],
}

impl Game<'_> {
    fn play(mut self) {
        while !self.choices.0.is_empty() {
            let (node, action) = (self.choices.below(NODES), self.choices.below(32));
            match action {
                0..7 => self.post(node),
                7..11 => self.post_receive(node),
                11..18 => (0..=self.choices.below(8)).for_each(|_| _ = self.cluster.advance()),
                18..27 => self.tamper(),
                27 => self.inject_bytes(node),
                28 => self.cluster.now += MICROSECOND << self.choices.below(28),
                29 => self.limit_completions(node),
                30 => self.disown(node),
                _ if self.choices.flag() => self.flush(node),
                _ => self.reset(node),
            }
        }
        self.verify();
    }

    fn range(&mut self, seldom: Sge) -> Sge {
        let open = self.open;
        let mut arbitrary = Arbitrary {
            choices: &mut self.choices,
            regions: &[open, open, open, open, self.read_only, seldom],
        };
        arbitrary.range()
    }

    fn post(&mut self, node: usize) {
        let (local, remote) = (self.range(self.open), self.range(self.private));
        let choices = &mut self.choices;
        let operation = choices.pick(&[Operation::Send, Operation::Write, Operation::Read]);
        // The fourth never answers, and the fifth has no handle.
        let to = choices.pick(&[0, 1, 2, 0, 1, 2, 3, 100]);
        let len = local.len;
        let mut post = Post::new(operation, to, local, Sge { len, ..remote });
        post.immediate = choices.flag().then_some(1);
        let damaged = choices.below(8) == 7;
        for _ in 0..choices.pick(&[1, 1, 1, 2, 5, 20]) {
            let mut entry = post.entry(self.posted[node][0]);
            if damaged {
                // Neither its number, nor its list, which might come to name the private region.
                choices.damage(&mut entry[2..Work::SIZE / 2], 18);
            }
            // A flag may have turned the remote range into a list.
            if !damaged || remote.key != self.private.key {
                self.cluster.rings(node).requests.push_back(entry);
                self.posted[node][0] += 1;
            }
        }
    }

    fn post_receive(&mut self, node: usize) {
        let range = match self.choices.flag() {
            true => self.range(self.open),
            false => self.open,
        };
        // The marks that end a list, which the last option lacks.
        let ends = self
            .choices
            .pick(&[&[true][..], &[true], &[false, true], &[false; 2]]);
        for _ in 0..self.choices.pick(&[1, 1, 4, 20]) {
            self.give_receive(node, range, ends);
        }
    }

    fn give_receive(&mut self, node: usize, range: Sge, ends: &[bool]) {
        let range = Sge {
            key: range.key & 0xff_ffff,
            ..range
        };
        let id = &mut self.posted[node][1];
        for last in ends {
            self.cluster.rings(node).post_descriptor(*id, range, *last);
        }
        *id += 1;
    }

    /// Drops, delays, repeats or changes one of the next packets.
    fn tamper(&mut self) {
        let (cluster, choices) = (&mut self.cluster, &mut self.choices);
        let (now, network) = (cluster.now, &mut cluster.network);
        let passed = (0..choices.below(8)).map_while(|_| network.receive(Nanos::MAX));
        let mut passed: Vec<_> = passed.collect();
        if let Some(mut datagram) = network.receive(Nanos::MAX).or_else(|| passed.pop()) {
            let (how, delay) = (choices.byte(), MICROSECOND << choices.below(24));
            if how & 1 != 0 {
                network.schedule(now + delay, datagram.clone());
            }
            forge::srd(&mut datagram, |bytes| {
                (0..(how >> 2) % 4).for_each(|_| choices.damage(bytes, HEADER + 8));
                if how >> 4 == 15 {
                    bytes.resize(choices.below(1500), 0x80);
                }
            });
            passed.extend((how & 2 != 0).then_some(datagram));
        }
        passed.into_iter().for_each(|it| network.schedule(now, it));
    }

    fn inject_bytes(&mut self, to: usize) {
        let (id, len) = (self.choices.below(NODES) as u16, self.choices.below(64));
        let bytes = Vec::new();
        let mut datagram = Datagram { to, id, bytes };
        forge::srd(&mut datagram, |it| it.extend(self.choices.bytes(len)));
        self.cluster.network.schedule(0, datagram);
    }

    fn limit_completions(&mut self, node: usize) {
        let rings = self.cluster.rings(node);
        rings.capacity = rings.completions.len() + self.choices.pick(&[0, 1, 3, 1000]);
    }

    /// Destroys the address handles or the open region, or brings them back.
    fn disown(&mut self, node: usize) {
        let rings = self.cluster.rings(node);
        match self.choices.flag() {
            true => rings.knows_nobody ^= true,
            false => toggle(&rings.memory, self.open),
        }
    }

    fn flush(&mut self, node: usize) {
        let node = &mut self.cluster.nodes[node];
        node.requester.flush(&mut node.rings);
        node.responder.flush(&mut node.rings);
    }

    fn reset(&mut self, node: usize) {
        self.forgotten[node] = self.posted[node];
        let node = &mut self.cluster.nodes[node];
        node.requester.reset();
        node.responder.reset();
        node.rings.requests.clear();
        node.rings.receives.clear();
    }

    /// Given room and receives, everything ends by itself, and once.
    fn verify(mut self) {
        for node in &mut self.cluster.nodes {
            node.rings.capacity = usize::MAX;
        }
        let is_quiet = |_| {
            for node in 0..NODES {
                if self.cluster.rings(node).receives.is_empty() {
                    self.give_receive(node, self.open, &[true]);
                }
            }
            !self.cluster.advance()
        };
        assert!((0..MAX_STEPS).any(is_quiet), "livelock");
        for (index, node) in self.cluster.nodes.iter_mut().enumerate() {
            let rings = &mut node.rings;
            assert!(node.responder.flush(rings));
            for queue in [0, 1] {
                let due = self.forgotten[index][queue]..self.posted[index][queue];
                let ended = ended(rings, queue == 1);
                assert!(ended.is_sorted_by(|a, b| a < b), "a request ends twice");
                let since = ended.into_iter().filter(|id| *id >= due.start);
                assert!(since.eq(due.clone()), "a request never ends");
            }
            for completion in &rings.completions {
                let entry = completion.encode(true, true);
                assert_eq!(entry[..2], completion.id.to_le_bytes());
                assert_ne!(completion.status, Status::Busy);
            }
            assert_eq!(rings.counter(Counter::BadCrc), 0, "a bad forgery");
            assert!(rings.memory.contents(&[self.read_only]) == READ_ONLY);
            assert!(!rings.memory.take_used(self.private));
        }
    }
}

/// The numbers of the sends or the receives that have ended, in order.
fn ended(rings: &Rings, receives: bool) -> Vec<u16> {
    let all = rings.completions.iter();
    let solicited = all.filter(|it| !it.received.is_some_and(|message| message.unsolicited));
    let wanted = solicited.filter(|it| it.is_receive == receives);
    let mut ids: Vec<_> = wanted.map(|it| it.id).collect();
    ids.sort_unstable();
    ids
}
