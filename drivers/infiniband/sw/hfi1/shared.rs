// SPDX-License-Identifier: GPL-2.0

//! What the TID halves of one device share: its flows and counters.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    new_bh_lock,
    sync::{task, Bh, BhLock},
};
use soft_transport::{Counter, Nanos, Psn};
use verbs::Monitor;

use crate::tid::{self, Event, Flows};

#[pin_data]
pub(crate) struct State {
    #[pin]
    flows: BhLock<Flows>,
    monitor: Arc<Monitor>,
}

impl State {
    pub(crate) fn new(monitor: &Arc<Monitor>) -> Result<Arc<Self>> {
        let state = try_pin_init!(Self {
            flows <- new_bh_lock!(Flows::new(tid::MAX_FLOWS), c"soft_hfi1 flows"),
            monitor: monitor.clone(),
        });
        Arc::pin_init(state, GFP_KERNEL)
    }
}

/// One queue pair's way to the [`State`].
pub(crate) struct Share {
    pub(crate) state: Arc<State>,
    pub(crate) qpn: u32,
}

impl tid::Shared for Share {
    #[inline]
    fn count(&self, event: Event, amount: u32) {
        let index = Counter::NAMES.len() + event as usize;
        self.state.monitor.count(index, amount.into());
    }

    fn regranted(&self, transfer: Psn, packets: u32) {
        let monitor = &self.state.monitor;
        monitor.trace_retransmit(self.qpn, transfer.get().into(), packets);
    }

    fn with_flows<R>(&self, use_them: impl FnOnce(&mut Flows, Nanos) -> R) -> R {
        let bh = Bh::disable();
        let mut flows = self.state.flows.lock(&bh);
        use_them(&mut flows, task::now())
    }
}
