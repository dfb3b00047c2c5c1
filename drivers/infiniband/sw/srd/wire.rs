// SPDX-License-Identifier: GPL-2.0

//! The packets, as UDP payloads: one header for all kinds, the data, and a CRC.

use core::marker::PhantomData;

use soft_transport::{wire::Crc32, Fault, Memory, Payload, Sge};

use crate::{Address, Counter, Status, MAX_RDMA, MAX_SEND, WINDOW};

/// The UDP port. It lies above those that Linux gives to unbound sockets.
pub const UDP_PORT: u16 = 0xefa0;
/// The first byte of every packet.
pub const VERSION: u8 = 1;
/// The longest UDP payload.
pub const MAX_PACKET: usize = FRAMING + MAX_STRIDE as usize;

const HEADER_SIZE: usize = 52;
const FRAMING: usize = HEADER_SIZE + 4;
const MIN_STRIDE: u16 = WINDOW as u16;
const MAX_STRIDE: u16 = 8192;
/// The packets that one read request may ask for.
pub(crate) const MAX_READ_PACKETS: u16 = 64;
/// No flow gets this far, so sums of sequence numbers cannot overflow.
const MAX_PSN: u64 = 1 << 62;

const HAS_IMMEDIATE: u8 = 1;
const UNSOLICITED: u8 = 2;
const NOTIFIES: u8 = 4;

/// The `N` bytes at `at`.
#[inline]
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let field = bytes.get(at..).and_then(<[u8]>::first_chunk);
    field.copied().unwrap_or([0; N])
}

/// How much data a packet to `address` carries, so that it fits `mtu`.
pub(crate) fn stride(address: &Address, mtu: u32) -> u16 {
    let ipv4 = core::net::Ipv6Addr::from(*address)
        .to_ipv4_mapped()
        .is_some();
    let overhead = if ipv4 { 20 } else { 40 } + 8 + FRAMING as u32;
    (mtu.saturating_sub(overhead) & !15).clamp(MIN_STRIDE.into(), MAX_STRIDE.into()) as u16
}

/// What a packet is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Part of a SEND on UD.
    Datagram = 0,
    /// Part of a SEND on SRD.
    Send = 1,
    /// Part of an RDMA WRITE, its immediate, or both.
    Write = 2,
    /// A request for parts of an RDMA READ.
    Read = 3,
    /// One of those parts.
    ReadResponse = 4,
    /// A verdict for each of some consecutive packets.
    Verdicts = 5,
}

impl Kind {
    /// Whether a requester takes this packet, and not a responder.
    #[inline]
    pub fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Verdicts)
    }
}

/// The verdict on a packet that has not arrived.
pub(crate) const NO_VERDICT: u8 = 0;

impl Status {
    pub(crate) fn to_verdict(self) -> u8 {
        self as u8 | 0x80
    }

    pub(crate) fn from_verdict(verdict: u8) -> Self {
        use Status::*;
        [
            Success,
            Busy,
            NotReady,
            RemoteAccess,
            RemoteAbort,
            RemoteQp,
            RemoteLength,
            UnknownPeer,
            Mismatch,
        ]
        .into_iter()
        .find(|status| status.to_verdict() == verdict)
        .unwrap_or(BadResponse)
    }
}

/// The header of a packet. A response uses the fields up to `psn`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What it is.
    pub kind: Kind,
    /// The queue pair that it is for.
    pub dest_qpn: u16,
    /// The queue pair that it is from.
    pub source_qpn: u16,
    /// Tells the requester's sequence from its earlier ones.
    pub flow: u32,
    /// The sequence number.
    pub psn: u64,
    /// How far before `psn` the oldest packet lies whose verdict the requester lacks.
    pub lag: u8,
    /// The Q_Key.
    pub qkey: u32,
    /// The immediate, which all packets of its message carry.
    pub immediate: Option<u32>,
    /// Whether the requester's queue pair has unsolicited writes.
    pub unsolicited: bool,
    /// Whether the write is whole with this packet, and its immediate is to be reported.
    pub notifies: bool,
    /// The whole message. A SEND has only a length.
    pub message: Sge,
    /// Where the data lies in the message.
    pub offset: u32,
    /// The data in a full packet of the message.
    pub stride: u16,
    /// For a SEND, how many of its packets come before this. For a read, how many are asked for.
    pub count: u16,
}

impl Header {
    /// The header of an answer to this packet.
    pub(crate) fn response(&self, kind: Kind, psn: u64) -> Self {
        Self {
            kind,
            dest_qpn: self.source_qpn,
            source_qpn: self.dest_qpn,
            flow: self.flow,
            psn,
            lag: 0,
            qkey: 0,
            immediate: None,
            unsolicited: false,
            notifies: false,
            message: Sge::default(),
            offset: 0,
            stride: 0,
            count: 0,
        }
    }

    /// The packets of the message.
    pub(crate) fn packets(&self) -> u32 {
        self.message.len.div_ceil(self.stride.max(1).into()).max(1)
    }

    #[inline]
    fn write(&self, out: &mut [u8; HEADER_SIZE]) {
        let flag = |set, bit| if set { bit } else { 0 };
        let flags = flag(self.immediate.is_some(), HAS_IMMEDIATE)
            | flag(self.unsolicited, UNSOLICITED)
            | flag(self.notifies, NOTIFIES);
        out[..4].copy_from_slice(&[VERSION, self.kind as u8, flags, self.lag]);
        out[4..6].copy_from_slice(&self.dest_qpn.to_be_bytes());
        out[6..8].copy_from_slice(&self.source_qpn.to_be_bytes());
        out[8..12].copy_from_slice(&self.flow.to_be_bytes());
        out[12..16].copy_from_slice(&self.qkey.to_be_bytes());
        out[16..24].copy_from_slice(&self.psn.to_be_bytes());
        out[24..32].copy_from_slice(&self.message.addr.to_be_bytes());
        out[32..36].copy_from_slice(&self.message.key.to_be_bytes());
        out[36..40].copy_from_slice(&self.message.len.to_be_bytes());
        out[40..44].copy_from_slice(&self.offset.to_be_bytes());
        out[44..48].copy_from_slice(&self.immediate.unwrap_or(0).to_be_bytes());
        out[48..50].copy_from_slice(&self.stride.to_be_bytes());
        out[50..].copy_from_slice(&self.count.to_be_bytes());
    }

    #[inline]
    fn read(bytes: &[u8; HEADER_SIZE]) -> Option<Self> {
        use Kind::*;
        let [version, kind, flags, lag, ..] = *bytes;
        let known = version == VERSION && flags & !(HAS_IMMEDIATE | UNSOLICITED | NOTIFIES) == 0;
        let kinds = [Datagram, Send, Write, Read, ReadResponse, Verdicts];
        let short = |at| u16::from_be_bytes(field(bytes, at));
        let word = |at| u32::from_be_bytes(field(bytes, at));
        let long = |at| u64::from_be_bytes(field(bytes, at));
        Some(Self {
            kind: *kinds.get(usize::from(kind)).filter(|_| known)?,
            dest_qpn: short(4),
            source_qpn: short(6),
            flow: word(8),
            psn: long(16),
            lag,
            qkey: word(12),
            immediate: (flags & HAS_IMMEDIATE != 0).then(|| word(44)),
            unsolicited: flags & UNSOLICITED != 0,
            notifies: flags & NOTIFIES != 0,
            message: Sge {
                addr: long(24),
                key: word(32),
                len: word(36),
            },
            offset: word(40),
            stride: short(48),
            count: short(50),
        })
    }

    /// Whether the fields agree with each other, and with `len` bytes of data.
    #[inline]
    fn is_consistent(&self, len: usize) -> bool {
        let (stride, count) = (u32::from(self.stride), u32::from(self.count));
        let Some(rest) = self.message.len.checked_sub(self.offset) else {
            return false;
        };
        if self.psn >= MAX_PSN || self.psn < self.lag.into() || self.message.len > MAX_RDMA {
            return false;
        }
        let cut = (MIN_STRIDE..=MAX_STRIDE).contains(&self.stride);
        let full = cut && len == rest.min(stride) as usize;
        match self.kind {
            Kind::Datagram | Kind::Send => {
                full && self.message.len <= MAX_SEND
                    && count < self.packets()
                    && self.psn >= count.into()
            }
            Kind::Write => full && (!self.notifies || self.immediate.is_some()),
            Kind::Read => {
                cut && len == 0
                    && (1..=MAX_READ_PACKETS).contains(&self.count)
                    && (count - 1) * stride <= rest
            }
            Kind::ReadResponse => true,
            Kind::Verdicts => len <= WINDOW,
        }
    }
}

/// The length of the UDP payload of a packet with `data` bytes of data.
#[inline]
pub fn size(data: u32) -> usize {
    FRAMING + data as usize
}

/// Encodes and decodes the packets from one address to another. The CRC covers the two as well.
pub struct Codec<C> {
    seed: u32,
    _crc: PhantomData<C>,
}

impl<C: Crc32> Codec<C> {
    /// Starts on a batch.
    #[inline]
    pub fn new(source: &Address, dest: &Address) -> Self {
        Self {
            seed: C::update(C::update(!0, source), dest),
            _crc: PhantomData,
        }
    }

    #[inline]
    fn crc(&self, covered: &[u8]) -> [u8; 4] {
        (!C::update(self.seed, covered)).to_le_bytes()
    }

    /// Fills `out`, which has the packet's [`size`].
    #[inline]
    pub fn encode<M: Memory>(
        &self,
        header: &Header,
        payload: &Payload<'_, M>,
        out: &mut [u8],
    ) -> Result<(), Fault> {
        let (covered, trailer) = out.split_last_chunk_mut().ok_or(Fault::Denied)?;
        let (front, data) = covered.split_first_chunk_mut().ok_or(Fault::Denied)?;
        header.write(front);
        payload.read(data)?;
        *trailer = self.crc(covered);
        Ok(())
    }

    /// Checks a packet, and returns its header and data.
    ///
    /// # Errors
    ///
    /// The counter that says why it is dropped.
    #[inline]
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Result<(Header, &'a [u8]), Counter> {
        let (covered, trailer) = bytes.split_last_chunk().ok_or(Counter::Malformed)?;
        let (front, data) = covered.split_first_chunk().ok_or(Counter::Malformed)?;
        if self.crc(covered) != *trailer {
            return Err(Counter::BadCrc);
        }
        let header = Header::read(front).filter(|header| header.is_consistent(data.len()));
        Ok((header.ok_or(Counter::Malformed)?, data))
    }
}
