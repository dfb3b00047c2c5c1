// SPDX-License-Identifier: GPL-2.0

//! Resolving the page faults of a queue pair, and keeping its peer waiting during a slow one.
//!
//! A silent responder costs the requester a retry for each ACK timeout, and an RNR NAK costs it an
//! RNR retry, of which it may have none. So the responder is silent at first, and answers
//! retransmissions with RNR NAKs once the fault is slow. It cannot see the requester's attributes,
//! and assumes that they resemble its own.

use kernel::prelude::*;
use rdma::sync::{task, Bh};
use soft_transport::{Config, Counter, Nanos, Service};

use super::{
    recv::RecvHalf,
    run::{self, Half},
    Qp, Side,
};

/// 67 ms: the usual ACK timeout, and the shortest that our own requester uses.
const DEFAULT_ACK_TIMEOUT: Nanos = 4096 << 14;
const MAX_RETRY_COUNT: Nanos = 7;
const INFINITE_RNR_RETRY: u8 = 7;

/// When and how a responder answers with RNR NAKs during a fault.
struct RnrPolicy {
    /// The wait time from which the fault is slow.
    threshold: Nanos,
    /// The longest delay to ask for.
    max_delay: Nanos,
    /// The time after a NAK in which packets count as having been sent before it.
    holdoff: Nanos,
}

impl RnrPolicy {
    fn new(config: &Config) -> Self {
        // A queue pair in RTR has neither attribute yet.
        let (timeout, retry_count) = match config.timeout {
            0 => (DEFAULT_ACK_TIMEOUT, MAX_RETRY_COUNT),
            code => (4096 << code.min(31), config.retry_count.into()),
        };
        if config.rnr_retry == INFINITE_RNR_RETRY {
            // rdma_rxe's ACK timer runs on during an RNR delay, so the delay must be shorter.
            let timeout = timeout.min(DEFAULT_ACK_TIMEOUT);
            return Self {
                threshold: timeout * retry_count.max(1) / 2,
                max_delay: timeout / 2,
                holdoff: timeout / 4,
            };
        }
        // Use the peer's last two retransmissions, and make each of its RNR retries last.
        let timeout = timeout.max(DEFAULT_ACK_TIMEOUT);
        Self {
            threshold: (timeout * retry_count.saturating_sub(1)).max(timeout) - timeout / 2,
            max_delay: Nanos::MAX,
            holdoff: DEFAULT_ACK_TIMEOUT / 4,
        }
    }
}

impl Side {
    /// Has a worker fault in what this run has missed. Returns `false` if the run must be repeated.
    #[inline]
    pub(super) fn resolve_faults(&mut self, qp: &Qp, half: Half, bh: &Bh) -> bool {
        let device = &self.device;
        self.faults.submit(&device.keys, bh, || {
            let qp = device.qps.get(qp.number, bh).ok_or(ENOENT)?.clone();
            device.count(Counter::PageFault, 1);
            let resume = move || match half {
                Half::Send => run::schedule_send(&qp),
                Half::Recv => qp.schedule(),
            };
            Ok(KBox::new(resume, GFP_ATOMIC)?)
        })
    }
}

impl RecvHalf {
    /// Answers an arriving request with an RNR NAK if a slow fault blocks the responder. Returns
    /// whether one does, in which case the requester will retransmit that request.
    #[cold]
    pub(super) fn nak_if_fault_is_slow(&mut self) -> bool {
        let config = self.responder.config();
        let policy = RnrPolicy::new(config);
        let is_slow = |time: &Nanos| config.service == Service::Rc && *time >= policy.threshold;
        let Some(wait_time) = self.side.faults.get_wait_time().filter(is_slow) else {
            return false;
        };
        let (now, next_nak_time) = (task::now(), &mut self.side.faults.next_rnr_nak_time);
        if now >= *next_nak_time {
            *next_nak_time = now + policy.holdoff;
            (self.responder).queue_rnr_nak(wait_time.min(policy.max_delay));
        }
        true
    }
}
