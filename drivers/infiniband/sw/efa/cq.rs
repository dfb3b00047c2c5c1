// SPDX-License-Identifier: GPL-2.0

//! Completion queues, which never overflow.
//!
//! That takes knowing how far the process has read. The provider writes this to the doorbell, except
//! after an extended poll that has emptied the queue, which is how most programs poll. So when the
//! ring seems to be filling it is unmapped, and the next fault tells which page the process is at.
//! The ring has room to spare for that coarse view, and for telling one lap from the next.

use efa_abi::{CqLayout, CqRequest, Window};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Relaxed, Release},
        Arc,
    },
};
use rdma::{
    ib::Event,
    mm::{Hook, Span, TrapPage, PAGE_SIZE},
    new_bh_lock,
    sync::{
        task::{self, Job, Task},
        Bh, BhLock,
    },
};
use soft_srd::{Completion, Operation, Status};
use soft_transport::Nanos;
use verbs::{Doorbell, Share};

/// With the spare room, fewer than the doorbell's 16 bits can count.
pub(crate) const MAX_ENTRIES: u32 = 1 << 15;
/// The ring is unmapped at most this often.
const PROBE_INTERVAL: Nanos = 100_000;

/// The doorbell's word.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Word(u32);

impl Word {
    fn read(page: Span<'_>) -> Self {
        Self(
            page.word()
                .map_or(0, |word| u32::from_le(word.load(Acquire))),
        )
    }

    fn consumed(self) -> u16 {
        self.0 as u16
    }

    fn arms(self) -> bool {
        self.0 >> 31 != 0
    }
}

struct Progress {
    produced: u64,
    /// The process has read at least this many.
    consumed: u64,
    /// The places that are promised to runs in progress.
    reserved: u64,
    word: Word,
    /// Whether the process has asked for an event.
    is_armed: bool,
    /// When the ring may be unmapped again; `None` until it has faulted.
    probe_at: Option<Nanos>,
}

impl Progress {
    #[inline]
    fn note_doorbell(&mut self, word: Word) {
        // An old word may be any number of laps behind.
        if core::mem::replace(&mut self.word, word) != word {
            let unread = (self.produced as u16).wrapping_sub(word.consumed());
            self.consumed = self
                .consumed
                .max(self.produced.saturating_sub(unread.into()));
        }
    }
}

#[pin_data]
pub(crate) struct Cq {
    ring: Arc<TrapPage>,
    doorbell: Arc<TrapPage>,
    request: CqRequest,
    /// The entries of the ring, and of one of its pages. Both are powers of two.
    entries: u64,
    per_page: u64,
    is_device_removed: AtomicFlag,
    #[pin]
    progress: BhLock<Progress>,
}

pub(crate) type CqRef = Arc<Task<Cq>>;

impl Job for Cq {
    const BLOCKS: bool = true;

    fn run(cq: &Task<Self>) {
        cq.ring.unmap();
    }
}

/// Promises the caller a place, if there is one.
#[inline]
pub(crate) fn reserve(cq: &Task<Cq>, bh: &Bh) -> bool {
    let mut progress = cq.progress.lock(bh);
    progress.note_doorbell(Word::read(cq.doorbell.span()));
    let used = progress.produced + progress.reserved - progress.consumed;
    if used >= cq.entries / 2 && progress.probe_at.take_if(|at| *at <= task::now()).is_some() {
        cq.schedule();
    }
    let has_room = used < cq.entries - cq.per_page;
    progress.reserved += u64::from(has_room);
    has_room
}

/// Fills the free slots with entries that make `ibv_poll_cq` fail. Nothing completes the requests
/// that a process posts after its device has gone, and it would otherwise poll for ever.
fn fill_with_invalid_entries(cq: &Task<Cq>) {
    // No queue pair has the number 0.
    let invalid = Completion {
        id: 0,
        qpn: 0,
        status: Status::Flushed,
        operation: Operation::Send,
        is_receive: false,
        received: None,
    };
    for _ in 0..cq.entries {
        let bh = Bh::disable();
        if !reserve(cq, &bh) {
            break;
        }
        cq.push(&invalid, &bh);
    }
}

impl Cq {
    /// Notes that the queue is about to be destroyed under its process.
    pub(crate) fn note_device_removal(&self) {
        self.is_device_removed.store(true, Relaxed);
    }

    /// Gives back a place that was reserved.
    pub(crate) fn release(&self, bh: &Bh) {
        self.progress.lock(bh).reserved -= 1;
    }

    /// Fills a place that was reserved.
    #[inline]
    pub(crate) fn push(&self, completion: &Completion, bh: &Bh) {
        let mut progress = self.progress.lock(bh);
        let (index, size) = (
            progress.produced & (self.entries - 1),
            self.request.entry_size as usize,
        );
        let entry = completion.encode(
            progress.produced & self.entries == 0,
            self.request.with_source,
        );
        let [a, b, c, d, rest @ ..] = entry;
        let place = self.ring.span().skip(index as usize * size).take(size);
        place.skip(4).write(&rest);
        if let Some(first) = place.word() {
            first.store(u32::from_ne_bytes([a, b, c, d]), Release);
        }
        progress.produced += 1;
        progress.reserved -= 1;
        self.raise_event_if_armed(&mut progress);
    }

    #[inline]
    fn raise_event_if_armed(&self, progress: &mut Progress) {
        if let (true, Some(events)) = (
            core::mem::take(&mut progress.is_armed),
            &self.request.events,
        ) {
            events.raise(Event::Completion);
        }
    }

    /// As on an adapter, arming a queue that has unread entries raises the event at once.
    fn handle_doorbell(&self, word: Word) {
        let bh = Bh::disable();
        let mut progress = self.progress.lock(&bh);
        progress.note_doorbell(word);
        progress.is_armed |= word.arms();
        if word.arms() && word.consumed() != progress.produced as u16 {
            self.raise_event_if_armed(&mut progress);
        }
    }

    /// The process is reading the page at `offset`, so it has read all before that.
    fn reached(&self, offset: usize) {
        let bh = Bh::disable();
        let mut progress = self.progress.lock(&bh);
        let index = (offset / PAGE_SIZE) as u64 * self.per_page;
        let unread = progress.produced.wrapping_sub(index) & (self.entries - 1);
        progress.consumed = progress
            .consumed
            .max(progress.produced.saturating_sub(unread));
        progress
            .probe_at
            .get_or_insert_with(|| task::now() + PROBE_INTERVAL);
    }
}

/// A completion queue, as its owner sees it.
pub(crate) struct CqObject {
    /// It has a handler only if the queue can raise events.
    doorbell: Doorbell,
    pub(crate) cq: CqRef,
    _share: Share,
}

impl CqObject {
    pub(crate) fn new(request: CqRequest, number: u16, _share: Share) -> Result<(Self, CqLayout)> {
        let per_page = (PAGE_SIZE as u32)
            .checked_div(request.entry_size)
            .ok_or(EINVAL)?;
        let entries = (request.entries + 2 * per_page).next_power_of_two();
        let ring = TrapPage::with_size(entries as usize * request.entry_size as usize)?;
        let ring = Arc::new(ring, GFP_KERNEL_ACCOUNT)?;
        let doorbell = Doorbell::new()?;
        let layout = CqLayout {
            number,
            entries,
            ring: ring.clone(),
            doorbell: Some(Window {
                memory: doorbell.page().clone(),
                offset: 0,
            }),
        };
        let progress = Progress {
            produced: 0,
            consumed: 0,
            reserved: 0,
            word: Word(0),
            is_armed: false,
            probe_at: Some(0),
        };
        let doorbell_page = doorbell.page().clone();
        let cq = pin_init!(Cq {
            ring,
            doorbell: doorbell_page,
            request,
            entries: entries.into(),
            per_page: per_page.into(),
            is_device_removed: AtomicFlag::new(false),
            progress <- new_bh_lock!(progress, c"soft_efa cq"),
        });
        let cq = Task::new(cq, kernel::static_lock_class!(), GFP_KERNEL_ACCOUNT)?;
        let object = Self {
            doorbell,
            cq,
            _share,
        };
        object.install_hooks()?;
        Ok((object, layout))
    }

    fn install_hooks(&self) -> Result {
        if self.cq.request.events.is_some() {
            let cq = self.cq.clone();
            self.doorbell.set_handler(move |store| {
                cq.handle_doorbell(Word(u32::from_le(store.value as u32)))
            })?;
        }
        let cq = self.cq.clone();
        let hook = KBox::new(move |offset| cq.reached(offset), GFP_KERNEL_ACCOUNT)?;
        self.cq.ring.set_hook(Hook::OnMap(hook));
        Ok(())
    }
}

impl Drop for CqObject {
    fn drop(&mut self) {
        if self.cq.is_device_removed.load(Relaxed) {
            fill_with_invalid_entries(&self.cq);
        }
        self.cq.ring.set_hook(Hook::None);
        self.cq.stop();
    }
}
