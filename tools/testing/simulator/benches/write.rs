// SPDX-License-Identifier: GPL-2.0

//! Times a 64 KiB RC write through both state machines and the wire format, beside the work that no
//! implementation can avoid: a copy and a CRC of each packet on each side.

use std::{
    hint::black_box,
    mem::replace,
    time::{Duration, Instant},
};

use simulator::*;
use soft_transport::{
    wire::{train_size, write_train, Crc32, Decoder, Encoder, Envelope, Icrc},
    Link, Mtu, Operation, Packet, Refusal, Service, Status,
};

const MESSAGE: usize = 64 * 1024;

/// Datagrams in one buffer, as segmentation takes them.
struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    envelope: Envelope,
    icrc: Icrc<Crc>,
}

impl Batch {
    fn new(to: usize) -> Self {
        Self {
            bytes: vec![0; 2 * MESSAGE],
            ends: Vec::new(),
            envelope: envelope(to, 0),
            icrc: Icrc::new(&envelope(to, 0)),
        }
    }

    fn drain(&mut self, mut take: impl FnMut(&Packet<'_, ModelMemory>) -> Result<(), Refusal>) {
        let mut start = 0;
        let ends = self.ends.drain(..);
        let datagrams: Vec<_> = ends
            .map(|end| &self.bytes[replace(&mut start, end)..end])
            .collect();
        let (mut rest, mut decoder) = (&datagrams[..], Decoder::<Crc>::new(&self.envelope));
        while !rest.is_empty() {
            take(&decoder.take(&mut rest).unwrap()).unwrap();
        }
    }
}

impl Link<ModelMemory> for Batch {
    fn select(&mut self, _: u32) -> bool {
        false
    }

    fn send(&mut self, packet: &Packet<'_, ModelMemory>) -> Result<(), Refusal> {
        let encoder = Encoder::new(packet);
        let start = self.ends.last().copied().unwrap_or(0);
        let end = start + encoder.size();
        let written = encoder.write(
            &mut self.bytes[start..end],
            &mut self.icrc,
            self.ends.len() as u16,
        );
        written.map_err(Refusal::Source)?;
        self.ends.push(end);
        Ok(())
    }

    fn send_train(&mut self, train: &Packet<'_, ModelMemory>) -> Result<u32, Refusal> {
        let (start, index) = (
            self.ends.last().copied().unwrap_or(0),
            self.ends.len() as u16,
        );
        let (size, count) = (train_size(train), train.span as usize);
        let out = &mut self.bytes[start..][..size * count];
        write_train(train, out, &mut self.icrc, index).map_err(Refusal::Source)?;
        self.ends
            .extend((1..=count).map(|number| start + number * size));
        Ok(train.span)
    }
}

/// The best of many short rounds, which other load on the machine disturbs least.
fn gigabits_per_second(mut transfer: impl FnMut()) -> f64 {
    const REPEATS: u32 = 50;
    let round = |_| {
        let start = Instant::now();
        (0..REPEATS).for_each(|_| transfer());
        start.elapsed() / REPEATS
    };
    let best: Duration = (0..400).map(round).min().unwrap();
    (8 * MESSAGE) as f64 / best.as_nanos() as f64
}

fn limit(mtu: usize) -> f64 {
    let [source, mut wire, mut target] = [1, 0, 0].map(|byte| vec![byte; MESSAGE]);
    gigabits_per_second(|| {
        for (from, to) in black_box(&source).chunks(mtu).zip(wire.chunks_mut(mtu)) {
            to.copy_from_slice(from);
            black_box(Crc::update(0, to));
        }
        for (from, to) in wire.chunks(mtu).zip(black_box(&mut target).chunks_mut(mtu)) {
            black_box(Crc::update(0, from));
            to.copy_from_slice(from);
        }
    })
}

fn transport(mtu: Mtu) -> f64 {
    let mut settings = Settings::new(Service::Rc);
    settings.config.mtu = mtu;
    let [mut sender, mut receiver] = [0, 1].map(|index| Node::new(index, &settings));
    let (local, remote) = (
        sender.buffer(vec![1; MESSAGE]),
        receiver.buffer(vec![0; MESSAGE]),
    );
    let [mut responses, mut requests] = [0, 1].map(Batch::new);
    let rate = gigabits_per_second(|| {
        sender.post(Operation::Write(remote.into(), None), &[local]);
        while sender.host.outstanding() > 0 {
            sender.requester.transmit(&mut sender.host, &mut requests);
            requests.drain(|packet| receiver.responder.receive(&mut receiver.host, packet));
            receiver
                .responder
                .transmit(&mut receiver.host, &mut responses);
            responses.drain(|packet| sender.requester.receive(&mut sender.host, packet));
        }
        assert_eq!(sender.host.sent.pop().unwrap().status, Status::Success);
    });
    assert!(receiver.host.memory.contents(&[remote]) == [1; MESSAGE]);
    rate
}

fn main() {
    for mtu in [1024, 4096] {
        let (ours, limit) = (transport(Mtu::at_most(mtu)), limit(mtu as usize));
        let share = 100.0 * ours / limit;
        println!("MTU {mtu}: {ours:.1} Gb/s, {share:.0}% of copy and CRC alone ({limit:.1} Gb/s)");
    }
}
