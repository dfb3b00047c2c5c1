// SPDX-License-Identifier: GPL-2.0

//! A driver's own ioctl methods.

use core::{marker::PhantomData, ptr::NonNull};

use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
    types::Opaque,
};
use zerocopy::Immutable;

use super::{
    context::ContextObject,
    mr,
    object::status,
    registration::{driver, DeviceObject},
    Builder, DeviceOps, Driver,
};
use crate::bindings;

/// The number of the first object, method or attribute that is a driver's own.
pub const DRIVER_NAMESPACE: u16 = 1 << 12;

/// An argument of a method, by its number. All are mandatory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    /// A constant that the provider passes.
    Constant(u16),
    /// A reply of this many bytes.
    Reply(u16, u16),
    /// One of the caller's regions.
    Region(u16),
    /// A new handle of the method's object. It stands for nothing, and needs no cleaning up. At most
    /// one method of an object may have this.
    NewHandle(u16),
    /// Such a handle, which the method destroys.
    OldHandle(u16),
}

/// A method, with up to eight attributes.
pub struct Method {
    /// The object that it belongs to: [`Method::REGION`], or one of the driver's own.
    pub object: u16,
    /// Its number in that object.
    pub id: u16,
    /// Its arguments.
    pub attributes: &'static [Attribute],
}

impl Method {
    /// The object of memory regions.
    pub const REGION: u16 = bindings::UVERBS_OBJECT_MR as u16;
}

/// A call of a method.
///
/// # Invariants
///
/// The calling process is within `method`, with `bundle`, on a device of `D`.
pub struct Call<'a, D> {
    /// Which method it is.
    pub method: &'static Method,
    bundle: NonNull<bindings::uverbs_attr_bundle>,
    _call: PhantomData<&'a D>,
}

impl<'a, D: Driver> Call<'a, D> {
    /// ib_core looks an attribute up by number alone, and trusts that it is of the expected kind.
    fn declares(&self, attribute: Attribute) -> Result {
        let declared = self.method.attributes.contains(&attribute);
        declared.then_some(()).ok_or(EINVAL)
    }

    /// The value of an [`Attribute::Constant`].
    pub fn constant(&self, id: u16) -> Result<u64> {
        self.declares(Attribute::Constant(id))?;
        let (mut value, bundle, none) = (0, self.bundle.as_ptr(), core::ptr::null_mut());
        // SAFETY: The bundle is valid, and has this attribute.
        to_result(unsafe {
            bindings::_uverbs_get_const_unsigned(&mut value, bundle, id.into(), u64::MAX, none)
        })?;
        Ok(value)
    }

    /// Writes an [`Attribute::Reply`].
    pub fn reply<T: IntoBytes + Immutable>(&self, id: u16, value: &T) -> Result {
        let bytes = value.as_bytes();
        self.declares(Attribute::Reply(id, u16::try_from(bytes.len())?))?;
        let (bundle, from) = (self.bundle.as_ptr(), bytes.as_ptr().cast());
        // SAFETY: The bundle is valid, and has this attribute.
        to_result(unsafe { bindings::uverbs_copy_to(bundle, id.into(), from, bytes.len()) })
    }

    /// The region that an [`Attribute::Region`] names.
    pub fn region(&self, id: u16) -> Result<&'a D::Mr> {
        self.declares(Attribute::Region(id))?;
        // SAFETY: The attribute is a region of this device, which ib_core holds during the call.
        unsafe {
            let region = from_err_ptr(bindings::uverbs_attr_get_obj(self.bundle.as_ptr(), id))?;
            Ok(mr::value::<D>(region.cast()))
        }
    }
}

/// A driver's own methods.
pub trait MethodOps: DeviceOps {
    /// Carries out a call, which may sleep.
    fn call(self: &Arc<Self>, context: &Self::Context, call: &Call<'_, Self>) -> Result;
}

/// The methods in ib_core's form. The arrays never move once they are filled.
#[derive(Default)]
pub(super) struct Definitions {
    methods: &'static [Method],
    details: KVec<Opaque<bindings::rdma_rs_method>>,
    chain: KVec<Opaque<bindings::uapi_definition>>,
}

impl<D: MethodOps> Builder<D> {
    /// Offers up to four methods.
    pub fn methods(mut self, methods: &'static [Method]) -> Result<Self> {
        // A handler is not told which method it serves, so each has its own.
        let handlers = [
            handle::<D, 0>,
            handle::<D, 1>,
            handle::<D, 2>,
            handle::<D, 3>,
        ];
        let handlers = handlers.get(..methods.len()).ok_or(E2BIG)?;
        let mut all = Definitions {
            methods,
            ..Default::default()
        };
        // The entry that is left over ends the chain.
        for _ in 0..=methods.len() {
            all.details.push(Opaque::zeroed(), GFP_KERNEL)?;
            all.chain.push(Opaque::zeroed(), GFP_KERNEL)?;
        }
        let slots = core::iter::zip(&all.chain, &all.details);
        for ((method, handler), (link, details)) in methods.iter().zip(handlers).zip(slots) {
            let (link, details) = (link.get(), details.get());
            // SAFETY: Both are zeroed, and stay in place until the device is gone.
            unsafe {
                bindings::uverbs_define_method(
                    link,
                    details,
                    method.object,
                    method.id,
                    Some(*handler),
                )
            };
            for attribute in method.attributes {
                let (id, kind, first, second) = attribute.encode(method.object);
                // SAFETY: As above.
                if !unsafe { bindings::uverbs_define_attr(details, id, kind, first, second) } {
                    return Err(E2BIG);
                }
            }
        }
        self.raw().driver_def = all.chain.as_ptr().cast();
        self.data().definitions = all;
        Ok(self)
    }
}

impl Attribute {
    fn encode(self, own: u16) -> (u16, bindings::uverbs_attr_type, u16, u16) {
        let object =
            |id, object, access| (id, bindings::UVERBS_ATTR_TYPE_IDR, object, access as u16);
        match self {
            Self::Constant(id) => (id, bindings::UVERBS_ATTR_TYPE_PTR_IN, 8, 8),
            Self::Reply(id, size) => (id, bindings::UVERBS_ATTR_TYPE_PTR_OUT, size, size),
            Self::Region(id) => object(id, Method::REGION, bindings::UVERBS_ACCESS_READ),
            Self::NewHandle(id) => object(id, own, bindings::UVERBS_ACCESS_NEW),
            Self::OldHandle(id) => object(id, own, bindings::UVERBS_ACCESS_DESTROY),
        }
    }
}

/// # Safety
///
/// Only ib_core calls this, for method number `INDEX` of a device of a `Builder<D>`.
unsafe extern "C" fn handle<D: MethodOps, const INDEX: usize>(
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The bundle is valid, and the call keeps its context open.
    status(|| unsafe {
        let context = from_err_ptr(bindings::ib_uverbs_get_ucontext(bundle))?;
        let device = (*context).device;
        let methods = DeviceObject::<D>::get(device).definitions.methods;
        let call = Call {
            method: methods.get(INDEX).ok_or(EINVAL)?,
            bundle: NonNull::new(bundle).ok_or(EINVAL)?,
            _call: PhantomData,
        };
        driver::<D>(device).call(ContextObject::<D>::value(context), &call)
    })
}
