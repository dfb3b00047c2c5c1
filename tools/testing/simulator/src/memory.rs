// SPDX-License-Identifier: GPL-2.0

//! Registered memory, with keys, rights and on-demand pages.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeSet,
};

use fastrand::Rng;
use soft_transport::{Access, Atomic, CopyFault, Fault, KeyChange, Memory, Sge};

/// Every right, on pinned memory.
pub const ALL_RIGHTS: Access = Access(Access::LOCAL_WRITE.0 | Access::REMOTE.0);

const PAGE_SIZE: usize = 4096;

/// The address of each region's first byte, chosen so that offsets carry into the upper word.
const BASE: u64 = 0x7fff_ffff_ff00;

struct Region {
    key: u32,
    valid: bool,
    access: Access,
    bytes: Vec<u8>,
    used: bool,
}

/// The index of a region, and of a page in it.
type Page = (usize, usize);

/// The regions of one protection domain. It has no windows.
#[derive(Default)]
pub struct ModelMemory {
    regions: RefCell<Vec<Region>>,
    absent: BTreeSet<Page>,
    faulted: RefCell<Vec<Page>>,
}

fn region_index(key: u32) -> usize {
    (key >> 8) as usize
}

impl ModelMemory {
    /// Makes a region of exactly `bytes`, so that any stray access is denied.
    pub fn register(&mut self, bytes: Vec<u8>, access: Access) -> Sge {
        let regions = self.regions.get_mut();
        let key = ((regions.len() as u32) << 8) | 0x5a;
        let len = bytes.len() as u32;
        regions.push(Region {
            key,
            valid: true,
            access,
            bytes,
            used: false,
        });
        Sge {
            addr: BASE,
            len,
            key,
        }
    }

    /// What the regions of `list` hold, whatever their state.
    pub fn contents(&self, list: &[Sge]) -> Vec<u8> {
        let regions = self.regions.borrow();
        let used = list.iter().filter(|sge| sge.len > 0);
        let parts = used.map(|sge| {
            let bytes = &regions[region_index(sge.key)].bytes;
            &bytes[(sge.addr - BASE) as usize..][..sge.len as usize]
        });
        parts.collect::<Vec<_>>().concat()
    }

    /// Whether any byte of `region` was read or written through its key since the last call.
    pub fn take_used(&mut self, region: Sge) -> bool {
        std::mem::take(&mut self.regions.get_mut()[region_index(region.key)].used)
    }

    /// Takes away each page with probability `share`.
    pub fn evict(&mut self, rng: &mut Rng, share: f64) {
        for (index, region) in self.regions.get_mut().iter().enumerate() {
            let pages = 0..region.bytes.len().div_ceil(PAGE_SIZE);
            let evicted = pages.filter(|_| rng.f64() < share);
            self.absent.extend(evicted.map(|page| (index, page)));
        }
    }

    /// Whether an access waits for a page.
    pub fn has_faults(&self) -> bool {
        !self.faulted.borrow().is_empty()
    }

    /// Brings in the pages that accesses wait for.
    pub fn resolve_faults(&mut self) {
        for page in self.faulted.get_mut().drain(..) {
            self.absent.remove(&page);
        }
    }

    /// Where `range` starts in its region, if its first `len` bytes may be used.
    #[inline]
    fn locate(&self, range: Sge, len: usize, access: Access) -> Option<usize> {
        assert!(len <= range.len as usize, "an access overruns its range");
        let regions = self.regions.borrow();
        let region = regions.get(region_index(range.key))?;
        let start = usize::try_from(range.addr.checked_sub(BASE)?).ok()?;
        let granted = region.valid && region.key == range.key && region.access.contains(access);
        (granted && start.checked_add(len)? <= region.bytes.len()).then_some(start)
    }

    #[inline]
    fn front(&self, range: Sge, len: usize, access: Access) -> Result<RefMut<'_, [u8]>, Fault> {
        let start = self.locate(range, len, access).ok_or(Fault::Denied)?;
        let index = region_index(range.key);
        let pages = (index, start / PAGE_SIZE)..(index, (start + len).div_ceil(PAGE_SIZE));
        if let Some(page) = self.absent.range(pages).next() {
            self.faulted.borrow_mut().push(*page);
            return Err(Fault::Absent);
        }
        Ok(RefMut::map(self.regions.borrow_mut(), |regions| {
            regions[index].used = true;
            &mut regions[index].bytes[start..start + len]
        }))
    }
}

impl Memory for ModelMemory {
    fn is_fault_pending(&self) -> bool {
        self.has_faults()
    }

    fn check(&self, range: Sge, access: Access) -> Result<(), Fault> {
        let start = self.locate(range, range.len as usize, access);
        start.map(drop).ok_or(Fault::Denied)
    }

    #[inline]
    fn read(&self, range: Sge, access: Access, into: &mut [u8]) -> Result<(), Fault> {
        into.copy_from_slice(&self.front(range, into.len(), access)?);
        Ok(())
    }

    #[inline]
    fn write(&self, range: Sge, access: Access, bytes: &[u8]) -> Result<(), Fault> {
        self.front(range, bytes.len(), access)?
            .copy_from_slice(bytes);
        Ok(())
    }

    fn copy(
        &self,
        to: (Sge, Access),
        source: &Self,
        from: (Sge, Access),
        len: u32,
    ) -> Result<(), CopyFault> {
        let bytes = source.front(from.0, len as usize, from.1);
        let bytes = bytes.map_err(CopyFault::Source)?;
        self.write(to.0, to.1, &bytes).map_err(CopyFault::Target)
    }

    fn atomic(&self, range: Sge, change: Atomic) -> Result<u64, Fault> {
        let mut word = self.front(range, 8, change.access())?;
        let original = u64::from_ne_bytes((*word).try_into().unwrap());
        let value = match change {
            Atomic::CompareSwap { compare, swap } if compare == original => swap,
            Atomic::CompareSwap { .. } => original,
            Atomic::FetchAdd(add) => original.wrapping_add(add),
            Atomic::Write(value) => value,
        };
        word.copy_from_slice(&value.to_ne_bytes());
        Ok(original)
    }

    fn flush(&self, range: Sge, whole_region: bool, access: Access) -> Result<(), Fault> {
        let len = if whole_region { 0 } else { range.len };
        self.check(Sge { len, ..range }, access)
    }

    fn change_key(&self, change: &KeyChange) -> Result<(), Fault> {
        let (KeyChange::Invalidate(key) | KeyChange::Register { key, .. }) = *change else {
            return Err(Fault::Denied);
        };
        let mut regions = self.regions.borrow_mut();
        let region = regions.get_mut(region_index(key)).ok_or(Fault::Denied)?;
        match *change {
            KeyChange::Invalidate(_) if region.valid && region.key == key => region.valid = false,
            KeyChange::Register { access, .. } if !region.valid => {
                (region.key, region.access, region.valid) = (key, access, true);
            }
            _ => return Err(Fault::Denied),
        }
        Ok(())
    }
}
