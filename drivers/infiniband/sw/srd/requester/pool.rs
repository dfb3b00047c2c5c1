// SPDX-License-Identifier: GPL-2.0

//! The requests in progress, and the lists that they wait in.

use soft_transport::Heap;

use crate::{Operation, Status, Work};

/// The place of a request in the [`Pool`].
pub(super) type Slot = u16;

/// A request, and how far its present attempt has come.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) work: Work,
    pub(super) len: u32,
    /// The data in a full packet.
    pub(super) stride: u16,
    /// Whether the end of the message goes first.
    pub(super) backwards: bool,
    /// Whether a write's data is in place, and only its immediate is left.
    pub(super) placed: bool,
    /// The packets that have a sequence number.
    pub(super) issued: u32,
    /// Those of them that have no verdict.
    pub(super) unsettled: u16,
    /// The worst verdict.
    pub(super) status: Status,
    /// How often it found no receive.
    pub(super) not_ready: u8,
    next: Option<Slot>,
}

impl Request {
    pub(super) fn new(work: Work) -> Self {
        Self {
            work,
            len: 0,
            stride: 1,
            backwards: false,
            placed: false,
            issued: 0,
            unsettled: 0,
            status: Status::Success,
            not_ready: 0,
            next: None,
        }
    }

    pub(super) fn is(&self, operation: Operation) -> bool {
        self.work.operation == Some(operation)
    }

    /// The packets of this attempt.
    pub(super) fn packets(&self) -> u32 {
        match self.placed {
            true => 1,
            false => self.len.div_ceil(self.stride.into()).max(1),
        }
    }

    /// The offset and the length of the data of packet number `index`.
    pub(super) fn part(&self, index: u32) -> (u32, u32) {
        let offset = match (self.placed, self.backwards) {
            (true, _) => self.len,
            (_, true) => (self.packets() - 1 - index) * u32::from(self.stride),
            (_, false) => index * u32::from(self.stride),
        };
        (offset, (self.len - offset).min(self.stride.into()))
    }

    /// Whether it is a write whose immediate must wait until several packets have been placed.
    pub(super) fn holds_immediate(&self) -> bool {
        self.is(Operation::Write) && self.work.immediate.is_some() && self.packets() > 1
    }

    /// Notes a verdict. One that ends the request outranks one that has it repeated.
    pub(super) fn note(&mut self, status: Status) {
        let rank = |status| match status {
            Status::Success => 0,
            Status::Busy => 1,
            Status::NotReady => 2,
            _ => 3,
        };
        if rank(status) > rank(self.status) {
            self.status = status;
        }
    }

    /// Prepares another attempt.
    pub(super) fn rewind(&mut self) {
        (self.issued, self.status) = (0, Status::Success);
    }
}

/// Requests that are linked through the pool: the first and the last. Each is in at most one list.
#[derive(Clone, Copy, Default)]
pub(super) struct List(Option<(Slot, Slot)>);

impl List {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

/// A place for every entry of the send queue, so that no request waits behind another peer's.
pub(super) struct Pool<H: Heap> {
    requests: H::Array<Request>,
    free: List,
    /// Those that wait for room in the completion queue.
    done: List,
}

impl<H: Heap> Pool<H> {
    pub(super) fn new(depth: u16) -> Result<Self, H::Error> {
        let blank = Request::new(Work::decode(&[0; Work::SIZE], |key| key));
        let mut pool = Self {
            requests: H::array(blank, depth.into())?,
            free: List::default(),
            done: List::default(),
        };
        pool.clear();
        Ok(pool)
    }

    /// Forgets all requests. The caller forgets its lists.
    pub(super) fn clear(&mut self) {
        let mut free = List::default();
        (0..self.requests.len() as Slot).for_each(|slot| self.push_back(&mut free, slot));
        (self.free, self.done) = (free, List::default());
    }

    #[inline]
    pub(super) fn get(&mut self, slot: Slot) -> Option<&mut Request> {
        self.requests.get_mut(usize::from(slot))
    }

    fn link(&mut self, slot: Slot, next: Option<Slot>) {
        if let Some(request) = self.get(slot) {
            request.next = next;
        }
    }

    pub(super) fn push_back(&mut self, list: &mut List, slot: Slot) {
        self.link(slot, None);
        if let Some((_, last)) = list.0 {
            self.link(last, Some(slot));
        }
        list.0 = Some((list.0.map_or(slot, |(first, _)| first), slot));
    }

    pub(super) fn push_front(&mut self, list: &mut List, slot: Slot) {
        self.link(slot, list.0.map(|(first, _)| first));
        list.0 = Some((slot, list.0.map_or(slot, |(_, last)| last)));
    }

    pub(super) fn pop(&mut self, list: &mut List) -> Option<Slot> {
        let (first, last) = list.0?;
        list.0 = self.get(first)?.next.map(|next| (next, last));
        Some(first)
    }

    /// Moves up to `count` requests from the front of `from` to the front of `to`, in their order.
    pub(super) fn promote(&mut self, from: &mut List, to: &mut List, count: usize) {
        let mut moved = List::default();
        for _ in 0..count {
            let Some(slot) = self.pop(from) else { break };
            self.push_back(&mut moved, slot);
        }
        if let Some((first, last)) = moved.0 {
            self.link(last, to.0.map(|(first, _)| first));
            to.0 = Some((first, to.0.map_or(last, |(_, last)| last)));
        }
    }

    /// Gives a place to the request that `next` yields, if there is one of each.
    pub(super) fn admit(&mut self, next: impl FnOnce() -> Option<Work>) -> Option<Slot> {
        let mut free = self.free;
        let slot = self.pop(&mut free)?;
        *self.get(slot)? = Request::new(next()?);
        self.free = free;
        Some(slot)
    }

    /// Ends a request that is in no list.
    pub(super) fn finish(&mut self, slot: Slot, status: Status) {
        if let Some(request) = self.get(slot) {
            request.status = status;
        }
        let mut done = self.done;
        self.push_back(&mut done, slot);
        self.done = done;
    }

    pub(super) fn has_finished(&self) -> bool {
        !self.done.is_empty()
    }

    /// Frees the place of the request that ended first. It stays readable until the next is admitted.
    pub(super) fn retire(&mut self) -> Option<&Request> {
        let (mut done, mut free) = (self.done, self.free);
        let slot = self.pop(&mut done)?;
        self.push_front(&mut free, slot);
        (self.done, self.free) = (done, free);
        self.requests.get(usize::from(slot))
    }
}
