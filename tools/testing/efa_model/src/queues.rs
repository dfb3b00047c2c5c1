// SPDX-License-Identifier: GPL-2.0

//! Event queues, completion queues, queue pairs and their doorbells.

use simulator::Peers;
use soft_srd::{Completion, Config, Receive, Requester, Responder, Work};

use crate::{
    bus::{pack, Bus, Ring, VECTORS},
    commands::{require, vacancy, Command, Outcome, Status, Table},
    device::Device,
};

pub const MAX_CONTEXTS: u64 = 256;
pub const MAX_QPS: u64 = 256;
pub const MAX_CQS: u64 = 512;
pub const MAX_DEPTH: u64 = 1 << 15;
pub const SEND_RING_SIZE: u64 = 1 << 16;
pub const SEND_RINGS_SIZE: u64 = MAX_QPS * SEND_RING_SIZE;
/// Each context has a page: two doorbells for each queue pair, then one for each completion queue.
const PAGE: u64 = 4096;
const CQ_DOORBELLS: u64 = MAX_QPS * 8;
pub const DOORBELLS_SIZE: u64 = MAX_CONTEXTS * PAGE;
/// Sets a handle apart from the number, so that a driver cannot confuse them.
const HANDLE: u64 = 0x7000_0000;

pub const RESET: u64 = 0;
pub const READY_TO_RECEIVE: u64 = 2;
pub const READY_TO_SEND: u64 = 3;
const SEND_QUEUE_ERROR: u64 = 5;
pub const ERROR: u64 = 6;

fn ring(base: u64, depth: u64, entry_size: u64) -> Ring {
    Ring {
        base,
        depth,
        entry_size,
        count: 0,
    }
}

pub struct EventQueue {
    ring: Ring,
    vector: usize,
    armed: bool,
    /// Whether it has entries that no interrupt has announced.
    pending: bool,
}

impl EventQueue {
    fn signal(&mut self, bus: &Bus) {
        if self.armed && self.pending {
            (self.armed, self.pending) = (false, false);
            bus.interrupt(self.vector);
        }
    }
}

pub struct Cq {
    pub context: u64,
    pub events: Option<u64>,
    number: u64,
    ring: Ring,
    taken: u16,
    armed: bool,
    with_source: bool,
}

impl Cq {
    pub fn push(&mut self, completion: &Completion, eqs: &mut Table<EventQueue>, bus: &Bus) {
        let entry = completion.encode(self.ring.phase(), self.with_source);
        let size = self.ring.entry_size as usize;
        bus.publish(self.ring.advance(), &entry[..size], 3);
        self.signal(eqs, bus);
    }

    fn signal(&mut self, eqs: &mut Table<EventQueue>, bus: &Bus) {
        let due = self.armed && self.ring.ahead(self.taken) > 0;
        if let Some(eq) = self.events.filter(|_| due).and_then(|eq| eqs.get_mut(&eq)) {
            let entry = pack(&[(eq.ring.phase().into(), 8), (self.number, 8)]);
            bus.publish(eq.ring.advance(), &entry, 0);
            (self.armed, eq.pending) = (false, true);
            eq.signal(bus);
        }
    }
}

/// The rings of a queue pair. Arrays hold the send queue's value, then the receive queue's.
pub struct Queues {
    pub pd: u64,
    pub cqs: [u64; 2],
    pub rings: [Ring; 2],
    pub posted: [u16; 2],
    pub state: u64,
}

pub struct Qp {
    pub queues: Queues,
    pub requester: Requester<Peers>,
    pub responder: Responder<Peers>,
    context: u64,
    psn: u64,
}

impl Qp {
    pub fn number(command: &Command) -> u64 {
        command.get("qp") ^ HANDLE
    }

    /// The transition from RTS to SQE, which an adapter makes without a command.
    pub fn fail_send_queue(&mut self) {
        if self.queues.state == READY_TO_SEND {
            self.queues.state = SEND_QUEUE_ERROR;
        }
    }

    pub fn query(&self) -> Vec<u8> {
        let config = self.requester.config;
        let (qkey, rnr_retry) = (config.qkey.into(), config.rnr_retry.into());
        pack(&[
            (self.queues.state, 4),
            (qkey, 4),
            (self.psn, 4),
            (0, 1),
            (rnr_retry, 1),
        ])
    }
}

impl Device {
    pub fn create_event_queue(&mut self, command: &Command) -> Outcome {
        let [depth, vector, words, events] =
            ["depth", "vector", "words", "events"].map(|name| command.get(name));
        require(depth.is_power_of_two() && words == 4 && events == 1 && vector < VECTORS as u64)?;
        let number = vacancy(&self.objects.eqs, VECTORS as u64 - 1)?;
        let eq = EventQueue {
            ring: ring(command.get("@ring"), depth, 16),
            vector: vector as usize,
            armed: false,
            pending: false,
        };
        self.objects.eqs.insert(number, eq);
        Ok(pack(&[(number, 2)]))
    }

    pub fn arm_event_queue(&mut self, number: u64) {
        if let Some(eq) = self.objects.eqs.get_mut(&number) {
            eq.armed = true;
            eq.signal(&self.bus);
        }
    }

    pub fn create_cq(&mut self, command: &Command) -> Outcome {
        let all = &mut self.objects;
        let [flags, format, depth, context] =
            ["flags", "format", "depth", "uar"].map(|name| command.get(name));
        let events = (flags == 0x20).then(|| command.get("eq"));
        require(flags == 0 || events.is_some_and(|eq| all.eqs.contains_key(&eq)))?;
        require(matches!(format, 4 | 8 | 0x28) && depth.is_power_of_two())?;
        require(all.contexts.contains_key(&context) && command.get("sub_cqs") == 1)?;
        let number = vacancy(&all.cqs, MAX_CQS)?;
        let cq = Cq {
            context,
            events,
            number,
            ring: ring(command.get("@ring"), depth, (format & 0x1f) * 4),
            taken: 0,
            armed: false,
            with_source: format & 0x20 != 0,
        };
        all.cqs.insert(number, cq);
        let doorbell = context * PAGE + CQ_DOORBELLS + number * 4;
        let doorbell = self.settings.number("cq_doorbell", doorbell);
        Ok(pack(&[(number, 2), (depth, 2), (doorbell, 4), (1, 4)]))
    }

    pub fn create_qp(&mut self, command: &Command) -> Outcome {
        let all = &mut self.objects;
        let [pd, kind, flags, context, send_bytes, recv_bytes] =
            ["pd", "type", "flags", "uar", "send_bytes", "recv_bytes"].map(|n| command.get(n));
        let cqs = [command.get("send_cq"), command.get("recv_cq")];
        require(all.pds.contains_key(&pd) && all.contexts.contains_key(&context))?;
        require(cqs.iter().all(|cq| all.cqs.contains_key(cq)))?;
        require(matches!(kind, 1 | 2) && flags & !4 == 0 && send_bytes <= SEND_RING_SIZE)?;

        let number = vacancy(&all.qps, MAX_QPS)?;
        let (send_size, recv_size) = (Work::SIZE as u64, Receive::DESCRIPTOR_SIZE as u64);
        let rings = [
            ring(number * SEND_RING_SIZE, send_bytes / send_size, send_size),
            ring(command.get("@recv_ring"), recv_bytes / recv_size, recv_size),
        ];
        let config = Config {
            qpn: number as u16,
            reliable: kind == 2,
            unsolicited: flags != 0,
            reorder: false,
            qkey: 0,
            rnr_retry: Config::RETRY_FOREVER,
        };
        let seed = self.started.elapsed().as_nanos() as u64;
        let Ok(requester) = Requester::new(config, rings[0].depth as u16, seed);
        let Ok(responder) = Responder::new(config);
        let queues = Queues {
            pd,
            cqs,
            rings,
            posted: [0; 2],
            state: RESET,
        };
        let qp = Qp {
            queues,
            requester,
            responder,
            context,
            psn: 0,
        };
        all.qps.insert(number, qp);
        let doorbell = context * PAGE + number * 8;
        Ok(pack(&[
            (number | HANDLE, 4),
            (number, 4),
            (0, 4),
            (doorbell, 4),
            (doorbell + 4, 4),
            (self.settings.number("send_ring", rings[0].base), 4),
        ]))
    }

    pub fn modify_qp(&mut self, command: &Command) -> Outcome {
        let number = Qp::number(command);
        let qp = self.objects.qps.get_mut(&number).ok_or(Status::Illegal)?;
        let given =
            |bit: u32, name| (command.get("mask") & (1 << bit) != 0).then(|| command.get(name));
        let (queues, config) = (&mut qp.queues, &mut qp.requester.config);
        require(given(1, "from").is_none_or(|state| state == queues.state))?;
        queues.state = given(0, "state").unwrap_or(queues.state);
        config.qkey = given(2, "qkey").map_or(config.qkey, |qkey| qkey as u32);
        qp.psn = given(3, "psn").unwrap_or(qp.psn);
        config.rnr_retry = given(5, "rnr_retry").map_or(config.rnr_retry, |count| count as u8);
        qp.responder.config = *config;
        if queues.state == RESET {
            queues.posted = [0; 2];
            queues.rings.iter_mut().for_each(|ring| ring.count = 0);
            qp.requester.reset();
            qp.responder.reset();
        }
        self.port.runnable.insert(number);
        Ok(Vec::new())
    }

    pub fn ring_doorbell(&mut self, offset: u64, value: u32) {
        let (all, context, at) = (&mut self.objects, offset / PAGE, offset % PAGE);
        if at < CQ_DOORBELLS {
            if let Some(qp) = all
                .qps
                .get_mut(&(at / 8))
                .filter(|qp| qp.context == context)
            {
                qp.queues.posted[(at / 4 % 2) as usize] = value as u16;
                self.port.runnable.insert(at / 8);
            }
        } else if let Some(cq) = all.cqs.get_mut(&((at - CQ_DOORBELLS) / 4)) {
            if cq.context == context {
                cq.taken = value as u16;
                cq.armed |= value >> 31 == 1;
                cq.signal(&mut all.eqs, &self.bus);
            }
        }
    }
}
