// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    ib::{Event, Events, RecvWr, SrqAttr, SrqOps, Udata},
    new_bh_lock,
    sync::{cond_resched, Bh, BhLock},
};
use soft_transport::RecvRequest;

use crate::{
    device::{Context, Device, Pd},
    posted::Posted,
    RecvQueue, Share,
};

struct State {
    queue: KBox<dyn RecvQueue>,
    attr: SrqAttr,
}

/// A shared receive queue, as its queue pairs see it.
#[pin_data]
pub(crate) struct Srq {
    /// The domain of the keys in its requests.
    pub(crate) pd: u64,
    pub(crate) max_sge: u32,
    #[pin]
    state: BhLock<State>,
    /// Held for the whole of a modification, which can take `state` many times.
    #[pin]
    modify_lock: Mutex<()>,
    events: Events,
}

/// A shared receive queue, as its owner sees it.
pub(crate) struct UserSrq {
    pub(crate) srq: Arc<Srq>,
    provider: Option<Context>,
    posted: Option<Posted<RecvRequest>>,
    _share: Share,
}

impl Srq {
    #[inline]
    pub(crate) fn pop(&self, list: &mut [u8], bh: &Bh) -> Option<RecvRequest> {
        let mut state = self.state.lock(bh);
        let request = state.queue.pop(list);
        if state.attr.limit > 0 && state.queue.waiting() < state.attr.limit {
            state.attr.limit = 0;
            self.events.raise(Event::SrqLimit);
        }
        request
    }
}

impl Device {
    fn check_srq_size(&self, attr: &SrqAttr) -> Result {
        let limits = &self.profile.limits;
        let valid = (1..=limits.depth).contains(&attr.depth)
            && attr.max_sge <= limits.sge
            && attr.limit <= attr.depth;
        valid.then_some(()).ok_or(EINVAL)
    }
}

impl SrqOps for Device {
    fn create_srq(
        &self,
        pd: &Pd,
        attr: &mut SrqAttr,
        events: Events,
        udata: Option<&Udata<'_>>,
    ) -> Result<UserSrq> {
        self.check_srq_size(attr)?;
        let _share = self.srqs.take()?;
        attr.max_sge = attr.max_sge.max(1);
        let mut posted = None;
        let queue = match pd.provider.as_ref().zip(udata) {
            Some((provider, udata)) => provider.create_srq(attr, udata)?,
            None => {
                let queue = posted.insert(Posted::receives(attr.depth, attr.max_sge)?);
                KBox::new(queue.clone(), GFP_KERNEL)?
            }
        };
        let attr = *attr;
        let srq = pin_init!(Srq {
            pd: pd.id,
            max_sge: attr.max_sge,
            state <- new_bh_lock!(State { queue, attr }, c"soft_verbs srq"),
            modify_lock <- new_mutex!(()),
            events,
        });
        Ok(UserSrq {
            srq: Arc::pin_init(srq, GFP_KERNEL_ACCOUNT)?,
            provider: pd.provider.clone(),
            posted,
            _share,
        })
    }

    fn modify_srq(
        &self,
        srq: &UserSrq,
        depth: Option<u32>,
        limit: Option<u32>,
        udata: Option<&Udata<'_>>,
    ) -> Result {
        let _guard = srq.srq.modify_lock.lock();
        let old = Self::query_srq(srq);
        let mut attr = SrqAttr {
            depth: depth.unwrap_or(old.depth),
            limit: limit.unwrap_or(old.limit),
            ..old
        };
        self.check_srq_size(&attr)?;
        // Whichever ring is left in `other` is dropped after the lock.
        let mut other = match (depth, srq.provider.as_ref().zip(udata)) {
            (None, None) => None,
            (None, Some((provider, udata))) => {
                provider.check_modify_srq_input(udata)?;
                None
            }
            (Some(_), Some((provider, udata))) => Some(provider.resize_srq(&mut attr, udata)?),
            (Some(_), None) => return Err(EOPNOTSUPP),
        };
        loop {
            cond_resched();
            let bh = Bh::disable();
            let mut state = srq.srq.state.lock(&bh);
            if let Some(other) = &mut other {
                if state.queue.precopy(other.as_any())? {
                    continue;
                }
                state.queue.hand_over(other.as_any())?;
                core::mem::swap(&mut state.queue, other);
                state.attr.depth = attr.depth;
            }
            state.attr.limit = limit.unwrap_or(state.attr.limit);
            return Ok(());
        }
    }

    fn query_srq(srq: &UserSrq) -> SrqAttr {
        let bh = Bh::disable();
        let state = srq.srq.state.lock(&bh);
        state.attr
    }

    fn post_srq_recv(srq: &UserSrq, request: &RecvWr<'_>) -> Result {
        srq.posted.as_ref().ok_or(EINVAL)?.post_receive(request)
    }
}
