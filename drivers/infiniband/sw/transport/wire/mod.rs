// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 on the wire: the IP and UDP headers, the transport headers and the ICRC.

mod decode;
mod envelope;
mod header;
mod icrc;
mod wide_crc;

pub use decode::{decode, Decoder};
pub use envelope::{Envelope, Flow, GRH_SIZE, UDP_PORT};
pub use icrc::{Crc32, Icrc};

pub(crate) use header::BTH_SIZE;
use wide_crc::wide_crc;

use crate::{train, Fault, Memory, Packet, Payload, TrainRoom};

pub(crate) const ICRC_SIZE: usize = 4;

/// The most that a packet adds to its payload: IPv6, UDP, BTH, RETH, an immediate and the ICRC.
pub const MAX_OVERHEAD: u32 = 40 + 8 + 12 + 16 + 4 + ICRC_SIZE as u32;

/// The longest valid UDP payload, which only a private packet reaches.
pub const MAX_PACKET: usize = 9000;

/// The most payload that a private packet in `envelope` can carry over a link of `mtu` bytes.
pub fn private_mtu(envelope: &Envelope, mtu: u32) -> u32 {
    let room = (mtu as usize)
        .saturating_sub(envelope.as_bytes().len())
        .min(MAX_PACKET);
    room.saturating_sub(header::PRIVATE_SIZE + wide_crc::SIZE) as u32 & !7
}

#[inline]
fn is_private(packet: &[u8]) -> bool {
    matches!(packet, [header::PRIVATE..=u8::MAX, ..])
}

/// The length of the CRC that ends `packet`.
#[inline]
fn trailer_size(packet: &[u8]) -> usize {
    if is_private(packet) {
        wide_crc::SIZE
    } else {
        ICRC_SIZE
    }
}

/// A packet on its way to becoming a UDP payload.
pub struct Encoder<'a, M> {
    headers: header::Bytes,
    payload: &'a Payload<'a, M>,
}

impl<'a, M: Memory> Encoder<'a, M> {
    /// Prepares a packet that spans one sequence number.
    #[inline]
    pub fn new(packet: &'a Packet<'a, M>) -> Self {
        Self {
            headers: header::encode(&packet.header, packet.payload.size()),
            payload: &packet.payload,
        }
    }

    /// The length of the UDP payload.
    #[inline]
    pub fn size(&self) -> usize {
        let padded = (self.payload.size() as usize).next_multiple_of(4);
        let headers = self.headers.as_slice();
        headers.len() + padded + trailer_size(headers)
    }

    /// Fills `out`, of [`Self::size`] bytes, as datagram number `index` of a batch.
    #[inline]
    pub fn write<C: Crc32>(
        &self,
        out: &mut [u8],
        icrc: &mut Icrc<C>,
        index: u16,
    ) -> Result<(), Fault> {
        let headers = self.headers.as_slice();
        let end = out.len().saturating_sub(trailer_size(headers));
        let (covered, trailer) = out.split_at_mut_checked(end).ok_or(Fault::Denied)?;
        // The padding, if there is any, lies in the last word.
        if let Some(word) = covered.last_chunk_mut() {
            *word = [0; 4];
        }
        let (front, data) = covered
            .split_at_mut_checked(headers.len())
            .ok_or(Fault::Denied)?;
        front.copy_from_slice(headers);
        self.payload.read(data)?;
        if let Ok(wide) = <&mut [u8; wide_crc::SIZE]>::try_from(&mut *trailer) {
            *wide = wide_crc(covered);
        } else if let Some(trailer) = trailer.first_chunk_mut() {
            *trailer = icrc.compute(covered, index);
        }
        Ok(())
    }
}

/// The length of each datagram of a train; see [`crate::Link::send_train`].
#[inline]
pub fn train_size<M: Memory>(train: &Packet<'_, M>) -> usize {
    (train.payload.size() / train.span.max(1)) as usize + train::OVERHEAD
}

/// Fills `out` with as many of a train's datagrams as it holds, from number `index` of a batch on.
#[inline]
pub fn write_train<M: Memory, C: Crc32>(
    train: &Packet<'_, M>,
    out: &mut [u8],
    icrc: &mut Icrc<C>,
    index: u16,
) -> Result<(), Fault> {
    let size = train_size(train);
    let shift = (size - train::OVERHEAD)
        .checked_ilog2()
        .ok_or(Fault::Denied)?;
    let len = ((out.len() / size) << shift) as u32;
    train.payload.read_train(
        len,
        &mut TrainRoom {
            datagrams: out,
            shift,
        },
    )?;
    let headers = header::encode(&train.header, 0);
    let first = headers.as_slice().try_into().map_err(|_| Fault::Denied)?;
    for (count, datagram) in (0..=u16::MAX).zip(out.chunks_exact_mut(size)) {
        let (covered, trailer) = datagram.split_last_chunk_mut().ok_or(Fault::Denied)?;
        *covered.first_chunk_mut().ok_or(Fault::Denied)? = header::following(first, count.into());
        *trailer = icrc.compute(covered, index.wrapping_add(count));
    }
    Ok(())
}
