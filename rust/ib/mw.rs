// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use kernel::prelude::*;

use super::{
    context::check_no_udata_io,
    device::PdObject,
    object::{status, Object},
    registration::driver,
    Builder, Driver, MrOps,
};
use crate::bindings;

/// Memory windows.
pub trait WindowOps: MrOps {
    /// Makes a window of type 1 or 2, and returns its first key.
    fn alloc_window(&self, pd: &Self::Pd, type_2: bool) -> Result<(Self::Mw, u32)>;
}

type MwObject<D> = Object<bindings::ib_mw, <D as Driver>::Mw>;

impl<D: WindowOps> Builder<D> {
    /// Offers memory windows.
    pub fn windows(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.alloc_mw = Some(alloc_window::<D>);
        ops.dealloc_mw = Some(dealloc_window::<D>);
        ops.size_ib_mw = MwObject::<D>::SIZE;
        self
    }
}

/// # Safety
///
/// Only ib_core calls this, with a new `MwObject<D>`.
unsafe extern "C" fn alloc_window<D: WindowOps>(
    mw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers, and keeps the domain.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        let (pd, type_2) = (
            PdObject::<D>::get((*mw).pd),
            (*mw).type_ == bindings::IB_MW_TYPE_2,
        );
        let (value, key) = driver::<D>((*mw).device).alloc_window(pd, type_2)?;
        (*mw).rkey = key;
        MwObject::<D>::set(mw, value);
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, once for each window.
unsafe extern "C" fn dealloc_window<D: WindowOps>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: By the caller's promise.
    drop(unsafe { MwObject::<D>::take(mw) });
    0
}
