// SPDX-License-Identifier: GPL-2.0

//! What the state machines need from their surroundings.

use soft_transport::{Heap, Memory, Nanos, Payload, Refusal};

use crate::{wire::Header, Address, Completion, Counter, Receive, Status, Work};

/// A map whose entries are made on the data path.
pub trait Map<K, V>: Default {
    /// The value of `key`.
    fn find(&mut self, key: &K) -> Option<&mut V>;
    /// Adds a key that it does not have. Returns `None` if memory is short.
    fn add(&mut self, key: K, value: V) -> Option<()>;
    /// Visits every entry, and removes those for which `keep` is false.
    fn sweep(&mut self, keep: impl FnMut(&K, &mut V) -> bool);
}

/// The source of the state for each peer, which is allocated on the data path.
pub trait PeerHeap: Heap {
    /// The source of what is allocated when the queue pair is made.
    type Setup: Heap;
    /// A map.
    type Map<K: Ord, V>: Map<K, V>;
}

/// The surroundings of either half of a queue pair, for one run.
pub trait Host {
    /// Registered memory.
    type Memory: Memory;

    /// The memory of the queue pair's protection domain.
    fn memory(&self) -> &Self::Memory;
    /// The time of this run.
    fn now(&self) -> Nanos;
    /// Adds `amount` to a counter.
    fn count(&self, counter: Counter, amount: u32);
    /// Whether this half's completion queue will take one more entry during this run.
    fn has_room(&mut self) -> bool;
    /// Reports a completion, for which [`Self::has_room`] was true.
    fn complete(&mut self, completion: &Completion);
}

/// The surroundings of a requester.
pub trait SendHost: Host {
    /// Takes the next posted request.
    fn next_request(&mut self) -> Option<Work>;
    /// What an address handle of the protection domain stands for.
    fn address_of(&self, handle: u16) -> Option<Address>;
    /// The longest IP packet.
    fn mtu(&self) -> u32;
    /// Learns that a packet was sent again.
    fn resent(&self, _psn: u64) {}
    /// Learns that a request to queue pair `qpn` behind an address handle has failed.
    fn failed(&self, _handle: u16, _qpn: u16, _status: Status) {}
}

/// The surroundings of a responder.
pub trait RecvHost: Host {
    /// Takes the next posted receive.
    fn next_receive(&mut self) -> Option<Receive>;
    /// The protection domain's handle for an address.
    fn handle_of(&self, address: &Address) -> Option<u16>;
}

/// Where packets go.
pub trait Link<M> {
    /// Takes a packet, which may still be lost.
    fn send(
        &mut self,
        to: &Address,
        header: &Header,
        payload: &Payload<'_, M>,
    ) -> Result<(), Refusal>;
}
