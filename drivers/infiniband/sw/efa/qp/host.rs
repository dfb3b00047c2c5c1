// SPDX-License-Identifier: GPL-2.0

//! What a half of a queue pair has of its surroundings.

use kernel::sync::Arc;
use rdma::{mm::Account, sync::Bh};
use soft_srd::{Address, Completion, Counter, Host, Receive, RecvHost, SendHost, Status, Work};
use soft_transport::Nanos;
use verbs::{Faults, Scope, Session};

use super::ring::Ring;
use crate::{
    cq::{self, CqRef},
    device::Device,
    domain::Domain,
};

pub(super) struct Side {
    pub(super) device: Arc<Device>,
    qpn: u16,
    pub(super) ring: Ring,
    domain: Arc<Domain>,
    pub(super) cq: CqRef,
    scope: Scope,
    /// Always empty, since all regions are pinned.
    faults: Faults,
    /// Who pays for the state of peers.
    account: Account,
}

impl Side {
    pub(super) fn new(
        device: &Arc<Device>,
        domain: &Arc<Domain>,
        cq: &CqRef,
        qpn: u16,
        ring: Ring,
    ) -> Self {
        Self {
            device: device.clone(),
            qpn,
            ring,
            domain: domain.clone(),
            cq: cq.clone(),
            scope: Scope::of_domain(domain.id),
            faults: Faults::default(),
            account: Account::current(),
        }
    }

    /// Lets `step` use the surroundings.
    #[inline]
    pub(super) fn host<R>(
        &mut self,
        now: Nanos,
        bh: &Bh,
        step: impl FnOnce(&mut Run<'_>) -> R,
    ) -> R {
        let mut run = Run {
            device: &self.device,
            qpn: self.qpn,
            domain: &self.domain,
            cq: &self.cq,
            ring: &mut self.ring,
            memory: Session {
                keys: &self.device.keys,
                scope: &self.scope,
                faults: &self.faults,
                bh,
            },
            now,
            reserved: false,
            bh,
        };
        let result = self.account.charge(|| step(&mut run));
        if run.reserved {
            self.cq.release(bh);
        }
        result
    }
}

pub(super) struct Run<'a> {
    pub(super) device: &'a Device,
    qpn: u16,
    domain: &'a Domain,
    cq: &'a CqRef,
    ring: &'a mut Ring,
    memory: Session<'a>,
    now: Nanos,
    /// Whether it holds a place in the completion queue.
    reserved: bool,
    bh: &'a Bh,
}

impl<'a> Host for Run<'a> {
    type Memory = Session<'a>;

    fn memory(&self) -> &Session<'a> {
        &self.memory
    }

    fn now(&self) -> Nanos {
        self.now
    }

    fn count(&self, counter: Counter, amount: u32) {
        self.device.count(counter, amount.into());
    }

    fn has_room(&mut self) -> bool {
        self.reserved = self.reserved || cq::reserve(self.cq, self.bh);
        self.reserved
    }

    fn complete(&mut self, completion: &Completion) {
        if completion.is_receive && completion.status != Status::Success {
            self.device.log_receive(self.qpn, completion.status);
        }
        if core::mem::take(&mut self.reserved) {
            self.cq.push(completion, self.bh);
        }
    }
}

impl SendHost for Run<'_> {
    fn next_request(&mut self) -> Option<Work> {
        Some(Work::decode(&self.ring.pop()?, |key| {
            self.device.keys.of_number(key, self.bh)
        }))
    }

    fn address_of(&self, handle: u16) -> Option<Address> {
        self.domain.address_of(handle, self.bh)
    }

    fn mtu(&self) -> u32 {
        self.device.netdev.mtu()
    }

    fn resent(&self, psn: u64) {
        let monitor = &self.device.monitor;
        monitor.trace_retransmit(self.qpn.into(), psn, 1);
    }

    fn failed(&self, handle: u16, qpn: u16, status: Status) {
        let dest = self.address_of(handle);
        self.device.log_send(self.qpn, status, qpn, dest);
    }
}

impl RecvHost for Run<'_> {
    fn next_receive(&mut self) -> Option<Receive> {
        Receive::decode(
            || self.ring.pop(),
            |key| self.device.keys.of_number(key, self.bh),
        )
    }

    fn handle_of(&self, address: &Address) -> Option<u16> {
        self.domain.number_of(address, self.bh)
    }
}
