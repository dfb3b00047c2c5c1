// SPDX-License-Identifier: GPL-2.0

//! What rings need of the core.

use soft_transport::{Completion, Service};

use crate::{
    ib::{Notify, QpCap, SrqAttr, Udata},
    prelude::*,
    CompletionQueue, Cqe, Origin, RecvQueue, SendQueue,
};

pub struct NewQp {
    pub cap: QpCap,
    pub shared_receives: bool,
}

pub struct QpQueues {
    pub send: Option<KBox<dyn SendQueue>>,
    pub recv: Option<KBox<dyn RecvQueue>>,
}

pub trait Provider {
    fn create_cq(
        &self,
        entries: u32,
        notifier: &Notifier,
        udata: &Udata<'_>,
    ) -> Result<KBox<dyn CompletionQueue>>;
    fn resize_cq(&self, entries: u32, udata: &Udata<'_>) -> Result<KBox<dyn CompletionQueue>>;
    fn create_qp(&self, qp: &mut NewQp, udata: &Udata<'_>) -> Result<QpQueues>;
    fn create_srq(&self, attr: &mut SrqAttr, udata: &Udata<'_>) -> Result<KBox<dyn RecvQueue>>;
    fn resize_srq(&self, attr: &mut SrqAttr, udata: &Udata<'_>) -> Result<KBox<dyn RecvQueue>>;
    fn check_modify_srq_input(&self, _udata: &Udata<'_>) -> Result {
        Ok(())
    }
    fn create_ah(&self, number: u32, udata: &Udata<'_>) -> Result;
}

pub struct Starter;

impl Starter {
    pub fn start(&self) {}
}

pub struct Notifier;

impl Notifier {
    pub fn arm(&self, _notify: Notify) {}

    pub fn completed(&self, _urgency: Notify) {}
}

impl Cqe {
    pub fn new(completion: Completion, service: Service) -> Self {
        Self {
            completion,
            qpn: 1,
            tag: 1,
            service,
            origin: completion.source_qpn.map(|_| Origin::default()),
            qp: (),
        }
    }
}
