// SPDX-License-Identifier: GPL-2.0

//! Queue pairs on a simulated network. Node `n` has queue pair `n`, and is address handle `n`.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
};

use fastrand::Rng;
use soft_srd::{
    wire::{self, Codec, Header},
    Address, Completion, Config, Counter, Host, Link, Operation, Receive, RecvHost, Requester,
    Responder, SendHost, Work,
};
use soft_transport::{Nanos, Payload, Refusal, Sge};

use crate::{link::filled, Conditions, Crc, Datagram, ModelMemory, Network, Peers};

pub const QKEY: u32 = 0x1234;

pub fn address(node: usize) -> Address {
    (0xffff_c000_0200 + node as u128).to_be_bytes()
}

/// A request, as a provider is given it.
#[derive(Clone, Copy)]
pub struct Post {
    pub operation: Operation,
    pub to: u16,
    pub qpn: u16,
    pub qkey: u32,
    pub local: Sge,
    pub remote: Sge,
    pub immediate: Option<u32>,
}

impl Post {
    pub fn new(operation: Operation, to: u16, local: Sge, remote: Sge) -> Self {
        Self {
            operation,
            to,
            qpn: to,
            qkey: QKEY,
            local,
            remote,
            immediate: None,
        }
    }

    pub fn send(to: u16, local: Sge) -> Self {
        Self::new(Operation::Send, to, local, Sge::default())
    }

    pub fn with(self, immediate: u32) -> Self {
        Self {
            immediate: Some(immediate),
            ..self
        }
    }

    pub fn entry(&self, id: u16) -> [u8; Work::SIZE] {
        let buffer = |sge: Sge| {
            [
                &sge.len.to_le_bytes()[..],
                &sge.key.to_le_bytes(),
                &sge.addr.to_le_bytes(),
            ]
            .concat()
        };
        let flags = self.operation as u8 | (u8::from(self.immediate.is_some()) << 4);
        let buffers = match self.operation {
            Operation::Send => [self.local, Sge::default()],
            _ => [self.remote, self.local],
        };
        let fields = [
            &id.to_le_bytes()[..],
            // With the bits that a provider always sets: meta_desc; first, last and comp_req.
            &[flags | 0x80, 0x1c],
            &self.qpn.to_le_bytes(),
            &[1, 0],
            &self.immediate.unwrap_or(0).to_le_bytes(),
            &u32::from(self.to).to_le_bytes(),
            &self.qkey.to_le_bytes(),
            &[0; 12],
            &buffers.map(buffer).concat(),
        ];
        fields.concat().try_into().unwrap()
    }
}

/// The rings, memory and counters around a queue pair.
#[derive(Default)]
pub struct Rings {
    pub memory: ModelMemory,
    /// The one completion queue, and how many entries it holds.
    pub completions: Vec<Completion>,
    pub capacity: usize,
    /// Whether it has no address handles.
    pub knows_nobody: bool,
    pub requests: VecDeque<[u8; Work::SIZE]>,
    pub receives: VecDeque<[u8; Receive::DESCRIPTOR_SIZE]>,
    posted: u16,
    now: Nanos,
    counters: RefCell<BTreeMap<usize, u64>>,
}

impl Rings {
    /// Requests are numbered from 0.
    pub fn post(&mut self, post: Post) {
        self.requests.push_back(post.entry(self.posted));
        self.posted = self.posted.wrapping_add(1);
    }

    pub fn post_receive(&mut self, id: u16, sge: Sge) {
        self.post_descriptor(id, sge, true);
    }

    /// One entry of a receive's list.
    pub fn post_descriptor(&mut self, id: u16, sge: Sge, last: bool) {
        let (len, control) = (
            sge.len as u16,
            sge.key | (1 << 30) | (u32::from(last) << 31),
        );
        let fields = [
            &sge.addr.to_le_bytes()[..],
            &id.to_le_bytes(),
            &len.to_le_bytes(),
            &control.to_le_bytes(),
        ];
        self.receives.push_back(fields.concat().try_into().unwrap());
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        *self
            .counters
            .borrow()
            .get(&(counter as usize))
            .unwrap_or(&0)
    }
}

impl Host for Rings {
    type Memory = ModelMemory;

    fn memory(&self) -> &ModelMemory {
        &self.memory
    }

    fn now(&self) -> Nanos {
        self.now
    }

    fn count(&self, counter: Counter, amount: u32) {
        *self
            .counters
            .borrow_mut()
            .entry(counter as usize)
            .or_default() += u64::from(amount);
    }

    fn has_room(&mut self) -> bool {
        self.completions.len() < self.capacity
    }

    fn complete(&mut self, completion: &Completion) {
        assert!(self.has_room(), "the completion queue overflows");
        self.completions.push(*completion);
    }
}

impl SendHost for Rings {
    fn next_request(&mut self) -> Option<Work> {
        Some(Work::decode(&self.requests.pop_front()?, |key| key))
    }

    fn address_of(&self, handle: u16) -> Option<Address> {
        (handle < 100).then(|| address(handle.into()))
    }

    fn mtu(&self) -> u32 {
        1500
    }
}

impl RecvHost for Rings {
    fn next_receive(&mut self) -> Option<Receive> {
        Receive::decode(|| self.receives.pop_front(), |key| key)
    }

    fn handle_of(&self, address: &Address) -> Option<u16> {
        (!self.knows_nobody).then_some(address[15].into())
    }
}

pub struct Node {
    pub rings: Rings,
    pub requester: Requester<Peers>,
    pub responder: Responder<Peers>,
}

struct Outlet<'a> {
    network: &'a mut Network,
    from: usize,
    now: Nanos,
    budget: u32,
}

impl Link<ModelMemory> for Outlet<'_> {
    fn send(
        &mut self,
        to: &Address,
        header: &Header,
        payload: &Payload<'_, ModelMemory>,
    ) -> Result<(), Refusal> {
        self.budget = self.budget.checked_sub(1).ok_or(Refusal::Busy)?;
        let len = wire::size(payload.size());
        assert!(len + 28 <= 1500 || header.kind.is_response());
        let codec = Codec::<Crc>::new(&address(self.from), to);
        let bytes = filled(len, |out| codec.encode(header, payload, out));
        let bytes = bytes.map_err(Refusal::Source)?;
        let (to, id) = (to[15].into(), self.from as u16);
        self.network.send(self.now, Datagram { to, id, bytes });
        Ok(())
    }
}

/// A datagram's `id` is the node that it is from. Those for a node that does not exist vanish.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub network: Network,
    pub now: Nanos,
    /// The packets that a link takes in one run.
    pub budget: u32,
    /// Whether datagrams that arrive together are answered together.
    pub batched: bool,
}

impl Cluster {
    pub fn new(
        rng: &mut Rng,
        count: u16,
        conditions: Conditions,
        adjust: impl Fn(&mut Config),
    ) -> Self {
        Self::of_depth(rng, (count, soft_srd::MAX_DEPTH), conditions, adjust)
    }

    pub fn of_depth(
        rng: &mut Rng,
        (count, depth): (u16, u16),
        conditions: Conditions,
        adjust: impl Fn(&mut Config),
    ) -> Self {
        let node = |qpn| {
            let mut config = Config {
                qpn,
                reliable: true,
                unsolicited: false,
                reorder: false,
                qkey: QKEY,
                rnr_retry: Config::RETRY_FOREVER,
            };
            adjust(&mut config);
            Node {
                rings: Rings {
                    capacity: usize::MAX,
                    ..Rings::default()
                },
                requester: Requester::new(config, depth, rng.u64(..)).unwrap(),
                responder: Responder::new(config).unwrap(),
            }
        };
        Self {
            nodes: (0..count).map(node).collect(),
            network: Network::new(conditions, rng.fork()),
            now: 1,
            budget: 100,
            batched: false,
        }
    }

    pub fn rings(&mut self, node: usize) -> &mut Rings {
        &mut self.nodes[node].rings
    }

    fn deliver(&mut self, Datagram { to, id, bytes }: Datagram) {
        let Some(node) = self.nodes.get_mut(to) else {
            return;
        };
        let (from, rings) = (address(id.into()), &mut node.rings);
        let mut link = Outlet {
            network: &mut self.network,
            from: to,
            now: self.now,
            budget: self.budget,
        };
        rings.now = self.now;
        match Codec::<Crc>::new(&from, &address(to)).decode(&bytes) {
            Err(reason) => rings.count(reason, 1),
            Ok((header, _)) if usize::from(header.dest_qpn) != to => {
                soft_srd::turn_away(&from, &header, &mut link)
            }
            Ok((header, data)) if header.kind.is_response() => {
                node.requester.take(&from, &header, data, rings)
            }
            Ok((header, data)) => {
                node.responder.take(&from, &header, data, rings, &mut link);
                if !self.batched {
                    node.responder.finish(&mut link);
                }
            }
        }
    }

    /// Runs every node, and returns when something is next due.
    fn step(&mut self) -> Option<Nanos> {
        while let Some(datagram) = self.network.receive(self.now) {
            self.deliver(datagram);
        }
        let run = |(from, node): (usize, &mut Node)| {
            let mut link = Outlet {
                network: &mut self.network,
                from,
                now: self.now,
                budget: self.budget,
            };
            node.rings.now = self.now;
            node.responder.finish(&mut link);
            let completed = node.rings.completions.len();
            node.requester.run(&mut node.rings, &mut link);
            let made_room = node.rings.completions.len() > completed;
            let more = link.budget == 0 || (made_room && !node.rings.requests.is_empty());
            more.then_some(self.now + 1000)
                .or(node.requester.deadline())
        };
        let deadline = self.nodes.iter_mut().enumerate().filter_map(run).min();
        deadline
            .into_iter()
            .chain(self.network.next_arrival())
            .min()
    }

    /// Runs every node, and moves on to when something is next due. Returns whether anything is.
    pub fn advance(&mut self) -> bool {
        let next = self.step();
        self.now = next.unwrap_or(0).max(self.now + 1);
        next.is_some()
    }

    /// Lets up to `duration` pass. Returns whether all went quiet before that.
    pub fn run_for(&mut self, duration: Nanos) -> bool {
        let end = self.now + duration;
        while let Some(next) = self.step() {
            self.now = next.clamp(self.now + 1, end);
            if self.now == end {
                return false;
            }
        }
        true
    }

    pub fn settle(&mut self) {
        assert!(self.run_for(120_000_000_000), "it never goes quiet");
    }
}
