// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, and closing what lives in one when it goes.

use core::ptr::NonNull;

use kernel::{
    error::to_result,
    prelude::*,
    sync::{aref::AlwaysRefCounted, Arc},
    types::Opaque,
};

use crate::bindings;

/// A `struct net`. A reference keeps the namespace from being destroyed, so hold one only briefly.
#[repr(transparent)]
pub struct Namespace(Opaque<bindings::net>);

// SAFETY: A namespace may be used from any thread.
unsafe impl Send for Namespace {}
// SAFETY: As above.
unsafe impl Sync for Namespace {}

// SAFETY: The namespace stays alive while it has references.
unsafe impl AlwaysRefCounted for Namespace {
    fn inc_ref(&self) {
        // SAFETY: The reference shows that the count is not zero.
        unsafe { bindings::get_net(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up its reference.
        unsafe { bindings::put_net(this.as_ptr().cast()) };
    }
}

impl Namespace {
    /// The one that the machine starts with.
    pub fn initial() -> &'static Self {
        // SAFETY: `Namespace` is transparent, and that one is never freed.
        unsafe { &*bindings::initial_net().cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0.get()
    }

    /// A number that no other namespace has had or will have.
    pub fn cookie(&self) -> u64 {
        // SAFETY: The namespace is alive.
        unsafe { bindings::net_cookie(self.as_raw()) }
    }
}

/// Something that uses a namespace without keeping it alive.
pub(super) trait Tenant: Send + Sync {
    /// Stops using the namespace. Called once; may sleep, but not take the RTNL.
    fn evict(&self);
}

kernel::sync::global_lock! {
    // SAFETY: `NamespaceHook::new` initialises it before any use.
    unsafe(uninit) static TENANTS: Mutex<KVec<(u64, Arc<dyn Tenant>)>> = KVec::new();
}

/// Evicts its tenant when it is dropped, or when the namespace goes, whichever is first.
pub(super) struct Lease(Arc<dyn Tenant>);

impl Lease {
    /// If this fails, the tenant is evicted at once.
    pub(super) fn new(namespace: &Namespace, tenant: Arc<dyn Tenant>) -> Result<Self> {
        let entry = (namespace.cookie(), tenant.clone());
        let pushed = TENANTS.lock().push(entry, GFP_KERNEL);
        pushed.inspect_err(|_| tenant.evict())?;
        Ok(Self(tenant))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        evict_where(|_, tenant| Arc::ptr_eq(tenant, &self.0));
    }
}

fn evict_where(leaves: impl Fn(u64, &Arc<dyn Tenant>) -> bool) {
    let mut tenants = TENANTS.lock();
    tenants.retain(|(cookie, tenant)| {
        let leaves = leaves(*cookie, tenant);
        if leaves {
            tenant.evict();
        }
        !leaves
    });
    if tenants.is_empty() {
        *tenants = KVec::new();
    }
}

/// Hears of each namespace that goes.
///
/// # Invariants
///
/// The operations are registered.
pub(crate) struct NamespaceHook(KBox<Opaque<bindings::pernet_operations>>);

// SAFETY: Any thread may unregister the operations.
unsafe impl Send for NamespaceHook {}
// SAFETY: Nothing can be done through a shared reference.
unsafe impl Sync for NamespaceHook {}

impl NamespaceHook {
    /// # Safety
    ///
    /// There is only one, and every [`Lease`] lies within its life.
    pub(crate) unsafe fn new() -> Result<Self> {
        /// # Safety
        ///
        /// `net` is being destroyed, and not yet freed.
        unsafe extern "C" fn exit(net: *mut bindings::net) {
            // SAFETY: By the caller's promise.
            let gone = unsafe { bindings::net_cookie(net) };
            evict_where(|cookie, _| cookie == gone);
        }

        // SAFETY: By the caller's promise, this is the first use.
        unsafe { TENANTS.init() };
        let operations = bindings::pernet_operations {
            exit: Some(exit),
            ..Default::default()
        };
        let operations = KBox::new(Opaque::new(operations), GFP_KERNEL)?;
        // SAFETY: The box stays in place until `drop` unregisters it. As a device's, its `exit`
        // runs before those of the protocols.
        to_result(unsafe { bindings::register_pernet_device(operations.get()) })?;
        Ok(Self(operations))
    }
}

impl Drop for NamespaceHook {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::unregister_pernet_device(self.0.get()) };
    }
}
