// SPDX-License-Identifier: GPL-2.0

//! Protection domains, and their address handles.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
};
use rdma::{
    new_bh_lock,
    sync::{Bh, BhLock},
};
use soft_srd::Address;
use verbs::Share;

/// The handles of a device: half of the numbers, so that a random one is soon found free.
pub(crate) const MAX_HANDLES: u32 = 1 << 15;
/// What a completion has for a sender without a handle.
const NO_HANDLE: u16 = u16::MAX;

#[derive(Default)]
struct Handles {
    addresses: RBTree<u16, Address>,
    /// The number of each address, and how many handles share it.
    numbers: RBTree<Address, (u16, u64)>,
}

#[pin_data]
pub(crate) struct Domain {
    /// Never reused.
    pub(crate) id: u64,
    #[pin]
    handles: BhLock<Handles>,
    _share: Share,
}

impl Domain {
    pub(crate) fn new(id: u64, _share: Share) -> Result<Arc<Self>> {
        let domain = pin_init!(Self {
            id,
            handles <- new_bh_lock!(Handles::default(), c"soft_efa handles"),
            _share,
        });
        Arc::pin_init(domain, GFP_KERNEL_ACCOUNT)
    }

    pub(crate) fn address_of(&self, number: u16, bh: &Bh) -> Option<Address> {
        self.handles.lock(bh).addresses.get(&number).copied()
    }

    pub(crate) fn number_of(&self, address: &Address, bh: &Bh) -> Option<u16> {
        self.handles
            .lock(bh)
            .numbers
            .get(address)
            .map(|(number, _)| *number)
    }
}

/// One use of an address's number.
pub(crate) struct Handle {
    domain: Arc<Domain>,
    address: Address,
    _share: Share,
}

impl Handle {
    pub(crate) fn new(
        domain: &Arc<Domain>,
        address: Address,
        _share: Share,
    ) -> Result<(Self, u16)> {
        let by_number = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let by_address = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let bh = Bh::disable();
        let mut handles = domain.handles.lock(&bh);
        let number = if let Some((number, users)) = handles.numbers.get_mut(&address) {
            *users += 1;
            *number
        } else {
            let is_free =
                |number: &u16| *number != NO_HANDLE && handles.addresses.get(number).is_none();
            let number = core::iter::repeat_with(|| rdma::random() as u16).find(is_free);
            let number = number.ok_or(ENOMEM)?;
            handles
                .addresses
                .insert(by_number.into_node(number, address));
            handles
                .numbers
                .insert(by_address.into_node(address, (number, 1)));
            number
        };
        Ok((
            Self {
                domain: domain.clone(),
                address,
                _share,
            },
            number,
        ))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let bh = Bh::disable();
        let mut handles = self.domain.handles.lock(&bh);
        match handles.numbers.get_mut(&self.address) {
            Some(&mut (number, 1)) => {
                handles.numbers.remove(&self.address);
                handles.addresses.remove(&number);
            }
            Some((_, users)) => *users -= 1,
            None => {}
        }
    }
}
