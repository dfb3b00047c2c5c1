// SPDX-License-Identifier: GPL-2.0

//! What an administrator sees of a device: its counters, tracepoints and lines in the log.

use kernel::{
    fmt,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SetOnce,
    },
};
use rdma::{
    ib::{DeviceHandle, QpState},
    sync::{task, Counters},
    trace::{self, Way},
};
use soft_transport::Nanos;

soft_transport::counters! {
    /// Why the network did not take a packet.
    enum Unsent;
    /// There is no route from its source address to its destination.
    NoRoute = c"send_no_route",
    /// It is longer than the netdev or the route allows.
    TooLong = c"send_too_long",
    /// This host's firewall dropped it.
    Filtered = c"send_filtered",
    /// The netdev or its queue dropped it, or memory was short.
    Dropped = c"send_dropped",
}

/// Keeps whoever can cause a line from flooding the log.
pub(crate) struct RateLimit {
    period: Atomic<u64>,
    lines: Atomic<u32>,
}

impl RateLimit {
    /// Those of `printk_ratelimited`.
    const PERIOD: Nanos = 5_000_000_000;
    const LINES: u32 = 10;

    pub(crate) const fn new() -> Self {
        Self {
            period: Atomic::new(0),
            lines: Atomic::new(0),
        }
    }

    /// Whether one more line may be printed now.
    pub(crate) fn admits(&self) -> bool {
        let period = task::now() / Self::PERIOD;
        if self.period.xchg(period, Relaxed) != period {
            self.lines.store(0, Relaxed);
        }
        self.lines.fetch_add(1, Relaxed) < Self::LINES
    }
}

/// Where a device reports what happens. Works in any context, but is dropped where it may sleep.
pub struct Monitor {
    device: SetOnce<DeviceHandle>,
    names: KVec<&'static CStr>,
    counters: Counters,
    log: RateLimit,
}

impl Monitor {
    /// Has a counter for each name, numbered in their order, and after them the causes for
    /// [`Self::count_unsent`].
    pub fn new(lists: &[&[&'static CStr]]) -> Result<Arc<Self>> {
        let mut names = KVec::new();
        for list in Iterator::chain(lists.iter(), [&Unsent::NAMES]) {
            names.extend_from_slice(list, GFP_KERNEL)?;
        }
        let this = Self {
            device: SetOnce::new(),
            counters: Counters::new(names.len())?,
            names,
            log: RateLimit::new(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Has reports bear the name of `device`, which is about to be registered.
    pub fn attach(&self, device: DeviceHandle) {
        self.device.populate(device);
    }

    #[cold]
    fn with_name(&self, report: impl FnOnce(&CStr)) {
        if let Some(device) = self.device.as_ref() {
            device.with_name(report);
        }
    }

    /// The names of the counters.
    pub fn counter_names(&self) -> &[&'static CStr] {
        &self.names
    }

    /// The value of a counter.
    pub fn counter(&self, index: usize) -> u64 {
        self.counters.read(index)
    }

    /// Adds to a counter.
    #[inline]
    pub fn count(&self, index: usize, amount: u64) {
        self.counters.add(index, amount);
    }

    /// Counts packets by the error with which the network refused them.
    #[cold]
    pub fn count_unsent(&self, error: Error, packets: u64) {
        let cause = match error {
            EMSGSIZE => Unsent::TooLong,
            EPERM => Unsent::Filtered,
            ENOBUFS | ENOMEM => Unsent::Dropped,
            _ => Unsent::NoRoute,
        };
        let first = self.names.len() - Unsent::NAMES.len();
        self.count(first + cause as usize, packets);
    }

    /// Traces a packet. `describe` is called only if anyone listens.
    #[inline(always)]
    pub fn trace_packet(&self, way: Way, describe: impl FnOnce() -> trace::Packet) {
        if trace::wants_packets() {
            let packet = describe();
            self.with_name(|name| trace::packet(name, way, &packet));
        }
    }

    /// Traces that packets from `psn` on are repeated.
    pub fn trace_retransmit(&self, qpn: u32, psn: u64, packets: u32) {
        if trace::wants_retransmits() {
            self.with_name(|name| trace::retransmit(name, qpn, psn, packets));
        }
    }

    pub(crate) fn trace_state(&self, qpn: u32, from: QpState, to: QpState) {
        if trace::wants_qp_states() && from != to {
            self.with_name(|name| trace::qp_state(name, qpn, from, to));
        }
    }

    /// Logs why a queue pair, or a request of it, has failed.
    pub fn log_failure(&self, qpn: u32, what: fmt::Arguments<'_>) {
        if self.log.admits() {
            self.with_name(|name| pr_notice!("{name}: QP {qpn} {what}\n"));
        }
    }
}
