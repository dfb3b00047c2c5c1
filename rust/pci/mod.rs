// SPDX-License-Identifier: GPL-2.0

//! What an RDMA adapter needs beyond the kernel crate's PCI abstractions.

mod bar;
mod function;
mod interrupts;
mod shutdown;

pub use bar::{reserve_bar, BarWindow, Caching, UserBar};
pub use function::Function;
pub use interrupts::{Handler, Interrupts};
pub use shutdown::{AdapterWithShutdown, Shutdown};

use kernel::{pci, prelude::*};

use crate::bindings;

fn raw(device: &pci::Device) -> *mut bindings::pci_dev {
    // `Device` is transparent.
    core::ptr::from_ref(device).cast_mut().cast()
}

/// The running kernel, as an adapter's firmware is told of it.
pub struct KernelVersion {
    /// What `uname -r` prints.
    pub release: &'static CStr,
    /// What `uname -v` prints.
    pub build: &'static CStr,
    /// `LINUX_VERSION_CODE`.
    pub code: u32,
}

/// The running kernel's version.
pub fn kernel_version() -> KernelVersion {
    // SAFETY: Both are C strings of the initial namespace, which never change.
    unsafe {
        KernelVersion {
            release: CStr::from_char_ptr(bindings::uts_release()),
            build: CStr::from_char_ptr(bindings::uts_version()),
            code: bindings::linux_version_code(),
        }
    }
}
