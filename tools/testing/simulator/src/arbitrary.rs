// SPDX-License-Identifier: GPL-2.0

//! Packets and requests made from any bytes, near enough to valid ones to get past the first checks.

use soft_transport::{
    Atomic, Body, Data, Destination, Header, KeyChange, Nak, Operation, Position, Psn, SendRequest,
    Service, Sge, Status, Suffix, Syndrome,
};

use crate::{list_bytes, MAX_INLINE, MAX_SGE};

/// Bytes that are read as a series of choices. After the last, every choice is the first.
pub struct Choices<'a>(pub &'a [u8]);

impl<'a> Choices<'a> {
    /// Up to `count` bytes.
    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        let (front, rest) = self.0.split_at(count.min(self.0.len()));
        self.0 = rest;
        front
    }

    /// Any number of `size` bytes.
    pub fn number(&mut self, size: usize) -> u64 {
        let bytes = self.bytes(size).iter();
        bytes.rfold(0, |number, byte| (number << 8) | u64::from(*byte))
    }

    /// Any byte.
    pub fn byte(&mut self) -> u8 {
        self.number(1) as u8
    }

    /// Any word.
    pub fn word(&mut self) -> u32 {
        self.number(4) as u32
    }

    /// A number below `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        self.number(if limit > 256 { 3 } else { 1 }) as usize % limit
    }

    /// Yes or no.
    pub fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    /// One of `options`.
    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Changes one of the first `reach` bytes, or a field that begins there.
    pub fn damage(&mut self, bytes: &mut [u8], reach: usize) {
        let start = self.below(reach).min(bytes.len());
        let (how, value) = (self.below(5), self.byte());
        match (how, &mut bytes[start..]) {
            (0, [byte, ..]) => *byte = value,
            (1, [byte, ..]) => *byte ^= 1 << (value % 8),
            (2, [byte, ..]) => *byte = byte.wrapping_add(value % 8).wrapping_sub(4),
            (_, rest) => {
                let filler = if how == 3 { 0 } else { 0xff };
                let len = rest.len().min(2 << (value % 3));
                rest[..len].fill(filler);
            }
        }
    }
}

/// A source of values that mostly name the given regions.
pub struct Arbitrary<'a, 'b> {
    /// What decides.
    pub choices: &'a mut Choices<'b>,
    /// The regions, of which there is at least one.
    pub regions: &'a [Sge],
}

impl Arbitrary<'_, '_> {
    /// A length, often one at which behaviour changes.
    pub fn length(&mut self) -> u32 {
        match self.choices.below(8) {
            usual @ 0..5 => [8, 0, 256, 1024, 2048][usual],
            _ => self.choices.below(3000) as u32,
        }
    }

    /// A range, which is seldom wrong.
    pub fn range(&mut self) -> Sge {
        let region = self.choices.pick(self.regions);
        let rest = region.skip(8 * u32::from(self.choices.byte()));
        let near = Sge {
            len: self.length(),
            ..rest
        };
        match self.choices.below(40) {
            1 => Sge {
                addr: u64::MAX - self.choices.below(2000) as u64,
                ..near
            },
            2 => Sge {
                len: self.choices.pick(&[1 << 31, (1 << 31) + 1, u32::MAX]),
                ..near
            },
            3 => Sge {
                key: self.choices.word() | (1 << 23),
                ..near
            },
            4 => Sge {
                addr: region.addr.wrapping_sub(self.choices.below(16) as u64),
                ..near
            },
            5..12 => Sge {
                len: self.choices.below(rest.len as usize + 2) as u32,
                ..near
            },
            _ => near,
        }
    }

    fn atomic(&mut self) -> Atomic {
        let (compare, swap) = (self.choices.number(8), self.choices.number(8));
        self.choices.pick(&[
            Atomic::CompareSwap { compare, swap },
            Atomic::FetchAdd(swap),
            Atomic::Write(swap),
        ])
    }

    fn immediate(&mut self) -> Option<u32> {
        self.choices.flag().then(|| self.choices.word())
    }

    fn suffix(&mut self, may_invalidate: bool) -> Suffix {
        if may_invalidate && self.choices.below(8) == 0 {
            return Suffix::Invalidate(self.range().key);
        }
        self.immediate().map_or(Suffix::None, Suffix::Immediate)
    }

    fn body(&mut self, service: Service) -> Body {
        let reliable = service == Service::Rc;
        let (first, last) = (self.choices.flag(), self.choices.flag());
        let position = Position { first, last };
        let number = self.choices.number(3) as u32;
        let range = self.range();
        let immediate = self.immediate();
        match self.choices.below(if reliable { 10 } else { 2 }) {
            _ if service == Service::Ud => Body::Datagram {
                qkey: self.choices.pick(&[0x1111, number]),
                source_qpn: number,
                immediate,
            },
            0 if last => Body::Send(position, self.suffix(reliable)),
            0 => Body::Send(position, Suffix::None),
            1 => Body::Write {
                range: first.then_some(range),
                last,
                immediate: immediate.filter(|_| last),
            },
            2 => Body::Read(range),
            3 => Body::Atomic(range.into(), self.atomic()),
            4 => Body::Flush {
                range,
                placement: self.choices.byte() % 5,
                level: self.choices.byte() % 3,
            },
            5 => Body::ReadResponse(position, if first || last { number } else { 0 }),
            6 => Body::AtomicResponse(self.choices.number(8), number),
            7 => Body::Congestion,
            _ => {
                let nak = Syndrome::Fatal(self.choices.pick(&[
                    Nak::Invalid,
                    Nak::Access,
                    Nak::Operation,
                ]));
                let not_ready = Syndrome::NotReady(self.choices.byte() % 32);
                let syndrome =
                    self.choices
                        .pick(&[Syndrome::Ack, Syndrome::Sequence, not_ready, nak]);
                Body::Acknowledge(syndrome, number)
            }
        }
    }

    /// Headers that the wire can express, with a payload if they allow one.
    pub fn packet(&mut self, service: Service) -> (Header, Vec<u8>) {
        let body = self.body(service);
        let len = match body {
            Body::Write {
                range: Some(range),
                last: true,
                ..
            } if self.choices.flag() => range.len.min(4096),
            Body::Send(..)
            | Body::Datagram { .. }
            | Body::Write { .. }
            | Body::ReadResponse(..) => self.length(),
            _ => 0,
        };
        let header = Header {
            service,
            dest_qpn: self.choices.number(3) as u32,
            psn: Psn::new(self.choices.word()),
            solicited: self.choices.flag(),
            ack_request: self.choices.flag(),
            extended: self.choices.flag(),
            body,
        };
        let first = self.choices.byte();
        (header, (0..len).map(|at| first ^ at as u8).collect())
    }

    /// A scatter-gather list.
    pub fn list(&mut self) -> Vec<Sge> {
        let entries = self
            .choices
            .pick(&[1, 1, 1, 1, 1, 0, 2, 2, MAX_SGE, MAX_SGE + 1]);
        (0..entries).map(|_| self.range()).collect()
    }

    /// A send request for the peer's `range`, with its list or inline bytes.
    pub fn request(&mut self, range: Sge) -> (SendRequest, Vec<u8>) {
        let operation = match self.choices.below(20) {
            0 => Operation::Invalid(Status::LocalOperation),
            1 => Operation::Key(KeyChange::Invalidate(self.range().key)),
            2 => Operation::Flush {
                range,
                placement: self.choices.byte(),
                level: self.choices.pick(&[0, 1, 2, u8::MAX]),
            },
            3..=5 => Operation::Atomic(range.into(), self.atomic()),
            6..=9 => Operation::Read(range.into()),
            10..=14 => Operation::Write(range.into(), self.immediate()),
            _ => Operation::Send(
                self.suffix(true),
                Destination {
                    qkey: self.choices.pick(&[1 << 31, 0x1111, 0x1111, 0]),
                    address_handle: self.choices.below(32) as u32 / 31,
                    ..Destination::default()
                },
            ),
        };
        let list = self.list();
        let data = match self.choices.below(8) {
            0 => Data::Inline(self.choices.below(MAX_INLINE + 50) as u16),
            _ => Data::List(list.len() as u16),
        };
        let request = SendRequest {
            id: 0,
            operation,
            data,
            signalled: self.choices.flag(),
            solicited: self.choices.flag(),
            fence: self.choices.flag(),
        };
        (request, list_bytes(&list))
    }
}
