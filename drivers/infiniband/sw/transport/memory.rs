// SPDX-License-Identifier: GPL-2.0

//! Registered memory, scatter-gather lists and payloads.

use core::ops::{BitOr, Range};

use crate::{KeyChange, Train, TrainRoom};

/// A set of rights, with the bits of `enum ibv_access_flags`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(pub u32);

impl Access {
    /// What every region allows.
    pub const LOCAL_READ: Self = Self(0);
    /// Receiving into it, or reading into it.
    pub const LOCAL_WRITE: Self = Self(1);
    /// RDMA WRITE and atomic write.
    pub const REMOTE_WRITE: Self = Self(1 << 1);
    /// RDMA READ.
    pub const REMOTE_READ: Self = Self(1 << 2);
    /// Compare-and-swap and fetch-and-add.
    pub const REMOTE_ATOMIC: Self = Self(1 << 3);
    /// Binding windows to it.
    pub const BIND: Self = Self(1 << 4);
    /// Addresses are offsets.
    pub const ZERO_BASED: Self = Self(1 << 5);
    /// Pages are faulted in, not pinned.
    pub const ON_DEMAND: Self = Self(1 << 6);
    /// Flushing to global visibility.
    pub const FLUSH_GLOBAL: Self = Self(1 << 8);
    /// Flushing to persistence.
    pub const FLUSH_PERSISTENT: Self = Self(1 << 9);
    /// Every right that a peer exercises.
    pub const REMOTE: Self = Self(0x30e);

    /// Whether all of `other` is in this set.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether any of `other` is in this set.
    #[inline]
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Access {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A range of registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sge {
    /// The first address, as the region numbers them.
    pub addr: u64,
    /// The length in bytes.
    pub len: u32,
    /// The local or remote key.
    pub key: u32,
}

impl Sge {
    /// The size of an entry in an [`SgeList`].
    pub const SIZE: usize = 16;

    /// The entry in the layout of `struct ibv_sge`.
    #[inline]
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..8].copy_from_slice(&self.addr.to_ne_bytes());
        bytes[8..12].copy_from_slice(&self.len.to_ne_bytes());
        bytes[12..].copy_from_slice(&self.key.to_ne_bytes());
        bytes
    }

    /// What is left after the first `count` bytes. A range that wraps stays out of every region.
    #[inline]
    pub fn skip(self, count: u32) -> Self {
        Self {
            addr: self.addr.saturating_add(count.into()),
            len: self.len.saturating_sub(count),
            key: self.key,
        }
    }
}

/// A list of [`Sge`]s, as it was posted.
#[derive(Clone, Copy, Debug)]
pub struct SgeList<'a>(pub &'a [u8]);

impl Iterator for SgeList<'_> {
    type Item = Sge;

    #[inline]
    fn next(&mut self) -> Option<Sge> {
        let (addr, rest) = self.0.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        let (key, rest) = rest.split_first_chunk()?;
        self.0 = rest;
        Some(Sge {
            addr: u64::from_ne_bytes(*addr),
            len: u32::from_ne_bytes(*len),
            key: u32::from_ne_bytes(*key),
        })
    }
}

impl SgeList<'_> {
    /// The bytes that the list covers.
    #[inline]
    pub fn total(self) -> u64 {
        self.map(|sge| u64::from(sge.len)).sum()
    }

    /// Visits `len` bytes from `offset`: for each entry its rest, the bytes visited so far, and how
    /// many of its own to use. Empty entries are passed over, whatever their key.
    #[inline]
    fn walk<E>(
        self,
        mut offset: u32,
        len: u32,
        mut visit: impl FnMut(Sge, u32, u32) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut done = 0;
        for sge in self {
            if done == len {
                break;
            }
            if offset >= sge.len {
                offset -= sge.len;
                continue;
            }
            let rest = sge.skip(offset);
            let count = rest.len.min(len - done);
            visit(rest, done, count)?;
            offset = 0;
            done += count;
        }
        Ok(())
    }
}

/// Why memory could not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The key, range, protection domain or rights are wrong.
    Denied,
    /// A page is on its way in. The host starts another run once it has arrived.
    Absent,
}

/// A [`Fault`] on one side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFault {
    /// In the memory that is read.
    Source(Fault),
    /// In the memory that is written.
    Target(Fault),
}

/// An indivisible change to an aligned 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Stores `swap` if the word equals `compare`.
    CompareSwap {
        /// The expected value.
        compare: u64,
        /// The new value.
        swap: u64,
    },
    /// Adds, wrapping.
    FetchAdd(u64),
    /// Stores.
    Write(u64),
}

impl Atomic {
    /// The right that the change needs.
    #[inline]
    pub fn access(self) -> Access {
        match self {
            Self::Write(_) => Access::REMOTE_WRITE,
            _ => Access::REMOTE_ATOMIC,
        }
    }
}

/// Registered memory, as one half of a queue pair sees it.
///
/// A copy uses and checks the front of a range. The rest only says what to fault in ahead.
pub trait Memory {
    /// Checks key, bounds and rights for a whole range, and touches nothing.
    fn check(&self, range: Sge, access: Access) -> Result<(), Fault>;

    /// Whether an access has returned [`Fault::Absent`], and that page fault is not resolved yet.
    fn is_fault_pending(&self) -> bool {
        false
    }

    /// Fills `into` from the front of `range`.
    fn read(&self, range: Sge, access: Access, into: &mut [u8]) -> Result<(), Fault>;

    /// Copies `bytes` to the front of `range`.
    fn write(&self, range: Sge, access: Access, bytes: &[u8]) -> Result<(), Fault>;

    /// Like [`Self::read`], into `part` of a train's data. A host can spare itself lookups here.
    fn read_train(
        &self,
        range: Sge,
        access: Access,
        into: &mut TrainRoom<'_>,
        part: Range<usize>,
    ) -> Result<(), Fault> {
        each_piece(range, part, into.shift, |range, offset, len| {
            self.read(
                range,
                access,
                into.piece(offset).get_mut(..len).ok_or(Fault::Denied)?,
            )
        })
    }

    /// Like [`Self::write`], from `part` of a train's data.
    fn write_train(
        &self,
        range: Sge,
        access: Access,
        train: &Train<'_>,
        part: Range<usize>,
    ) -> Result<(), Fault> {
        each_piece(range, part, train.shift, |range, offset, len| {
            self.write(
                range,
                access,
                train.piece(offset).get(..len).ok_or(Fault::Denied)?,
            )
        })
    }

    /// Copies `len` bytes to the front of `to`, from the front of a range of `source`.
    fn copy(
        &self,
        to: (Sge, Access),
        source: &Self,
        from: (Sge, Access),
        len: u32,
    ) -> Result<(), CopyFault>;

    /// Changes the word at the front of `range`, and returns what it held.
    fn atomic(&self, range: Sge, change: Atomic) -> Result<u64, Fault>;

    /// Makes earlier writes to `range`, or to its whole region, visible or persistent.
    fn flush(&self, range: Sge, whole_region: bool, access: Access) -> Result<(), Fault>;

    /// Registers, binds or invalidates a key.
    fn change_key(&self, change: &KeyChange) -> Result<(), Fault>;
}

/// Visits what each datagram has of `part`: the rest of `range`, the offset and the length.
#[inline]
fn each_piece(
    range: Sge,
    part: Range<usize>,
    shift: u32,
    mut visit: impl FnMut(Sge, usize, usize) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut offset = part.start;
    while offset < part.end {
        let end = (((offset >> shift) + 1) << shift).min(part.end);
        visit(
            range.skip((offset - part.start) as u32),
            offset,
            end - offset,
        )?;
        offset = end;
    }
    Ok(())
}

/// The memory behind a list.
pub struct Buffer<'a, M> {
    /// Where the keys are valid.
    pub memory: &'a M,
    /// The ranges.
    pub list: SgeList<'a>,
    /// The right that using them needs.
    pub access: Access,
}

/// The data of a packet.
pub enum Payload<'a, M> {
    /// Bytes at hand.
    Bytes(&'a [u8]),
    /// The data of several packets that have arrived.
    Train(Train<'a>),
    /// Bytes that are still in the sender's memory.
    Registered {
        /// The whole message.
        buffer: Buffer<'a, M>,
        /// Where this packet starts in it.
        offset: u32,
        /// The length of this packet.
        len: u32,
    },
}

/// `count` bytes at `start`, as an index.
#[inline]
fn span(start: u32, count: u32) -> Range<usize> {
    start as usize..start as usize + count as usize
}

impl<M: Memory> Payload<'_, M> {
    /// No data.
    pub const EMPTY: Self = Self::Bytes(&[]);

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> u32 {
        match self {
            Self::Bytes(bytes) => u32::try_from(bytes.len()).unwrap_or(u32::MAX),
            Self::Train(train) => train.size() as u32,
            Self::Registered { len, .. } => *len,
        }
    }

    /// Copies all of the data to the front of `into`.
    #[inline]
    pub fn read(&self, into: &mut [u8]) -> Result<(), Fault> {
        match self {
            Self::Bytes(bytes) => {
                let into = into.get_mut(..bytes.len()).ok_or(Fault::Denied)?;
                into.copy_from_slice(bytes);
                Ok(())
            }
            Self::Train(train) => {
                let into = into.get_mut(..train.size()).ok_or(Fault::Denied)?;
                let rooms = into.chunks_mut(1 << train.shift).enumerate();
                rooms.for_each(|(index, room)| {
                    room.copy_from_slice(train.piece(index << train.shift))
                });
                Ok(())
            }
            Self::Registered {
                buffer,
                offset,
                len,
            } => buffer.list.walk(*offset, *len, |range, done, count| {
                let into = into.get_mut(span(done, count)).ok_or(Fault::Denied)?;
                buffer.memory.read(range, buffer.access, into)
            }),
        }
    }

    /// Copies the first `len` bytes of data that is still in the sender's memory.
    #[inline]
    pub(crate) fn read_train(&self, len: u32, into: &mut TrainRoom<'_>) -> Result<(), Fault> {
        let Self::Registered { buffer, offset, .. } = self else {
            return Err(Fault::Denied);
        };
        buffer.list.walk(*offset, len, |range, done, count| {
            (buffer.memory).read_train(range, buffer.access, into, span(done, count))
        })
    }

    /// Copies the data to `at` in `target`, which the caller has found long enough.
    #[inline]
    pub fn place(&self, target: &Buffer<'_, M>, at: u32) -> Result<(), CopyFault> {
        let Buffer { memory, access, .. } = *target;
        target
            .list
            .walk(at, self.size(), |to, done, count| match self {
                Self::Bytes(bytes) => bytes
                    .get(span(done, count))
                    .ok_or(Fault::Denied)
                    .and_then(|bytes| memory.write(to, access, bytes))
                    .map_err(CopyFault::Target),
                Self::Train(train) => memory
                    .write_train(to, access, train, span(done, count))
                    .map_err(CopyFault::Target),
                Self::Registered { buffer, offset, .. } => {
                    let start = offset.saturating_add(done);
                    buffer.list.walk(start, count, |from, copied, len| {
                        let to = (to.skip(copied), access);
                        memory.copy(to, buffer.memory, (from, buffer.access), len)
                    })
                }
            })
    }
}
