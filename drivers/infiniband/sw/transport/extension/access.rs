// SPDX-License-Identifier: GPL-2.0

//! An extension's way to memory and to the link, whose types it does not know.

use super::{Content, Incoming, Port, Private, Region};
use crate::{
    wire::MAX_PACKET, Body, Buffer, Config, CopyFault, Fault, Header, Link, Memory, Packet,
    Payload, Psn, Refusal, SgeList,
};

static ZEROS: [u8; MAX_PACKET] = [0; MAX_PACKET];

/// The memory of one half. `list_of` finds the list of a ticket.
pub(crate) struct Reach<'a, M, F> {
    pub(crate) memory: &'a M,
    pub(crate) config: &'a Config,
    pub(crate) list_of: F,
}

impl<'a, M: Memory, F: Fn(u64) -> Option<&'a [u8]>> Reach<'a, M, F> {
    #[inline]
    fn with_buffer<R>(&self, region: Region, use_it: impl FnOnce(Buffer<'_, M>) -> R) -> Option<R> {
        let named;
        let (list, access) = match region {
            Region::Posted(ticket, access) => ((self.list_of)(ticket)?, access),
            Region::Named(range, access) => {
                named = self
                    .config
                    .access
                    .contains(access)
                    .then(|| range.to_bytes())?;
                (&named[..], access)
            }
        };
        Some(use_it(Buffer {
            memory: self.memory,
            list: SgeList(list),
            access,
        }))
    }
}

pub(crate) struct Outlet<'a, M, F, L>(pub(crate) Reach<'a, M, F>, pub(crate) &'a mut L);

impl<'a, M: Memory, F: Fn(u64) -> Option<&'a [u8]>, L: Link<M>> Port for Outlet<'a, M, F, L> {
    fn config(&self) -> &Config {
        self.0.config
    }

    fn send(&mut self, psn: Psn, header: Private, content: Content) -> Result<(), Refusal> {
        let Self(reach, link) = self;
        let header = Header::reliable(reach.config, psn, Body::Private(header));
        let mut send = |payload: Payload<'_, M>| {
            link.send(&Packet {
                header,
                span: 1,
                payload,
            })
        };
        let sent = match content {
            Content::Padding(len) => ZEROS.get(..len as usize).map(Payload::Bytes).map(send),
            Content::Data {
                region,
                offset,
                len,
            } => reach.with_buffer(region, |buffer| {
                send(Payload::Registered {
                    buffer,
                    offset,
                    len,
                })
            }),
        };
        sent.unwrap_or(Err(Refusal::Source(Fault::Denied)))
    }
}

pub(crate) struct Arrived<'a, 'b, M, F>(pub(crate) Reach<'a, M, F>, pub(crate) &'a Payload<'b, M>);

impl<'a, M: Memory, F: Fn(u64) -> Option<&'a [u8]>> Incoming for Arrived<'a, '_, M, F> {
    fn size(&self) -> u32 {
        self.1.size()
    }

    fn place(&self, region: Region, offset: u32) -> Result<(), CopyFault> {
        let placed = self
            .0
            .with_buffer(region, |buffer| self.1.place(&buffer, offset));
        placed.unwrap_or(Err(CopyFault::Target(Fault::Denied)))
    }
}
