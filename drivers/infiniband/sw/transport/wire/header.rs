// SPDX-License-Identifier: GPL-2.0

//! The base and extended transport headers (IBTA 9.2 and 9.3).

use crate::{
    extension::{Private, Role},
    Atomic, Body, Counter, Header, Nak, Position, Psn, Remote, Service, Sge, Suffix, Syndrome,
};

pub(crate) const BTH_SIZE: usize = 12;

/// The BTH and an atomic's extended header.
pub(super) const MAX_SIZE: usize = BTH_SIZE + 28;

// The top three bits of an opcode.
const RC: u8 = 0x00;
const UC: u8 = 0x20;
const UD: u8 = 0x60;

// The other five. A SEND or WRITE is its base plus one of the six forms.
const SEND: u8 = 0x00;
const WRITE: u8 = 0x06;
const FIRST: u8 = 0;
const MIDDLE: u8 = 1;
const LAST: u8 = 2;
const LAST_IMMEDIATE: u8 = 3;
const ONLY: u8 = 4;
const ONLY_IMMEDIATE: u8 = 5;
const READ: u8 = 0x0c;
const RESPONSE_FIRST: u8 = 0x0d;
const RESPONSE_MIDDLE: u8 = 0x0e;
const RESPONSE_LAST: u8 = 0x0f;
const RESPONSE_ONLY: u8 = 0x10;
const ACKNOWLEDGE: u8 = 0x11;
const ATOMIC_RESPONSE: u8 = 0x12;
const COMPARE_SWAP: u8 = 0x13;
const FETCH_ADD: u8 = 0x14;
const SEND_LAST_INVALIDATE: u8 = 0x16;
const SEND_ONLY_INVALIDATE: u8 = 0x17;
const FLUSH: u8 = 0x1c;
const ATOMIC_WRITE: u8 = 0x1d;

/// A whole opcode, of no service.
const CONGESTION: u8 = 0x81;

/// The first of the opcodes that are left to manufacturers. Eight follow for each [`Role`].
pub(super) const PRIVATE: u8 = 0xe0;
pub(super) const PRIVATE_SIZE: usize = BTH_SIZE + 24;

const SOLICITED: u8 = 0x80;
/// Set by a queue pair that has no alternate path armed.
const MIGRATED: u8 = 0x40;
const VERSION_MASK: u8 = 0x0f;
const BACKWARD_CONGESTION: u32 = 1 << 30;
/// A reserved bit, which receivers ignore.
const EXTENDED: u32 = 1 << 24;
const ACK_REQUEST: u32 = 1 << 31;
const DEFAULT_PKEY: u16 = 0xffff;
const PKEY_FULL_MEMBER: u16 = 0x8000;
const LOW_24: u32 = 0xff_ffff;

/// An ACK that gives no credit count.
const SYNDROME_ACK: u8 = 0x1f;
const SYNDROME_RNR: u8 = 0x20;
const SYNDROME_NAK: u8 = 0x60;

/// Encoded headers.
pub(super) struct Bytes {
    bytes: [u8; MAX_SIZE],
    len: usize,
}

impl Bytes {
    #[inline]
    pub(super) fn as_slice(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or(&[])
    }

    #[inline]
    fn put<const N: usize>(&mut self, field: [u8; N]) -> &mut Self {
        if let Some(room) = self.bytes.get_mut(self.len..self.len + N) {
            room.copy_from_slice(&field);
            self.len += N;
        }
        self
    }

    #[inline]
    fn word(&mut self, value: u32) -> &mut Self {
        self.put(value.to_be_bytes())
    }

    #[inline]
    fn long(&mut self, value: u64) -> &mut Self {
        self.put(value.to_be_bytes())
    }

    #[inline]
    fn range(&mut self, range: Sge) -> &mut Self {
        self.long(range.addr).word(range.key).word(range.len)
    }

    fn acknowledgement(&mut self, syndrome: Syndrome, msn: u32) -> &mut Self {
        let code = match syndrome {
            Syndrome::Ack => SYNDROME_ACK,
            Syndrome::NotReady(timer) => SYNDROME_RNR | timer & 0x1f,
            Syndrome::Sequence => SYNDROME_NAK,
            Syndrome::Fatal(nak) => SYNDROME_NAK | nak as u8,
        };
        self.word((u32::from(code) << 24) | msn & LOW_24)
    }

    /// Appends the immediate, if any, and returns the form of the SEND or WRITE.
    #[inline]
    fn form(&mut self, position: Position, immediate: Option<u32>) -> u8 {
        let form = match (position.first, position.last) {
            (true, false) => return FIRST,
            (false, false) => return MIDDLE,
            (false, true) => LAST,
            (true, true) => ONLY,
        };
        immediate.map_or(form, |immediate| {
            self.put(immediate.to_ne_bytes());
            form + 1
        })
    }

    /// Appends the extended headers, and returns the opcode without its service.
    #[inline]
    fn body(&mut self, body: &Body) -> u8 {
        match *body {
            Body::Send(position, Suffix::None) => SEND + self.form(position, None),
            Body::Send(position, Suffix::Immediate(value)) => {
                SEND + self.form(position, Some(value))
            }
            Body::Send(position, Suffix::Invalidate(key)) => {
                self.word(key);
                SEND_LAST_INVALIDATE + u8::from(position.first)
            }
            Body::Datagram {
                qkey,
                source_qpn,
                immediate,
            } => {
                self.word(qkey).word(source_qpn & LOW_24);
                SEND + self.form(Position::ONLY, immediate)
            }
            Body::Write {
                range,
                last,
                immediate,
            } => {
                let first = range.map(|range| self.range(range)).is_some();
                WRITE + self.form(Position { first, last }, immediate)
            }
            Body::Read(range) => {
                self.range(range);
                READ
            }
            Body::Atomic(remote, Atomic::CompareSwap { compare, swap }) => {
                self.long(remote.addr)
                    .word(remote.key)
                    .long(swap)
                    .long(compare);
                COMPARE_SWAP
            }
            Body::Atomic(remote, Atomic::FetchAdd(add)) => {
                self.long(remote.addr).word(remote.key).long(add).long(0);
                FETCH_ADD
            }
            Body::Atomic(remote, Atomic::Write(value)) => {
                self.range(remote.range(8)).put(value.to_ne_bytes());
                ATOMIC_WRITE
            }
            Body::Flush {
                range,
                placement,
                level,
            } => {
                self.word(u32::from(((level & 3) << 4) | placement & 0xf))
                    .range(range);
                FLUSH
            }
            Body::ReadResponse(Position { first, last }, msn) => {
                if first || last {
                    self.acknowledgement(Syndrome::Ack, msn);
                }
                match (first, last) {
                    (true, false) => RESPONSE_FIRST,
                    (false, false) => RESPONSE_MIDDLE,
                    (false, true) => RESPONSE_LAST,
                    (true, true) => RESPONSE_ONLY,
                }
            }
            Body::AtomicResponse(original, msn) => {
                self.acknowledgement(Syndrome::Ack, msn).long(original);
                ATOMIC_RESPONSE
            }
            Body::Acknowledge(syndrome, msn) => {
                self.acknowledgement(syndrome, msn);
                ACKNOWLEDGE
            }
            Body::Congestion => {
                self.put([0; 16]);
                CONGESTION
            }
            Body::Private(Private { role, kind, words }) => {
                for word in words {
                    self.word(word);
                }
                PRIVATE | ((role as u8) << 3) | kind & 7
            }
        }
    }
}

/// Encodes the headers of a packet with `payload_len` bytes of data.
#[inline]
pub(super) fn encode(header: &Header, payload_len: u32) -> Bytes {
    let mut out = Bytes {
        bytes: [0; MAX_SIZE],
        len: BTH_SIZE,
    };
    let operation = out.body(&header.body);
    let pad = (payload_len.wrapping_neg() % 4) as u8;
    let solicited = if header.solicited { SOLICITED } else { 0 };
    let (opcode, flags, congestion) = match (operation, header.service) {
        (CONGESTION, _) => (CONGESTION, 0, BACKWARD_CONGESTION),
        (_, Service::Rc) => (RC | operation, MIGRATED, 0),
        (_, Service::Uc) => (UC | operation, MIGRATED, 0),
        (_, Service::Ud) => (UD | operation, MIGRATED, 0),
    };
    let ack_request = if header.ack_request { ACK_REQUEST } else { 0 };
    let marks = congestion | if header.extended { EXTENDED } else { 0 };
    out.bytes[0] = opcode;
    out.bytes[1] = solicited | flags | (pad << 4);
    out.bytes[2..4].copy_from_slice(&DEFAULT_PKEY.to_be_bytes());
    out.bytes[4..8].copy_from_slice(&(marks | header.dest_qpn & LOW_24).to_be_bytes());
    out.bytes[8..12].copy_from_slice(&(ack_request | header.psn.get()).to_be_bytes());
    out
}

/// The BTH of the packet that comes `count` after the one with `bth`, and asks for no ACK.
#[inline]
pub(super) fn following(bth: &[u8; BTH_SIZE], count: u32) -> [u8; BTH_SIZE] {
    let [.., high, middle, low] = *bth;
    let psn = Psn::new(u32::from_be_bytes([0, high, middle, low])).plus(count);
    let mut bth = *bth;
    bth[8..].copy_from_slice(&psn.get().to_be_bytes());
    bth
}

/// Whether `next` begins with that BTH, or one that differs only in asking for an ACK.
#[inline]
pub(super) fn follows(first: &[u8], next: &[u8], count: u32) -> bool {
    let both = first.first_chunk().zip(next.first_chunk());
    both.is_some_and(|(first, next)| following(first, count) == following(next, 0))
}

#[inline]
pub(super) fn asks_for_ack(packet: &[u8]) -> bool {
    let sequence = Reader(packet.get(8..).unwrap_or(&[])).word();
    sequence.is_some_and(|word| word & ACK_REQUEST != 0)
}

/// The bytes of a packet that are still to be decoded.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    #[inline]
    fn word(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    #[inline]
    fn long(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    #[inline]
    fn remote(&mut self) -> Option<Remote> {
        Some(Remote {
            addr: self.long()?,
            key: self.word()?,
        })
    }

    #[inline]
    fn range(&mut self) -> Option<Sge> {
        Some(self.remote()?.range(self.word()?))
    }

    fn acknowledgement(&mut self) -> Option<(Syndrome, u32)> {
        let word = self.word()?;
        let syndrome = match (word >> 24) as u8 & 0x7f {
            0..=SYNDROME_ACK => Syndrome::Ack,
            code @ SYNDROME_RNR..=0x3f => Syndrome::NotReady(code - SYNDROME_RNR),
            SYNDROME_NAK => Syndrome::Sequence,
            0x61 => Syndrome::Fatal(Nak::Invalid),
            0x62 => Syndrome::Fatal(Nak::Access),
            0x63 => Syndrome::Fatal(Nak::Operation),
            _ => return None,
        };
        Some((syndrome, word & LOW_24))
    }

    /// The message sequence number of a response, which must be an ACK.
    fn msn(&mut self) -> Option<u32> {
        let (syndrome, msn) = self.acknowledgement()?;
        (syndrome == Syndrome::Ack).then_some(msn)
    }

    /// The immediate of a SEND or WRITE of `form`; the outer `None` is a truncated packet.
    #[inline]
    fn immediate(&mut self, form: u8) -> Option<Option<u32>> {
        match form {
            LAST_IMMEDIATE | ONLY_IMMEDIATE => self.take().map(u32::from_ne_bytes).map(Some),
            _ => Some(None),
        }
    }

    #[inline]
    fn private(&mut self, opcode: u8) -> Option<Private> {
        let roles = [Role::Request, Role::ToResponder, Role::ToRequester];
        let role = *roles.get(usize::from((opcode >> 3) & 3))?;
        let mut words = [0; 6];
        for word in &mut words {
            *word = self.word()?;
        }
        Some(Private {
            role,
            kind: opcode & 7,
            words,
        })
    }

    #[inline]
    fn body(&mut self, service: Service, operation: u8) -> Option<Body> {
        let position = |form| Position {
            first: form == FIRST || form >= ONLY,
            last: form >= LAST,
        };
        Some(match (service, operation) {
            (Service::Ud, ONLY | ONLY_IMMEDIATE) => Body::Datagram {
                qkey: self.word()?,
                source_qpn: self.word()? & LOW_24,
                immediate: self.immediate(operation)?,
            },
            (Service::Ud, _) => return None,
            (_, SEND..WRITE) => {
                let immediate = self.immediate(operation)?;
                let suffix = immediate.map_or(Suffix::None, Suffix::Immediate);
                Body::Send(position(operation), suffix)
            }
            (_, WRITE..READ) => {
                let Position { first, last } = position(operation - WRITE);
                Body::Write {
                    range: if first { Some(self.range()?) } else { None },
                    last,
                    immediate: self.immediate(operation - WRITE)?,
                }
            }
            (Service::Uc, _) => return None,
            (_, SEND_LAST_INVALIDATE | SEND_ONLY_INVALIDATE) => {
                let first = operation == SEND_ONLY_INVALIDATE;
                let key = self.word()?;
                Body::Send(Position { first, last: true }, Suffix::Invalidate(key))
            }
            (_, READ) => Body::Read(self.range()?),
            (_, RESPONSE_FIRST..=RESPONSE_ONLY) => {
                let first = matches!(operation, RESPONSE_FIRST | RESPONSE_ONLY);
                let last = operation >= RESPONSE_LAST;
                let msn = if first || last { self.msn()? } else { 0 };
                Body::ReadResponse(Position { first, last }, msn)
            }
            (_, ACKNOWLEDGE) => {
                let (syndrome, msn) = self.acknowledgement()?;
                Body::Acknowledge(syndrome, msn)
            }
            (_, ATOMIC_RESPONSE) => {
                let msn = self.msn()?;
                Body::AtomicResponse(self.long()?, msn)
            }
            (_, COMPARE_SWAP | FETCH_ADD) => {
                let (remote, swap, compare) = (self.remote()?, self.long()?, self.long()?);
                match operation {
                    FETCH_ADD => Body::Atomic(remote, Atomic::FetchAdd(swap)),
                    _ => Body::Atomic(remote, Atomic::CompareSwap { compare, swap }),
                }
            }
            (_, ATOMIC_WRITE) => {
                let remote = self.remote()?;
                self.word().filter(|len| *len == 8)?;
                Body::Atomic(remote, Atomic::Write(u64::from_ne_bytes(self.take()?)))
            }
            (_, FLUSH) => {
                let bits = self.word()? as u8;
                Body::Flush {
                    placement: bits & 0xf,
                    level: (bits >> 4) & 3,
                    range: self.range()?,
                }
            }
            _ => return None,
        })
    }
}

/// Splits a packet without its ICRC into headers and data.
#[inline]
pub(super) fn decode(bytes: &[u8]) -> Result<(Header, &[u8]), Counter> {
    let (pkey, header, payload) = split(bytes).ok_or(Counter::Malformed)?;
    if pkey | PKEY_FULL_MEMBER != DEFAULT_PKEY {
        return Err(Counter::BadPkey);
    }
    Ok((header, payload))
}

#[inline]
fn split(bytes: &[u8]) -> Option<(u16, Header, &[u8])> {
    let mut reader = Reader(bytes);
    let [opcode, flags] = reader.take()?;
    let pkey = u16::from_be_bytes(reader.take()?);
    let destination = reader.word()?;
    let sequence = reader.word()?;
    let service = match opcode & 0xe0 {
        UC => Service::Uc,
        UD => Service::Ud,
        RC | PRIVATE => Service::Rc,
        _ if opcode == CONGESTION => Service::Rc,
        _ => return None,
    };
    let body = match opcode {
        CONGESTION => reader.take::<16>().map(|_| Body::Congestion)?,
        PRIVATE.. => Body::Private(reader.private(opcode)?),
        _ => reader.body(service, opcode & 0x1f)?,
    };
    let len = reader.0.len().checked_sub(usize::from((flags >> 4) & 3))?;
    let carries_data = matches!(
        body,
        Body::Send(..)
            | Body::Datagram { .. }
            | Body::Write { .. }
            | Body::ReadResponse(..)
            | Body::Private(_)
    );
    if flags & VERSION_MASK != 0 || (len > 0 && !carries_data) {
        return None;
    }
    let header = Header {
        service,
        dest_qpn: destination & LOW_24,
        psn: Psn::new(sequence),
        solicited: flags & SOLICITED != 0,
        ack_request: sequence & ACK_REQUEST != 0,
        extended: destination & EXTENDED != 0,
        body,
    };
    Some((pkey, header, reader.0.get(..len)?))
}
