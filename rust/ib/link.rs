// SPDX-License-Identifier: GPL-2.0

//! Types of link for `rdma link add`.

use kernel::{prelude::*, types::Opaque};

use super::object::status;
use crate::{bindings, net::NetDevice};

/// Makes the devices of one type of link.
pub trait LinkOps {
    /// The name of the type, of at most 15 characters.
    const TYPE: &'static CStr;

    /// Makes a device called `name` on `netdev`.
    fn new_link(name: &CStr, netdev: &NetDevice) -> Result;
}

/// A registered type of link. Dropping it waits for any call of [`LinkOps::new_link`].
pub struct LinkType(KBox<Opaque<bindings::rdma_link_ops>>);

// SAFETY: Any thread may unregister the type.
unsafe impl Send for LinkType {}
// SAFETY: Nothing can be done through a shared reference.
unsafe impl Sync for LinkType {}

impl LinkType {
    /// Registers the type.
    pub fn new<L: LinkOps>() -> Result<Self> {
        let ops = bindings::rdma_link_ops {
            type_: L::TYPE.as_char_ptr(),
            newlink: Some(new_link::<L>),
            ..Default::default()
        };
        let ops = KBox::new(Opaque::new(ops), GFP_KERNEL)?;
        // SAFETY: The box stays in place until `drop` unregisters it. ib_core refuses a duplicate
        // with only a warning, and the empty list lets it be unregistered all the same.
        unsafe {
            bindings::INIT_LIST_HEAD(&raw mut (*ops.get()).list);
            bindings::rdma_link_register(ops.get());
        }
        Ok(Self(ops))
    }
}

impl Drop for LinkType {
    fn drop(&mut self) {
        // SAFETY: `new` registered it.
        unsafe { bindings::rdma_link_unregister(self.0.get()) };
    }
}

/// # Safety
///
/// `name` is a C string and `netdev` is held.
unsafe extern "C" fn new_link<L: LinkOps>(
    name: *const c_char,
    netdev: *mut bindings::net_device,
) -> c_int {
    // SAFETY: By the caller's promise.
    status(|| unsafe { L::new_link(CStr::from_char_ptr(name), NetDevice::from_raw(netdev)) })
}
