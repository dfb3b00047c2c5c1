// SPDX-License-Identifier: GPL-2.0

//! Keeping a module loaded.

use core::ptr;

use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{Atomic, Full},
    types::Opaque,
};

use crate::bindings;

/// A reference to this module, for its code that nothing waits for. Works in any context.
///
/// Whoever drops it still returns through the module's code, which its exit must wait for.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    fn get_raw() -> *mut bindings::module {
        kernel::module::this_module::<crate::LocalModule>().as_ptr()
    }

    /// Fails with `ENODEV` if the module is being unloaded.
    pub(crate) fn try_new() -> Result<Self> {
        // SAFETY: The pointer is that of a loaded module, or null.
        let is_held = unsafe { bindings::try_module_get(Self::get_raw()) };
        is_held.then(|| Self(())).ok_or(ENODEV)
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: `try_new` took this reference.
        unsafe { bindings::module_put(Self::get_raw()) };
    }
}

/// Prevents the unloading of a module, whether it is loaded already or only later.
///
/// # Invariants
///
/// `notifier` is registered. `held` is null or owns a reference to a module.
#[pin_data(PinnedDrop)]
pub struct ModuleHold {
    name: &'static CStr,
    held: Atomic<*mut bindings::module>,
    #[pin]
    notifier: Opaque<bindings::notifier_block>,
}

// SAFETY: A notifier can be unregistered, and a module released, from any thread.
unsafe impl Send for ModuleHold {}
// SAFETY: Nothing can be done through a shared reference.
unsafe impl Sync for ModuleHold {}

impl ModuleHold {
    /// Holds the module called `name`.
    pub fn new(name: &'static CStr) -> Result<Pin<KBox<Self>>> {
        let init = try_pin_init!(Self {
            name,
            held: Atomic::new(ptr::null_mut()),
            notifier <- Opaque::try_ffi_init(|block: *mut bindings::notifier_block| {
                // SAFETY: `block` is valid and pinned until `drop` unregisters it, and the other
                // fields, which the callback uses, are initialised.
                unsafe {
                    block.write(bindings::notifier_block {
                        notifier_call: Some(Self::module_changed),
                        ..Default::default()
                    });
                    to_result(bindings::register_module_notifier(block))
                }
            }),
        });
        let this = KBox::pin_init(init, GFP_KERNEL)?;
        this.acquire();
        Ok(this)
    }

    fn acquire(&self) {
        // SAFETY: The name is a C string.
        let module = unsafe { bindings::module_get_by_name(self.name.as_char_ptr()) };
        // Another call may have found it meanwhile.
        if !module.is_null() {
            // SAFETY: By the invariant, the old pointer is null or owns a reference.
            unsafe { bindings::module_put(self.held.xchg(module, Full)) };
        }
    }

    /// # Safety
    ///
    /// `block` is the `notifier` of a `ModuleHold`.
    unsafe extern "C" fn module_changed(
        block: *mut bindings::notifier_block,
        state: c_ulong,
        _module: *mut c_void,
    ) -> c_int {
        // SAFETY: Unregistering waits for this callback, so the container is alive.
        let this = unsafe { &*kernel::container_of!(Opaque::cast_from(block), Self, notifier) };
        if state == bindings::module_state_MODULE_STATE_LIVE as c_ulong {
            this.acquire();
        }
        bindings::NOTIFY_DONE as c_int
    }
}

#[pinned_drop]
impl PinnedDrop for ModuleHold {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariants, the notifier is registered and the reference, if any, ours.
        unsafe {
            bindings::unregister_module_notifier(self.notifier.get());
            bindings::module_put(self.held.xchg(ptr::null_mut(), Full));
        }
    }
}
