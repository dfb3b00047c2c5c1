// SPDX-License-Identifier: GPL-2.0

//! The `shutdown` callback of a PCI driver, which the kernel crate's adapter does not set.

use kernel::{
    device::CoreInternal,
    driver::{DriverLayout, RegistrationOps},
    pci,
    prelude::*,
    types::Opaque,
};

use crate::bindings;

/// A PCI driver that quiesces its devices before a reboot, a power-off or a kexec.
pub trait Shutdown: pci::Driver {
    /// Stops the device's DMA and interrupts. The device stays bound, and may still be in use.
    fn shutdown(data: Pin<&Self::Data<'_>>);
}

/// [`pci::Adapter`] with [`Shutdown::shutdown`], for `module_driver!`.
pub struct AdapterWithShutdown<T: Shutdown>(T);

// SAFETY: Every item is that of `pci::Adapter<T>`, whose `probe` stores the driver data.
unsafe impl<T: Shutdown> DriverLayout for AdapterWithShutdown<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = T::Data<'bound>;
    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<T>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: `register` succeeds only if that of `pci::Adapter<T>` does, which `unregister` undoes.
unsafe impl<T: Shutdown> RegistrationOps for AdapterWithShutdown<T> {
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: `driver` is initialised and not yet registered, so nothing else accesses it. The
        // caller keeps it pinned until `unregister`.
        unsafe {
            (*driver.get()).shutdown = Some(shutdown_callback::<T>);
            pci::Adapter::<T>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The caller has registered `driver`, and so with `pci::Adapter<T>`.
        unsafe { pci::Adapter::<T>::unregister(driver) }
    }
}

/// # Safety
///
/// Only the PCI core calls this, under the device lock, for a device that is bound to `T`.
unsafe extern "C" fn shutdown_callback<T: Shutdown>(device: *mut bindings::pci_dev) {
    // SAFETY: `pci::Device` is transparent, and this is a bus callback.
    let device = unsafe { &*device.cast::<pci::Device<CoreInternal<'_>>>() };
    // SAFETY: `probe` has stored a `T::Data`, and the device lock excludes unbinding.
    T::shutdown(unsafe { device.as_ref().drvdata_borrow::<T::Data<'_>>() });
}
