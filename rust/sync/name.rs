// SPDX-License-Identifier: GPL-2.0

//! Names for lockdep.
//!
//! Generic code is compiled into each module that uses it, with its own copy of a string, while the
//! lock class stays in the module that declares it. Lockdep knows a name by its address, and keeps
//! it as long as the class. So the name must be a static too.

/// A name that has one address, in the module that declares it.
#[macro_export]
macro_rules! lock_name {
    ($name:literal) => {{
        static NAME: &::core::ffi::CStr = $name;
        NAME
    }};
}

/// Like [`kernel::new_mutex`], for generic code.
#[macro_export]
macro_rules! new_named_mutex {
    ($value:expr, $name:literal) => {
        ::kernel::sync::Mutex::new(
            $value,
            $crate::lock_name!($name),
            ::kernel::static_lock_class!(),
        )
    };
}
