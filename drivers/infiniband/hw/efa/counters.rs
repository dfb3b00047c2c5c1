// SPDX-License-Identifier: GPL-2.0

//! The port's counters, under the names that the kernel's own driver gives them.

use kernel::prelude::*;
use rdma::sync::task::now;

use crate::{admin::Admin, commands::GetCounters};

/// What the driver counts itself. These come first.
#[derive(Clone, Copy)]
pub(crate) enum DriverCounter {
    Submitted,
    Completed,
    Failed,
    Unanswered,
    KeepAlives,
    OtherNotices,
}

impl DriverCounter {
    pub(crate) const COUNT: usize = Self::OtherNotices as usize + 1;
}

#[rustfmt::skip]
pub(crate) const NAMES: &[&CStr] = &[
    c"submitted_cmds", c"completed_cmds", c"cmds_err", c"no_completion_cmds", c"keep_alive_rcvd",
    c"other_notices_rcvd",
    c"tx_bytes", c"tx_pkts", c"rx_bytes", c"rx_pkts", c"rx_drops",
    c"send_bytes", c"send_wrs", c"recv_bytes", c"recv_wrs",
    c"rdma_read_wrs", c"rdma_read_bytes", c"rdma_read_wr_err", c"rdma_read_resp_bytes",
    c"rdma_write_wrs", c"rdma_write_bytes", c"rdma_write_wr_err", c"rdma_write_recv_bytes",
    c"retrans_bytes", c"retrans_pkts", c"retrans_timeout_events", c"unresponsive_remote_events",
    c"impaired_remote_conn_events",
];

/// The size of each group of the adapter's counters.
const GROUPS: [usize; 5] = [5, 4, 4, 4, 5];
const WRITE_GROUP: u8 = 3;
/// Counters are asked for one by one, and by any user.
const LIFESPAN_NS: u64 = 10_000_000;

/// The adapter's counters, as they were last read.
#[derive(Default)]
pub(crate) struct Snapshot {
    values: [u64; NAMES.len() - DriverCounter::COUNT],
    stale_at: u64,
}

impl Snapshot {
    /// A group that cannot be read keeps its values.
    pub(crate) fn get(&mut self, admin: &Admin, index: usize, has_write: bool) -> u64 {
        if now() >= self.stale_at && admin.is_healthy() {
            let mut start = 0;
            for (group, size) in (0..).zip(GROUPS) {
                let command = GetCounters {
                    group,
                    ..Default::default()
                };
                let read = (has_write || group != WRITE_GROUP).then(|| admin.execute(&command));
                let values = read.and_then(Result::ok).into_iter().flatten().take(size);
                (self.values.iter_mut().skip(start).zip(values)).for_each(|(to, from)| *to = from);
                start += size;
            }
            self.stale_at = now() + LIFESPAN_NS;
        }
        self.values.get(index).copied().unwrap_or(0)
    }
}
