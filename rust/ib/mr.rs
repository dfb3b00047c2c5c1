// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use core::ptr;

use kernel::{prelude::*, sync::Arc, types::Opaque};

use super::{
    context::check_no_udata_io, device::PdObject, object::status, registration::driver, Builder,
    DeviceOps, Driver, SgList, Udata,
};
use crate::{
    bindings,
    mm::{KernelMemory, KernelPages, UserPages},
};

/// A range of the calling process's memory.
#[derive(Clone, Copy)]
pub struct UserRange {
    /// Its address in the process.
    pub start: u64,
    /// Its length.
    pub len: u64,
    /// The address that requests use for its first byte.
    pub iova: u64,
}

/// Memory regions. Rights are `enum ibv_access_flags`.
pub trait MrOps: DeviceOps {
    /// Registers a process's memory, and returns the key.
    fn register(
        &self,
        pd: &Self::Pd,
        range: UserRange,
        access: u32,
        udata: &Udata<'_>,
    ) -> Result<(Self::Mr, u32)>;

    /// Like [`Self::register`], for a kernel ULP that runs in the process: `ib_reg_user_mr()`.
    /// `pin_pages` stands for [`Udata::pin`].
    fn reg_user_mr_for_ulp(
        &self,
        _pd: &Self::Pd,
        _range: UserRange,
        _access: u32,
        _pin_pages: impl FnOnce(u64, u64, bool) -> Result<UserPages>,
    ) -> Result<(Self::Mr, u32)> {
        Err(EOPNOTSUPP)
    }

    /// The local key of a region, where that differs from `key`.
    fn local_key(_mr: &Self::Mr, key: u32) -> u32 {
        key
    }

    /// Makes the region unusable, or refuses to. It is dropped after this succeeds.
    fn deregister(mr: &Self::Mr) -> Result;
}

/// What a re-registration changes.
pub struct MrChange<'a, D: Driver> {
    /// The domain.
    pub pd: Option<&'a D::Pd>,
    /// The memory.
    pub range: Option<UserRange>,
    /// The rights.
    pub access: Option<u32>,
}

/// Changing a region, and faulting its pages in ahead of their use.
pub trait MrUpdateOps: MrOps {
    /// Makes the whole change, or none of it. The key stays.
    fn reregister(mr: &Self::Mr, change: &MrChange<'_, Self>, udata: &Udata<'_>) -> Result;

    /// Makes the ranges resident: for writing, for reading, or for `None` not at all.
    fn prefetch(&self, pd: &Self::Pd, ranges: SgList<'_>, write: Option<bool>) -> Result;
}

/// The regions of kernel clients.
pub trait KernelMrOps: MrOps {
    /// Makes a region of all kernel memory, and returns its key.
    fn dma_region(
        &self,
        pd: &Self::Pd,
        access: u32,
        memory: KernelMemory,
    ) -> Result<(Self::Mr, u32)>;

    /// Makes a region for fast registration of `pages`, and returns its first key.
    fn fast_region(&self, pd: &Self::Pd, pages: Arc<KernelPages>) -> Result<(Self::Mr, u32)>;
}

/// A region, which unlike other objects the driver allocates.
#[repr(C)]
struct Region<T> {
    core: Opaque<bindings::ib_mr>,
    pages: Option<Arc<KernelPages>>,
    value: T,
}

/// # Safety
///
/// `mr` is a region of a device of `D`, and lives during `'a`.
pub(super) unsafe fn value<'a, D: Driver>(mr: *mut bindings::ib_mr) -> &'a D::Mr {
    // SAFETY: By the caller's promise.
    unsafe { &(*mr.cast::<Region<D::Mr>>()).value }
}

/// Hands a new region to ib_core.
fn new_region<D: MrOps>(
    pages: Option<Arc<KernelPages>>,
    make: impl FnOnce() -> Result<(D::Mr, u32)>,
) -> *mut bindings::ib_mr {
    let region = || {
        // Allocated first, so that a region is never dropped without being deregistered.
        let room = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let (value, key) = make()?;
        let core = Opaque::new(bindings::ib_mr {
            lkey: D::local_key(&value, key),
            rkey: key,
            ..Default::default()
        });
        Ok(KBox::into_raw(room.write(Region { core, pages, value })).cast())
    };
    region().unwrap_or_else(Error::to_ptr)
}

impl<D: MrOps> Builder<D> {
    /// Offers regions of a process's memory.
    pub fn regions(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.reg_user_mr = Some(register::<D>);
        ops.dereg_mr = Some(deregister::<D>);
        self
    }
}

impl<D: MrUpdateOps> Builder<D> {
    /// Offers re-registration and prefetching.
    pub fn region_updates(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.rereg_user_mr = Some(reregister::<D>);
        ops.advise_mr = Some(advise::<D>);
        self
    }
}

impl<D: KernelMrOps> Builder<D> {
    /// Offers the regions that kernel clients need.
    pub fn kernel_regions(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.get_dma_mr = Some(dma_region::<D>);
        ops.alloc_mr = Some(fast_region::<D>);
        ops.map_mr_sg = Some(map_pages::<D>);
        self
    }
}

/// # Safety
///
/// Only ib_core calls this, for a live domain.
unsafe extern "C" fn register<D: MrOps>(
    pd: *mut bindings::ib_pd,
    start: u64,
    len: u64,
    iova: u64,
    access: c_int,
    hints: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: ib_core passes valid pointers.
    new_region::<D>(None, || unsafe {
        check_no_udata_io(udata)?;
        if !hints.is_null() {
            return Err(EOPNOTSUPP);
        }
        let (device, pd) = ((*pd).device, PdObject::<D>::get(pd));
        let (range, access) = (UserRange { start, len, iova }, access as u32);
        match Udata::from_raw(udata) {
            Some(udata) => driver::<D>(device).register(pd, range, access, &udata),
            None if bindings::current_mm().is_null() => Err(EINVAL),
            None => {
                let pin_pages = |addr, len, writable| UserPages::pin(device, addr, len, writable);
                driver::<D>(device).reg_user_mr_for_ulp(pd, range, access, pin_pages)
            }
        }
    })
}

/// # Safety
///
/// Only ib_core calls this, for a region that no verb uses.
unsafe extern "C" fn deregister<D: MrOps>(
    mr: *mut bindings::ib_mr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: `new_region` made the box, and after success ib_core forgets it.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        D::deregister(value::<D>(mr))?;
        drop(KBox::from_raw(mr.cast::<Region<D::Mr>>()));
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, for a process's live region and domain.
unsafe extern "C" fn reregister<D: MrUpdateOps>(
    mr: *mut bindings::ib_mr,
    flags: c_int,
    start: u64,
    len: u64,
    iova: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let has = |flag| flags as u32 & flag != 0;
    // SAFETY: ib_core passes valid pointers.
    let change = || unsafe {
        check_no_udata_io(udata)?;
        let change = MrChange {
            pd: has(bindings::IB_MR_REREG_PD).then(|| PdObject::<D>::get(pd)),
            range: has(bindings::IB_MR_REREG_TRANS).then_some(UserRange { start, len, iova }),
            access: has(bindings::IB_MR_REREG_ACCESS).then_some(access as u32),
        };
        D::reregister(
            value::<D>(mr),
            &change,
            &Udata::from_raw(udata).ok_or(EINVAL)?,
        )
    };
    change().map_or_else(Error::to_ptr, |()| ptr::null_mut())
}

/// # Safety
///
/// Only ib_core calls this, for a live domain and a list of `count` entries.
unsafe extern "C" fn advise<D: MrUpdateOps>(
    pd: *mut bindings::ib_pd,
    advice: bindings::ib_uverbs_advise_mr_advice,
    _flags: u32,
    list: *mut bindings::ib_sge,
    count: u32,
    _attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    status(|| unsafe {
        let write = match advice {
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH => Some(false),
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE => Some(true),
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => None,
            _ => return Err(EOPNOTSUPP),
        };
        let ranges = SgList::new(list, c_int::try_from(count)?)?;
        driver::<D>((*pd).device).prefetch(PdObject::<D>::get(pd), ranges, write)
    })
}

/// # Safety
///
/// Only ib_core calls this, for a kernel client's live domain.
unsafe extern "C" fn dma_region<D: KernelMrOps>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: By the caller's promise, and a `Builder` gives a device with this callback no DMA
    // device.
    new_region::<D>(None, || unsafe {
        let memory = KernelMemory::new();
        driver::<D>((*pd).device).dma_region(PdObject::<D>::get(pd), access as u32, memory)
    })
}

/// # Safety
///
/// Only ib_core calls this, for a kernel client's live domain.
unsafe extern "C" fn fast_region<D: KernelMrOps>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    capacity: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: ib_core passes valid pointers.
    let (device, pd) = unsafe { ((*pd).device, PdObject::<D>::get(pd)) };
    // SAFETY: As above.
    let limit = unsafe { (*device).attrs.max_fast_reg_page_list_len };
    if kind != bindings::IB_MR_TYPE_MEM_REG || capacity > limit {
        return EINVAL.to_ptr();
    }
    let pages =
        KernelPages::new(capacity as usize).and_then(|pages| Ok(Arc::new(pages, GFP_KERNEL)?));
    pages.map_or_else(Error::to_ptr, |pages| {
        // SAFETY: This is a callback of the device.
        let device = unsafe { driver::<D>(device) };
        new_region::<D>(Some(pages.clone()), || device.fast_region(pd, pages))
    })
}

/// # Safety
///
/// Only ib_core calls this, for a kernel client's live region and mapped list.
unsafe extern "C" fn map_pages<D: KernelMrOps>(
    mr: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    /// # Safety
    ///
    /// `address` is that of a page of the client's, of the size that `mr` now has.
    unsafe extern "C" fn add_page<D: Driver>(mr: *mut bindings::ib_mr, address: u64) -> c_int {
        // SAFETY: By the caller's promise.
        status(|| unsafe {
            let pages = (*mr.cast::<Region<D::Mr>>()).pages.as_ref();
            pages.ok_or(EINVAL)?.push(address as usize)
        })
    }

    // SAFETY: By the caller's promise.
    unsafe {
        let pages = (*mr.cast::<Region<D::Mr>>()).pages.as_ref().ok_or(EINVAL);
        if let Err(error) = pages.and_then(|pages| pages.begin_mapping((*mr).page_size)) {
            return error.to_errno();
        }
        bindings::ib_sg_to_pages(mr, list, count, offset, Some(add_page::<D>))
    }
}
