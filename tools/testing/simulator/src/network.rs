// SPDX-License-Identifier: GPL-2.0

//! A network that delays, loses, repeats, reorders and damages datagrams.

use std::collections::BTreeMap;

use fastrand::Rng;
use soft_transport::Nanos;

use crate::MICROSECOND;

/// The Ethernet framing and the IPv4 and UDP headers around a UDP payload.
const FRAMING: u64 = 38 + 28;

/// A UDP payload on its way.
#[derive(Clone)]
pub struct Datagram {
    /// The node that it is for.
    pub to: usize,
    /// Its IPv4 identification.
    pub id: u16,
    /// The payload.
    pub bytes: Vec<u8>,
}

/// A slow hop with a tail-drop queue. All datagrams to even nodes share one, the others another.
#[derive(Clone, Copy, Debug)]
pub struct Bottleneck {
    /// The rate.
    pub megabits_per_second: u64,
    /// The size of the queue.
    pub queue_bytes: u64,
}

impl Bottleneck {
    /// How long `bytes` take to pass.
    pub fn duration(&self, bytes: u64) -> Nanos {
        bytes * 8000 / self.megabits_per_second
    }
}

/// What happens to datagrams. Each probability is per datagram.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// The one-way delay.
    pub delay: Nanos,
    /// The probability of being dropped.
    pub loss: f64,
    /// The probability of arriving twice.
    pub duplication: f64,
    /// The probability of being held back.
    pub reordering: f64,
    /// The longest that a datagram or its copy is held back.
    pub max_hold: Nanos,
    /// The probability of one flipped bit.
    pub corruption: f64,
    /// The slowest hop.
    pub bottleneck: Option<Bottleneck>,
}

impl Conditions {
    /// Nothing but a short delay.
    pub const CLEAN: Self = Self {
        delay: 20 * MICROSECOND,
        loss: 0.0,
        duplication: 0.0,
        reordering: 0.0,
        max_hold: 200 * MICROSECOND,
        corruption: 0.0,
        bottleneck: None,
    };
}

/// The datagrams in flight.
pub struct Network {
    /// What happens to those that are sent from now on.
    pub conditions: Conditions,
    rng: Rng,
    /// By time of arrival, and then by order of sending.
    in_flight: BTreeMap<(Nanos, u64), Datagram>,
    scheduled: u64,
    /// When each bottleneck will have emptied its queue.
    idle_at: [Nanos; 2],
}

impl Network {
    /// An empty network.
    pub fn new(conditions: Conditions, rng: Rng) -> Self {
        Self {
            conditions,
            rng,
            in_flight: BTreeMap::new(),
            scheduled: 0,
            idle_at: [0; 2],
        }
    }

    /// Subjects a datagram to the conditions.
    pub fn send(&mut self, now: Nanos, mut datagram: Datagram) {
        let conditions = self.conditions;
        let Some(departure) = self.enqueue(now, &datagram) else {
            return;
        };
        if self.rng.f64() < conditions.loss {
            return;
        }
        let mut arrival = departure + conditions.delay;
        if self.rng.f64() < conditions.duplication {
            let hold = self.rng.u64(..=conditions.max_hold);
            self.schedule(arrival + hold, datagram.clone());
        }
        if self.rng.f64() < conditions.corruption {
            let byte = self.rng.usize(..datagram.bytes.len());
            datagram.bytes[byte] ^= 1 << self.rng.u8(..8);
        }
        if self.rng.f64() < conditions.reordering {
            arrival += self.rng.u64(..=conditions.max_hold);
        }
        self.schedule(arrival, datagram);
    }

    /// When the datagram leaves the bottleneck, if there is room for it.
    fn enqueue(&mut self, now: Nanos, datagram: &Datagram) -> Option<Nanos> {
        let Some(bottleneck) = self.conditions.bottleneck else {
            return Some(now);
        };
        let idle_at = &mut self.idle_at[datagram.to % 2];
        let departure =
            now.max(*idle_at) + bottleneck.duration(datagram.bytes.len() as u64 + FRAMING);
        (departure - now <= bottleneck.duration(bottleneck.queue_bytes)).then(|| {
            *idle_at = departure;
            departure
        })
    }

    /// Makes a datagram arrive at a given time, whatever the conditions.
    pub fn schedule(&mut self, arrival: Nanos, datagram: Datagram) {
        self.scheduled += 1;
        self.in_flight.insert((arrival, self.scheduled), datagram);
    }

    /// When the next datagram arrives.
    pub fn next_arrival(&self) -> Option<Nanos> {
        self.in_flight.keys().next().map(|(arrival, _)| *arrival)
    }

    /// Takes the next datagram, if it has arrived by `now`.
    pub fn receive(&mut self, now: Nanos) -> Option<Datagram> {
        let next = self.in_flight.first_entry()?;
        (next.key().0 <= now).then(|| next.remove())
    }
}
