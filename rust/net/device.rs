// SPDX-License-Identifier: GPL-2.0

//! Network devices, and notice of their changes.

use core::ptr::NonNull;

use kernel::{
    error::to_result,
    prelude::*,
    sync::aref::{ARef, AlwaysRefCounted},
    types::Opaque,
};

use super::Namespace;
use crate::bindings;

/// A `struct net_device`. Unregistering one waits for every reference to it.
#[repr(transparent)]
pub struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: The methods read fields that may be read from any thread.
unsafe impl Send for NetDevice {}
// SAFETY: As above.
unsafe impl Sync for NetDevice {}

// SAFETY: The device stays allocated while it is held.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        // SAFETY: The reference shows that the device is held.
        unsafe { bindings::dev_hold(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up its hold.
        unsafe { bindings::dev_put(this.as_ptr().cast()) };
    }
}

impl NetDevice {
    /// # Safety
    ///
    /// `device` is held during `'a`.
    pub(crate) unsafe fn from_raw<'a>(device: *mut bindings::net_device) -> &'a Self {
        // SAFETY: The type is transparent.
        unsafe { &*device.cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// Its namespace, unless that is being destroyed.
    pub fn namespace(&self) -> Option<ARef<Namespace>> {
        // SAFETY: The device is held.
        let net = NonNull::new(unsafe { bindings::dev_get_net(self.as_raw()) })?;
        // SAFETY: The helper took a reference, and `Namespace` is transparent.
        Some(unsafe { ARef::from_raw(net.cast()) })
    }

    /// Its number in its namespace.
    pub fn index(&self) -> u32 {
        // SAFETY: The device is held.
        unsafe { bindings::dev_ifindex(self.as_raw()) }
    }

    /// The longest IP packet that it carries.
    pub fn mtu(&self) -> u32 {
        // SAFETY: The device is held.
        unsafe { bindings::dev_mtu(self.as_raw()) }
    }

    /// Whether the administrator has set it up.
    pub fn is_up(&self) -> bool {
        // SAFETY: The device is held.
        unsafe { bindings::dev_is_up(self.as_raw()) }
    }

    /// Whether it is up and has a carrier.
    pub fn is_active(&self) -> bool {
        // SAFETY: The device is held.
        unsafe { bindings::ib_get_curr_port_state(self.as_raw()) == bindings::IB_PORT_ACTIVE }
    }

    /// Whether it still exists. If not, it must be released.
    pub fn is_registered(&self) -> bool {
        // SAFETY: The device is held.
        unsafe { bindings::dev_is_registered(self.as_raw()) }
    }

    /// Its VLAN, if it is a VLAN device.
    pub fn vlan(&self) -> Option<u16> {
        // SAFETY: The device is held.
        u16::try_from(unsafe { bindings::dev_vlan_id(self.as_raw()) }).ok()
    }

    /// The index of the VRF that it is in, or 0.
    pub fn get_vrf_index(&self) -> u32 {
        // SAFETY: The device is held.
        unsafe { bindings::l3mdev_master_ifindex(self.as_raw()) }
    }

    /// Whether its link layer can carry IP, which those of CAN and of monitors cannot.
    pub fn carries_ip(&self) -> bool {
        // SAFETY: The device is held.
        unsafe { bindings::dev_carries_ip(self.as_raw()) }
    }

    /// Whether it is an IPoIB netdev.
    pub fn is_infiniband(&self) -> bool {
        // SAFETY: The device is held.
        unsafe { bindings::dev_is_infiniband(self.as_raw()) }
    }

    /// The device that its VLAN tags are sent on, or itself if it is no VLAN device.
    pub(crate) fn below_vlans(&self) -> &Self {
        // SAFETY: The device is held, and a VLAN device holds the one below until it is freed.
        unsafe { Self::from_raw(bindings::dev_below_vlans(self.as_raw())) }
    }

    /// Whether `other` is this device, or is stacked on it.
    pub fn carries(&self, other: &Self) -> bool {
        // SAFETY: Both are held.
        unsafe { bindings::dev_carries(self.as_raw(), other.as_raw()) }
    }

    /// Its Ethernet address, if it has one.
    pub fn ether_address(&self) -> Option<[u8; 6]> {
        let mut address = [0; 6];
        // SAFETY: The device is held, and the helper writes six bytes.
        unsafe { bindings::dev_ether_addr(self.as_raw(), address.as_mut_ptr()) }.then_some(address)
    }
}

/// Hears of the changes to a network device.
pub trait Watcher: Send + Sync + 'static {
    /// The device's state, MTU or registration may have changed. The RTNL is held.
    fn changed(&self, device: &NetDevice);
}

/// Passes the network stack's events on to each [`Watch`].
///
/// A watch cannot be a notifier of the stack's own. Unregistering one waits for any namespace that
/// is being destroyed, and that waits for its devices, one of which the watch may hold.
pub(crate) struct Relay(());

impl Relay {
    /// # Safety
    ///
    /// There is only one.
    pub(crate) unsafe fn new() -> Result<Self> {
        // SAFETY: By the caller's promise, it is not yet registered.
        to_result(unsafe { bindings::netdev_relay_start() }).map(Self)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // SAFETY: `new` registered it.
        unsafe { bindings::netdev_relay_stop() };
    }
}

/// Calls a [`Watcher`] until it is dropped. Making and dropping one sleep.
///
/// # Invariants
///
/// `notifier` is registered.
#[pin_data(PinnedDrop)]
pub struct Watch<T: Watcher> {
    device: ARef<NetDevice>,
    watcher: T,
    #[pin]
    notifier: Opaque<bindings::notifier_block>,
}

// SAFETY: Any thread may unregister the notifier, and the watcher is `Send` and `Sync`.
unsafe impl<T: Watcher> Send for Watch<T> {}
// SAFETY: Nothing can be done through a shared reference.
unsafe impl<T: Watcher> Sync for Watch<T> {}

impl<T: Watcher> Watch<T> {
    /// Watches `device`, in whichever namespace it comes to be.
    pub fn new(device: &NetDevice, watcher: T) -> Result<Pin<KBox<Self>>> {
        let init = try_pin_init!(Self {
            device: device.into(),
            watcher,
            notifier <- Opaque::try_ffi_init(|block: *mut bindings::notifier_block| {
                // SAFETY: `block` is valid and pinned until `drop` unregisters it, and the other
                // fields, which the callback uses, are initialised.
                unsafe {
                    block.write(bindings::notifier_block {
                        notifier_call: Some(Self::notified),
                        ..Default::default()
                    });
                    to_result(bindings::netdev_relay_add(block))
                }
            }),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// The network stack calls this for the `notifier` of a `Watch<T>`.
    unsafe extern "C" fn notified(
        block: *mut bindings::notifier_block,
        _event: c_ulong,
        info: *mut c_void,
    ) -> c_int {
        // SAFETY: Unregistering waits for this callback, so the container is alive.
        let this = unsafe { &*kernel::container_of!(Opaque::cast_from(block), Self, notifier) };
        // SAFETY: `info` describes an event of this chain.
        if unsafe { bindings::netdev_notifier_info_to_dev(info) } == this.device.as_raw() {
            this.watcher.changed(&this.device);
        }
        bindings::NOTIFY_DONE as c_int
    }
}

#[pinned_drop]
impl<T: Watcher> PinnedDrop for Watch<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant.
        unsafe { bindings::netdev_relay_remove(self.notifier.get()) };
    }
}
