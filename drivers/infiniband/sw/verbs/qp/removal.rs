// SPDX-License-Identifier: GPL-2.0

//! Flushing a queue pair whose device is being removed.
//!
//! ib_core destroys a process's objects without waiting for it. The rings stay mapped, so a process
//! that only polls its CQ learns of the removal from the completions that are written here.

use rdma::{
    ib::{QpCap, QpState},
    sync::{cond_resched, Bh},
};
use soft_transport::FLUSH_BUDGET;

use super::QpObject;

impl QpObject {
    /// Completes each outstanding request with a flush error. Sleeps.
    pub(super) fn flush_for_removal(&self, cap: &QpCap) {
        let qp = &self.qp;
        let Ok(receive_count) = self.with_halves(|send, recv| {
            qp.state.enter(QpState::Error, &send.side.device.monitor);
            Ok(recv.adopt_shared_receives().max(cap.recv_depth))
        }) else {
            return;
        };
        // Bounded, so that a process which keeps posting cannot delay the removal.
        for _ in 0..=cap.send_depth.max(receive_count) as usize / FLUSH_BUDGET + 1 {
            let bh = Bh::disable();
            let sends_remain = qp.send.lock(&bh).is_some_and(|mut send| send.run(qp, &bh));
            let receives_remain = qp
                .recv
                .lock(&bh)
                .is_some_and(|mut recv| recv.flush(qp, &bh));
            drop(bh);
            if !sends_remain && !receives_remain {
                break;
            }
            cond_resched();
        }
    }
}
