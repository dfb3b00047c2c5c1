// SPDX-License-Identifier: GPL-2.0

//! The queues of a context, by the identifiers that its doorbell uses.

use kernel::{
    prelude::*,
    rbtree::{self, RBTree, RBTreeNodeReservation},
    sync::Arc,
};
use rdma::{
    mm::Store,
    new_bh_lock,
    sync::{Bh, BhLock},
};

use crate::{
    completions::Completions,
    doorbell::{DoorbellEntry, QueueId, ID_MASK},
    requests::Producer,
};

/// How many identifiers are tried for a new queue.
const ATTEMPTS: usize = 128;

/// What a doorbell acts on.
#[derive(Clone)]
pub(crate) enum Queue {
    Requests(Arc<Producer>),
    Completions(Arc<Completions>),
}

/// A reference to the queues. Dropping it may sleep.
#[derive(Clone)]
pub(crate) struct QueueTable(Arc<BhLock<RBTree<QueueId, Queue>>>);

impl QueueTable {
    pub(crate) fn new() -> Result<Self> {
        let queues = new_bh_lock!(RBTree::new(), c"soft_bnxt_re queues");
        Arc::pin_init(queues, GFP_KERNEL_ACCOUNT).map(Self)
    }

    /// Adds `queue` under the first free identifier that `make_id` makes of a random number.
    /// Returns that number too.
    pub(crate) fn register(
        &self,
        queue: Queue,
        make_id: impl Fn(u32) -> QueueId,
    ) -> Result<(QueueRegistration, u32)> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        for _ in 0..ATTEMPTS {
            let number = rdma::random() & ID_MASK;
            let (id, bh) = (make_id(number), Bh::disable());
            let mut queues = self.0.lock(&bh);
            if let rbtree::Entry::Vacant(entry) = queues.entry(id) {
                entry.insert(queue, node);
                let table = self.clone();
                return Ok((QueueRegistration { table, id }, number));
            }
        }
        Err(ENOMEM)
    }

    /// Acts on a store to the doorbell page. As on an adapter, one that names no queue has no effect.
    #[inline]
    pub(crate) fn handle_doorbell(&self, store: Store) {
        let is_doorbell = (store.offset, store.width) == (0, size_of::<u64>());
        let Some(entry) = DoorbellEntry::decode(store.value).filter(|_| is_doorbell) else {
            return;
        };
        let queue = self.0.lock(&Bh::disable()).get(&entry.queue).cloned();
        match queue {
            Some(Queue::Requests(producer)) => producer.advance_to(entry.index),
            Some(Queue::Completions(queue)) => queue.arm(entry.notify, entry.index),
            None => {}
        }
    }
}

/// A queue's entry in the table. Dropping it sleeps.
pub(crate) struct QueueRegistration {
    table: QueueTable,
    id: QueueId,
}

impl Drop for QueueRegistration {
    fn drop(&mut self) {
        // The node may hold the last reference to a ring, so it is dropped after the lock.
        let _node = self.table.0.lock(&Bh::disable()).remove_node(&self.id);
    }
}
