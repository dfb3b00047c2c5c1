// SPDX-License-Identifier: GPL-2.0

//! Registering a device, and following its netdev.

use efa_abi::Efa;
use kernel::{
    faux, new_mutex,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
};
use rdma::{
    ib::{DeviceHandle, Registration},
    net::{AddressWatch, Namespace, NetDevice, Watch, Watcher},
    sync::{
        task::{Job, Task},
        Bh, Slot,
    },
};
use verbs::{Binding, Endpoints, Interface, Linked, Reservation};

use crate::{device::Device, transmit::Source, Shared};

/// Half of the bus and slot numbers, so that a random pair is soon found free.
pub(crate) const MAX_DEVICES: u32 = 1 << (PARENT_BITS - 1);
const PARENT_BITS: u32 = 8 + SLOT_BITS;
const SLOT_BITS: u32 = 5;

/// Keeps a device's GID that of its netdev.
#[pin_data]
struct Follower {
    device: Arc<Device>,
    handle: DeviceHandle,
    endpoints: Arc<Endpoints<Device>>,
    #[pin]
    changing: Mutex<()>,
}

impl Follower {
    fn update(&self) -> Result {
        let _changing = self.changing.lock();
        let netdev = &self.device.netdev;
        let (namespace, address) = (netdev.namespace(), netdev.address());
        let interface = namespace
            .as_ref()
            .map(|namespace| Interface::new(netdev, namespace));
        let old = (self.device.source.get(&Bh::disable())).map(|old| (old.address, old.interface));
        if old == address.zip(interface) {
            return Ok(());
        }
        self.unbind();
        if let (Some(namespace), Some(address), Some(interface)) = (namespace, address, interface) {
            let (room, device) = (KBox::new_uninit(GFP_KERNEL)?, self.device.clone());
            let binding = Binding {
                address,
                interface,
                device,
                gid_index: 0,
                inherited: false,
            };
            let sender = self.endpoints.bind(&namespace, binding)?;
            self.device.source.replace(Some(room.write(Source {
                address,
                interface,
                sender,
            })));
            self.handle.gid_changed();
        }
        Ok(())
    }

    fn unbind(&self) {
        if let Some(old) = self.device.source.replace(None) {
            self.endpoints
                .unbind(old.interface.namespace, &self.device, 0);
            self.handle.gid_changed();
        }
    }
}

impl Job for Follower {
    const BLOCKS: bool = true;

    fn run(follower: &Task<Self>) {
        if let Err(error) = follower.update() {
            pr_warn!("cannot take the netdev's new address ({error:?})\n");
        }
    }
}

/// Stops a [`Follower`] when it is dropped.
struct Following(Arc<Task<Follower>>);

impl Watcher for Following {
    fn changed(&self, netdev: &NetDevice) {
        self.0.handle.update_port_state(netdev);
        self.0.schedule();
        if !netdev.is_registered() {
            verbs::reap_links();
        }
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.0.stop();
        self.0.unbind();
    }
}

/// A registered device. The fields are dropped in this order.
pub(crate) struct Link {
    _registration: Registration,
    _addresses: AddressWatch,
    _watch: Pin<KBox<Watch<Following>>>,
    _port: Reservation<Device>,
    _parent: faux::Registration,
    _parent_number: Slot<()>,
    device: Arc<Device>,
}

impl Link {
    pub(crate) fn new(
        name: &CStr,
        netdev: &NetDevice,
        namespace: &Namespace,
        shared: &Shared,
    ) -> Result<Self> {
        let port = Reservation::new(&shared.endpoints, namespace)?;
        // libfabric reads the parent's name as a PCI address, here in domain 0xefa0.
        let number = shared
            .parents
            .reserve(false, || rdma::random() >> (32 - PARENT_BITS))?;
        let (bus, slot) = (
            number.number() >> SLOT_BITS,
            number.number() % (1 << SLOT_BITS),
        );
        let parent = faux::Registration::new(
            &CString::try_from_fmt(fmt!("efa0:{bus:02x}:{slot:02x}.0"))?,
            None,
        )?;

        let device = Device::new(netdev)?;
        let owner = kernel::module::this_module::<crate::LocalModule>();
        let builder = Efa::builder(
            device.clone(),
            owner,
            parent.as_ref().as_ref(),
            verbs::guid(netdev),
            namespace,
        )?;
        device.monitor.attach(builder.handle());
        let (followed, handle) = (device.clone(), builder.handle());
        let follower = pin_init!(Follower {
            device: followed,
            handle,
            endpoints: shared.endpoints.clone(),
            changing <- new_mutex!(()),
        });
        let follower = Task::new(follower, kernel::static_lock_class!(), GFP_KERNEL)?;
        let watch = Watch::new(netdev, Following(follower.clone()))?;
        let woken = follower.clone();
        let addresses = AddressWatch::new(KBox::new(move || woken.schedule(), GFP_KERNEL)?)?;
        follower.update()?;
        let registration = builder.netdev(netdev).register(name)?;
        // For changes during the registration.
        follower.handle.update_port_state(netdev);
        follower.handle.gid_changed();
        Ok(Self {
            _registration: registration,
            _addresses: addresses,
            _watch: watch,
            _port: port,
            _parent: parent,
            _parent_number: number,
            device,
        })
    }
}

impl Linked for Link {
    fn netdev(&self) -> &NetDevice {
        &self.device.netdev
    }

    fn is_removed(&self) -> bool {
        self.device.is_removed()
    }
}
