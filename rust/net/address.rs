// SPDX-License-Identifier: GPL-2.0

//! The IP addresses of network devices.

use core::net::{IpAddr, Ipv6Addr};

use kernel::{prelude::*, types::Opaque};

use super::NetDevice;
use crate::bindings;

impl NetDevice {
    /// Its first IPv4 address, or else its first lasting IPv6 address of the widest scope.
    pub fn address(&self) -> Option<IpAddr> {
        let mut address = [0; 16];
        // SAFETY: The device is held, and the helper writes 16 bytes.
        unsafe { bindings::dev_first_address(self.as_raw(), address.as_mut_ptr()) }
            .then(|| Ipv6Addr::from(address).to_canonical())
    }
}

#[repr(C)]
struct Hook {
    block: Opaque<bindings::notifier_block>,
    changed: *const (dyn Fn() + Send + Sync),
}

/// Calls a closure, which may not sleep, whenever any network device gains or loses an address.
///
/// # Invariants
///
/// The hooks are registered, for IPv4 and for IPv6, and point to the closure.
pub struct AddressWatch {
    hooks: KBox<[Hook; 2]>,
    _changed: KBox<dyn Fn() + Send + Sync>,
}

// SAFETY: Any thread may unregister the hooks, and the closure is `Send` and `Sync`.
unsafe impl Send for AddressWatch {}
// SAFETY: Nothing can be done through a shared reference.
unsafe impl Sync for AddressWatch {}

impl AddressWatch {
    /// Begins to watch.
    pub fn new(changed: KBox<dyn Fn() + Send + Sync>) -> Result<Self> {
        let hook = || Hook {
            block: Opaque::new(bindings::notifier_block {
                notifier_call: Some(notified),
                ..Default::default()
            }),
            changed: &raw const *changed,
        };
        let hooks = KBox::new([hook(), hook()], GFP_KERNEL)?;
        let [ipv4, ipv6] = &*hooks;
        // SAFETY: Both boxes stay in place until `drop` has unregistered the hooks. Registering
        // fails only for a block that is registered already.
        unsafe {
            bindings::register_inetaddr_notifier(ipv4.block.get());
            bindings::register_inet6addr_notifier(ipv6.block.get());
        }
        Ok(Self {
            hooks,
            _changed: changed,
        })
    }
}

impl Drop for AddressWatch {
    fn drop(&mut self) {
        let [ipv4, ipv6] = &*self.hooks;
        // SAFETY: By the invariant. Both calls wait for running callbacks.
        unsafe {
            bindings::unregister_inetaddr_notifier(ipv4.block.get());
            bindings::unregister_inet6addr_notifier(ipv6.block.get());
        }
    }
}

/// # Safety
///
/// `block` is the start of a registered `Hook`.
unsafe extern "C" fn notified(
    block: *mut bindings::notifier_block,
    _event: c_ulong,
    _address: *mut c_void,
) -> c_int {
    // SAFETY: By the caller's promise, and the invariant of `AddressWatch`.
    unsafe { (*(*block.cast::<Hook>()).changed)() };
    bindings::NOTIFY_DONE as c_int
}
