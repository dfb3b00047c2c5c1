// SPDX-License-Identifier: GPL-2.0

//! Completion notices and asynchronous events.
//!
//! A consumer's handler may call verbs, so it must not run within one. Both kinds are therefore
//! delivered by a softirq work item, which runs as soon as the driver has dropped its locks and
//! never twice at once.

use core::mem::ManuallyDrop;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc,
    },
};

use crate::{bindings, sync::task::Work};

/// Something that a consumer is told about one of its objects.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Event {
    /// The completion queue overflowed.
    CqError = bindings::IB_EVENT_CQ_ERR,
    /// The queue pair failed, and no completion says why.
    QpFatal = bindings::IB_EVENT_QP_FATAL,
    /// The peer sent an invalid request.
    QpInvalidRequest = bindings::IB_EVENT_QP_REQ_ERR,
    /// The peer violated access rights.
    QpAccessViolation = bindings::IB_EVENT_QP_ACCESS_ERR,
    /// The first packet arrived while the queue pair was only ready to receive.
    Established = bindings::IB_EVENT_COMM_EST,
    /// The send queue has drained.
    SendQueueDrained = bindings::IB_EVENT_SQ_DRAINED,
    /// The shared receive queue fell below its limit.
    SrqLimit = bindings::IB_EVENT_SRQ_LIMIT_REACHED,
    /// The queue pair will take no more receives from its shared queue.
    LastReceive = bindings::IB_EVENT_QP_LAST_WQE_REACHED,
    /// The armed completion queue has a new entry.
    Completion = 31,
}

#[derive(Clone, Copy)]
pub(super) enum Subject {
    Cq(*mut bindings::ib_cq),
    Qp(*mut bindings::ib_qp),
    Srq(*mut bindings::ib_srq),
}

/// # Invariants
///
/// `subject` is valid until `work` is disabled.
#[pin_data]
struct Pending {
    subject: Subject,
    /// A bit for each event.
    events: Atomic<u32>,
    #[pin]
    work: Work,
}

// SAFETY: The subject is only used by the work item.
unsafe impl Send for Pending {}
// SAFETY: As above.
unsafe impl Sync for Pending {}

/// Raises the events of one object. Works in any context, and does nothing once that is destroyed.
#[derive(Clone)]
pub struct Events(Arc<Pending>);

impl Events {
    /// Has the consumer told of `event`. One that is still pending is not repeated.
    #[inline]
    pub fn raise(&self, event: Event) {
        let mut pending = 0;
        while let Err(now) = (self.0.events).cmpxchg(pending, pending | (1 << event as u32), Full) {
            pending = now;
        }
        // SAFETY: The queue lives for ever, and the `EventsOwner` disables the item before either
        // it or its subject is freed.
        unsafe { self.0.work.queue(bindings::system_bh_wq) };
    }
}

/// Stops the events when it is dropped, which sleeps.
pub(super) struct EventsOwner(Events);

impl EventsOwner {
    /// # Safety
    ///
    /// This is dropped before `subject` is freed.
    pub(super) unsafe fn new(subject: Subject) -> Result<Self> {
        let pending = pin_init!(Pending {
            subject,
            events: Atomic::new(0),
            work <- Work::new(deliver, kernel::static_lock_class!()),
        });
        Ok(Self(Events(Arc::pin_init(pending, GFP_KERNEL_ACCOUNT)?)))
    }

    pub(super) fn events(&self) -> Events {
        self.0.clone()
    }
}

impl Drop for EventsOwner {
    fn drop(&mut self) {
        self.0 .0.work.disable();
    }
}

/// A driver's value, and the events of its object. Those stop first.
pub(super) struct WithEvents<T> {
    pub(super) _events: EventsOwner,
    pub(super) value: T,
}

/// # Safety
///
/// `work` is the item of a `Pending`.
unsafe extern "C" fn deliver(work: *mut bindings::work_struct) {
    // SAFETY: `Work` is transparent, and the owner waits for this callback.
    let pending = unsafe { &*kernel::container_of!(work.cast::<Work>(), Pending, work) };
    let mut events = pending.events.xchg(0, Relaxed);
    while events != 0 {
        let event = events.trailing_zeros();
        events &= events - 1;
        // SAFETY: By the invariant.
        unsafe { call_handler(pending.subject, event) };
    }
}

/// # Safety
///
/// `subject` is valid.
unsafe fn call_handler(subject: Subject, kind: u32) {
    let mut event = bindings::ib_event {
        event: kind,
        ..Default::default()
    };
    // SAFETY: By the caller's promise. The handlers and contexts are set before the driver is called.
    unsafe {
        let (handler, context) = match (subject, kind == Event::Completion as u32) {
            (Subject::Cq(cq), true) => {
                return (*cq)
                    .comp_handler
                    .map_or((), |handler| handler(cq, (*cq).cq_context));
            }
            (_, true) => return,
            (Subject::Cq(cq), _) => {
                (event.device, event.element.cq) = ((*cq).device, ManuallyDrop::new(cq));
                ((*cq).event_handler, (*cq).cq_context)
            }
            (Subject::Qp(qp), _) => {
                (event.device, event.element.qp) = ((*qp).device, ManuallyDrop::new(qp));
                ((*qp).event_handler, (*qp).qp_context)
            }
            (Subject::Srq(srq), _) => {
                (event.device, event.element.srq) = ((*srq).device, ManuallyDrop::new(srq));
                ((*srq).event_handler, (*srq).srq_context)
            }
        };
        if let Some(handler) = handler {
            handler(&mut event, context);
        }
    }
}
