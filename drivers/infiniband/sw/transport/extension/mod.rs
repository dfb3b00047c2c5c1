// SPDX-License-Identifier: GPL-2.0

//! The hooks by which a driver adds a protocol of its own to a reliable connection.
//!
//! An extension may convert a request. RC then sends one private packet in its place, keeps it in
//! sequence, repeats it and completes it in order, while the extension moves the data with private
//! packets that take no sequence number. Those also serve for sends of the extension's own, which
//! need no place in the send queue and make no completion.

mod access;

pub(crate) use access::{Arrived, Outlet, Reach};

use crate::{Access, Config, CopyFault, Failure, Nanos, Operation, Psn, Refusal, Sge, Status};

/// Which half takes a private packet, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A converted request, which the responder executes once and in sequence.
    Request = 0,
    /// For the responder's extension, whenever it arrives.
    ToResponder = 1,
    /// For the requester's extension, whenever it arrives.
    ToRequester = 2,
}

/// The header of a private packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Private {
    /// Who takes it.
    pub role: Role,
    /// The extension's opcode, below 8.
    pub kind: u8,
    /// The extension's fields.
    pub words: [u32; 6],
}

/// The entry that a converted request takes in the responder's ack queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// One of the application's, as a read does.
    User,
    /// One of [`Config::extra_rd_atomic`], which the application neither sees nor can use.
    Hidden,
}

/// The memory of one request.
#[derive(Clone, Copy, Debug)]
pub enum Region {
    /// The list of a request of ours, by the ticket from [`RequesterExtension::begin`].
    Posted(u64, Access),
    /// A range that the peer has named.
    Named(Sge, Access),
}

/// The payload of a private packet.
#[derive(Clone, Copy)]
pub enum Content {
    /// This many zeros.
    Padding(u32),
    /// Part of a region, whose key is checked again.
    Data {
        /// The region.
        region: Region,
        /// Where the part starts.
        offset: u32,
        /// Its length.
        len: u32,
    },
}

/// Where an extension sends.
pub trait Port {
    /// The attributes in force.
    fn config(&self) -> &Config;

    /// Takes a packet, which may still be lost.
    fn send(&mut self, psn: Psn, header: Private, content: Content) -> Result<(), Refusal>;
}

/// The payload of a private packet that has arrived intact.
pub trait Incoming {
    /// Its length in bytes.
    fn size(&self) -> u32;

    /// Copies it to `offset` in a region that is long enough, whose key is checked again.
    fn place(&self, region: Region, offset: u32) -> Result<(), CopyFault>;
}

/// What a private packet tells the requester.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heard {
    /// Nothing.
    Nothing,
    /// The responder has executed the request with the packet's sequence number.
    Executed,
    /// That, and no retry is to be charged: data has moved, or the responder asks for patience.
    Progress,
}

/// The sending half of an extension.
pub trait RequesterExtension: Send {
    /// Forgets the connection.
    fn restart(&mut self);

    /// A response has said that the responder has an extension.
    fn announced(&mut self, now: Nanos);

    /// The name of what it agrees on with the peer, and its value, which is 0 until they have.
    fn negotiated(&self) -> (&'static core::ffi::CStr, u32);

    /// Decides whether to convert a request of `len` bytes.
    fn convert(&self, operation: &Operation, len: u32) -> Option<Slot>;

    /// The interlock: whether a request, converted or not, may begin. `answers_due` if earlier ones
    /// hold entries of the application's.
    fn admits(&self, converted: Option<Slot>, answers_due: bool) -> bool;

    /// The packet that stands for a converted request.
    fn request(&self, operation: &Operation, len: u32) -> Private;

    /// That packet was sent for the first time.
    fn begin(&mut self, psn: Psn, ticket: u64, slot: Slot, len: u32);

    /// Takes a private packet.
    fn receive(
        &mut self,
        psn: Psn,
        header: &Private,
        payload: &dyn Incoming,
    ) -> Result<Heard, Refusal>;

    /// Sends what is due, as far as the port takes it.
    fn transmit(&mut self, port: &mut dyn Port);

    /// Whether it waits for something of this host's, so that silence is not the peer's fault.
    fn is_waiting(&self) -> bool;

    /// The retry timer has expired.
    fn timed_out(&mut self);

    /// A packet was marked as having met congestion.
    fn congestion_experienced(&mut self);

    /// Takes the end of the oldest converted request, if it has ended.
    fn take_outcome(&mut self) -> Option<Status>;
}

/// Checks a range that the peer has named, as for an ordinary request.
pub type Check<'a> = &'a dyn Fn(Sge, Access) -> Result<(), Failure>;

/// The receiving half of an extension.
pub trait ResponderExtension: Send {
    /// Forgets the connection.
    fn restart(&mut self);

    /// The kind of entry that a converted request takes.
    fn slot(&self, request: &Private) -> Slot;

    /// How many hidden entries are taken.
    fn hidden(&self) -> usize;

    /// Takes a converted request, for which there is an entry. Returns whether it is valid.
    fn execute(&mut self, psn: Psn, request: &Private, check: Check<'_>) -> bool;

    /// An ordinary request is next. Returns whether the peer has kept to the interlock.
    fn admit_ordinary(&mut self) -> bool;

    /// Takes any other private packet.
    fn receive(
        &mut self,
        psn: Psn,
        header: &Private,
        payload: &dyn Incoming,
    ) -> Result<(), Refusal>;

    /// A packet was marked as having met congestion.
    fn congestion_experienced(&mut self);

    /// A page fault blocks the responder. Returns whether the extension tells the peer itself,
    /// which it does if the latest request is a converted one.
    fn report_page_fault(&mut self) -> bool;

    /// Whether [`Self::transmit`] has anything to do.
    fn has_output(&self) -> bool;

    /// Sends what is due, as far as the port takes it. The answers to earlier requests have gone.
    fn transmit(&mut self, port: &mut dyn Port);

    /// Takes the request that is to be refused, once all before it have ended.
    fn take_failure(&mut self) -> Option<(Psn, Failure)>;
}
