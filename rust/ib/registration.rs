// SPDX-License-Identifier: GPL-2.0

//! Setting a device up, and registering it.

use core::{marker::PhantomData, mem::ManuallyDrop, ptr::NonNull};

use kernel::{
    device,
    error::to_result,
    prelude::*,
    sync::{aref::ARef, Arc},
};

use super::{object::Object, DeviceOps, Driver, PORT};
use crate::{
    bindings,
    net::{Namespace, NetDevice},
    pci::Function,
};

/// The kernel driver that a user-space provider expects.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum DriverId {
    /// `libhfi1verbs`.
    Hfi1 = bindings::RDMA_DRIVER_HFI1,
    /// `libbnxt_re`.
    BnxtRe = bindings::RDMA_DRIVER_BNXT_RE,
    /// `librxe`.
    Rxe = bindings::RDMA_DRIVER_RXE,
    /// `libefa`.
    Efa = bindings::RDMA_DRIVER_EFA,
}

/// A command that user space may send only where the driver allows it.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Command {
    /// `post_send`, with or without requests.
    PostSend = bindings::IB_USER_VERBS_CMD_POST_SEND,
    /// `req_notify_cq`.
    ArmCq = bindings::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ,
}

/// What a kind of device is to user space.
#[derive(Clone, Copy)]
pub struct Identity {
    /// Which provider drives it.
    pub driver_id: DriverId,
    /// The version of that provider's ABI.
    pub abi_version: u32,
    /// The commands that it needs beyond the usual ones.
    pub commands: &'static [Command],
    /// The node description.
    pub description: &'static CStr,
}

/// What lies behind an `ib_device`, from its allocation until `dealloc_driver`.
pub(super) struct DeviceData<D> {
    pub(super) driver: Arc<D>,
    pub(super) netdev: Option<ARef<NetDevice>>,
    pub(super) parent: Option<ARef<device::Device>>,
    pub(super) counters: KVec<bindings::rdma_stat_desc>,
    pub(super) definitions: super::method::Definitions,
}

pub(super) type DeviceObject<D> = Object<bindings::ib_device, DeviceData<D>>;

/// The driver of `device`.
///
/// # Safety
///
/// A `Builder<D>` allocated the device, and one of its callbacks is running during `'a`.
#[inline]
pub(super) unsafe fn driver<'a, D: Driver>(device: *mut bindings::ib_device) -> &'a Arc<D> {
    // SAFETY: `dealloc_driver`, which takes the data, is the last callback.
    &unsafe { DeviceObject::<D>::get(device) }.driver
}

/// A reference that keeps an `ib_device` allocated, but not registered.
#[derive(Clone)]
pub struct DeviceHandle {
    raw: NonNull<bindings::ib_device>,
    _allocated: ARef<device::Device>,
}

// SAFETY: Each use of the device is one that ib_core allows from any thread.
unsafe impl Send for DeviceHandle {}
// SAFETY: As above.
unsafe impl Sync for DeviceHandle {}

impl DeviceHandle {
    /// Calls `use_name` with the device's present name. Works in any context.
    pub fn with_name(&self, use_name: impl FnOnce(&CStr)) {
        let mut name = [0; bindings::IB_DEVICE_NAME_MAX as usize];
        // SAFETY: The device is allocated, and the helper writes that many bytes.
        unsafe { bindings::ib_device_read_name(self.raw.as_ptr(), name.as_mut_ptr()) };
        use_name(CStr::from_bytes_until_nul(&name).unwrap_or_default());
    }

    /// Calls `use_device` if the device is registered, and keeps it so meanwhile.
    pub(super) fn if_registered(&self, use_device: impl FnOnce(*mut bindings::ib_device)) {
        // SAFETY: The device is allocated.
        if unsafe { bindings::ib_device_try_get(self.raw.as_ptr()) } {
            use_device(self.raw.as_ptr());
            // SAFETY: This is the reference that was just taken.
            unsafe { bindings::ib_device_put(self.raw.as_ptr()) };
        }
    }
}

/// A device that is not yet registered.
///
/// # Invariants
///
/// `device` is ours, and has a `DeviceData<D>` and the callbacks for `D`.
pub struct Builder<D: DeviceOps> {
    device: NonNull<bindings::ib_device>,
    _driver: PhantomData<Arc<D>>,
}

impl<D: DeviceOps> Builder<D> {
    /// Allocates a device with contexts and protection domains.
    ///
    /// Its callbacks are code of `owner`, which must drop the [`Registration`] before it goes. It
    /// belongs to `namespace` only when RDMA namespaces are exclusive.
    pub fn new(
        driver: Arc<D>,
        owner: &'static ThisModule,
        identity: &Identity,
        guid: [u8; 8],
        namespace: &Namespace,
    ) -> Result<Self> {
        let mut counters = KVec::new();
        for name in driver.counter_names() {
            let name = name.as_char_ptr();
            counters.push(
                bindings::rdma_stat_desc {
                    name,
                    ..Default::default()
                },
                GFP_KERNEL,
            )?;
        }
        // SAFETY: The namespace is alive, and ib_core moves the device out before it goes.
        let device =
            unsafe { bindings::ib_alloc_device(DeviceObject::<D>::SIZE, namespace.as_raw()) };
        let device = NonNull::new(device).ok_or(ENOMEM)?;
        let data = DeviceData {
            driver,
            netdev: None,
            parent: None,
            counters,
            definitions: Default::default(),
        };
        // SAFETY: The allocation has that layout, and is ours.
        unsafe { DeviceObject::set(device.as_ptr(), data) };
        let mut this = Self {
            device,
            _driver: PhantomData,
        };

        let raw = this.raw();
        raw.node_guid = u64::from_ne_bytes(guid);
        raw.phys_port_cnt = PORT;
        raw.num_comp_vectors = kernel::cpu::nr_cpu_ids() as c_int;
        for (to, from) in raw
            .node_desc
            .iter_mut()
            .zip(identity.description.to_bytes())
        {
            *to = *from;
        }
        for command in identity.commands {
            raw.uverbs_cmd_mask |= 1 << *command as u32;
        }
        raw.ops.owner = owner.as_ptr();
        raw.ops.driver_id = identity.driver_id as u32;
        raw.ops.uverbs_abi_ver = identity.abi_version;
        raw.ops.dealloc_driver = Some(dealloc_driver::<D>);
        super::device::install::<D>(&mut raw.ops);
        super::context::install::<D>(&mut raw.ops);
        Ok(this)
    }

    pub(super) fn raw(&mut self) -> &mut bindings::ib_device {
        // SAFETY: Nothing else knows of the device yet.
        unsafe { self.device.as_mut() }
    }

    pub(super) fn data(&mut self) -> &mut DeviceData<D> {
        // SAFETY: By the invariant the data is set, and nothing else knows of the device yet.
        unsafe { &mut *DeviceObject::<D>::slot(self.device.as_ptr()) }
    }

    /// A handle that is of use once the device is registered.
    pub fn handle(&self) -> DeviceHandle {
        DeviceHandle {
            raw: self.device,
            // SAFETY: The device is allocated.
            _allocated: unsafe {
                device::Device::get_device(bindings::ib_device_dev(self.device.as_ptr()))
            },
        }
    }

    /// Registers the device, with no DMA device. Verbs are called before this returns.
    pub fn register(self, name: &CStr) -> Result<Registration> {
        // SAFETY: The device is ours.
        unsafe { bindings::ib_mark_name_assigned_by_user(self.device.as_ptr()) };
        self.register_with(name, None)
    }

    /// Registers a device whose DMA is that of `function`. A `%d` in the name becomes a number.
    ///
    /// It cannot offer [`Self::kernel_regions`]: those take bus addresses for the kernel's own.
    pub fn register_adapter(
        mut self,
        name: &CStr,
        function: &Function,
        completion_vectors: usize,
    ) -> Result<Registration> {
        let raw = self.raw();
        if raw.ops.get_dma_mr.is_some() {
            return Err(EINVAL);
        }
        raw.num_comp_vectors = c_int::try_from(completion_vectors.max(1))?;
        self.parent(function.device())
            .register_with(name, Some(function))
    }

    /// `dma` is the device's parent, so it is held for as long as the device is registered.
    fn register_with(self, name: &CStr, dma: Option<&Function>) -> Result<Registration> {
        let dma = dma.map_or(core::ptr::null_mut(), Function::raw_device);
        let device = self.device.as_ptr();
        // Once it is registered, anyone may unregister and free it.
        let handle = self.handle();
        // SAFETY: By the invariant. If this fails, the device is still ours.
        to_result(unsafe { bindings::ib_register_device(device, name.as_char_ptr(), dma) })?;
        let _owned_by_ib_core = ManuallyDrop::new(self);
        Ok(Registration(handle))
    }
}

impl<D: DeviceOps> Drop for Builder<D> {
    fn drop(&mut self) {
        // SAFETY: The device is ours, and not registered.
        unsafe { bindings::ib_dealloc_device(self.device.as_ptr()) };
    }
}

/// # Safety
///
/// ib_core calls this once, as its last callback, on a device of a `Builder<D>`.
unsafe extern "C" fn dealloc_driver<D: DeviceOps>(device: *mut bindings::ib_device) {
    // SAFETY: By the caller's promise.
    unsafe { DeviceObject::<D>::take(device) }.driver.removed();
}

/// A registered device, which `rdma link del` may unregister at any time.
///
/// Dropping it unregisters the device if need be, and either way waits for its last callback. That
/// must not happen under the RTNL.
pub struct Registration(DeviceHandle);

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: The device is allocated. Unregistering it twice, even at once, is allowed.
        unsafe { bindings::ib_unregister_device(self.0.raw.as_ptr()) };
    }
}
