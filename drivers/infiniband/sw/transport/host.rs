// SPDX-License-Identifier: GPL-2.0

//! What the state machines need from their surroundings.

use core::ops::DerefMut;

use crate::{Completion, Counter, Fault, Memory, Packet, Psn, RecvRequest, SendRequest};

/// A time on a monotonic clock, or a duration, in nanoseconds.
pub type Nanos = u64;

/// The source of the arrays that a queue pair allocates when it is set up.
pub trait Heap {
    /// An owned array.
    type Array<T: Copy>: DerefMut<Target = [T]>;
    /// Why an allocation failed.
    type Error;

    /// Allocates `len` copies of `value`.
    fn array<T: Copy>(value: T, len: usize) -> Result<Self::Array<T>, Self::Error>;
}

/// A heap on which extensions live too.
pub trait QpHeap: Heap {
    /// An owned extension.
    type Boxed<T: ?Sized>: DerefMut<Target = T>;
}

/// The surroundings of either half of a queue pair, for one run.
pub trait Host {
    /// Registered memory.
    type Memory: Memory;

    /// The memory that this half may use.
    fn memory(&self) -> &Self::Memory;

    /// Adds `amount` to a counter.
    fn count(&self, counter: Counter, amount: u32);
}

/// The surroundings of a requester.
pub trait SendHost: Host {
    /// The time of this run.
    fn now(&self) -> Nanos;

    /// Takes the next posted request, and copies its list or inline bytes into `data`.
    fn next_request(&mut self, data: &mut [u8]) -> Option<SendRequest>;

    /// Frees the oldest request that was taken, and reports its completion if it makes one.
    fn retire(&mut self, completion: Option<&Completion>);

    /// Learns which packets were sent again.
    fn resent(&self, _first: Psn, _packets: u32) {}
}

/// The surroundings of a responder.
pub trait RecvHost: Host {
    /// The current time. A responder asks only under congestion, so it need not be cached.
    fn read_clock(&self) -> Nanos;

    /// Takes the next posted receive, and copies its list into `list`.
    fn next_receive(&mut self, list: &mut [u8]) -> Option<RecvRequest>;

    /// Reports the completion of the receive that was taken last.
    fn complete(&mut self, completion: &Completion);
}

/// Why a packet was not taken. Nothing has changed, so it can be offered again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Not now: the run is long enough, a queue is full or the receiver waits for a page.
    Busy,
    /// The payload could not be read from the sender's memory.
    Source(Fault),
}

/// Where packets go: the network, or straight into another queue pair.
pub trait Link<M> {
    /// The most payload that one [`Packet`] may carry, if that is more than the MTU.
    fn span_bytes(&self) -> u32 {
        0
    }

    /// Aims the following datagrams at an address handle. Returns whether it exists.
    fn select(&mut self, address_handle: u32) -> bool;

    /// Takes a packet, which may still be lost.
    fn send(&mut self, packet: &Packet<'_, M>) -> Result<(), Refusal>;

    /// Takes one or more packets off the front of a train, and returns how many.
    ///
    /// A train spans full packets from the middle of a message in registered memory, none of which
    /// asks for an ACK. Only a link without [`Self::span_bytes`] is offered one.
    fn send_train(&mut self, train: &Packet<'_, M>) -> Result<u32, Refusal> {
        self.send(train).map(|()| train.span)
    }
}
