// SPDX-License-Identifier: GPL-2.0

//! Keys, and the memory behind them.
//!
//! The upper 24 bits of a key number a [`Region`], and all 32 are chosen at random. Each access
//! copies within a read section of the region's lock, so whoever revokes a key knows, once it has
//! replaced the region's [`State`], that no byte is touched any more.

mod access;
mod change;
mod fault;
mod verbs;

pub use access::{Scope, Session};
pub use fault::Faults;

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::{
    mm::{KernelMemory, KernelPages, OnDemand, PageMapping, UserPages},
    sync::{Bh, RwLock, Slot, Table},
};
use soft_transport::Access;

/// Regions and windows together.
pub(crate) const MAX_KEYS: u32 = 1 << 20;

/// The bits of a key that its owner may change.
const VARIANT_BITS: u32 = 8;

/// The memory behind a key.
enum Backing {
    /// The region is deregistered.
    Gone,
    Pinned(Arc<UserPages>),
    OnDemand(Arc<OnDemand>),
    /// All kernel memory.
    Kernel(KernelMemory),
    /// What a kernel client has mapped for fast registration, and the mapping it registered.
    Fast(Arc<KernelPages>, PageMapping),
    /// Part of another region, or nothing.
    Window {
        type_2: bool,
        bound: Option<Binding>,
    },
}

/// Keeps a region from being deregistered while a window is bound to it.
struct Binding(Arc<Region>);

impl Drop for Binding {
    fn drop(&mut self) {
        self.0.windows.fetch_sub(1, Relaxed);
    }
}

/// What a valid key allows.
#[derive(Clone, Copy)]
struct Grant {
    access: Access,
    addr: u64,
    len: u64,
    /// Where `addr` lies in the backing.
    base: u64,
    /// The only queue pair that may use it, by its serial number.
    qp: Option<u64>,
}

impl Grant {
    /// Where `len` bytes at `addr` lie in the backing, if all are granted.
    #[inline]
    fn locate(&self, addr: u64, len: u64) -> Option<u64> {
        let offset = addr.checked_sub(self.addr)?;
        (len <= self.len.checked_sub(offset)?).then(|| offset.checked_add(self.base))?
    }
}

struct State {
    pd: u64,
    key: u32,
    grant: Option<Grant>,
    backing: Backing,
}

impl State {
    const DEREGISTERED: Self = Self {
        pd: 0,
        key: 0,
        grant: None,
        backing: Backing::Gone,
    };

    /// Releases the memory of a state that has been replaced, which sleeps.
    fn release_memory(self) {
        if let Backing::OnDemand(memory) = &self.backing {
            memory.cancel_faults();
        }
    }
}

/// A memory region or window.
#[pin_data]
pub(crate) struct Region {
    #[pin]
    state: RwLock<State>,
    /// The windows that are bound to it. Rises only under the write lock.
    windows: Atomic<u32>,
    is_window: bool,
}

/// The keys of a device.
pub struct Keys(Arc<Table<Arc<Region>>>);

impl Keys {
    /// How many a device can have.
    pub const MAX: u32 = MAX_KEYS;

    /// An empty table. It is dropped where that may sleep.
    pub fn new() -> Result<Self> {
        Table::new(MAX_KEYS).map(Self)
    }

    /// The key of the region with this [`Key::number`], or one that is never valid.
    #[inline]
    pub fn of_number(&self, number: u32, bh: &Bh) -> u32 {
        self.0
            .get(number, bh)
            .map_or(0, |region| region.state.read(bh).key)
    }

    /// The region that `key` numbers. Its low bits may still be wrong.
    #[inline]
    fn get<'a>(&'a self, key: u32, bh: &'a Bh) -> Option<&'a Arc<Region>> {
        self.0.get(key >> VARIANT_BITS, bh)
    }

    fn add(&self, pd: u64, grant: Option<Grant>, backing: Backing) -> Result<(Key, u32)> {
        let slot = self
            .0
            .reserve(false, || (rdma::random() >> VARIANT_BITS).max(1))?;
        let key = with_variant(slot.number() << VARIANT_BITS, rdma::random());
        // A window is locked before its region.
        let is_window = matches!(backing, Backing::Window { .. });
        let class = match is_window {
            true => kernel::static_lock_class!(),
            false => kernel::static_lock_class!(),
        };
        let state = State {
            pd,
            key,
            grant,
            backing,
        };
        let region = pin_init!(Region {
            state <- RwLock::new(state, class),
            windows: Atomic::new(0),
            is_window,
        });
        let region = Arc::pin_init(region, GFP_KERNEL_ACCOUNT)?;
        slot.publish(region.clone());
        let owner = Key {
            region,
            slot,
            user_start: Atomic::new(0),
        };
        Ok((owner, key))
    }
}

/// `key` with the low bits of `variant`.
fn with_variant(key: u32, variant: u32) -> u32 {
    let mask = (1 << VARIANT_BITS) - 1;
    (key & !mask) | (variant & mask)
}

/// A region or window, as its owner sees it. Dropping it revokes the key, and sleeps.
pub struct Key {
    region: Arc<Region>,
    slot: Slot<Arc<Region>>,
    /// Where the memory lies in the process.
    user_start: Atomic<u64>,
}

impl Key {
    /// The upper 24 bits of the key, which alone name the region.
    pub fn number(&self) -> u32 {
        self.slot.number()
    }

    /// This region's key, with the low bits of `variant`.
    pub(crate) fn with_variant(&self, variant: u32) -> u32 {
        with_variant(self.slot.number() << VARIANT_BITS, variant)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // The last reference to the region is dropped in a softirq, where pages cannot be released.
        let bh = Bh::disable();
        let old_state = self.region.state.write(&bh).replace(State::DEREGISTERED);
        drop(bh);
        old_state.release_memory();
    }
}
