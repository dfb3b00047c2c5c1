// SPDX-License-Identifier: GPL-2.0

//! What the SRD crate allocates from, on the host.

use std::{collections::BTreeMap, convert::Infallible};

use soft_srd::{Map, PeerHeap};
use soft_transport::Heap;

use crate::VecHeap;

/// An ordered map.
pub struct Tree<K, V>(BTreeMap<K, V>);

impl<K, V> Default for Tree<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V> Map<K, V> for Tree<K, V> {
    fn find(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(key)
    }

    fn add(&mut self, key: K, value: V) -> Option<()> {
        assert!(self.0.insert(key, value).is_none());
        Some(())
    }

    fn sweep(&mut self, keep: impl FnMut(&K, &mut V) -> bool) {
        self.0.retain(keep);
    }
}

/// The heap for the state of each peer.
pub struct Peers;

impl Heap for Peers {
    type Array<T: Copy> = Vec<T>;
    type Error = Infallible;

    fn array<T: Copy>(value: T, len: usize) -> Result<Vec<T>, Infallible> {
        VecHeap::array(value, len)
    }
}

impl PeerHeap for Peers {
    type Setup = VecHeap;
    type Map<K: Ord, V> = Tree<K, V>;
}
