// SPDX-License-Identifier: GPL-2.0

//! Packets on their way out, gathered into batches.

use core::net::IpAddr;

use kernel::prelude::*;
use rdma::{
    ib::{udp_source_port, Gid},
    net::{Batch, Route, Sender, TxQueue},
    sync::Bh,
    trace::Way,
};
use soft_srd::{
    wire::{self, Codec, Header, Kind},
    Address, Counter, Link,
};
use soft_transport::{
    wire::{Envelope, Flow},
    Fault, Memory, Payload, Refusal,
};
use verbs::{Budget, Interface, KernelCrc, Sent, Stall};

use crate::device::Device;

const HOP_LIMIT: u8 = 64;
/// The budgets that the answers to one batch may spend: enough for a window of the longest packets.
const ANSWER_BUDGETS: u32 = 16;

pub(crate) fn to_gid(address: IpAddr) -> Address {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

/// A device's address.
pub(crate) struct Source {
    pub(crate) address: IpAddr,
    pub(crate) interface: Interface,
    pub(crate) sender: Sender,
}

/// How the packets of one QP leave this host.
pub(crate) struct Egress {
    pub(crate) requests: TxQueue,
    /// The responder cannot wait, so it drops READ responses beyond the limit, and the requester
    /// shrinks its congestion window.
    responses: TxQueue,
    priority: u8,
}

impl Egress {
    pub(crate) fn new(reliable: bool, service_level: u8) -> Result<Self> {
        Ok(Self {
            requests: TxQueue::new(reliable),
            responses: TxQueue::new(true),
            priority: Route::get_priority(service_level)?,
        })
    }
}

/// The packets from one queue pair to another that are not sent yet.
struct Gathered<'a> {
    batch: Batch<'a>,
    codec: Codec<KernelCrc>,
    flow: (Address, u16, u16),
}

/// The network, for one run.
pub(crate) struct Outlet<'a> {
    device: &'a Device,
    bh: &'a Bh,
    egress: Option<&'a Egress>,
    gathered: Option<Gathered<'a>>,
    budget: Budget,
    spare_budgets: u32,
    stall: Option<Stall>,
    sent: Sent,
}

impl<'a> Outlet<'a> {
    fn new(device: &'a Device, egress: Option<&'a Egress>, spare_budgets: u32, bh: &'a Bh) -> Self {
        Self {
            device,
            bh,
            egress,
            gathered: None,
            budget: Budget::RUN,
            spare_budgets,
            stall: None,
            sent: Sent::default(),
        }
    }

    pub(crate) fn for_qp(device: &'a Device, egress: &'a Egress, bh: &'a Bh) -> Self {
        Self::new(device, Some(egress), 0, bh)
    }

    pub(crate) fn for_answers(device: &'a Device, bh: &'a Bh) -> Self {
        Self::new(device, None, ANSWER_BUDGETS, bh)
    }

    /// Names the QP that the following packets are from.
    #[inline]
    pub(crate) fn set_egress(&mut self, egress: &'a Egress) {
        self.egress = Some(egress);
    }

    /// The queue that limits a packet. ACKs and READ requests are never throttled.
    #[inline]
    fn get_tx_queue(&self, kind: Kind) -> Option<&'a TxQueue> {
        match kind {
            Kind::Verdicts | Kind::Read => None,
            Kind::ReadResponse => Some(&self.egress?.responses),
            _ => Some(&self.egress?.requests),
        }
    }

    /// Sends what is gathered, and returns why the run stopped early, if it did.
    pub(crate) fn finish(mut self) -> Option<Stall> {
        self.flush();
        self.stall
    }

    /// Sends what is gathered, and returns what this run has sent.
    pub(crate) fn sent(&mut self) -> Sent {
        self.flush();
        self.sent
    }

    fn flush(&mut self) {
        if let Some(Gathered { batch, .. }) = self.gathered.take() {
            let (packets, bytes) = (batch.count().into(), batch.bytes() as u64);
            self.sent.batches += 1;
            self.sent.packets += u32::from(batch.count());
            if let Err(error) = batch.send() {
                return self.device.count_unsent(error, packets);
            }
            self.device.count(Counter::TxPackets, packets);
            self.device.count(Counter::TxBytes, bytes);
        }
    }

    fn begin(&self, flow: (Address, u16, u16), kind: Kind, size: usize) -> Result<Gathered<'a>> {
        let from = self.device.source.get(self.bh).ok_or(EADDRNOTAVAIL)?;
        let (source, dest) = (from.address, Gid(flow.0).ip());
        let headers = Flow {
            source,
            dest,
            source_port: udp_source_port(0, flow.1.into(), flow.2.into()),
            traffic_class: 0,
            hop_limit: HOP_LIMIT,
            flow_label: 0,
        };
        let envelope = Envelope::to_port(&headers, wire::UDP_PORT).ok_or(EAFNOSUPPORT)?;
        let route = Route {
            source,
            dest,
            interface: from.interface.index,
            traffic_class: 0,
            priority: self.egress.map_or(0, |egress| egress.priority),
        };
        Ok(Gathered {
            batch: from.sender.batch(
                &route,
                envelope.as_bytes(),
                size,
                self.get_tx_queue(kind),
                self.bh,
            )?,
            codec: Codec::new(&to_gid(source), &flow.0),
            flow,
        })
    }

    /// Appends a packet. The outer error is the network's.
    #[inline]
    fn append<M: Memory>(
        &mut self,
        to: &Address,
        header: &Header,
        payload: &Payload<'_, M>,
    ) -> Result<Result<(), Fault>> {
        let (flow, size) = (
            (*to, header.source_qpn, header.dest_qpn),
            wire::size(payload.size()),
        );
        let Gathered { batch, codec, .. } = match &mut self.gathered {
            Some(open) if open.flow == flow && open.batch.accepts(size) => open,
            _ => {
                self.flush();
                self.gathered.insert(self.begin(flow, header.kind, size)?)
            }
        };
        let pushed = batch.push(size, 1, |out| codec.encode(header, payload, out))?;
        Ok(pushed.map(drop))
    }
}

impl<M: Memory> Link<M> for Outlet<'_> {
    #[inline]
    fn send(
        &mut self,
        to: &Address,
        header: &Header,
        payload: &Payload<'_, M>,
    ) -> Result<(), Refusal> {
        if self.budget.is_spent() {
            if self.spare_budgets == 0 {
                self.stall = Some(Stall::Budget);
                return Err(Refusal::Busy);
            }
            (self.budget, self.spare_budgets) = (Budget::RUN, self.spare_budgets - 1);
        }
        self.budget.spend(payload.size());
        match self.append(to, header, payload) {
            Ok(appended) => {
                appended.map_err(Refusal::Source)?;
                self.sent.partial |= payload.size() < header.message.len;
                self.device.trace(Way::Sent, header, payload.size());
            }
            Err(EAGAIN | ENOMEM) if !header.kind.is_response() => {
                self.stall = Some(Stall::Congested);
                return Err(Refusal::Busy);
            }
            Err(EAGAIN) => self.device.count_unsent(ENOBUFS, 1),
            // Lost, as it might have been further on.
            Err(error) => self.device.count_unsent(error, 1),
        }
        Ok(())
    }
}
