// SPDX-License-Identifier: GPL-2.0

//! Arming a completion queue, and raising its event.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};
use rdma::ib::{Event, Events, Notify};

const DISARMED: u32 = 0;

fn level(notify: Notify) -> u32 {
    match notify {
        Notify::Solicited => 1,
        Notify::Next => 2,
    }
}

/// The event of one completion queue. Works in any context, and may outlive the queue.
///
/// A driver that learns of an arming by a doorbell calls [`Self::arm`], then looks at its ring under the
/// lock that its `push` takes, and calls [`Self::completed`] for what was added meanwhile.
#[derive(Clone)]
pub struct Notifier {
    armed: Arc<Atomic<u32>>,
    pub(crate) events: Events,
}

impl Notifier {
    pub(crate) fn new(events: Events) -> Result<Self> {
        let armed = Arc::new(Atomic::new(DISARMED), GFP_KERNEL_ACCOUNT)?;
        Ok(Self { armed, events })
    }

    /// Asks for one event.
    pub fn arm(&self, notify: Notify) {
        let mut armed = DISARMED;
        while let Err(now) = self.armed.cmpxchg(armed, armed.max(level(notify)), Full) {
            armed = now;
        }
    }

    /// Whether a completion of this [`Cqe::urgency`](crate::Cqe::urgency) would raise the event.
    #[inline]
    fn awaits(&self, urgency: Notify) -> bool {
        self.armed.load(Relaxed) >= level(urgency)
    }

    /// Raises the event, if it awaits such a completion.
    #[inline]
    pub fn completed(&self, urgency: Notify) {
        if self.awaits(urgency) && self.armed.xchg(DISARMED, Full) != DISARMED {
            self.events.raise(Event::Completion);
        }
    }
}
