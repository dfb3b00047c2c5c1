// SPDX-License-Identifier: GPL-2.0

//! The table of flows that a responder has received from.
//!
//! Evicting a recent ledger could deliver a message twice, so the table is shared out at admission:
//! an address gets another entry only while it holds fewer than remain free. One address can then
//! take half of the table, the next half of the rest, and so on. Source addresses can be forged, so
//! part of the table is reserved for those that the owner has an address handle for.

use soft_transport::Nanos;

use super::{ledger::Ledger, FlowId};
use crate::{Address, Map, PeerHeap, RecvHost, MAX_PEERS};

/// A ledger stays at least this long after its last packet, which is far longer than a requester
/// retransmits one.
const KEEP: Nanos = 60_000_000_000;
/// The table is searched for old ledgers at most this often.
const SWEEP_INTERVAL: Nanos = 1_000_000_000;

/// The size of the table for any address. It admits [`MAX_PEERS`] flows, whatever their addresses.
const CAPACITY: usize = 2 * MAX_PEERS;
/// The further entries for addresses that have a handle.
const RESERVED_CAPACITY: usize = MAX_PEERS;

pub(super) struct SenderTable<H: PeerHeap> {
    ledgers: H::Map<FlowId, Ledger>,
    ledger_count: usize,
    count_by_address: H::Map<Address, usize>,
    sweep_at: Nanos,
}

impl<H: PeerHeap> SenderTable<H> {
    pub(super) fn new() -> Self {
        Self {
            ledgers: Default::default(),
            ledger_count: 0,
            count_by_address: Default::default(),
            sweep_at: 0,
        }
    }

    #[inline]
    pub(super) fn find(&mut self, flow: &FlowId) -> Option<&mut Ledger> {
        self.ledgers.find(flow)
    }

    /// Adds an empty ledger. Returns `None` if the flow's address has its share, or memory is short.
    #[cold]
    pub(super) fn add(&mut self, flow: &FlowId, host: &impl RecvHost) -> Option<&mut Ledger> {
        let has_handle = host.handle_of(&flow.0.address).is_some();
        let capacity = CAPACITY + usize::from(has_handle) * RESERVED_CAPACITY;
        if self.try_add(flow, capacity).is_none() {
            self.remove_expired(host.now())?;
            self.try_add(flow, capacity)?;
        }
        self.ledgers.find(flow)
    }

    fn try_add(&mut self, flow: &FlowId, capacity: usize) -> Option<()> {
        let address = &flow.0.address;
        let held_count = self.count_by_address.find(address).copied();
        if self.ledger_count + held_count.unwrap_or(0) >= capacity {
            return None;
        }
        if held_count.is_none() {
            self.count_by_address.add(*address, 0)?;
        }
        self.ledgers.add(*flow, Ledger::EMPTY)?;
        self.ledger_count += 1;
        *self.count_by_address.find(address)? += 1;
        Some(())
    }

    /// Returns `None` if it is too soon to search again.
    fn remove_expired(&mut self, now: Nanos) -> Option<()> {
        if now < self.sweep_at {
            return None;
        }
        self.sweep_at = now + SWEEP_INTERVAL;
        self.ledgers.sweep(|flow, ledger| {
            if now.saturating_sub(ledger.heard_at) <= KEEP {
                return true;
            }
            self.ledger_count -= 1;
            if let Some(count) = self.count_by_address.find(&flow.0.address) {
                *count -= 1;
            }
            false
        });
        self.count_by_address.sweep(|_, count| *count > 0);
        Some(())
    }
}
