// SPDX-License-Identifier: GPL-2.0

//! Errors, boxes and initialisers.

use core::{
    num::TryFromIntError,
    ops::{Deref, DerefMut},
};

pub use pin_project::pin_project as pin_data;
pub use zerocopy::{FromBytes, IntoBytes};
pub use zerocopy_derive::{FromBytes, IntoBytes};

pub use crate::{pin_init, static_assert};
use crate::{CompletionQueue, RecvQueue, SendQueue};

#[derive(Debug)]
pub struct Error;
pub type Result<T = (), E = Error> = core::result::Result<T, E>;
pub const EINVAL: Error = Error;
pub const EOPNOTSUPP: Error = Error;

impl From<TryFromIntError> for Error {
    fn from(_: TryFromIntError) -> Self {
        Self
    }
}

#[derive(Debug)]
pub struct AllocError;

impl From<AllocError> for Error {
    fn from(_: AllocError) -> Self {
        Self
    }
}

pub struct Flags;
pub const GFP_KERNEL_ACCOUNT: Flags = Flags;

pub struct UserPtr;

impl UserPtr {
    pub fn from_addr(_address: usize) -> Self {
        Self
    }
}

/// Takes the place of a coercion, which stable Rust gives only to its own pointers.
pub trait Erase<T: ?Sized> {
    fn erase(self) -> Box<T>;
}

macro_rules! erasable {
    ($($queue:ident)*) => {$(
        impl<T: $queue + 'static> Erase<dyn $queue> for T {
            fn erase(self) -> Box<dyn $queue> {
                Box::new(self)
            }
        }
    )*};
}

erasable!(CompletionQueue RecvQueue SendQueue);

pub struct KBox<T: ?Sized>(Box<T>);

impl<T: ?Sized> KBox<T> {
    pub fn new(value: impl Erase<T>, _flags: Flags) -> Result<Self, AllocError> {
        Ok(Self(value.erase()))
    }
}

impl<T: ?Sized> Deref for KBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for KBox<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// A struct expression, with `<-` read as a colon.
#[macro_export]
macro_rules! pin_init {
    ($name:ident { $($rest:tt)* }) => { $crate::pin_init!($name [] $($rest)*) };
    ($name:ident [$($done:tt)*] <- $($rest:tt)*) => { $crate::pin_init!($name [$($done)* :] $($rest)*) };
    ($name:ident [$($done:tt)*] $next:tt $($rest:tt)*) => {
        $crate::pin_init!($name [$($done)* $next] $($rest)*)
    };
    ($name:ident [$($done:tt)*]) => { $name { $($done)* } };
}

#[macro_export]
macro_rules! static_assert {
    ($condition:expr) => {
        const _: () = assert!($condition);
    };
}
