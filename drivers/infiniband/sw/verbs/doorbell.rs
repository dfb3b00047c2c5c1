// SPDX-License-Identifier: GPL-2.0

//! Doorbells that a provider rings with a plain store.
//!
//! The store faults, and is emulated and handled before the thread goes on, like a system call. So
//! none is lost or late, however many threads ring, and an idle doorbell costs nothing.

use kernel::{prelude::*, sync::Arc};
use rdma::mm::{Hook, Store, TrapPage};

/// A page of doorbells. Without a handler it is plain memory. Dropping it sleeps.
pub struct Doorbell(Arc<TrapPage>);

impl Doorbell {
    /// Allocates a zeroed page, with no handler.
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(TrapPage::new()?, GFP_KERNEL_ACCOUNT)?))
    }

    /// The page, which holds the last value of each doorbell. Its last reference must be dropped
    /// where that may sleep.
    pub fn page(&self) -> &Arc<TrapPage> {
        &self.0
    }

    /// Has `handler` called for each store from now on, in the context of the thread that made it.
    pub fn set_handler(&self, handler: impl Fn(Store) + Send + Sync + 'static) -> Result {
        let handler = KBox::new(handler, GFP_KERNEL_ACCOUNT)?;
        self.0.set_hook(Hook::OnStore(handler));
        Ok(())
    }

    /// Drops the handler, after all calls of it have returned.
    pub fn clear_handler(&self) {
        self.0.set_hook(Hook::None);
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        self.clear_handler();
    }
}
