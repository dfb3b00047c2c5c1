// SPDX-License-Identifier: GPL-2.0

//! Packets on their way out, gathered into batches.

use kernel::prelude::*;
use rdma::{
    net::{Batch, TxQueue},
    sync::Bh,
    trace::Way,
};
use soft_transport::{
    wire::{self, Encoder, Icrc},
    Counter, Fault, Link, Memory, Packet, Refusal,
};

use super::{KernelCrc, Path};
use crate::device::Device;

/// What a packet costs beyond its payload, in bytes that could be copied in the same time.
const PACKET_COST: u32 = 64;

/// Why a link took no more in this run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stall {
    /// The run is long enough. Another should follow as soon as others have had their turn.
    Budget,
    /// The sender's [`TxQueue`] is at its limit, or memory is short. Another run should follow at
    /// [`TxQueue::get_retry_time`].
    Congested,
}

/// The work that is left in a run.
pub struct Budget(u32);

impl Budget {
    /// Enough for 128 KiB at any MTU.
    pub const RUN: Self = Self(160 << 10);

    /// Whether the run must end.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    /// Pays for a packet.
    #[inline]
    pub fn spend(&mut self, payload: u32) {
        self.0 = self.0.saturating_sub(payload.saturating_add(PACKET_COST));
    }
}

/// What a run has handed to the network.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    /// The number of batches.
    pub batches: u32,
    /// The number of packets in them.
    pub packets: u32,
    /// Whether any of them was less than a whole message.
    pub partial: bool,
}

/// The network, for one run.
pub(crate) struct Wire<'a> {
    device: &'a Device,
    bh: &'a Bh,
    path: Option<&'a Path>,
    tx_queue: &'a TxQueue,
    batch: Option<(Batch<'a>, Icrc<KernelCrc>)>,
    pub(crate) budget: Budget,
    stall: Option<Stall>,
    sent: Sent,
}

impl<'a> Wire<'a> {
    /// Starts a run whose packets are accounted to `tx_queue`.
    #[inline]
    pub(crate) fn with_queue(
        device: &'a Device,
        path: Option<&'a Path>,
        tx_queue: &'a TxQueue,
        bh: &'a Bh,
    ) -> Self {
        Self {
            device,
            bh,
            path,
            tx_queue,
            batch: None,
            budget: Budget::RUN,
            stall: None,
            sent: Sent::default(),
        }
    }

    /// Sends the following packets along `path`.
    #[inline]
    pub(crate) fn turn_to(&mut self, path: &'a Path) {
        if !self.path.is_some_and(|old| core::ptr::eq(old, path)) {
            self.flush();
            self.path = Some(path);
        }
    }

    /// Sends what is gathered, and returns why the run stopped early, if it did, and what it sent.
    #[inline]
    pub(crate) fn finish(mut self) -> (Option<Stall>, Sent) {
        self.flush();
        (self.stall, self.sent)
    }

    fn flush(&mut self) {
        let Some((batch, _)) = self.batch.take() else {
            return;
        };
        let (packets, bytes) = (batch.count().into(), batch.bytes() as u64);
        self.sent.batches += 1;
        self.sent.packets += u32::from(batch.count());
        if let Err(error) = batch.send() {
            return self.device.count_unsent(error, packets);
        }
        self.device.count(Counter::SentPackets, packets);
        self.device.count(Counter::SentBytes, bytes);
    }

    /// Has `fill` write the front of `packet` as datagrams of `size` bytes, from the given number
    /// in their batch on. Returns how many they were.
    #[inline(always)]
    fn append<M: Memory>(
        &mut self,
        packet: &Packet<'_, M>,
        size: usize,
        fill: impl FnOnce(&mut [u8], &mut Icrc<KernelCrc>, u16) -> Result<(), Fault>,
    ) -> Result<u32, Refusal> {
        if self.budget.is_spent() {
            self.stall = Some(Stall::Budget);
            return Err(Refusal::Busy);
        }
        // ACKs and READ requests are never throttled, so that they do not wait behind data.
        let throttled = packet.payload.size() > 0 || !self.tx_queue.is_reliable();
        let tx_queue = throttled.then_some(self.tx_queue);
        let pushed = self.open(size, tx_queue).and_then(|(batch, icrc)| {
            let index = batch.count();
            batch.push(size, packet.span, |out| fill(out, icrc, index))
        });
        let taken = match pushed {
            Ok(pushed) => {
                let taken = pushed.map_err(Refusal::Source)?;
                self.device.trace_front(Way::Sent, packet, taken);
                taken
            }
            Err(EAGAIN | ENOMEM) if throttled => {
                self.stall = Some(Stall::Congested);
                return Err(Refusal::Busy);
            }
            // Lost, as it might have been further on.
            Err(error) => {
                self.device.count_unsent(error, 1);
                1
            }
        };
        self.sent.partial |= packet.header.body.is_partial();
        self.budget.spend(taken * size as u32);
        Ok(taken)
    }

    /// A batch that takes a datagram of `size` bytes.
    #[inline]
    fn open(
        &mut self,
        size: usize,
        tx_queue: Option<&'a TxQueue>,
    ) -> Result<&mut (Batch<'a>, Icrc<KernelCrc>)> {
        if self
            .batch
            .as_ref()
            .is_some_and(|(batch, _)| !batch.accepts(size))
        {
            self.flush();
        }
        Ok(match &mut self.batch {
            Some(open) => open,
            none => {
                let path = self.path.ok_or(ENETUNREACH)?;
                let headers = path.envelope.as_bytes();
                let batch = path
                    .sender
                    .batch(&path.route, headers, size, tx_queue, self.bh)?;
                let icrc = Icrc::new(&path.envelope.with_id(batch.first_id()));
                none.insert((batch, icrc))
            }
        })
    }
}

impl<M: Memory> Link<M> for Wire<'_> {
    fn select(&mut self, _address_handle: u32) -> bool {
        false
    }

    #[inline]
    fn send(&mut self, packet: &Packet<'_, M>) -> Result<(), Refusal> {
        let encoder = Encoder::new(packet);
        let taken = self.append(packet, encoder.size(), |out, icrc, index| {
            encoder.write(out, icrc, index)
        });
        taken.map(drop)
    }

    fn send_train(&mut self, train: &Packet<'_, M>) -> Result<u32, Refusal> {
        self.append(train, wire::train_size(train), |out, icrc, index| {
            wire::write_train(train, out, icrc, index)
        })
    }
}
