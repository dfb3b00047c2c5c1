// SPDX-License-Identifier: GPL-2.0

//! The verbs on regions and windows.

use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use rdma::{
    ib::{KernelMrOps, MrChange, MrOps, MrUpdateOps, SgList, Udata, UserRange, WindowOps},
    mm::{KernelMemory, KernelPages, OnDemand, PageMapping, UserPages},
    sync::{Bh, WriteGuard},
};
use soft_transport::{Access, SgeList};

use super::{fault::Wanted, Backing, Grant, Key, Keys, Scope, State};
use crate::device::{Device, Pd};

impl Grant {
    fn user(range: UserRange, access: Access) -> Result<Self> {
        let zero_based = access.contains(Access::ZERO_BASED);
        range.iova.checked_add(range.len).ok_or(EINVAL)?;
        Ok(Self {
            access,
            addr: if zero_based { 0 } else { range.iova },
            len: range.len,
            base: 0,
            qp: None,
        })
    }
}

impl Backing {
    fn user(
        range: UserRange,
        access: Access,
        pin_pages: impl FnOnce(u64, u64, bool) -> Result<UserPages>,
    ) -> Result<Self> {
        if access.contains(Access::ON_DEMAND) {
            return OnDemand::new(range.start, range.len).map(Self::OnDemand);
        }
        // ib_core allows no remote write without this right, and we bind no such window.
        let writable = access.contains(Access::LOCAL_WRITE);
        let pages = pin_pages(range.start, range.len, writable)?;
        Ok(Self::Pinned(Arc::new(pages, GFP_KERNEL_ACCOUNT)?))
    }

    /// Another reference to the memory, if it can stay when the access flags become `access`.
    fn clone_for_access(&self, access: Access) -> Option<Self> {
        match (self, access.contains(Access::ON_DEMAND)) {
            (Self::Pinned(pages), false)
                if pages.is_writable() || !access.contains(Access::LOCAL_WRITE) =>
            {
                Some(Self::Pinned(pages.clone()))
            }
            (Self::OnDemand(memory), true) => Some(Self::OnDemand(memory.clone())),
            _ => None,
        }
    }
}

impl Key {
    /// Locks a region in order to change it, which its windows forbid.
    fn unbound<'a>(&'a self, bh: &'a Bh) -> Result<WriteGuard<'a, State>> {
        let state = self.region.state.write(bh);
        (self.region.windows.load(Relaxed) == 0)
            .then_some(state)
            .ok_or(EBUSY)
    }
}

impl Keys {
    /// Registers the caller's memory in domain `pd`, and returns the key.
    pub fn register(
        &self,
        pd: u64,
        range: UserRange,
        access: u32,
        udata: &Udata<'_>,
    ) -> Result<(Key, u32)> {
        self.reg_user_mr(pd, range, access, |addr, len, writable| {
            udata.pin(addr, len, writable)
        })
    }

    fn reg_user_mr(
        &self,
        pd: u64,
        range: UserRange,
        access: u32,
        pin_pages: impl FnOnce(u64, u64, bool) -> Result<UserPages>,
    ) -> Result<(Key, u32)> {
        let access = Access(access);
        let grant = Grant::user(range, access)?;
        let (mr, key) = self.add(pd, Some(grant), Backing::user(range, access, pin_pages)?)?;
        mr.user_start.store(range.start, Relaxed);
        Ok((mr, key))
    }
}

impl MrOps for Device {
    fn register(
        &self,
        pd: &Pd,
        range: UserRange,
        access: u32,
        udata: &Udata<'_>,
    ) -> Result<(Key, u32)> {
        self.keys.register(pd.id, range, access, udata)
    }

    fn reg_user_mr_for_ulp(
        &self,
        pd: &Pd,
        range: UserRange,
        access: u32,
        pin_pages: impl FnOnce(u64, u64, bool) -> Result<UserPages>,
    ) -> Result<(Key, u32)> {
        self.keys.reg_user_mr(pd.id, range, access, pin_pages)
    }

    fn deregister(mr: &Key) -> Result {
        // Releasing the memory sleeps, so it follows the lock.
        let old_state = mr.unbound(&Bh::disable())?.replace(State::DEREGISTERED);
        old_state.release_memory();
        Ok(())
    }
}

impl MrUpdateOps for Device {
    fn reregister(mr: &Key, change: &MrChange<'_, Self>, udata: &Udata<'_>) -> Result {
        // ib_core holds the region exclusively, so only its windows can change meanwhile.
        let (range, access, pd, key, kept_backing) = {
            let bh = Bh::disable();
            let state = mr.region.state.read(&bh);
            let old = state.grant.ok_or(EINVAL)?;
            let access = change.access.map_or(old.access, Access);
            let range = change.range.unwrap_or(UserRange {
                start: mr.user_start.load(Relaxed),
                len: old.len,
                iova: old.addr,
            });
            let pd = change.pd.map_or(state.pd, |pd| pd.id);
            let is_same_range = change.range.is_none();
            let kept_backing = is_same_range.then(|| state.backing.clone_for_access(access));
            (range, access, pd, state.key, kept_backing.flatten())
        };
        let grant = Some(Grant::user(range, access)?);
        let pin_pages = |addr, len, writable| udata.pin(addr, len, writable);
        let is_memory_replaced = kept_backing.is_none();
        let backing = kept_backing.map_or_else(|| Backing::user(range, access, pin_pages), Ok)?;
        let new_state = State {
            pd,
            key,
            grant,
            backing,
        };
        // Whichever state is left over is released after the lock.
        let old_state = mr.unbound(&Bh::disable())?.replace(new_state);
        if is_memory_replaced {
            old_state.release_memory();
        }
        mr.user_start.store(range.start, Relaxed);
        Ok(())
    }

    fn prefetch(&self, pd: &Pd, ranges: SgList<'_>, write: Option<bool>) -> Result {
        let access = match write {
            Some(true) => Access::LOCAL_WRITE,
            _ => Access::LOCAL_READ,
        };
        SgeList(ranges.as_bytes()).try_for_each(|range| {
            let wanted = Wanted {
                scope: Scope::of_domain(pd.id),
                range,
                needed: range.len,
                access,
            };
            let clone_memory = |memory: &Arc<OnDemand>, offset, _| Ok((memory.clone(), offset));
            let (memory, offset) = wanted.with_memory(&self.keys, &Bh::disable(), clone_memory)?;
            write.map_or(Ok(()), |write| {
                memory.fault(offset, range.len.into(), write)
            })
        })
    }
}

impl KernelMrOps for Device {
    fn dma_region(&self, pd: &Pd, access: u32, memory: KernelMemory) -> Result<(Key, u32)> {
        let access = Access(access);
        // With this key a peer could reach all of the kernel.
        if access.intersects(Access::REMOTE) {
            pr_notice!(
                "rejected a DMA MR with remote access (access flags {:#x}), which would expose all \
                 kernel memory; use register_always=Y for nvme_rdma and ib_srp\n",
                access.0
            );
            return Err(EOPNOTSUPP);
        }
        let grant = Grant {
            access,
            addr: 0,
            len: u64::MAX,
            base: 0,
            qp: None,
        };
        self.keys.add(pd.id, Some(grant), Backing::Kernel(memory))
    }

    fn fast_region(&self, pd: &Pd, pages: Arc<KernelPages>) -> Result<(Key, u32)> {
        let backing = Backing::Fast(pages, PageMapping::default());
        self.keys.add(pd.id, None, backing)
    }
}

impl WindowOps for Device {
    fn alloc_window(&self, pd: &Pd, type_2: bool) -> Result<(Key, u32)> {
        let bound = None;
        self.keys
            .add(pd.id, None, Backing::Window { type_2, bound })
    }
}
