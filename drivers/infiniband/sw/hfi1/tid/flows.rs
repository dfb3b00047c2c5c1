// SPDX-License-Identifier: GPL-2.0

//! Flows, which bound how many connections grant data into one device at a time.

use soft_transport::Nanos;

/// The flows of a device.
pub const MAX_FLOWS: usize = 32;

/// After this long a flow goes to whoever finds no other, so neither a busy connection nor one
/// whose peer has died can keep it.
const LEASE: Nanos = 20_000_000;

/// The right to grant, for as long as the flow stays in this generation.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    index: usize,
    generation: u64,
}

#[derive(Clone, Copy, Default)]
struct Lease {
    generation: u64,
    /// Zero while the flow is free.
    until: Nanos,
}

/// The table of flows.
pub struct Flows {
    leases: [Lease; MAX_FLOWS],
    count: usize,
}

impl Flows {
    /// `count` free flows, up to [`MAX_FLOWS`].
    pub fn new(count: usize) -> Self {
        Self {
            leases: Default::default(),
            count,
        }
    }

    fn lease_of(&mut self, flow: Flow) -> Option<&mut Lease> {
        self.leases
            .get_mut(flow.index)
            .filter(|lease| lease.generation == flow.generation)
    }

    /// `held` if that is still the caller's, or else another flow in a new generation.
    pub(super) fn acquire(&mut self, held: Option<Flow>, now: Nanos) -> Option<Flow> {
        if held.is_some_and(|flow| self.lease_of(flow).is_some()) {
            return held;
        }
        let leases = self.leases.iter_mut().take(self.count).enumerate();
        let oldest = leases.min_by_key(|(_, lease)| lease.until);
        let (index, lease) = oldest.filter(|(_, lease)| lease.until <= now)?;
        (lease.generation, lease.until) = (lease.generation + 1, now + LEASE);
        Some(Flow {
            index,
            generation: lease.generation,
        })
    }

    pub(super) fn release(&mut self, flow: Flow) {
        if let Some(lease) = self.lease_of(flow) {
            lease.until = 0;
        }
    }
}
