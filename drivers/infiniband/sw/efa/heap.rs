// SPDX-License-Identifier: GPL-2.0

//! The state for each peer, which is allocated in softirq context.

use kernel::{prelude::*, rbtree::RBTree};
use rdma::mm::allocate_or_reclaim;
use soft_srd::{Map, PeerHeap};
use soft_transport::Heap;

/// Charges whichever [`Account`](rdma::mm::Account) is in force, and fails at its limit.
pub(crate) struct Peers;

impl Heap for Peers {
    type Array<T: Copy> = KVec<T>;
    type Error = Error;

    fn array<T: Copy>(value: T, len: usize) -> Result<KVec<T>> {
        allocate_or_reclaim(|flags| Ok(KVec::from_elem(value, len, flags)?))
    }
}

impl PeerHeap for Peers {
    type Setup = verbs::Accounted;
    type Map<K: Ord, V> = Tree<K, V>;
}

pub(crate) struct Tree<K, V>(RBTree<K, V>);

impl<K, V> Default for Tree<K, V> {
    fn default() -> Self {
        Self(RBTree::new())
    }
}

impl<K: Ord, V> Map<K, V> for Tree<K, V> {
    #[inline]
    fn find(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(key)
    }

    fn add(&mut self, key: K, value: V) -> Option<()> {
        allocate_or_reclaim(|flags| self.0.try_create_and_insert(key, value, flags))
            .ok()
            .map(drop)
    }

    fn sweep(&mut self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        let mut next = self.0.cursor_front_mut();
        while let Some(mut cursor) = next {
            let (key, value) = cursor.current_mut();
            let (keep, last) = (keep(key, value), cursor.peek_next().is_none());
            next = match keep {
                true => cursor.move_next(),
                // Removing the last entry would move the cursor back.
                false => cursor.remove_current().0.filter(|_| !last),
            };
        }
    }
}
