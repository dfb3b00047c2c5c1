// SPDX-License-Identifier: GPL-2.0

//! A process's context, and the provider's own part of its commands.

use core::marker::PhantomData;

use kernel::{error::to_result, prelude::*, sync::Arc, sync::Mutex};
use zerocopy::Immutable;

use super::{
    mmap,
    object::{status, Object},
    registration::driver,
    DeviceOps, Driver, UserRange,
};
use crate::{
    bindings,
    mm::{DmaRegion, UserPages},
};

/// An open `ib_ucontext`.
pub(super) struct Open(pub(super) *mut bindings::ib_ucontext);

// SAFETY: A context may be used from any thread.
unsafe impl Send for Open {}

/// A handle to a process's context, which may outlive it.
#[derive(Clone)]
pub struct Context(pub(super) Arc<Mutex<Option<Open>>>);

/// The handle comes first, so that it can be found without knowing the driver.
#[repr(C)]
pub(super) struct ContextData<T> {
    handle: Context,
    value: T,
}

pub(super) struct ContextObject<D>(PhantomData<D>);

type Full<D> = Object<bindings::ib_ucontext, ContextData<<D as Driver>::Context>>;
type HandleOnly = Object<bindings::ib_ucontext, Context>;

impl<D: Driver> ContextObject<D> {
    /// # Safety
    ///
    /// `udata` belongs to a command on an open context of a device of `D`.
    pub(super) unsafe fn of<'a>(udata: &Udata<'a>) -> &'a D::Context {
        // SAFETY: By the caller's promise.
        unsafe { Self::value(udata.ucontext) }
    }

    /// # Safety
    ///
    /// `ucontext` is a context of a device of `D`, and open during `'a`.
    pub(super) unsafe fn value<'a>(ucontext: *mut bindings::ib_ucontext) -> &'a D::Context {
        // SAFETY: By the caller's promise.
        &unsafe { Full::<D>::get(ucontext) }.value
    }
}

/// The provider's part of a command, and the room for the driver's part of the reply.
///
/// # Invariants
///
/// The calling process is within a command on `ucontext` during `'a`.
pub struct Udata<'a> {
    raw: *mut bindings::ib_udata,
    ucontext: *mut bindings::ib_ucontext,
    context: &'a Context,
}

impl Udata<'_> {
    /// # Safety
    ///
    /// `raw` is null, or the user data of the present command, on a device of a `Builder`.
    pub(super) unsafe fn from_raw(raw: *mut bindings::ib_udata) -> Option<Self> {
        // SAFETY: By the caller's promise.
        let ucontext = (!raw.is_null()).then(|| unsafe { bindings::ib_udata_context(raw) })?;
        (!ucontext.is_null()).then(|| Self {
            raw,
            ucontext,
            // SAFETY: The command keeps its context open.
            context: unsafe { HandleOnly::get(ucontext) },
        })
    }

    /// The caller's context.
    pub fn context(&self) -> &Context {
        self.context
    }

    /// Copies the request in. It must have `minimum` bytes, and what it has beyond a `T` be zero.
    pub fn request<T: FromBytes + IntoBytes>(&self, minimum: usize) -> Result<T> {
        let mut request = T::new_zeroed();
        let bytes = request.as_mut_bytes();
        // SAFETY: The user data is valid, and the buffer has that size.
        to_result(unsafe {
            let buffer = bytes.as_mut_ptr().cast();
            bindings::_ib_copy_validate_udata_in(self.raw, buffer, bytes.len(), minimum)
        })?;
        Ok(request)
    }

    /// Fails with `EOPNOTSUPP` unless the request is empty or all zero.
    ///
    /// A verb that creates a context, CQ, QP or SRQ, resizes a CQ or modifies an SRQ must call
    /// either this or [`Self::request`]. For all others it has been checked already.
    pub fn check_input_empty(&self) -> Result {
        // SAFETY: By the invariant, `raw` is the udata of the running command.
        to_result(unsafe { bindings::ib_is_udata_in_empty(self.raw) })
    }

    /// Zeroes the response buffer, for a verb whose driver may have no response.
    pub(super) fn clear_response(&self) -> Result {
        // SAFETY: By the invariant, `raw` is the udata of the running command.
        to_result(unsafe { bindings::ib_respond_empty_udata(self.raw) })
    }

    /// Fails with `EOPNOTSUPP` if the command has an ioctl attribute with an id above `last_id`.
    ///
    /// ib_core accepts some attributes, such as a queue's buffer, and leaves them to the driver.
    pub(super) fn reject_attrs_above(&self, last_id: u16) -> Result {
        // SAFETY: By the invariant, `raw` is embedded in the bundle of the running command.
        let present = unsafe { bindings::uverbs_has_attr_above(self.raw, last_id) };
        (!present).then_some(()).ok_or(EOPNOTSUPP)
    }

    /// Copies out as much of the reply as the provider has room for, and zeroes the rest.
    pub fn reply<T: IntoBytes + Immutable>(&self, reply: &T) -> Result {
        let bytes = reply.as_bytes();
        // SAFETY: The user data is valid, and the buffer has that size.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.raw, bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// Pins `len` bytes of the caller's memory.
    pub fn pin(&self, addr: u64, len: u64, writable: bool) -> Result<UserPages> {
        // SAFETY: The context is open, so its device is valid.
        unsafe { UserPages::pin((*self.ucontext).device, addr, len, writable) }
    }

    /// Pins a range for an adapter, which has a bit in `page_sizes` for each size that it can use.
    pub fn map_for_dma(
        &self,
        range: UserRange,
        writable: bool,
        page_sizes: u64,
    ) -> Result<DmaRegion> {
        // SAFETY: The context is open, so its device is valid.
        unsafe { DmaRegion::new((*self.ucontext).device, range, writable, page_sizes) }
    }
}

/// For a verb that takes no driver input: rejects any with `EOPNOTSUPP`, and zeroes the response
/// buffer.
///
/// # Safety
///
/// `udata` is null, or the udata that ib_core passed to the running callback.
pub(super) unsafe fn check_no_udata_io(udata: *mut bindings::ib_udata) -> Result {
    // SAFETY: The helper accepts null, and ib_core's udata is valid during the callback.
    to_result(unsafe { bindings::ib_no_udata_io(udata) })
}

pub(super) fn install<D: DeviceOps>(ops: &mut bindings::ib_device_ops) {
    ops.alloc_ucontext = Some(alloc_ucontext::<D>);
    ops.dealloc_ucontext = Some(dealloc_ucontext::<D>);
    ops.disassociate_ucontext = Some(disassociate_ucontext);
    ops.size_ib_ucontext = Full::<D>::SIZE;
    mmap::install(ops);
}

/// # Safety
///
/// Only ib_core calls this, with a new context of a device of a `Builder<D>`.
unsafe extern "C" fn alloc_ucontext<D: DeviceOps>(
    ucontext: *mut bindings::ib_ucontext,
    raw: *mut bindings::ib_udata,
) -> c_int {
    status(|| {
        let handle = Context(Arc::pin_init(
            crate::new_named_mutex!(Some(Open(ucontext)), c"rdma_rs context"),
            GFP_KERNEL_ACCOUNT,
        )?);
        let udata = Udata {
            raw,
            ucontext,
            context: &handle,
        };
        // SAFETY: ib_core passes valid pointers.
        let device = unsafe { driver::<D>((*ucontext).device) };
        let opened = udata.clear_response().and_then(|()| device.open(&udata));
        let value = opened.inspect_err(|_| handle.close())?;
        // SAFETY: The context has that layout, and is new.
        unsafe { Full::<D>::set(ucontext, ContextData { handle, value }) };
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, once for each context, after it has destroyed the context's objects.
unsafe extern "C" fn dealloc_ucontext<D: DeviceOps>(ucontext: *mut bindings::ib_ucontext) {
    // SAFETY: By the caller's promise.
    let ContextData { handle, value } = unsafe { Full::<D>::take(ucontext) };
    drop(value);
    handle.close();
}

/// Having this callback lets a device go while processes still hold it. ib_core does the work.
extern "C" fn disassociate_ucontext(_ucontext: *mut bindings::ib_ucontext) {}
