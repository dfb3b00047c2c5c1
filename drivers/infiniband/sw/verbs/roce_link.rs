// SPDX-License-Identifier: GPL-2.0

//! Registering a RoCE device, and following its netdev.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    ib::{Builder, DeviceHandle, Identity, LinkOps, Registration},
    net::{Namespace, NetDevice, Watch, Watcher},
};
use soft_transport::{wire::UDP_PORT, Counter};

use crate::{
    add_device, device::Device, guid, link::log_refusal, net::Reservation, Front, Linked, Monitor,
    Profile, Shared,
};

/// Declares a module that offers one type of RoCE link.
///
/// `front` is its [`Front`] and `profile` its [`Profile`]. The other fields are those of `module!`,
/// with the alias `rdma-link-TYPE`, by which `rdma link add` loads it.
#[macro_export]
macro_rules! module_roce_driver {
    (front: $front:ty, profile: $profile:expr, $($fields:tt)*) => {
        struct RoceDriver {
            _driver: $crate::Driver<Self>,
        }

        impl kernel::Module for RoceDriver {
            fn init(_module: &'static kernel::ThisModule) -> kernel::error::Result<Self> {
                $crate::Driver::new().map(|_driver| Self { _driver })
            }
        }

        impl rdma::ib::LinkOps for RoceDriver {
            const TYPE: &'static core::ffi::CStr = $profile.link_type;

            fn new_link(
                name: &core::ffi::CStr,
                netdev: &rdma::net::NetDevice,
            ) -> kernel::error::Result {
                $crate::add_link::<Self, $front>(name, netdev, &$profile)
            }
        }

        kernel::prelude::module! {
            type: RoceDriver,
            $($fields)*
        }
    };
}

/// Makes a RoCE device called `name` on `netdev`, for [`module_roce_driver`].
pub fn add_link<L: LinkOps, F: Front + 'static>(
    name: &CStr,
    netdev: &NetDevice,
    profile: &'static Profile,
) -> Result {
    if netdev.is_infiniband() {
        log_refusal(
            name,
            fmt!("rdma_cm selects no RoCE port on an IPoIB netdev"),
        );
        return Err(EOPNOTSUPP);
    }
    add_device::<L>(name, netdev, UDP_PORT, |namespace| {
        let monitor = Monitor::new(&[Counter::NAMES, profile.counters])?;
        let front = KBox::new(F::new(&monitor)?, GFP_KERNEL)?;
        register(name, netdev, namespace, (front, profile), monitor)
    })
}

/// Follows a device's netdev.
struct Follower {
    device: Arc<Device>,
    handle: DeviceHandle,
}

impl Watcher for Follower {
    fn changed(&self, netdev: &NetDevice) {
        self.device.update_mtu();
        self.handle.update_port_state(netdev);
        // Unregistering a device takes the RTNL, which is held here.
        if !netdev.is_registered() {
            self.device.shared.links.schedule();
        }
    }
}

/// A registered device. The fields are dropped in this order.
struct Link {
    _registration: Registration,
    _watch: Pin<KBox<Watch<Follower>>>,
    _port: Reservation<Device>,
    device: Arc<Device>,
}

impl Linked for Link {
    fn netdev(&self) -> &NetDevice {
        &self.device.netdev
    }

    fn is_removed(&self) -> bool {
        self.device.is_removed()
    }
}

fn register(
    name: &CStr,
    netdev: &NetDevice,
    namespace: &Namespace,
    (front, profile): (KBox<dyn Front>, &'static Profile),
    monitor: Arc<Monitor>,
) -> Result<KBox<dyn Linked>> {
    let shared = Shared::get()?;
    let port = Reservation::new(&shared.endpoints, namespace)?;
    let device = Device::new(front, profile, monitor, netdev, shared.clone())?;
    let identity = Identity {
        driver_id: profile.driver_id,
        abi_version: profile.abi_version,
        commands: profile.commands,
        description: profile.link_type,
    };
    let owner = crate::this_module();
    let mut builder = Builder::new(device.clone(), owner, &identity, guid(netdev), namespace)?
        .roce(netdev)
        .address_handles()
        .completion_queues()
        .polling()
        .queue_pairs()
        .posting()
        .multicast()
        .shared_receive_queues()
        .regions()
        .region_updates()
        .kernel_regions();
    if profile.windows {
        builder = builder.windows();
    }
    let handle = builder.handle();
    device.monitor.attach(handle.clone());
    let follower = Follower {
        device: device.clone(),
        handle: handle.clone(),
    };
    let link = Link {
        _watch: Watch::new(netdev, follower)?,
        _registration: builder.register(name)?,
        _port: port,
        device,
    };
    handle.update_port_state(netdev);
    Ok(KBox::new(link, GFP_KERNEL)?)
}
