// SPDX-License-Identifier: GPL-2.0

//! Runs the SRD crate between the rings and a port that is looped back.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, VecDeque},
    fs::File,
    mem,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use simulator::{Crc, Peers};
use soft_srd::{
    wire::{self, Codec, Header},
    Address, Completion, Counter, Host, Link, Receive, RecvHost, Requester, Responder, SendHost,
    Work,
};
use soft_transport::{Memory, Nanos, Payload, Refusal};

use crate::{
    bus::{pack, Bus},
    commands::{Outcome, Status, Table},
    device::Device,
    features::ADDRESS,
    queues::{Cq, EventQueue, Queues, ERROR, READY_TO_RECEIVE, READY_TO_SEND},
    regions::Domain,
};

const SEND: usize = 0;
const RECEIVE: usize = 1;
/// Large enough for any SEND to be one packet.
const MTU: u32 = 9216;

#[derive(Default)]
struct Wire(VecDeque<Vec<u8>>);

impl<M: Memory> Link<M> for Wire {
    fn send(
        &mut self,
        to: &Address,
        header: &Header,
        data: &Payload<'_, M>,
    ) -> Result<(), Refusal> {
        let mut packet = vec![0; wire::size(data.size())];
        let encoded = Codec::<Crc>::new(&ADDRESS, to).encode(header, data, &mut packet);
        encoded.map_err(Refusal::Source)?;
        self.0.extend((*to == ADDRESS).then_some(packet));
        Ok(())
    }
}

#[derive(Default)]
struct Counters(RefCell<HashMap<usize, u64>>);

impl Counters {
    fn add(&self, counter: Counter, amount: u64) {
        *self.0.borrow_mut().entry(counter as usize).or_default() += amount;
    }
}

#[derive(Default)]
pub struct Port {
    /// The queue pairs that may have something to do.
    pub runnable: BTreeSet<u64>,
    wire: Wire,
    counters: Counters,
}

impl Port {
    pub fn statistics(&self, kind: u64) -> Outcome {
        use Counter::*;
        let group: &[Counter] = match kind {
            0 => &[TxBytes, TxPackets, RxBytes, RxPackets, RxDrops],
            1 => &[SendBytes, Sends, RecvBytes, Receives],
            2 => &[Reads, ReadBytes, ReadErrors, ReadResponseBytes],
            3 => &[Writes, WriteBytes, WriteErrors, WriteRecvBytes],
            4 => &[ResentBytes, ResentPackets, Timeouts, Unresponsive, Impaired],
            _ => return Err(Status::Illegal),
        };
        let values = self.counters.0.borrow();
        let field = |&counter| (values.get(&(counter as usize)).map_or(0, |&n| n), 8);
        Ok(pack(&group.iter().map(field).collect::<Vec<_>>()))
    }
}

/// What one half of a queue pair sees of the device.
struct Surroundings<'a> {
    half: usize,
    now: Nanos,
    queues: &'a mut Queues,
    memory: Domain<'a>,
    send_rings: &'a File,
    ahs: &'a Table<(u64, Address)>,
    cqs: &'a mut Table<Cq>,
    eqs: &'a mut Table<EventQueue>,
    counters: &'a Counters,
}

impl Surroundings<'_> {
    /// The address of the next entry that was posted to a ring.
    fn next_entry(&mut self, half: usize) -> Option<u64> {
        let ring = &mut self.queues.rings[half];
        let waiting = ring.behind(self.queues.posted[half]);
        (1..=ring.depth).contains(&waiting).then(|| ring.advance())
    }

    fn bus(&self) -> &Bus {
        self.memory.bus
    }
}

impl<'a> Host for Surroundings<'a> {
    type Memory = Domain<'a>;

    fn memory(&self) -> &Domain<'a> {
        &self.memory
    }

    fn now(&self) -> Nanos {
        self.now
    }

    fn count(&self, counter: Counter, amount: u32) {
        self.counters.add(counter, amount.into());
    }

    /// The provider does not always say how far it has read, so a full queue is overwritten.
    fn has_room(&mut self) -> bool {
        true
    }

    fn complete(&mut self, completion: &Completion) {
        let cq = self.cqs.get_mut(&self.queues.cqs[self.half]).unwrap();
        cq.push(completion, self.eqs, self.memory.bus);
    }
}

impl SendHost for Surroundings<'_> {
    fn next_request(&mut self) -> Option<Work> {
        matches!(self.queues.state, READY_TO_SEND | ERROR).then_some(())?;
        let (mut entry, offset) = ([0; Work::SIZE], self.next_entry(SEND)?);
        self.send_rings.read_exact_at(&mut entry, offset).unwrap();
        Some(Work::decode(&entry, |key| key))
    }

    fn address_of(&self, handle: u16) -> Option<Address> {
        let &(pd, address) = self.ahs.get(&handle.into())?;
        (pd == self.queues.pd).then_some(address)
    }

    fn mtu(&self) -> u32 {
        MTU
    }
}

impl RecvHost for Surroundings<'_> {
    fn next_receive(&mut self) -> Option<Receive> {
        let next = || {
            let (mut entry, address) = ([0; Receive::DESCRIPTOR_SIZE], self.next_entry(RECEIVE)?);
            self.bus().read(address, &mut entry).map(|()| entry)
        };
        Receive::decode(next, |key| key)
    }

    fn handle_of(&self, address: &Address) -> Option<u16> {
        let (&handle, _) = (self.ahs.iter()).find(|(_, ah)| **ah == (self.queues.pd, *address))?;
        Some(handle as u16)
    }
}

type Parts<'a> = (
    &'a mut Requester<Peers>,
    &'a mut Responder<Peers>,
    Surroundings<'a>,
    &'a mut Wire,
);

impl Device {
    /// A queue pair that is at least ready to receive.
    fn parts(&mut self, number: u64, half: usize) -> Option<Parts<'_>> {
        let all = &mut self.objects;
        let qp = (all.qps.get_mut(&number)).filter(|qp| qp.queues.state >= READY_TO_RECEIVE)?;
        let host = Surroundings {
            half,
            now: self.started.elapsed().as_nanos() as Nanos,
            memory: Domain {
                bus: &self.bus,
                regions: &all.regions,
                pd: qp.queues.pd,
            },
            queues: &mut qp.queues,
            send_rings: &self.send_rings,
            ahs: &all.ahs,
            cqs: &mut all.cqs,
            eqs: &mut all.eqs,
            counters: &self.port.counters,
        };
        Some((
            &mut qp.requester,
            &mut qp.responder,
            host,
            &mut self.port.wire,
        ))
    }

    fn run_qp(&mut self, number: u64) -> Option<()> {
        let (requester, responder, mut host, wire) = self.parts(number, SEND)?;
        if host.queues.state == ERROR {
            requester.flush(&mut host);
            host.half = RECEIVE;
            responder.flush(&mut host);
        } else {
            requester.run(&mut host, wire);
        }
        Some(())
    }

    fn deliver(&mut self, packet: &[u8]) {
        use Counter::*;
        let size = packet.len() as u64;
        for (counter, amount) in [
            (TxPackets, 1),
            (RxPackets, 1),
            (TxBytes, size),
            (RxBytes, size),
        ] {
            self.port.counters.add(counter, amount);
        }
        let (header, data) = Codec::<Crc>::new(&ADDRESS, &ADDRESS)
            .decode(packet)
            .unwrap();
        let number = header.dest_qpn.into();
        match (self.parts(number, RECEIVE)).filter(|parts| parts.2.queues.state != ERROR) {
            Some((requester, _, host, _)) if header.kind.is_response() => {
                requester.take(&ADDRESS, &header, data, &host);
                self.port.runnable.insert(number);
            }
            Some((_, responder, mut host, wire)) => {
                responder.take(&ADDRESS, &header, data, &mut host, wire);
                responder.finish::<Domain<'_>>(wire);
            }
            None => soft_srd::turn_away::<Domain<'_>>(&ADDRESS, &header, &mut self.port.wire),
        }
    }

    /// Returns when a queue pair is next due.
    pub fn run_data_path(&mut self) -> Option<Instant> {
        let now = self.started.elapsed().as_nanos() as Nanos;
        let qps = self.objects.qps.iter();
        let due = qps.filter(|(_, qp)| qp.requester.deadline().is_some_and(|at| at <= now));
        self.port.runnable.extend(due.map(|(number, _)| number));
        while !self.port.runnable.is_empty() {
            for number in mem::take(&mut self.port.runnable) {
                self.run_qp(number);
            }
            while let Some(packet) = self.port.wire.0.pop_front() {
                self.deliver(&packet);
            }
        }
        let deadlines = self.objects.qps.values().map(|qp| qp.requester.deadline());
        // The pause lets the guest's accesses in while a request waits for a receive.
        let next = deadlines.flatten().min()?.max(now + 1_000_000);
        Some(self.started + Duration::from_nanos(next))
    }
}
