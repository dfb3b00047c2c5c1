// SPDX-License-Identifier: GPL-2.0

//! Protection domains and their address handles.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use rdma::ib::Gid;

use crate::{
    admin::{Admin, Handle},
    commands::{AllocPd, CreateAh, Opcode},
};

/// The adapter has one handle for each address, so its users are counted.
type Addresses = Arc<Mutex<RBTree<[u8; 16], (Handle, usize)>>>;

pub(crate) struct Pd {
    addresses: Addresses,
    pub(crate) handle: Handle,
}

pub(crate) struct Ah {
    addresses: Addresses,
    dest: [u8; 16],
}

impl Pd {
    pub(crate) fn new(admin: &Arc<Admin>) -> Result<Self> {
        Ok(Self {
            addresses: Arc::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL_ACCOUNT)?,
            handle: admin.own(Opcode::FreePd, admin.execute(&AllocPd {})?.into()),
        })
    }

    pub(crate) fn create_ah(&self, Gid(dest): Gid) -> Result<(Ah, u16)> {
        let mut addresses = self.addresses.lock();
        if addresses.get(&dest).is_none() {
            let (admin, pd) = (&self.handle.admin, self.handle.number());
            let number = admin.execute(&CreateAh { dest, pd })?;
            let handle = admin.own(Opcode::DestroyAh, u32::from(number) | (u32::from(pd) << 16));
            addresses.try_create_and_insert(dest, (handle, 0), GFP_KERNEL_ACCOUNT)?;
        }
        let (handle, users) = addresses.get_mut(&dest).ok_or(ENOENT)?;
        *users += 1;
        let addresses = self.addresses.clone();
        Ok((Ah { addresses, dest }, handle.number()))
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        let mut addresses = self.addresses.lock();
        match addresses.get_mut(&self.dest) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => drop(addresses.remove(&self.dest)),
        }
    }
}
