// SPDX-License-Identifier: GPL-2.0

//! The rings of the RoCE devices. What is taken from them is carried out by the simulator.

use fastrand::Rng;
use kernel::prelude::*;
use rdma::{
    ib::{QpCap, SrqAttr, Udata},
    mm::{TrapPage, PAGE_SIZE},
    sync::Arc,
};
use simulator::{Choices, Conditions, Settings, Simulation, MAX_INLINE, MAX_SGE};
use soft_transport::{Completion, Data, Service, Sge, SgeList};
use verbs::{CompletionQueue, Cqe, NewQp, Notifier, Provider, RecvQueue, SendQueue, Starter};

use super::{
    formats,
    process::{self, Process, Publish},
};
use crate::{
    abi::{SPARE, SPARE_SENDS},
    completions::{Completions, Queue, Writer},
    doorbell::{DoorbellEntry, QueueId},
    queues::QueueRegistration,
    requests::{Receives, Sends, WorkQueue},
    wqe, MAX_STEPS,
};

/// What the core holds of a queue pair, and the sizes that it was promised.
struct Rings {
    send: Option<KBox<dyn SendQueue>>,
    recv: KBox<dyn RecvQueue>,
    cq: KBox<dyn CompletionQueue>,
    cap: QpCap,
    /// The same rings, from the other side.
    posted: Vec<process::Queue>,
}

fn sizes(choices: &mut Choices<'_>) -> QpCap {
    QpCap {
        send_depth: choices.pick(&[3, 0, 1, 20]),
        recv_depth: choices.pick(&[3, 0, 1, 20]),
        send_sge: choices.pick(&[2, 0, 1, MAX_SGE as u32]),
        recv_sge: choices.pick(&[2, 0, 1, MAX_SGE as u32]),
        inline: choices.pick(&[0, 60, 512]),
    }
}

impl Rings {
    fn resize_cq(&mut self, mut successor: KBox<dyn CompletionQueue>) {
        if self.cq.hand_over(successor.as_any()).is_ok() {
            self.cq = successor;
        }
    }
}

pub(super) fn rxe(choices: Choices<'_>, process: &Process) {
    let queue = |memory: usize, format| {
        let [shift, mask]: [u32; 2] = process.0.borrow()[memory].span().load();
        process::Queue {
            format,
            memory,
            slots: (384, 1 << shift, mask as usize + 1),
            publish: Publish::Index(128),
            posted: 0,
        }
    };
    mapped(&super::drivers::rxe::Rxe, choices, process, |qp| {
        let receives = usize::from(qp.shared_receives);
        vec![
            queue(receives, formats::RXE_RECEIVE),
            queue(receives ^ 1, formats::RXE_SEND),
        ]
    });
}

pub(super) fn hfi1(choices: Choices<'_>, process: &Process) {
    mapped(
        &super::drivers::hfi1::Hfi1Verbs,
        choices,
        process,
        |NewQp { cap, .. }| {
            let size = (1 + cap.recv_sge as usize) * Sge::SIZE;
            vec![process::Queue {
                format: formats::HFI1_RECEIVE,
                memory: 0,
                slots: (8, size, cap.recv_depth as usize + 1),
                publish: Publish::Index(0),
                posted: 0,
            }]
        },
    );
}

fn mapped(
    provider: &dyn Provider,
    mut choices: Choices<'_>,
    process: &Process,
    view: impl FnOnce(&NewQp) -> Vec<process::Queue>,
) {
    let udata = &Udata(&process.0);
    let mut qp = NewQp {
        cap: sizes(&mut choices),
        shared_receives: choices.flag(),
    };
    let queues = provider.create_qp(&mut qp, udata).unwrap();
    let mut attr = SrqAttr {
        depth: qp.cap.recv_depth,
        max_sge: qp.cap.recv_sge,
    };
    let recv = queues.recv.ok_or(());
    let rings = Rings {
        send: queues.send,
        recv: recv
            .or_else(|()| provider.create_srq(&mut attr, udata))
            .unwrap(),
        cq: provider.create_cq(3, &Notifier, udata).unwrap(),
        posted: view(&qp),
        cap: qp.cap,
    };
    play(rings, choices, process, |rings, choices| {
        attr.depth = 1 + choices.below(20) as u32;
        if choices.flag() {
            return rings.resize_cq(provider.resize_cq(attr.depth, udata).unwrap());
        }
        let (waiting, mut successor) = (
            rings.recv.waiting(),
            provider.resize_srq(&mut attr, udata).unwrap(),
        );
        if rings.recv.hand_over(successor.as_any()).is_ok() {
            assert_eq!(successor.waiting(), waiting);
            rings.recv = successor;
        }
    });
}

pub(super) fn bnxt_re(mut choices: Choices<'_>, process: &Process) {
    let udata = &Udata(&process.0);
    // The producer index of each ring, until a doorbell passes it on.
    let indices = [(); 2].map(|()| {
        let page = Arc::new(TrapPage::new(PAGE_SIZE).unwrap(), GFP_KERNEL_ACCOUNT).unwrap();
        udata.offer(page.clone()).unwrap();
        page
    });
    let mut cap = sizes(&mut choices);
    (cap.send_sge, cap.recv_sge) = (wqe::MAX_SGE as u32, wqe::MAX_SGE as u32);
    cap.inline = wqe::MAX_INLINE as u32;
    let sends = WorkQueue::new(0, &mut cap.send_depth, SPARE_SENDS, udata).unwrap();
    let receives = WorkQueue::new(0, &mut cap.recv_depth, SPARE, udata).unwrap();
    let producers = [sends.producer.clone(), receives.producer.clone()];
    let cq = Completions::new(Writer::new(0, 3, udata).unwrap(), Notifier).unwrap();
    let queue = |index: usize, format, slots: u32| process::Queue {
        format,
        memory: indices.len() + index,
        slots: (0, size_of::<wqe::Wqe>(), slots as usize),
        publish: Publish::Doorbell(index),
        posted: 0,
    };
    let send = Sends {
        queue: sends,
        after_unsignalled: false,
        _registration: QueueRegistration,
    };
    let recv = Receives {
        queue: receives,
        is_shared: choices.flag(),
        _registration: QueueRegistration,
    };
    let rings = Rings {
        send: KBox::new(send, GFP_KERNEL_ACCOUNT).ok(),
        recv: KBox::new(recv, GFP_KERNEL_ACCOUNT).unwrap(),
        cq: KBox::new(
            Queue::Live {
                queue: cq.clone(),
                _registration: QueueRegistration,
            },
            GFP_KERNEL_ACCOUNT,
        )
        .unwrap(),
        posted: vec![
            queue(0, formats::BNXT_RE_SEND, cap.send_depth + SPARE_SENDS),
            queue(1, formats::BNXT_RE_RECEIVE, cap.recv_depth + SPARE),
        ],
        cap,
    };
    play(rings, choices, process, |rings, choices| {
        match choices.below(8) {
            0 => {
                let writer = Writer::new(0, 1 + choices.below(20) as u32, udata).unwrap();
                rings.resize_cq(KBox::new(Queue::Successor(writer), GFP_KERNEL_ACCOUNT).unwrap());
            }
            1 => _ = rings.cq.push_terminal(1),
            _ => {
                let kind: u64 = choices.pick(&[0, 1, 0, 2, 5, 6, 9]);
                let index: u32 = indices[usize::from(kind > 0)].span().load();
                let entry = DoorbellEntry::decode((kind << 60) | u64::from(index));
                match entry.map(|entry| (entry.queue, entry)) {
                    Some((QueueId::Sq(_), entry)) => producers[0].advance_to(entry.index),
                    Some((QueueId::Cq(_), entry)) => cq.arm(entry.notify, entry.index),
                    Some((_, entry)) => producers[1].advance_to(entry.index),
                    None => {}
                }
            }
        }
    });
}

/// Node 0 has the sends and node 1 the receives. `special` does what only this provider has.
fn play(
    mut rings: Rings,
    mut choices: Choices<'_>,
    process: &Process,
    mut special: impl FnMut(&mut Rings, &mut Choices<'_>),
) {
    let service = choices.pick(&[Service::Rc, Service::Uc, Service::Ud]);
    let mut settings = Settings::new(service);
    (settings.depth, settings.config.rnr_retry) = (4, 0);
    let simulation = &mut Simulation::new(&mut Rng::with_seed(0), 1, &settings, Conditions::CLEAN);
    let [region, _] = [0, 1].map(|node| simulation.nodes[node].buffer(vec![0; 3000]));
    rings.send.iter_mut().for_each(|send| send.attach(Starter));
    while !choices.0.is_empty() {
        match choices.below(16) {
            0..6 => {
                let queue = choices.below(rings.posted.len());
                process.post(&mut rings.posted[queue], &mut choices, region);
            }
            6..8 => process.scribble(&mut choices),
            8..12 => special(&mut rings, &mut choices),
            12 => rings.take_sends(simulation, choices.below(4)),
            13 => rings.take_receives(simulation),
            14 => rings.complete(simulation),
            _ => {
                rings.posted.iter_mut().for_each(|queue| queue.posted = 0);
                rings.recv.reset();
                rings.send.iter_mut().for_each(|send| send.reset());
            }
        }
    }
    rings.take_receives(simulation);
    rings.take_sends(simulation, usize::MAX);
    rings.complete(simulation);
}

/// More requests than any of these rings holds.
const TOO_MANY: usize = 257;

impl Rings {
    /// Takes all that there are, and retires up to `retired` of them.
    fn take_sends(&mut self, simulation: &mut Simulation, retired: usize) {
        let Some(send) = &mut self.send else {
            return;
        };
        let room = Data::List(self.cap.send_sge as u16).size();
        let mut data = vec![0; room.max(self.cap.inline as usize)];
        assert!(data.len() <= MAX_INLINE);
        for count in 0.. {
            let Some(request) = send.pop(&mut data) else {
                break;
            };
            assert!(count < TOO_MANY, "a ring never runs dry");
            let data = data[..request.data.size()].to_vec();
            simulation.nodes[0].post_request(request, data);
            if count < retired {
                send.retire();
            }
        }
    }

    fn take_receives(&mut self, simulation: &mut Simulation) {
        let mut list = vec![0; self.cap.recv_sge as usize * Sge::SIZE];
        assert!((self.recv.waiting() as usize) < TOO_MANY);
        for count in 0.. {
            let Some(request) = self.recv.pop(&mut list) else {
                break;
            };
            assert!(count < TOO_MANY, "a ring never runs dry");
            let size = request
                .entries
                .map_or(0, |entries| Data::List(entries).size());
            let list: Vec<_> = SgeList(&list[..size]).collect();
            simulation.nodes[1].host.post_receive(&list);
        }
    }

    /// Every request ends, and its completion fits or is refused.
    fn complete(&mut self, simulation: &mut Simulation) {
        assert!((0..MAX_STEPS).any(|_| !simulation.step()), "livelock");
        assert!(self.cq.capacity() > 0);
        for node in &mut simulation.nodes {
            assert_eq!(node.host.outstanding(), 0, "a request never ends");
            let service = node.requester.config().service;
            let (sent, received) = (node.host.sent.drain(..), node.host.received.last());
            for completion in sent.chain(received.copied()) {
                // The simulator has numbered it, and bnxt_re has a mark above the number.
                let id = completion.id | ((completion.id % 2) << 32);
                _ = self
                    .cq
                    .push(&Cqe::new(Completion { id, ..completion }, service));
            }
        }
    }
}
