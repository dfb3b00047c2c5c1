// SPDX-License-Identifier: GPL-2.0

//! The kernel's allocator, for the transport.

use kernel::prelude::*;

/// The transport's arrays, charged to the caller's cgroup.
pub struct Accounted;

impl soft_transport::QpHeap for Accounted {
    type Boxed<T: ?Sized> = KBox<T>;
}

impl soft_transport::Heap for Accounted {
    type Array<T: Copy> = KVVec<T>;
    type Error = Error;

    fn array<T: Copy>(value: T, len: usize) -> Result<KVVec<T>> {
        Ok(KVVec::from_elem(
            value,
            len,
            GFP_KERNEL_ACCOUNT | __GFP_NOWARN,
        )?)
    }
}
