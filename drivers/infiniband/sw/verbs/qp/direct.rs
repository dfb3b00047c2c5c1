// SPDX-License-Identifier: GPL-2.0

//! The path between two queue pairs of one device.
//!
//! The requester's packets go straight to the responder, with their data still in the sender's
//! memory, and the responses come straight back. The state machines and all their checks are those
//! of the wire. There is just one copy, no CRC, and one packet stands for many.

use rdma::{
    sync::{task::Task, Bh},
    trace::Way,
};
use soft_transport::{Counter, Link, Memory, Nanos, Packet, Payload, Refusal, Service};

use super::{
    recv::{is_receiving, RecvHalf},
    send::SendHalf,
    Qp, Side,
};
use crate::{
    device::Device,
    memory::Session,
    net::{Arrival, Budget, Delivery, Path, Stall, Wire},
};

/// The most that is copied under one lookup of the keys.
const SPAN_BYTES: u32 = 64 << 10;

/// When to look again if the peer, whose page we wait for, has not called.
const PEER_PATIENCE: Nanos = 20_000_000;

impl Path {
    /// How packets along this path arrive, if they stay within the device.
    #[inline]
    fn local_arrival(&self) -> Option<Arrival> {
        Some(Arrival {
            envelope: self.envelope,
            interface: self.local?,
            source_mac: self.source_mac,
        })
    }
}

/// The traffic of one run, which is counted when this is dropped.
struct Traffic<'a> {
    device: &'a Device,
    packets: u64,
    bytes: u64,
}

impl<'a> Traffic<'a> {
    #[inline]
    fn new(device: &'a Device) -> Self {
        Self {
            device,
            packets: 0,
            bytes: 0,
        }
    }

    #[inline]
    fn add(&mut self, packet: &Packet<'_, Session<'_>>, budget: &mut Budget) {
        self.device.trace(Way::Direct, packet);
        self.packets += u64::from(packet.span);
        self.bytes += u64::from(packet.payload.size());
        budget.spend(packet.payload.size());
    }
}

impl Drop for Traffic<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.packets > 0 {
            self.device.count(Counter::DirectPackets, self.packets);
            self.device.count(Counter::DirectBytes, self.bytes);
        }
    }
}

/// Checks the sender's keys for a whole message. The receiver may never read it, where the wire
/// would have.
#[inline]
fn check_source(packet: &Packet<'_, Session<'_>>) -> Result<(), Refusal> {
    let Payload::Registered {
        buffer, offset: 0, ..
    } = &packet.payload
    else {
        return Ok(());
    };
    let mut ranges = buffer.list.filter(|range| range.len > 0);
    let checked = ranges.try_for_each(|range| buffer.memory.check(range, buffer.access));
    checked.map_err(Refusal::Source)
}

/// A link into one half, which `take` stands for.
struct Straight<'a, 'b, F> {
    take: F,
    traffic: &'a mut Traffic<'b>,
    budget: &'a mut Budget,
}

impl<F> Link<Session<'_>> for Straight<'_, '_, F>
where
    F: FnMut(&Packet<'_, Session<'_>>) -> Result<(), Refusal>,
{
    #[inline]
    fn span_bytes(&self) -> u32 {
        SPAN_BYTES
    }

    fn select(&mut self, _address_handle: u32) -> bool {
        false
    }

    #[inline]
    fn send(&mut self, packet: &Packet<'_, Session<'_>>) -> Result<(), Refusal> {
        // An ACK always gets through, so that what was copied in this run also completes in it.
        let free = packet.header.body.is_response() && packet.payload.size() == 0;
        if self.budget.is_spent() && !free {
            return Err(Refusal::Busy);
        }
        (self.take)(packet)?;
        self.traffic.add(packet, self.budget);
        Ok(())
    }
}

impl SendHalf {
    /// Runs a connection whose peer is on this device and connected back. Returns `None` for any
    /// other, whose packets take the network and meet their fate there.
    #[inline]
    pub(super) fn run_direct(&mut self, qp: &Task<Qp>, bh: &Bh) -> Option<Option<Stall>> {
        let arrival = self.side.path.as_ref()?.local_arrival()?;
        // Counting a reference for each run would have all queue pairs share a cache line.
        let device = self
            .spare_device
            .take()
            .unwrap_or_else(|| self.side.device.clone());
        let stall = self.run_with_peer(qp, &arrival, &device, bh);
        self.spare_device = Some(device);
        stall
    }

    #[inline]
    fn run_with_peer(
        &mut self,
        qp: &Task<Qp>,
        arrival: &Arrival,
        device: &Device,
        bh: &Bh,
    ) -> Option<Option<Stall>> {
        let peer = device.qps.get(self.requester.config().dest_qpn, bh)?;
        let mut remote = peer.recv.lock(bh).filter(|remote| {
            let connected_back = |path: &Path| path.local.is_some() && arrival.is_reverse_of(path);
            peer.service == qp.service
                && is_receiving(peer)
                && remote.responder.config().dest_qpn == qp.number
                && remote.side.path.as_ref().is_some_and(connected_back)
                && remote.side.backlog.is_empty()
        })?;

        if remote.side.faults.is_waiting() {
            self.requester.restart_ack_timeout(self.now);
        }
        let stall = self.exchange(qp, (peer, &mut remote), arrival, device, bh);
        if remote.side.faults.is_waiting() {
            remote.awaited = true;
            qp.wake_at(self.now + PEER_PATIENCE);
        }
        remote.conclude(peer, &mut { Budget::RUN }, bh);
        Some(stall)
    }

    #[inline]
    fn exchange(
        &mut self,
        qp: &Qp,
        (peer, remote): (&Qp, &mut RecvHalf),
        arrival: &Arrival,
        device: &Device,
        bh: &Bh,
    ) -> Option<Stall> {
        let (traffic, budget) = (&mut Traffic::new(device), &mut { Budget::RUN });
        loop {
            let take = |packet: &Packet<'_, Session<'_>>| {
                // Each read is answered before the next request can change what it returns.
                if remote.responder.has_answers() {
                    return Err(Refusal::Busy);
                }
                check_source(packet)?;
                remote.begin(peer, true);
                remote.take(peer, packet, arrival, bh)
            };
            let more = self.transmit(
                qp,
                &mut Straight {
                    take,
                    traffic,
                    budget,
                },
                bh,
            );
            let sent = traffic.packets;
            if remote.responder.has_output() {
                let take = |packet: &Packet<'_, Session<'_>>| self.take(qp, packet, bh);
                remote.transmit(
                    peer,
                    &mut Straight {
                        take,
                        traffic,
                        budget,
                    },
                    bh,
                );
            }
            if more || budget.is_spent() {
                return Some(Stall::Budget);
            }
            if traffic.packets == sent {
                return None;
            }
        }
    }
}

/// The link of a datagram queue pair, on which each request has a path of its own.
pub(super) struct Datagrams<'a, 'b> {
    wire: &'b mut Wire<'a>,
    side: &'a Side,
    /// Set while the path stays within the device.
    local: Option<Arrival>,
    traffic: Traffic<'a>,
    bh: &'a Bh,
}

impl<'a, 'b> Datagrams<'a, 'b> {
    #[inline]
    pub(super) fn new(wire: &'b mut Wire<'a>, side: &'a Side, bh: &'a Bh) -> Self {
        Self {
            wire,
            side,
            local: None,
            traffic: Traffic::new(&side.device),
            bh,
        }
    }
}

impl Link<Session<'_>> for Datagrams<'_, '_> {
    #[inline]
    fn select(&mut self, address_handle: u32) -> bool {
        let address = self.side.device.addresses.get(address_handle, self.bh);
        let Some(address) = address.filter(|address| address.pd == self.side.scope.pd) else {
            return false;
        };
        self.local = address.path.local_arrival();
        self.wire.turn_to(&address.path);
        true
    }

    #[inline]
    fn send(&mut self, packet: &Packet<'_, Session<'_>>) -> Result<(), Refusal> {
        let local = self.local.filter(|_| packet.header.service == Service::Ud);
        let (Some(arrival), false) = (local, self.wire.budget.is_spent()) else {
            return self.wire.send(packet);
        };
        check_source(packet)?;
        let mut delivery = Delivery::new(&self.side.device, arrival, self.bh);
        let delivered = delivery.deliver(packet.header.dest_qpn, packet);
        delivery.finish();
        delivered.inspect(|()| self.traffic.add(packet, &mut self.wire.budget))
    }
}
