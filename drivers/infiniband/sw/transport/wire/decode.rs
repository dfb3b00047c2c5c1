// SPDX-License-Identifier: GPL-2.0

//! Checking and decoding received datagrams.

use super::{
    header, is_private, trailer_size, wide_crc::wide_crc, Crc32, Envelope, Icrc, ICRC_SIZE,
    MAX_PACKET,
};
use crate::{train, Counter, Mtu, Packet, Payload, Train};

const MAX_STANDARD: usize = header::MAX_SIZE + Mtu::MAX.bytes() as usize + ICRC_SIZE;

/// Checks and decodes the UDP payload of datagram number `index` of a batch.
///
/// # Errors
///
/// The counter that says why the packet is dropped.
#[inline]
pub fn decode<'a, M, C: Crc32>(
    bytes: &'a [u8],
    icrc: &mut Icrc<C>,
    index: u16,
) -> Result<Packet<'a, M>, Counter> {
    let end = bytes.len().saturating_sub(trailer_size(bytes));
    let (covered, trailer) = bytes.split_at_checked(end).ok_or(Counter::Malformed)?;
    let limit = if is_private(bytes) {
        MAX_PACKET
    } else {
        MAX_STANDARD
    };
    if covered.len() < header::BTH_SIZE || bytes.len() > limit || bytes.len() % 4 != 0 {
        return Err(Counter::Malformed);
    }
    let intact = match trailer.try_into() {
        Ok(trailer) => icrc.verify(covered, index, trailer),
        Err(_) => trailer.first_chunk() == Some(&wide_crc(covered)),
    };
    if !intact {
        return Err(Counter::BadIcrc);
    }
    let (header, payload) = header::decode(covered)?;
    Ok(Packet {
        header,
        span: 1,
        payload: Payload::Bytes(payload),
    })
}

/// Decodes the datagrams of one batch, and joins those that make a train.
pub struct Decoder<C> {
    icrc: Icrc<C>,
    /// The number in the batch of the next datagram.
    index: u16,
}

impl<C: Crc32> Decoder<C> {
    /// Starts on a batch.
    #[inline]
    pub fn new(envelope: &Envelope) -> Self {
        Self {
            icrc: Icrc::new(envelope),
            index: 0,
        }
    }

    /// Takes a packet, or the reason for dropping a datagram, off the front of `datagrams`.
    #[inline]
    pub fn take<'a, 'b: 'a, M>(
        &mut self,
        datagrams: &mut &'a [&'b [u8]],
    ) -> Result<Packet<'a, M>, Counter> {
        let all = *datagrams;
        let (first, rest) = all.split_first().ok_or(Counter::Malformed)?;
        *datagrams = rest;
        let mut decoded = decode(first, &mut self.icrc, self.index);
        self.index = self.index.wrapping_add(1);
        if let Ok(Packet {
            header,
            span,
            payload,
        }) = &mut decoded
        {
            let width = first.len().saturating_sub(train::OVERHEAD);
            let full = matches!(payload, Payload::Bytes(data) if data.len() == width);
            if header.body.is_middle() && full && width.is_power_of_two() {
                for next in rest {
                    if !self.follows(first, next, *span) {
                        break;
                    }
                    *span += 1;
                    header.ack_request |= header::asks_for_ack(next);
                }
                let train;
                (train, *datagrams) = all
                    .split_at_checked(*span as usize)
                    .ok_or(Counter::Malformed)?;
                *payload = Payload::Train(Train {
                    datagrams: train,
                    shift: width.ilog2(),
                });
            }
        }
        decoded
    }

    /// Counts `next` in if it is intact, and comes `count` after `first` in the same train.
    #[inline]
    fn follows(&mut self, first: &[u8], next: &[u8], count: u32) -> bool {
        let Some((covered, trailer)) = next.split_last_chunk() else {
            return false;
        };
        let follows = next.len() == first.len()
            && header::follows(first, next, count)
            && self.icrc.verify(covered, self.index, *trailer);
        self.index = self.index.wrapping_add(follows.into());
        follows
    }
}
