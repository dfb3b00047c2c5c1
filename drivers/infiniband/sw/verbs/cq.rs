// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use kernel::{
    new_mutex, new_spinlock_irq,
    prelude::*,
    sync::{Arc, Mutex, SpinLockIrq},
};
use rdma::{
    ib::{CqOps, Event, Events, KernelCqOps, Notify, QpId, Udata, WorkCompletion},
    sync::cond_resched,
};

use crate::{
    device::{Context, Device},
    posted::Fifo,
    CompletionQueue, Cqe, Full, Notifier, Share,
};

enum Ring {
    /// A driver's, which a process polls.
    Shared(KBox<dyn CompletionQueue>),
    /// A kernel client's.
    Private(Fifo<Cqe>),
}

struct State {
    ring: Ring,
    overflowed: bool,
}

/// A completion queue, as its queue pairs see it.
#[pin_data]
pub(crate) struct Cq {
    #[pin]
    state: SpinLockIrq<State>,
    /// Held for the whole of a resize or a purge, each of which takes `state` many times.
    #[pin]
    update_lock: Mutex<()>,
    pub(crate) notifier: Notifier,
}

/// A completion queue, as its owner sees it.
pub(crate) struct UserCq {
    pub(crate) cq: Arc<Cq>,
    provider: Option<Context>,
    _share: Share,
}

impl Cq {
    /// Adds a completion, and raises the event that it is due.
    #[inline]
    pub(crate) fn push(&self, cqe: &Cqe) -> Result<(), Full> {
        self.add(cqe.urgency(), |ring| match ring {
            Ring::Shared(ring) => ring.push(cqe),
            Ring::Private(ring) => ring.push(*cqe).ok_or(Full).and(Ok(())),
        })
    }

    /// Adds the entry after which a provider flushes the queue pair with this tag.
    pub(crate) fn push_terminal(&self, tag: u64) -> Result<(), Full> {
        self.add(Notify::Solicited, |ring| match ring {
            Ring::Shared(ring) => ring.push_terminal(tag),
            Ring::Private(_) => Ok(()),
        })
    }

    #[inline]
    fn add(
        &self,
        urgency: Notify,
        write: impl FnOnce(&mut Ring) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let mut state = self.state.lock();
        let pushed = write(&mut state.ring);
        if pushed.is_err() && !core::mem::replace(&mut state.overflowed, true) {
            self.notifier.events.raise(Event::CqError);
        }
        self.notifier.completed(urgency);
        pushed
    }

    /// Removes a kernel client's completions for a queue pair that is destroyed or reset. Sleeps.
    pub(crate) fn purge(&self, qp: QpId) {
        let _guard = self.update_lock.lock();
        let purge_step = || match &mut self.state.lock().ring {
            Ring::Private(ring) => ring.retain_step(|cqe| cqe.qp != qp),
            Ring::Shared(_) => false,
        };
        while purge_step() {
            cond_resched();
        }
    }
}

impl Device {
    fn check_cq_size(&self, entries: u32) -> Result {
        let valid = (1..=self.profile.limits.cqe).contains(&entries);
        valid.then_some(()).ok_or(EINVAL)
    }
}

impl CqOps for Device {
    fn create_cq(
        self: &Arc<Self>,
        entries: u32,
        events: Events,
        _vector: usize,
        user: Option<(&Context, &Udata<'_>)>,
    ) -> Result<(UserCq, u32)> {
        self.check_cq_size(entries)?;
        let _share = self.cqs.take()?;
        let notifier = Notifier::new(events)?;
        let (capacity, ring) = match user {
            Some((provider, udata)) => {
                let ring = provider.create_cq(entries, &notifier, udata)?;
                (ring.capacity(), Ring::Shared(ring))
            }
            None => (entries, Ring::Private(Fifo::new(entries)?)),
        };
        let state = State {
            ring,
            overflowed: false,
        };
        let cq = pin_init!(Cq {
            state <- new_spinlock_irq!(state),
            update_lock <- new_mutex!(()),
            notifier,
        });
        let cq = Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)?;
        let provider = user.map(|(provider, _)| provider.clone());
        Ok((
            UserCq {
                cq,
                provider,
                _share,
            },
            capacity,
        ))
    }

    fn resize_cq(&self, cq: &UserCq, entries: u32, udata: &Udata<'_>) -> Result<u32> {
        self.check_cq_size(entries)?;
        let mut other = cq
            .provider
            .as_ref()
            .ok_or(EINVAL)?
            .resize_cq(entries, udata)?;
        let capacity = other.capacity();
        let _guard = cq.cq.update_lock.lock();
        loop {
            cond_resched();
            // Whichever ring is left in `other` is dropped after the lock.
            let mut state = cq.cq.state.lock();
            let Ring::Shared(ring) = &mut state.ring else {
                return Err(EINVAL);
            };
            if !ring.precopy(other.as_any())? {
                ring.hand_over(other.as_any())?;
                core::mem::swap(ring, &mut other);
                return Ok(capacity);
            }
        }
    }
}

impl KernelCqOps for Device {
    fn poll_cq(cq: &UserCq) -> Option<WorkCompletion> {
        match &mut cq.cq.state.lock().ring {
            Ring::Private(ring) => ring.pop().map(|cqe| cqe.encode()),
            Ring::Shared(_) => None,
        }
    }

    fn arm_cq(cq: &UserCq, notify: Notify) -> bool {
        let state = cq.cq.state.lock();
        cq.cq.notifier.arm(notify);
        matches!(&state.ring, Ring::Private(ring) if ring.waiting() > 0)
    }
}
