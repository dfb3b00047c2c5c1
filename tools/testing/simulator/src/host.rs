// SPDX-License-Identifier: GPL-2.0

//! The queues, counters and heap around a queue pair.

use std::{cell::RefCell, collections::VecDeque, convert::Infallible};

use soft_transport::{
    Completion, Counter, Data, Heap, Host, Nanos, Operation, QpHeap, RecvHost, RecvRequest,
    SendHost, SendRequest, Sge,
};

use crate::ModelMemory;

/// Allocates from the global heap.
pub struct VecHeap;

impl QpHeap for VecHeap {
    type Boxed<T: ?Sized> = Box<T>;
}

impl Heap for VecHeap {
    type Array<T: Copy> = Vec<T>;
    type Error = Infallible;

    fn array<T: Copy>(value: T, len: usize) -> Result<Vec<T>, Infallible> {
        Ok(vec![value; len])
    }
}

/// A list in the layout that it is posted in.
pub fn list_bytes(list: &[Sge]) -> Vec<u8> {
    list.iter().flat_map(|sge| sge.to_bytes()).collect()
}

/// A signalled request with a list of `entries`.
pub fn request(operation: Operation, entries: usize) -> SendRequest {
    SendRequest {
        id: 0,
        operation,
        data: Data::List(entries as u16),
        signalled: true,
        solicited: false,
        fence: false,
    }
}

/// What the verbs core is to a queue pair. Requests are numbered from 0 in each queue.
#[derive(Default)]
pub struct ModelHost {
    /// The registered memory.
    pub memory: ModelMemory,
    /// The completions of send requests.
    pub sent: Vec<Completion>,
    /// The completions of receives.
    pub received: Vec<Completion>,
    pub(crate) now: Nanos,
    requests: VecDeque<(SendRequest, Vec<u8>)>,
    receives: VecDeque<(RecvRequest, Vec<u8>)>,
    posted_requests: u64,
    posted_receives: u64,
    retired: u64,
    counters: RefCell<Vec<u64>>,
}

impl ModelHost {
    /// Queues a request with its list or inline bytes, and returns its number.
    pub fn push_request(&mut self, request: SendRequest, data: Vec<u8>) -> u64 {
        let id = self.posted_requests;
        self.posted_requests += 1;
        self.requests
            .push_back((SendRequest { id, ..request }, data));
        id
    }

    /// Queues a receive, and returns its number.
    pub fn post_receive(&mut self, list: &[Sge]) -> u64 {
        let id = self.posted_receives;
        self.posted_receives += 1;
        let entries = Some(list.len() as u16);
        self.receives
            .push_back((RecvRequest { id, entries }, list_bytes(list)));
        id
    }

    /// How many send requests were posted and have not ended.
    pub fn outstanding(&self) -> u64 {
        self.posted_requests - self.retired
    }

    /// How many receives were posted and have not ended.
    pub fn outstanding_receives(&self) -> u64 {
        self.posted_receives - self.received.len() as u64
    }

    /// Forgets the send requests, as a reset does.
    pub fn discard_requests(&mut self) {
        self.requests.clear();
        self.retired = self.posted_requests;
    }

    /// The value of a counter.
    pub fn counter(&self, counter: Counter) -> u64 {
        *self.counters.borrow().get(counter as usize).unwrap_or(&0)
    }
}

/// Takes the oldest request, with as much of its data as fits.
fn take<R>(queue: &mut VecDeque<(R, Vec<u8>)>, into: &mut [u8]) -> Option<R> {
    let (request, data) = queue.pop_front()?;
    let len = data.len().min(into.len());
    into[..len].copy_from_slice(&data[..len]);
    Some(request)
}

impl Host for ModelHost {
    type Memory = ModelMemory;

    fn memory(&self) -> &ModelMemory {
        &self.memory
    }

    fn count(&self, counter: Counter, amount: u32) {
        let mut counters = self.counters.borrow_mut();
        counters.resize(Counter::NAMES.len(), 0);
        counters[counter as usize] += u64::from(amount);
    }
}

impl SendHost for ModelHost {
    fn now(&self) -> Nanos {
        self.now
    }

    fn next_request(&mut self, data: &mut [u8]) -> Option<SendRequest> {
        take(&mut self.requests, data)
    }

    fn retire(&mut self, completion: Option<&Completion>) {
        assert!(
            self.outstanding() > self.requests.len() as u64,
            "retired twice"
        );
        if let Some(completion) = completion {
            assert_eq!(completion.id, self.retired, "completed out of order");
            self.sent.push(*completion);
        }
        self.retired += 1;
    }
}

impl RecvHost for ModelHost {
    fn read_clock(&self) -> Nanos {
        self.now
    }

    fn next_receive(&mut self, list: &mut [u8]) -> Option<RecvRequest> {
        take(&mut self.receives, list)
    }

    fn complete(&mut self, completion: &Completion) {
        assert_eq!(
            completion.id,
            self.received.len() as u64,
            "received out of order"
        );
        self.received.push(*completion);
    }
}
