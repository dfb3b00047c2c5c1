// SPDX-License-Identifier: GPL-2.0

//! Two RC, UC or UD queue pairs, with hostile owners and a hostile network between them.

use fastrand::Rng;
use simulator::{
    encode,
    rig::{self, Rig},
    tid::RD_ATOMIC,
    Arbitrary, Choices, Datagram, Node, Settings, ALL_RIGHTS, MAX_INLINE, MICROSECOND,
};
use soft_transport::{
    wire::Envelope, Access, AnswerQueue, Config, Counter, InFlight, Mtu, Nanos, Operation, Packet,
    Payload, Psn, Service, Sge,
};

use crate::{forge, toggle, MAX_STEPS};

/// The longest headers.
const HEADERS: usize = 40;
const READ_ONLY: [u8; 3000] = [0xa5; 3000];

/// RC, UC and UD.
pub fn roce(input: &[u8]) {
    let mut choices = Choices(input);
    let service = choices.pick(&[Service::Rc, Service::Rc, Service::Uc, Service::Ud]);
    let mut game = Game::new(choices, Settings::new(service), 8000);
    game.rig.simulation.direct = game.choices.below(4) == 3;
    game.play();
}

/// RC with TID RDMA.
pub fn tid(input: &[u8]) {
    let (mut choices, mut settings) = (Choices(input), rig::settings());
    settings.config.private_mtu = choices.pick(&[128, 128, 512, 1416, 64]);
    let mut game = Game::new(choices, settings, 30_000);
    if game.choices.below(8) > 0 {
        // The first response starts the negotiation.
        let range = Sge {
            len: 0,
            ..game.open
        };
        for node in &mut game.rig.simulation.nodes {
            node.post(Operation::Write(range.into(), None), &[]);
        }
        game.rig.finish();
    }
    game.play();
}

/// Both nodes have the same keys.
struct Game<'a> {
    choices: Choices<'a>,
    rig: Rig,
    /// It has every right.
    open: Sge,
    read_only: Sge,
    /// It has no remote right, and no list names it.
    private: Sge,
    /// It has every right, and no list names it. So the queue pair's rights decide.
    exported: Sge,
}

impl<'a> Game<'a> {
    fn new(mut choices: Choices<'a>, mut settings: Settings, size: usize) -> Self {
        let config = &mut settings.config;
        config.mtu = Mtu::at_most(choices.pick(&[256, 1024, 4096]));
        config.signal_all = choices.flag();
        tune(config, &mut choices);
        settings.depth = choices.pick(&[8, 1, 2, 32]);
        let (flows, extended) = (choices.pick(&[2, 1]), config.private_mtu > 0);
        let extended = if extended { |_| true } else { |_| false };
        let mut rig = Rig::new(&mut Rng::with_seed(0), 1, &settings, flows, extended);
        rig.simulation.budget = choices.pick(&[64, 1, 3, 8]);
        let [[open, read_only, private, exported], _] = [0, 1].map(|node| {
            let memory = &mut rig.simulation.nodes[node].host.memory;
            [
                memory.register(vec![0; size], ALL_RIGHTS),
                memory.register(READ_ONLY.into(), Access::REMOTE_READ),
                memory.register(vec![0; 3000], Access::LOCAL_WRITE),
                memory.register(vec![0; size], ALL_RIGHTS),
            ]
        });
        Self {
            choices,
            rig,
            open,
            read_only,
            private,
            exported,
        }
    }

    fn play(mut self) {
        while !self.choices.0.is_empty() {
            let (node, action) = (self.choices.below(2), self.choices.below(32));
            match action {
                0..8 => self.post(node),
                8..10 => self.post_receive(node),
                10..17 => (0..=self.choices.below(8)).for_each(|_| _ = self.rig.step()),
                17..24 => self.tamper(),
                24..27 => self.inject(node),
                27 => self.inject_bytes(node),
                28 => self.evict(node),
                29 => self.mark(node),
                30 => self.modify(node),
                _ if self.choices.flag() => self.reset(),
                _ => self.revoke(node),
            }
        }
        self.verify();
    }

    fn node(&mut self, node: usize) -> &mut Node {
        &mut self.rig.simulation.nodes[node]
    }

    fn local<R>(&mut self, make: impl FnOnce(&mut Arbitrary<'_, '_>) -> R) -> R {
        let open = self.open;
        make(&mut Arbitrary {
            choices: &mut self.choices,
            regions: &[open, open, open, open, open, self.read_only],
        })
    }

    fn remote<R>(&mut self, make: impl FnOnce(&mut Arbitrary<'_, '_>) -> R) -> R {
        let (open, exported) = (self.open, self.exported);
        make(&mut Arbitrary {
            choices: &mut self.choices,
            regions: &[
                [exported, open, exported, open],
                [exported, exported, self.read_only, self.private],
            ]
            .concat(),
        })
    }

    fn post(&mut self, node: usize) {
        let range = self.remote(|it| it.range());
        let (request, data) = self.local(|it| it.request(range));
        for _ in 0..self.choices.pick(&[1, 1, 1, 2, 5, 20]) {
            self.node(node).post_request(request, data.clone());
            if request.solicited {
                let open = self.open;
                self.node(node ^ 1).host.post_receive(&[open]);
            }
        }
    }

    fn post_receive(&mut self, node: usize) {
        let list = self.local(|it| it.list());
        self.node(node).host.post_receive(&list);
    }

    /// Drops, delays, repeats or changes one of the next packets.
    fn tamper(&mut self) {
        let (simulation, choices) = (&mut self.rig.simulation, &mut self.choices);
        let (now, network) = (simulation.now(), &mut simulation.network);
        let passed = (0..choices.below(8)).map_while(|_| network.receive(Nanos::MAX));
        let mut passed: Vec<_> = passed.collect();
        if let Some(mut datagram) = network.receive(Nanos::MAX).or_else(|| passed.pop()) {
            let (how, delay) = (choices.byte(), MICROSECOND << choices.below(16));
            if how & 1 != 0 {
                network.schedule(now + delay, datagram.clone());
            }
            forge::roce(&mut datagram, |bytes| {
                (0..(how >> 2) % 4).for_each(|_| choices.damage(bytes, HEADERS));
                if how >> 4 == 15 {
                    bytes.resize(4 * choices.below(300), 0);
                }
            });
            passed.extend((how & 2 != 0).then_some(datagram));
        }
        passed.into_iter().for_each(|it| network.schedule(now, it));
    }

    /// Makes up a packet, near where its receiver is in the sequence.
    fn inject(&mut self, to: usize) {
        let service = self.node(to).requester.config().service;
        let (mut header, payload) = self.remote(|it| it.packet(service));
        let awaited = match header.body.is_response() {
            true => self.node(to).requester.unacked_psn(),
            false => self.node(to).responder.expected_psn(),
        };
        let offset = self.choices.pick(&[0, 0, 0, 1, 3, -1, -2, -9, 1 << 23]);
        header.psn = Psn::new(awaited.get().wrapping_add_signed(offset));
        let packet = Packet {
            header,
            span: 1,
            payload: Payload::Bytes(&payload),
        };
        let network = &mut self.rig.simulation.network;
        network.schedule(0, encode(&packet, to, 0).unwrap());
    }

    fn inject_bytes(&mut self, to: usize) {
        let len = self.choices.below(64);
        let bytes = self.choices.bytes(len);
        if let Some(envelope) = Envelope::parse(bytes) {
            let grh = envelope.grh(len);
            assert_eq!(envelope.source().is_ipv6(), grh[0] >> 4 == 6);
            assert_eq!(envelope.dest().is_ipv6(), grh[0] >> 4 == 6);
        }
        let mut datagram = Datagram {
            to,
            id: 0,
            bytes: Vec::new(),
        };
        forge::roce(&mut datagram, |packet| packet.extend(bytes));
        self.rig.simulation.network.schedule(0, datagram);
    }

    fn evict(&mut self, node: usize) {
        let rng = &mut Rng::with_seed(self.choices.number(1));
        self.node(node).host.memory.evict(rng, 0.4);
    }

    fn mark(&mut self, node: usize) {
        match self.choices.flag() {
            true => self.node(node).requester.congestion_experienced(),
            false => self.node(node).responder.congestion_experienced(),
        }
        self.node(node).wake();
    }

    /// Changes what may change while the send queue drains.
    fn modify(&mut self, node: usize) {
        let (node, choices) = (&mut self.rig.simulation.nodes[node], &mut self.choices);
        verify_rights(node, self.exported);
        let mut config = *node.requester.config();
        tune(&mut config, choices);
        if config.service == Service::Ud {
            config.mtu = Mtu::at_most(choices.pick(&[256, 1024, 4096]));
        }
        node.requester.configure(config);
        node.responder.configure(config);
        let Ok(mut answers) = AnswerQueue::new(choices.below(5));
        node.responder.resize_answers(&mut answers);
        let Ok(mut larger) = InFlight::new(choices.pick(&[1, 4, 64]), MAX_INLINE);
        node.requester.enlarge(&mut larger);
        node.requester.set_paused(choices.flag());
        node.wake();
    }

    /// Takes away the key of the open region, or brings it back.
    fn revoke(&mut self, node: usize) {
        let open = self.open;
        toggle(&self.node(node).host.memory, open);
    }

    /// Connects anew, while packets of the old connection are still on their way.
    fn reset(&mut self) {
        let psn = Psn::new(self.choices.pick(&[0xff_fff0, 0]));
        for node in &mut self.rig.simulation.nodes {
            while node.responder.flush(&mut node.host) {}
            node.host.discard_requests();
            node.requester.restart(psn);
            node.responder.restart(psn);
        }
    }

    /// Everything ends by itself. The hosts have checked that nothing ends twice or out of order.
    fn verify(mut self) {
        for node in &mut self.rig.simulation.nodes {
            node.requester.set_paused(false);
            node.wake();
        }
        assert!((0..MAX_STEPS).any(|_| !self.rig.step()), "livelock");
        for node in &mut self.rig.simulation.nodes {
            assert_eq!(node.host.outstanding(), 0, "a request never ends");
            while node.responder.flush(&mut node.host) {}
            assert_eq!(node.host.outstanding_receives(), 0, "a receive is lost");
            assert_eq!(node.host.counter(Counter::BadIcrc), 0, "a bad forgery");
            verify_rights(node, self.exported);
            let memory = &mut node.host.memory;
            assert!(memory.contents(&[self.read_only]) == READ_ONLY);
            assert!(!memory.take_used(self.private));
        }
    }
}

/// Without remote rights, a queue pair has not let its peer use `exported` since the last call.
fn verify_rights(node: &mut Node, exported: Sge) {
    let allowed = node.responder.config().access.intersects(Access::REMOTE);
    assert!(!node.host.memory.take_used(exported) || allowed, "no right");
}

/// Chooses attributes under which no request may wait for ever.
fn tune(config: &mut Config, choices: &mut Choices<'_>) {
    config.access = match choices.below(16) {
        14 => Access::LOCAL_READ,
        15 => Access(choices.word()),
        _ => ALL_RIGHTS,
    };
    config.max_rd_atomic = choices.pick(&[4, 0, 1, RD_ATOMIC]);
    config.retry_count = choices.pick(&[2, 0, 7]);
    config.rnr_retry = choices.pick(&[2, 0, 6]);
    config.min_rnr_timer = choices.byte() % 32;
}
