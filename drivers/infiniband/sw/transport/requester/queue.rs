// SPDX-License-Identifier: GPL-2.0

//! The private copies of the requests in progress.

use crate::{
    extension::{RequesterExtension, Slot},
    Atomic, Config, Data, Heap, KeyChange, Mtu, Operation, SendHost, SendRequest, Service, SgeList,
    Status, Suffix, MAX_MESSAGE,
};

/// What a request waits for, apart from its packets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// Its change to a key is still to be made.
    Pending,
    /// Nothing.
    Ready,
    /// Its turn to complete with an error.
    Failed(Status),
}

/// A validated request and its place in the sequence.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) request: SendRequest,
    pub(super) first: u64,
    pub(super) packets: u32,
    pub(super) len: u32,
    pub(super) mtu: Mtu,
    pub(super) progress: Progress,
    /// Set if the extension carries it. It then takes one sequence number.
    pub(super) converted: Option<Slot>,
}

impl Entry {
    /// Whether an ACK is not enough to end it.
    #[inline]
    pub(super) fn is_answered(&self) -> bool {
        self.request.operation.is_answered() || self.converted.is_some()
    }

    /// The sequence number after its last packet.
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.first + u64::from(self.packets)
    }
}

/// A ring of the requests in progress. The indices count up for ever: `head <= next <= tail`.
pub struct InFlight<A: Heap> {
    entries: A::Array<Entry>,
    data: A::Array<u8>,
    data_size: usize,
    head: u64,
    /// The entry that is being sent.
    next: u64,
    tail: u64,
    /// The first sequence number of the next request.
    assigned: u64,
    was_half_full: bool,
}

impl<A: Heap> InFlight<A> {
    /// Room for `depth` requests, each with `data_size` bytes of list or inline data.
    pub fn new(depth: usize, data_size: usize) -> Result<Self, A::Error> {
        let depth = depth.checked_next_power_of_two().unwrap_or(usize::MAX);
        let vacant = Entry {
            request: SendRequest::invalid(0, Status::Flushed),
            first: 0,
            packets: 0,
            len: 0,
            mtu: Mtu::MIN,
            progress: Progress::Pending,
            converted: None,
        };
        Ok(Self {
            entries: A::array(vacant, depth)?,
            data: A::array(0, depth.saturating_mul(data_size))?,
            data_size,
            head: 0,
            next: 0,
            tail: 0,
            assigned: 0,
            was_half_full: false,
        })
    }

    pub(super) fn clear(&mut self, sequence: u64) {
        (self.head, self.next, self.assigned) = (self.tail, self.tail, sequence);
    }

    #[inline]
    fn slot(&self, index: u64) -> usize {
        index as usize & self.entries.len().wrapping_sub(1)
    }

    #[inline]
    fn entry(&self, index: u64) -> Option<&Entry> {
        self.entries
            .get(self.slot(index))
            .filter(|_| index < self.tail)
    }

    #[inline]
    fn entry_with_data(&self, index: u64) -> Option<(&Entry, &[u8])> {
        let entry = self.entry(index)?;
        let data = self.data.get(self.slot(index) * self.data_size..)?;
        Some((entry, data.get(..entry.request.data.size())?))
    }

    #[inline]
    pub(super) fn oldest(&self) -> Option<&Entry> {
        self.entry(self.head)
    }

    #[inline]
    pub(super) fn oldest_with_data(&self) -> Option<(&Entry, &[u8])> {
        self.entry_with_data(self.head)
    }

    #[inline]
    pub(super) fn current(&self) -> Option<(&Entry, &[u8])> {
        self.entry_with_data(self.next)
    }

    /// The request that packet `number` belongs to, which is not after the current one.
    pub(super) fn holding(&self, number: u64) -> Option<(&Entry, &[u8])> {
        let mut entries = (self.head..=self.next)
            .rev()
            .filter_map(|index| self.entry_with_data(index));
        entries.find(|(entry, _)| (entry.first..entry.end()).contains(&number))
    }

    /// The request that is `offset` behind the current one.
    pub(super) fn peek(&self, offset: u8) -> Option<&Entry> {
        self.entry(self.next + u64::from(offset))
    }

    /// Takes over the requests of `other`, if it is the same but for having less room.
    pub(super) fn adopt(&mut self, other: &Self) -> bool {
        if self.entries.len() <= other.entries.len() || self.data_size != other.data_size {
            return false;
        }
        (self.head, self.next, self.tail) = (other.head, other.next, other.tail);
        self.assigned = other.assigned;
        for index in self.head..self.tail {
            let slot = self.slot(index);
            let room = self
                .entries
                .get_mut(slot)
                .zip(self.data.get_mut(slot * self.data_size..));
            if let Some(((to, room), (entry, data))) = room.zip(other.entry_with_data(index)) {
                *to = *entry;
                room.iter_mut().zip(data).for_each(|(to, byte)| *to = *byte);
            }
        }
        true
    }

    /// A name for the current request, until it completes.
    pub(super) fn ticket(&self) -> u64 {
        self.next
    }

    #[inline]
    pub(super) fn list_of(&self, ticket: u64) -> Option<&[u8]> {
        let (_, list) = self
            .entry_with_data(ticket)
            .filter(|_| ticket >= self.head)?;
        Some(list)
    }

    /// Whether every request before the current one has completed.
    pub(super) fn current_is_oldest(&self) -> bool {
        self.next == self.head
    }

    /// Whether half of the room is taken, so that it is time to have some acknowledged.
    #[inline]
    pub(super) fn is_half_full(&self) -> bool {
        (self.tail - self.head) as usize * 2 >= self.entries.len()
    }

    #[inline]
    pub(super) fn was_half_full(&self) -> bool {
        self.was_half_full
    }

    pub(super) fn set_progress(&mut self, progress: Progress) {
        let slot = self.slot(self.next);
        if let Some(entry) = self.entries.get_mut(slot) {
            entry.progress = progress;
        }
    }

    #[inline]
    pub(super) fn advance(&mut self) {
        self.next += 1;
    }

    pub(super) fn rewind(&mut self) {
        self.next = self.head;
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.head += 1;
        self.next = self.next.max(self.head);
    }

    /// Copies in one more request, if there is one and room for it.
    pub(super) fn pull(
        &mut self,
        host: &mut impl SendHost,
        config: &Config,
        extension: Option<&(dyn RequesterExtension + 'static)>,
    ) -> bool {
        if (self.tail - self.head) as usize == self.entries.len() {
            return false;
        }
        let slot = self.slot(self.tail);
        let room = slot * self.data_size..(slot + 1) * self.data_size;
        let (Some(entry), Some(data)) = (self.entries.get_mut(slot), self.data.get_mut(room))
        else {
            return false;
        };
        let Some(mut request) = host.next_request(data) else {
            return false;
        };
        request.signalled |= config.signal_all;
        let (len, packets, progress) = match (validate(&request, data, config), request.operation) {
            (Err(status), _) => {
                request.data = Data::List(0);
                (0, 0, Progress::Failed(status))
            }
            (Ok(_), Operation::Key(_)) => (0, 0, Progress::Pending),
            (Ok(len), _) => (len, config.mtu.packets(len), Progress::Ready),
        };
        let converted = extension
            .filter(|_| progress == Progress::Ready && matches!(request.data, Data::List(_)))
            .and_then(|extension| extension.convert(&request.operation, len));
        *entry = Entry {
            request,
            first: self.assigned,
            packets: converted.map_or(packets, |_| 1),
            len,
            mtu: config.mtu,
            progress,
            converted,
        };
        self.assigned = entry.end();
        self.tail += 1;
        self.was_half_full |= self.is_half_full();
        true
    }
}

/// Checks that the service can carry `request`, and returns the length of its message.
#[inline]
fn validate(request: &SendRequest, data: &[u8], config: &Config) -> Result<u32, Status> {
    let reliable = config.service == Service::Rc;
    let connected = config.service != Service::Ud;
    let inline = matches!(request.data, Data::Inline(1..));
    let allowed = match request.operation {
        Operation::Invalid(status) => return Err(status),
        Operation::Send(Suffix::Invalidate(_), _) | Operation::Flush { .. } => reliable,
        Operation::Read(_) | Operation::Atomic(..) => reliable && !inline,
        Operation::Write(..) | Operation::Key(KeyChange::Bind { .. }) => connected,
        Operation::Send(..) | Operation::Key(_) => true,
    };
    let data = data.get(..request.data.size()).filter(|_| allowed);
    let data = data.ok_or(Status::LocalOperation)?;
    let len = match request.data {
        Data::Inline(len) => len.into(),
        Data::List(_) => SgeList(data).total(),
    };
    let limit = if connected {
        MAX_MESSAGE
    } else {
        config.mtu.bytes()
    };
    match request.operation {
        Operation::Flush { .. } | Operation::Key(_) => Ok(0),
        Operation::Atomic(_, Atomic::Write(_)) => Ok(8),
        Operation::Atomic(..) if len >= 8 => Ok(8),
        Operation::Atomic(..) => Err(Status::LocalLength),
        _ if len <= limit.into() => Ok(len as u32),
        _ => Err(Status::LocalLength),
    }
}
