// SPDX-License-Identifier: GPL-2.0

//! A PCI function's right to do DMA.

use kernel::{
    device::{self, Core},
    devres,
    dma::{Device as _, DmaMask},
    pci,
    prelude::*,
    sync::aref::ARef,
};

use super::raw;
use crate::bindings;

/// A function that is enabled until its driver is unbound.
#[derive(Clone)]
pub struct Function(ARef<pci::Device>);

/// # Invariants
///
/// It owns one count of the function's being enabled.
struct Enabled(ARef<pci::Device>);

impl Drop for Enabled {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::pci_disable_device(raw(&self.0)) };
    }
}

impl Function {
    /// Enables the function's BARs, but not yet its DMA.
    pub fn enable(device: &pci::Device<Core<'_>>) -> Result<Self> {
        device.enable_device_mem()?;
        devres::register(device.as_ref(), Enabled(device.into()), GFP_KERNEL)?;
        Ok(Self(device.into()))
    }

    /// Says how wide its DMA addresses are. Its segments have no limit.
    pub fn set_dma_bits(&self, probing: &pci::Device<Core<'_>>, bits: u32) -> Result {
        // SAFETY: Only a bus callback has a `Core` device, and that is what sets DMA up: no
        // mapping is being made meanwhile.
        unsafe {
            probing.dma_set_max_seg_size(u32::MAX);
            probing.dma_set_mask_and_coherent(DmaMask::try_new(bits)?)
        }
    }

    /// The generic device.
    pub fn device(&self) -> &device::Device {
        (*self.0).as_ref()
    }

    pub(crate) fn raw_device(&self) -> *mut bindings::device {
        // `Device` is transparent.
        core::ptr::from_ref(self.device()).cast_mut().cast()
    }

    /// Lets it do DMA, and interrupt.
    pub fn start_dma(&self) {
        // SAFETY: The device is alive.
        unsafe { bindings::pci_set_master(raw(&self.0)) };
    }

    /// Forbids that, whatever its firmware does, and waits for the writes that are under way.
    pub fn stop_dma(&self) {
        // SAFETY: The device is alive.
        unsafe { bindings::pci_stop_dma(raw(&self.0)) };
    }

    /// Whether it still answers.
    pub fn is_present(&self) -> bool {
        // SAFETY: The device is alive.
        unsafe { bindings::pci_function_answers(raw(&self.0)) }
    }
}
