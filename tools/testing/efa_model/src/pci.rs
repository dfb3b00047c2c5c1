// SPDX-License-Identifier: GPL-2.0

//! The PCI function: configuration space and BARs.

use std::{fs::File, io, os::fd::AsRawFd, path::Path, sync::Arc};

use vfio_bindings::bindings::vfio::*;
use vfio_user::{
    DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion, SparseArea,
};

use crate::{
    bus::VECTORS,
    queues::{DOORBELLS_SIZE, SEND_RINGS_SIZE},
    Shared,
};

const REGISTER_BAR: u32 = 0;
const MSIX_BAR: u32 = 1;
const SEND_RING_BAR: u32 = 2;
pub const DOORBELL_BAR: u32 = 4;
const CONFIG_SIZE: usize = 256;
const COMMAND: usize = 4;
const BUS_MASTER: u8 = 1 << 2;
const INTERRUPT_PIN: u64 = 0x3d;
const MSIX: usize = 0x40;
/// A write here makes the model read its settings.
const CONTROL: u64 = 0xf0;

pub fn server(socket: &Path, send_rings: &File) -> Result<Server, vfio_user::Error> {
    let region = |index| {
        let size = match index {
            REGISTER_BAR | MSIX_BAR => 0x1000,
            SEND_RING_BAR => SEND_RINGS_SIZE,
            DOORBELL_BAR => DOORBELLS_SIZE,
            VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SIZE as u64,
            _ => 0,
        };
        let mut region = ServerRegion {
            region_info: vfio_region_info {
                argsz: size_of::<vfio_region_info>() as u32,
                flags: VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE,
                index,
                size,
                ..Default::default()
            },
            sparse_areas: Vec::new(),
            mmap_fd: None,
        };
        if index == SEND_RING_BAR {
            let area = vfio_region_sparse_mmap_area { offset: 0, size };
            region.region_info.flags |= VFIO_REGION_INFO_FLAG_MMAP;
            region.sparse_areas.push(SparseArea { area });
            region.mmap_fd = Some(send_rings.as_raw_fd());
        }
        region
    };
    let irq = |index| IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: match index {
            VFIO_PCI_MSIX_IRQ_INDEX => VECTORS as u32,
            // Never raised, but QEMU warns of a device without it.
            VFIO_PCI_ERR_IRQ_INDEX => 1,
            _ => 0,
        },
    };
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(irq).collect();
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
    Server::new(socket, true, irqs, regions)
}

pub struct Function {
    shared: Arc<Shared>,
    /// QEMU emulates the BARs' addresses and MSI-X over this.
    config: [u8; CONFIG_SIZE],
}

impl Function {
    pub fn new(shared: Arc<Shared>) -> Self {
        let mut config = [0; CONFIG_SIZE];
        for (offset, value) in [
            (0x00, 0xefa3_1d0f),
            // It has capabilities, and is an Ethernet controller.
            (0x04, 0x0010_0000),
            (0x08, 0x0200_0000),
            // The send rings are prefetchable, and have a 64-bit address.
            (0x18, 0b1100),
            (0x2c, 0xefa3_1d0f),
            (0x34, MSIX as u32),
            (MSIX, 0x11 | ((VECTORS as u32 - 1) << 16)),
            (MSIX + 4, MSIX_BAR),
            (MSIX + 8, MSIX_BAR | 0x800),
        ] {
            config[offset..offset + 4].copy_from_slice(&u32::to_le_bytes(value));
        }
        Self { shared, config }
    }
}

impl ServerBackend for Function {
    /// All else reads as ones: registers are read indirectly.
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let mut device = self.shared.device.lock().unwrap();
        // A device that was removed cannot be written to, so looking for it also takes the settings.
        if device.bus.unplugged && offset == 0 {
            device.take_settings();
        }
        // QEMU itself reads the pin, when MSI-X is turned off.
        let present = !device.bus.unplugged || offset == INTERRUPT_PIN;
        match self
            .config
            .get(offset as usize..offset as usize + data.len())
        {
            Some(bytes) if present && region == VFIO_PCI_CONFIG_REGION_INDEX => {
                data.copy_from_slice(bytes)
            }
            _ => data.fill(0xff),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut device = self.shared.device.lock().unwrap();
        match (region, data.try_into().map(u32::from_le_bytes)) {
            (VFIO_PCI_CONFIG_REGION_INDEX, _) if offset == CONTROL => device.take_settings(),
            (VFIO_PCI_CONFIG_REGION_INDEX, _) if offset == COMMAND as u64 => {
                self.config[COMMAND] = data[0];
                device.bus.master = data[0] & BUS_MASTER != 0;
            }
            (VFIO_PCI_CONFIG_REGION_INDEX | MSIX_BAR, _) => {}
            _ if device.bus.unplugged => {}
            (REGISTER_BAR, Ok(value)) => device.write_register(offset, value),
            (DOORBELL_BAR, Ok(value)) => device.ring_doorbell(offset, value),
            _ => device.bus.complain(format!("write to BAR {region}")),
        }
        if device.has_work() {
            self.shared.work.notify_one();
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let (bus, writable) = (
            &mut self.shared.device.lock().unwrap().bus,
            flags.contains(DmaMapFlags::WRITE),
        );
        file.map_or(Ok(()), |file| {
            bus.map(address, size, file, offset, writable)
        })
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let range = match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            true => 0..u64::MAX,
            false => address..address.saturating_add(size),
        };
        self.shared.device.lock().unwrap().bus.unmap(range);
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.shared.device.lock().unwrap().reset();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        _flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index == VFIO_PCI_MSIX_IRQ_INDEX {
            let count = if count == 0 { VECTORS } else { count as usize };
            let (mut device, mut files) = (self.shared.device.lock().unwrap(), files.into_iter());
            for vector in (device.bus.vectors.iter_mut().skip(start as usize)).take(count) {
                *vector = files.next();
            }
        }
        Ok(())
    }
}
