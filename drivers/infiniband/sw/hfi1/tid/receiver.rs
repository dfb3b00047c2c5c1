// SPDX-License-Identifier: GPL-2.0

//! The side of a transfer that takes the data. It grants packets, and grants lost ones again.
//!
//! Packets are placed in any order, with two exceptions that make memory change as it does under
//! RC: only the oldest transfer is placed, and its last packet only after all the others. A packet
//! that comes too early is treated as lost.

use soft_transport::{extension::Incoming, CopyFault, Failure, Fault, Psn, Refusal};

use super::{
    flows::Flow,
    message::{is_after, Data, Grant, Message, Peer},
    queue::Queue,
    transfer::{Transfer, Transfers, MAX_GRANTS, SEGMENT},
    window::Window,
    Event, Shared,
};

/// A grant waits until it can be for this part of the window, or for all that its segment lacks.
const STRIDES: u32 = 4;

#[derive(Clone, Copy)]
struct Segment {
    transfer: Psn,
    index: u32,
    /// A bit for each packet that is not placed.
    missing: u64,
    /// Those of them that no outstanding grant is for.
    ungranted: u64,
}

impl Segment {
    #[inline]
    fn is(&self, transfer: Psn, index: u32) -> bool {
        (self.transfer, self.index) == (transfer, index)
    }
}

#[derive(Default)]
pub(super) struct Receiver {
    transfers: Transfers,
    /// The next segment to open: its transfer's position, and its index.
    next: (usize, u32),
    /// From the oldest that lacks a packet.
    segments: Queue<Segment, 16>,
    grants: Queue<Grant, MAX_GRANTS>,
    /// How many of the latest grants are to be sent, or sent again.
    unsent: usize,
    serial: u32,
    window: Window,
    flow: Option<Flow>,
    /// Whether anything has happened that [`Self::transmit`] may act on.
    due: bool,
    starved: bool,
    /// The packets and the transfers so far. Both wrap.
    pub(super) placed: u32,
    pub(super) completed: u32,
}

impl Receiver {
    pub(super) fn transfers(&self) -> &Transfers {
        &self.transfers
    }

    /// Returns whether there was room.
    pub(super) fn add(&mut self, transfer: Transfer) -> bool {
        self.due = true;
        self.transfers.push(transfer)
    }

    pub(super) fn has_output(&self) -> bool {
        self.due
    }

    /// How many grants are outstanding.
    pub(super) fn grant_count(&self) -> usize {
        self.grants.len()
    }

    /// Whether nothing is granted, for want of a flow.
    pub(super) fn is_starved(&self) -> bool {
        self.starved && self.grants.is_empty()
    }

    pub(super) fn congested(&mut self) {
        self.window.congested(self.serial);
    }

    #[inline]
    pub(super) fn take(
        &mut self,
        psn: Psn,
        data: Data,
        payload: &dyn Incoming,
        shared: &impl Shared,
    ) -> Result<(), Refusal> {
        let placed = self.placed;
        match self.place(psn, data.index, payload) {
            Ok(()) if self.placed == placed => shared.count(Event::Unwanted, 1),
            Ok(()) => {}
            Err(CopyFault::Source(fault)) => return Err(Refusal::Source(fault)),
            Err(CopyFault::Target(Fault::Absent)) => return Err(Refusal::Busy),
            Err(CopyFault::Target(Fault::Denied)) => {
                if let Some(transfer) = self.transfers.oldest_mut() {
                    transfer.refusal = Some(Failure::AccessViolation);
                }
                self.due = true;
            }
        }
        // Within the oldest grant there is nothing to learn, unless a segment has just been filled.
        let within = self
            .grants
            .oldest()
            .is_some_and(|it| it.serial == data.serial);
        if !within || data.ends_grant || self.due {
            self.settle(data.serial.wrapping_sub((!data.ends_grant).into()), shared);
        }
        Ok(())
    }

    /// Places a packet, unless it is there already, early or not one that we could have granted.
    #[inline]
    fn place(&mut self, psn: Psn, index: u32, payload: &dyn Incoming) -> Result<(), CopyFault> {
        let (number, bit) = (index / SEGMENT, 1 << (index % SEGMENT));
        let oldest = self.transfers.oldest();
        let Some(transfer) = oldest.filter(|it| it.psn == psn && it.refusal.is_none()) else {
            return Ok(());
        };
        let Some((offset, len)) = transfer
            .extent(index)
            .filter(|(_, len)| *len == payload.size())
        else {
            return Ok(());
        };
        let last = offset + len == transfer.len;
        let is_all_that_lacks = |first: &Segment| first.is(psn, number) && first.missing == bit;
        if last && !self.segments.oldest().is_some_and(is_all_that_lacks) {
            return Ok(());
        }
        let Some(segment) = self
            .segments
            .find(|it| it.is(psn, number) && it.missing & bit != 0)
        else {
            return Ok(());
        };
        payload.place(transfer.region, offset)?;
        segment.missing &= !bit;
        segment.ungranted &= !bit;
        self.placed = self.placed.wrapping_add(1);
        while self
            .segments
            .oldest()
            .is_some_and(|first| first.missing == 0)
        {
            self.segments.pop();
            self.due = true;
        }
        if last {
            self.transfers.pop();
            self.next.0 = self.next.0.saturating_sub(1);
            self.completed = self.completed.wrapping_add(1);
        }
        Ok(())
    }

    /// Ends the grants that have arrived whole, and those up to `served`, whose rest is lost.
    #[inline]
    fn settle(&mut self, served: u32, shared: &impl Shared) {
        while let Some(&grant) = self.grants.oldest() {
            let mut lost = 0;
            if let Some(segment) = self
                .segments
                .find(|it| it.is(grant.transfer, grant.segment))
            {
                let lacking = segment.missing & grant.packets;
                if lacking != 0 && is_after(grant.serial, served) {
                    return;
                }
                segment.ungranted |= lacking;
                lost = lacking.count_ones();
            }
            if lost > 0 {
                shared.count(Event::Resend, lost);
                shared.regranted(grant.transfer, lost);
            }
            self.window
                .settle(grant.serial, self.serial, grant.packets.count_ones(), lost);
            self.grants.pop();
            self.due = true;
        }
    }

    /// The sender has served what it got up to `served`. Later grants may never have reached it,
    /// so the latest is sent again: its data then shows what became of the others.
    pub(super) fn resync(&mut self, served: u32, shared: &impl Shared) {
        self.settle(served, shared);
        (self.unsent, self.due) = (self.unsent.max(1), true);
    }

    /// Grants what the window allows. Returns whether it sent anything.
    pub(super) fn transmit(
        &mut self,
        peer: &mut Peer<'_>,
        shared: &impl Shared,
    ) -> Result<bool, Refusal> {
        if !self.due && !self.starved {
            return Ok(false);
        }
        self.unsent = self.unsent.min(self.grants.len());
        if self.hold_flow(shared) {
            while let Some(grant) = self.next_grant() {
                self.grants.push(grant);
                self.unsent += 1;
                shared.count(Event::Granted, 1);
            }
        }
        let any = self.unsent > 0;
        while let Some(&grant) = self.grants.get(self.grants.len() - self.unsent) {
            peer.tell(
                grant.transfer,
                Message::Grant {
                    grant,
                    placed: self.placed,
                },
            )?;
            self.unsent -= 1;
        }
        self.due = false;
        Ok(any)
    }

    /// Keeps a flow for as long as there are transfers. Returns whether it has one.
    fn hold_flow(&mut self, shared: &impl Shared) -> bool {
        let (held, needed) = (self.flow, !self.transfers.is_empty());
        self.flow = shared.with_flows(|flows, now| {
            self.window.sample_rtt(self.serial, now);
            if let Some(flow) = held.filter(|_| !needed) {
                flows.release(flow);
            }
            needed.then(|| flows.acquire(held, now))?
        });
        let starved = needed && self.flow.is_none();
        shared.count(Event::FlowWait, (starved && !self.starved).into());
        self.starved = starved;
        self.flow.is_some()
    }

    fn open_segment(&mut self) -> Option<()> {
        let (position, index) = self.next;
        let transfer = self
            .transfers
            .get(position)
            .filter(|it| it.refusal.is_none())?;
        let missing = transfer.packets_of(index);
        let segment = Segment {
            transfer: transfer.psn,
            index,
            missing,
            ungranted: missing,
        };
        self.segments.push(segment).then_some(())?;
        self.next = match transfer.packets_of(index + 1) {
            0 => (position + 1, 0),
            _ => (position, index + 1),
        };
        Some(())
    }

    fn next_grant(&mut self) -> Option<Grant> {
        let is_open = |segment: &Segment| segment.ungranted != 0;
        if !self.segments.iter().any(is_open) {
            self.open_segment()?;
        }
        let segment = self.segments.find(is_open)?;
        // Where packets get lost, those of the next transfer would likely come too early.
        let ahead = segment.transfer != self.transfers.oldest()?.psn && self.window.is_lossy();
        let granted = self.grants.iter().map(|it| it.packets.count_ones()).sum();
        let room = self.window.size().saturating_sub(granted);
        let wanted = segment.ungranted.count_ones();
        if ahead || self.grants.is_full() || room < wanted.min(self.window.size() / STRIDES) {
            return None;
        }
        // Another grant must follow, to reveal the loss of the end of this one.
        let room = room.min(self.window.size() / 2);
        let rest = if room < wanted {
            (0..room).fold(segment.ungranted, |rest, _| rest & (rest - 1))
        } else {
            0
        };
        self.serial = self.serial.wrapping_add(1);
        Some(Grant {
            transfer: segment.transfer,
            serial: self.serial,
            segment: segment.index,
            packets: core::mem::replace(&mut segment.ungranted, rest) ^ rest,
        })
    }
}
