// SPDX-License-Identifier: GPL-2.0

//! Checking keys, and copying through them.

use core::ops::Range;

use kernel::sync::{
    atomic::{self, Full, Relaxed, Release},
    barrier::smp_mb,
};
use rdma::{
    mm::{KernelMemory, KernelPages, OnDemand, PageMapping, Resident, Span, UserPages},
    sync::Bh,
};
use soft_transport::{Access, Atomic, CopyFault, Fault, KeyChange, Memory, Sge, Train, TrainRoom};

use super::{fault::Wanted, Backing, Faults, Keys};

/// The rights whose use changes memory.
const WRITES: Access =
    Access(Access::LOCAL_WRITE.0 | Access::REMOTE_WRITE.0 | Access::REMOTE_ATOMIC.0);

/// Which keys one half of a queue pair may use.
#[derive(Clone, Copy)]
pub struct Scope {
    /// The queue pair's domain.
    pub(crate) pd: u64,
    /// The domain of the keys in its requests, which for a shared receive queue is that queue's.
    pub(crate) local_pd: u64,
    /// The queue pair's serial number.
    pub(crate) qp: u64,
}

impl Scope {
    /// For a use that involves no window and no shared receive queue.
    pub fn of_domain(pd: u64) -> Self {
        Self {
            pd,
            local_pd: pd,
            qp: u64::MAX,
        }
    }
}

impl Keys {
    /// Checks the first `len` bytes of `range`, and calls `use_it` under the locks with their
    /// backing, their offset in it, and how many bytes from there on are granted.
    #[inline]
    pub(super) fn with_backing<R>(
        &self,
        scope: &Scope,
        (range, access): (Sge, Access),
        len: u32,
        bh: &Bh,
        use_it: impl FnOnce(&Backing, u64, u64) -> R,
    ) -> Option<R> {
        let remote = access.intersects(Access::REMOTE);
        let state = self.get(range.key, bh)?.state.read(bh);
        let grant = state.grant.as_ref().filter(|grant| {
            state.key == range.key
                && state.pd == if remote { scope.pd } else { scope.local_pd }
                && grant.access.contains(access)
                && grant.qp.is_none_or(|qp| qp == scope.qp)
        })?;
        let offset = grant.locate(range.addr, len.into())?;
        let granted = grant.len - (range.addr - grant.addr);
        let parent = match &state.backing {
            Backing::Window { bound, .. } => {
                Some(bound.as_ref().filter(|_| remote)?.0.state.read(bh))
            }
            _ => None,
        };
        let backing = parent
            .as_ref()
            .map_or(&state.backing, |parent| &parent.backing);
        Some(use_it(backing, offset, granted))
    }
}

enum Pages<'a> {
    Pinned(&'a UserPages),
    OnDemand(Resident<'a>),
    Kernel(&'a KernelMemory),
    Fast(&'a KernelPages, PageMapping),
}

/// A range that was checked, and whose memory stays while this lives.
struct View<'a> {
    session: &'a Session<'a>,
    pages: Pages<'a>,
    offset: u64,
    range: Sge,
    len: u32,
    access: Access,
}

impl View<'_> {
    /// The contiguous bytes that follow the first `done`; at least one.
    #[inline(always)]
    fn span(&self, done: u32) -> Result<Span<'_>, Fault> {
        let offset = self.offset.saturating_add(done.into());
        let rest = (self.len - done) as usize;
        let span = match &self.pages {
            Pages::Pinned(pages) => pages.span(offset),
            Pages::Fast(pages, mapping) => pages.span(*mapping, offset, rest),
            Pages::Kernel(memory) => Some(memory.span(offset, rest)),
            Pages::OnDemand(pages) => {
                let span = pages.span(offset, self.access.intersects(WRITES));
                Some(span.ok_or_else(|| self.missed(pages.get_memory(), done))?)
            }
        };
        span.map(|span| span.take(rest)).ok_or(Fault::Denied)
    }

    #[cold]
    fn missed(&self, memory: &OnDemand, done: u32) -> Fault {
        let wanted = Wanted {
            scope: *self.session.scope,
            range: self.range.skip(done),
            needed: self.len - done,
            access: self.access,
        };
        self.session.faults.missed(wanted, memory)
    }

    /// Calls `copy` with each span and the bytes before it, until it has copied them all.
    #[inline]
    fn each<E>(
        &self,
        error: impl Fn(Fault) -> E,
        mut copy: impl FnMut(Span<'_>, u32) -> Result<usize, E>,
    ) -> Result<(), E> {
        let mut done = 0;
        while done < self.len {
            match copy(self.span(done).map_err(&error)?, done)? {
                0 => return Err(error(Fault::Denied)),
                count => done += count as u32,
            }
        }
        Ok(())
    }
}

impl Wanted {
    pub(super) fn writes(&self) -> bool {
        self.access.intersects(WRITES)
    }
}

/// A half's use of memory during one run.
pub struct Session<'a> {
    /// The device's keys.
    pub keys: &'a Keys,
    /// Which of them may be used.
    pub scope: &'a Scope,
    /// Where a missing page is noted.
    pub faults: &'a Faults,
    /// The run's section.
    pub bh: &'a Bh,
}

impl Session<'_> {
    /// Returns `None` if the first `len` bytes of the range may not be used that way.
    #[inline]
    fn with_view<R>(
        &self,
        (range, access): (Sge, Access),
        len: u32,
        use_it: impl FnOnce(&View<'_>) -> R,
    ) -> Option<R> {
        let open = |backing: &Backing, offset, _| {
            let pages = match backing {
                Backing::Pinned(pages) => Pages::Pinned(pages),
                Backing::OnDemand(memory) => Pages::OnDemand(memory.resident(self.bh)),
                Backing::Kernel(memory) => Pages::Kernel(memory),
                Backing::Fast(pages, mapping) => Pages::Fast(pages, *mapping),
                Backing::Gone | Backing::Window { .. } => return None,
            };
            Some(use_it(&View {
                session: self,
                pages,
                offset,
                range,
                len,
                access,
            }))
        };
        self.keys
            .with_backing(self.scope, (range, access), len, self.bh, open)?
    }

    /// Calls `copy` with the spans of the first `len` bytes of a range, and the bytes before each.
    #[inline]
    fn each_span(
        &self,
        range: (Sge, Access),
        len: usize,
        mut copy: impl FnMut(Span<'_>, usize) -> usize,
    ) -> Result<(), Fault> {
        let len = u32::try_from(len).map_err(|_| Fault::Denied)?;
        let copy = |span: Span<'_>, done| Ok(copy(span, done as usize));
        let copied = self.with_view(range, len, |view| view.each(|fault| fault, copy));
        copied.unwrap_or(Err(Fault::Denied))
    }
}

impl Memory for Session<'_> {
    fn check(&self, range: Sge, access: Access) -> Result<(), Fault> {
        let checked = self.with_view((range, access), range.len, |_| ());
        checked.ok_or(Fault::Denied)
    }

    fn read(&self, range: Sge, access: Access, into: &mut [u8]) -> Result<(), Fault> {
        self.each_span((range, access), into.len(), |span, done| {
            span.read(into.get_mut(done..).unwrap_or(&mut []))
        })
    }

    fn write(&self, range: Sge, access: Access, bytes: &[u8]) -> Result<(), Fault> {
        self.each_span((range, access), bytes.len(), |span, done| {
            span.write(bytes.get(done..).unwrap_or(&[]))
        })
    }

    fn read_train(
        &self,
        range: Sge,
        access: Access,
        into: &mut TrainRoom<'_>,
        part: Range<usize>,
    ) -> Result<(), Fault> {
        self.each_span((range, access), part.len(), |span, done| {
            span.read(into.piece(part.start + done))
        })
    }

    fn write_train(
        &self,
        range: Sge,
        access: Access,
        train: &Train<'_>,
        part: Range<usize>,
    ) -> Result<(), Fault> {
        self.each_span((range, access), part.len(), |span, done| {
            span.write(train.piece(part.start + done))
        })
    }

    fn copy(
        &self,
        to: (Sge, Access),
        source: &Self,
        from: (Sge, Access),
        len: u32,
    ) -> Result<(), CopyFault> {
        let copied = source.with_view(from, len, |from| {
            let copy = |span: Span<'_>, done| {
                Ok(span.copy_from(from.span(done).map_err(CopyFault::Source)?))
            };
            let copied = self.with_view(to, len, |to| to.each(CopyFault::Target, copy));
            copied.unwrap_or(Err(CopyFault::Target(Fault::Denied)))
        });
        copied.unwrap_or(Err(CopyFault::Source(Fault::Denied)))
    }

    fn atomic(&self, range: Sge, change: Atomic) -> Result<u64, Fault> {
        let changed = self.with_view((range, change.access()), 8, |view| {
            let word = view.span(0)?.long().ok_or(Fault::Denied)?;
            Ok(apply(word, change))
        });
        changed.unwrap_or(Err(Fault::Denied))
    }

    fn flush(&self, range: Sge, whole_region: bool, access: Access) -> Result<(), Fault> {
        let len = if whole_region { 0 } else { range.len };
        let whole = |key| {
            let state = self.keys.get(key, self.bh)?.state.read(self.bh);
            Some(state.grant?.addr)
        };
        let addr = if whole_region {
            whole(range.key)
        } else {
            Some(range.addr)
        };
        let addr = addr.ok_or(Fault::Denied)?;
        // No region has the right to flush to persistence, and a barrier does for the rest.
        let flushed = self.with_view((Sge { addr, ..range }, access), len, |_| smp_mb(Full));
        flushed.ok_or(Fault::Denied)
    }

    #[inline]
    fn is_fault_pending(&self) -> bool {
        self.faults.is_waiting()
    }

    fn change_key(&self, change: &KeyChange) -> Result<(), Fault> {
        self.keys
            .change(self.scope, change, self.bh)
            .ok_or(Fault::Denied)
    }
}

fn apply(word: &atomic::Atomic<u64>, change: Atomic) -> u64 {
    match change {
        Atomic::FetchAdd(add) => word.fetch_add(add, Full),
        Atomic::CompareSwap { compare, swap } => word
            .cmpxchg(compare, swap, Full)
            .unwrap_or_else(|found| found),
        Atomic::Write(value) => {
            let original = word.load(Relaxed);
            word.store(value, Release);
            original
        }
    }
}
