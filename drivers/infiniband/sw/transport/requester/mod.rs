// SPDX-License-Identifier: GPL-2.0

//! The sending half of a queue pair, for all three services.
//!
//! Sequence numbers are kept as 64-bit counts whose low bits are the PSN, so that they compare
//! plainly. `acked <= cursor <= high` always holds. An unreliable packet counts as acknowledged
//! once it is sent.

mod congestion;
mod depth;
mod extended;
mod parts;
mod probe;
mod queue;
mod response;
mod retry;
mod transmit;

pub use congestion::Window;
use depth::RdAtomicCount;
use parts::PartEnds;
pub use queue::InFlight;
use queue::{Entry, Progress};
use retry::Retry;

use crate::{
    extension::RequesterExtension, Completion, Config, Nanos, Psn, QpHeap, SendHost, Status,
    FLUSH_BUDGET,
};

/// How far the packets of a queue pair have got.
#[derive(Clone, Copy, Default)]
struct Sequence {
    /// The first packet of the connection.
    start: u64,
    /// The oldest packet that is not acknowledged.
    acked: u64,
    /// The next packet to send.
    cursor: u64,
    /// The first packet that was never sent.
    high: u64,
    /// The packet after the last one that asked for an ACK.
    requested: u64,
    /// Requests between `acked` and `cursor` that wait for an answer.
    answers_due: u8,
    rd_atomic: RdAtomicCount,
    /// Whether the response for `acked` continues one that has partly arrived.
    is_mid_response: bool,
    /// The latest response seen beyond a gap, while that gap is open.
    beyond_gap: Option<u64>,
    /// Private packets have shown that the requests before this one were executed.
    executed: u64,
    /// Whether they have shown progress since the last run.
    excused: bool,
    /// Whether to ask for the ACK of packets that were sent without asking.
    solicit: bool,
    /// Whether the last run ended for want of requests.
    starved: bool,
    /// Whether the response for `acked` has arrived, but its buffer had a page fault.
    response_faulted: bool,
    /// A limit below the congestion window. It is 1 after an RNR NAK, and grows as in slow start:
    /// the responder discards every packet behind the next SEND that finds no receive.
    rnr_window: Option<u32>,
}

/// Turns send requests into packets, and responses into completions.
pub struct Requester<A: QpHeap> {
    config: Config,
    queue: InFlight<A>,
    sequence: Sequence,
    part_ends: PartEnds,
    retry: Retry,
    window: Window,
    paused: bool,
    failure: Option<Status>,
    extension: Option<A::Boxed<dyn RequesterExtension>>,
    /// Requests in progress that hold a hidden entry of the responder's.
    hidden: u8,
}

impl<A: QpHeap> Requester<A> {
    /// A requester with up to `depth` requests in progress, each with `data_size` bytes of list or
    /// inline data.
    pub fn new(config: Config, depth: usize, data_size: usize) -> Result<Self, A::Error> {
        Ok(Self {
            config,
            queue: InFlight::new(depth, data_size)?,
            sequence: Sequence::default(),
            part_ends: PartEnds::default(),
            retry: Retry::default(),
            window: Window::default(),
            paused: false,
            failure: None,
            extension: None,
            hidden: 0,
        })
    }

    /// Whether it would do better with room for more requests.
    #[inline]
    pub fn is_cramped(&self) -> bool {
        self.queue.was_half_full()
    }

    /// Moves the requests into `queue` if that is larger, and leaves the other there to be freed.
    pub fn enlarge(&mut self, queue: &mut InFlight<A>) {
        if queue.adopt(&self.queue) {
            core::mem::swap(&mut self.queue, queue);
        }
    }

    /// Takes new attributes. Requests in progress keep their MTU.
    pub fn configure(&mut self, config: Config) {
        self.config = config;
    }

    /// The attributes in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Forgets every request and any failure, and numbers the next packet `psn`.
    pub fn restart(&mut self, psn: Psn) {
        let start = psn.get().into();
        self.queue.clear(start);
        self.sequence = Sequence {
            start,
            acked: start,
            cursor: start,
            high: start,
            requested: start,
            ..Sequence::default()
        };
        self.part_ends = PartEnds::default();
        self.retry = Retry::default();
        self.window = Window::default();
        self.paused = false;
        self.failure = None;
        self.hidden = 0;
        if let Some(extension) = &mut self.extension {
            extension.restart();
        }
    }

    /// Stops or resumes starting requests. Those already begun go on.
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// Whether every request that was begun has completed.
    pub fn is_drained(&self) -> bool {
        self.queue
            .oldest()
            .is_none_or(|entry| entry.first >= self.sequence.high)
    }

    /// Whether [`Self::transmit`] has nothing to do until the host has a new request.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.sequence.starved
            && self.queue.oldest().is_none()
            && self.failure.is_none()
            && self.extension.is_none()
    }

    /// The number of the first packet that was never sent.
    pub fn next_psn(&self) -> Psn {
        psn(self.sequence.high)
    }

    /// The number of the oldest packet that is not acknowledged.
    pub fn unacked_psn(&self) -> Psn {
        psn(self.sequence.acked)
    }

    /// Whether any packet was acknowledged since [`Self::restart`].
    pub fn has_progressed(&self) -> bool {
        self.sequence.acked > self.sequence.start
    }

    /// The congestion window, in packets.
    pub fn window(&self) -> u32 {
        self.window.size()
    }

    /// When [`Self::transmit`] must next be called, even if nothing else happens.
    pub fn deadline(&self) -> Option<Nanos> {
        self.retry.deadline().filter(|_| self.failure.is_none())
    }

    /// Restarts the ACK timeout, while the host knows that the responder is alive but blocked.
    pub fn restart_ack_timeout(&mut self, now: Nanos) {
        self.retry.restart_ack_timeout(now);
    }

    /// Notes that a response was marked as having met congestion. The window paces those too.
    pub fn congestion_experienced(&mut self) {
        self.window
            .congested(self.sequence.acked, self.sequence.high);
        if let Some(extension) = &mut self.extension {
            extension.congestion_experienced();
        }
    }

    /// The status of the request that stopped this requester. The host then calls [`Self::flush`].
    pub fn failure(&self) -> Option<Status> {
        self.failure
    }

    /// Completes requests as flushed, and stops until [`Self::restart`]. Returns whether there may
    /// be more.
    pub fn flush(&mut self, host: &mut impl SendHost) -> bool {
        self.failure.get_or_insert(Status::Flushed);
        for _ in 0..FLUSH_BUDGET {
            if self.queue.oldest().is_none() && !self.queue.pull(host, &self.config, None) {
                return false;
            }
            self.finish(host, Status::Flushed);
        }
        true
    }

    /// Completes the requests that have ended, in order.
    fn retire(&mut self, host: &mut impl SendHost) {
        while let (None, Some(entry)) = (self.failure, self.queue.oldest()) {
            match entry.progress {
                Progress::Failed(status) => self.fail(host, status),
                Progress::Ready if entry.end() <= self.sequence.acked => {
                    self.finish(host, Status::Success);
                }
                _ => return,
            }
        }
    }

    /// Ends the oldest request with an error, and stops.
    fn fail(&mut self, host: &mut impl SendHost, status: Status) {
        self.finish(host, status);
        self.failure = Some(status);
    }

    fn finish(&mut self, host: &mut impl SendHost, status: Status) {
        let Some(Entry { request, len, .. }) = self.queue.oldest() else {
            return;
        };
        let succeeded = status == Status::Success;
        let completion = Completion {
            len: if succeeded { *len } else { 0 },
            ..Completion::bare(request.id, (&request.operation).into(), status)
        };
        let reported = !succeeded || request.signalled;
        self.queue.pop();
        host.retire(reported.then_some(&completion));
    }

    /// The first sequence number from `acked` on that ends in `wire`.
    #[inline]
    fn number_of(&self, wire: Psn) -> u64 {
        self.sequence.acked + u64::from(wire.since(psn(self.sequence.acked)))
    }

    /// How many packets may be unacknowledged.
    #[inline]
    fn send_window(&self) -> u32 {
        let size = self.window.size();
        self.sequence.rnr_window.map_or(size, |max| size.min(max))
    }

    /// Goes back to the oldest packet that is not acknowledged.
    fn rewind(&mut self) {
        self.queue.rewind();
        self.sequence.cursor = self.sequence.acked;
        self.sequence.requested = self.sequence.acked;
        self.sequence.answers_due = 0;
    }
}

#[inline]
fn psn(sequence: u64) -> Psn {
    Psn::new(sequence as u32)
}
