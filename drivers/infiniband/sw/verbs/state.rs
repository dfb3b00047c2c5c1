// SPDX-License-Identifier: GPL-2.0

//! The state of a queue pair, which both of its halves read without a lock.

use kernel::sync::atomic::{Atomic, Relaxed};
use rdma::ib::QpState;

use crate::Monitor;

/// A [`QpState`] whose every change is traced.
pub struct State {
    raw: Atomic<u32>,
    qpn: u32,
}

#[inline]
fn decode(raw: u32) -> QpState {
    QpState::from_raw(raw).unwrap_or(QpState::Error)
}

impl State {
    /// That of a new queue pair.
    pub fn new(qpn: u32) -> Self {
        let raw = Atomic::new(QpState::Reset as u32);
        Self { raw, qpn }
    }

    /// The present state.
    #[inline]
    pub fn get(&self) -> QpState {
        decode(self.raw.load(Relaxed))
    }

    /// Enters `new`, and returns the state before.
    pub fn enter(&self, new: QpState, monitor: &Monitor) -> QpState {
        let old = decode(self.raw.xchg(new as u32, Relaxed));
        monitor.trace_state(self.qpn, old, new);
        old
    }

    /// Enters `new` if the state is still `old`, and returns whether it was.
    pub(crate) fn enter_from(&self, old: QpState, new: QpState, monitor: &Monitor) -> bool {
        let entered = self.raw.cmpxchg(old as u32, new as u32, Relaxed);
        let traced = entered.map(|_| monitor.trace_state(self.qpn, old, new));
        traced.is_ok()
    }
}
