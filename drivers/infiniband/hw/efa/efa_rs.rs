// SPDX-License-Identifier: GPL-2.0

//! A PCI driver for EFA adapters. It is tested against a device model only.
//!
//! Processes reach the adapter directly, so this is its control path: [`registers`] carry the
//! [`admin`] queue, over which [`adapter`] serves the user ABI.

#![forbid(unsafe_code)]

mod adapter;
mod address;
mod admin;
mod commands;
mod counters;
mod events;
mod features;
mod queues;
mod region;
mod registers;
mod ring;

use efa_abi::Efa;
use kernel::{device::Core, device_id::IdArray, pci, prelude::*, sync::Arc};
use rdma::{
    ib::Registration,
    net::Namespace,
    pci::{AdapterWithShutdown, Function, Interrupts, Shutdown},
};

use adapter::Adapter;
use admin::{Admin, Handle, Running};
use events::Listeners;
use features::Features;
use registers::{Reason, Registers};

const NAME: &CStr = c"efa_rs";

const fn generation(number: u32) -> (pci::DeviceId, &'static ()) {
    let id = pci::DeviceId::from_id(pci::Vendor::AMAZON, 0xefa0 + number);
    (id, &())
}

/// Unlike one from `pci_device_table!`, this table gives the module no alias. So nothing loads it
/// in place of the kernel's own driver.
static IDS: IdArray<pci::DeviceId, (), 5> = IdArray::new([
    generation(0),
    generation(1),
    generation(2),
    generation(3),
    generation(4),
]);

/// A bound adapter. The fields are in the order of its removal.
struct Binding<'bound> {
    _registration: Registration,
    _event_queues: KVec<Handle>,
    running: Running,
    /// The handlers own the rings, which must outlast the adapter's use of them.
    _interrupts: Interrupts<'bound>,
}

fn bind<'bound>(device: &'bound pci::Device<Core<'_>>) -> Result<Binding<'bound>> {
    let function = Function::enable(device)?;
    let registers = Registers::new(device, function.clone())?;
    // The adapter may still be in a reset that an earlier kernel or driver began.
    let defer_on_timeout = |error| {
        if error == ETIMEDOUT {
            EPROBE_DEFER
        } else {
            error
        }
    };
    let abilities = registers.start().map_err(defer_on_timeout)?;
    function.set_dma_bits(device, abilities.dma_bits)?;

    let mut interrupts = Interrupts::new(device, 1 + kernel::cpu::nr_cpu_ids())?;
    let running = Admin::start(device, registers, &abilities, &mut interrupts)?;
    let admin = running.admin();
    let features = Features::read(device, admin)?;
    features.enable_notices(admin)?;
    let listeners = Listeners::new()?;
    let event_queues = events::start(device, admin, &features, &listeners, &mut interrupts)?;
    features.describe_host(device, admin)?;

    let adapter = Adapter::new(device, admin, &features, listeners, &event_queues)?;
    let builder = Efa::builder(
        Arc::new(adapter, GFP_KERNEL)?,
        kernel::module::this_module::<LocalModule>(),
        device.as_ref(),
        features.device.guid,
        Namespace::initial(),
    )?;
    admin.report_to(builder.handle());
    Ok(Binding {
        _registration: builder.register_adapter(c"efa_%d", &function, event_queues.len())?,
        _event_queues: event_queues,
        running,
        _interrupts: interrupts,
    })
}

struct Driver;

impl pci::Driver for Driver {
    type IdInfo = ();
    type Data<'bound> = Binding<'bound>;

    const ID_TABLE: pci::IdTable<()> = &IDS;

    fn probe<'bound>(
        device: &'bound pci::Device<Core<'_>>,
        known: Option<&'bound ()>,
    ) -> impl PinInit<Binding<'bound>, Error> + 'bound {
        known.ok_or(ENODEV)?;
        let binding = bind(device)?;
        dev_info!(
            device,
            "bound; this driver is tested against a model only\n"
        );
        Ok(binding)
    }
}

impl Shutdown for Driver {
    fn shutdown(binding: Pin<&Binding<'_>>) {
        binding.running.stop_adapter(Reason::Shutdown);
    }
}

kernel::module_driver!(<T>, AdapterWithShutdown<T>, {
    type: Driver,
    name: "efa_rs",
    description: "Elastic Fabric Adapter",
    license: "GPL",
});
