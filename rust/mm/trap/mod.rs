// SPDX-License-Identifier: GPL-2.0

//! Memory that a process maps, and whose use the kernel learns of by page faults.

mod emulate;
mod hook;
mod instruction;

pub use emulate::Store;
pub use hook::Hook;

use core::ptr::{self, NonNull};

use kernel::{error::from_err_ptr, prelude::*, sync::Arc, types::ForeignOwnable};

use super::{SharedMemory, Span, PAGE_SIZE};
use crate::{bindings, ib::mmap};
use hook::HookCell;

/// What a mapping needs, for as long as it lasts.
#[pin_data]
struct Shared {
    memory: SharedMemory,
    #[pin]
    hook: HookCell,
}

/// Zeroed memory whose use is reported to a [`Hook`].
///
/// Its mappings belong to a file of its own. That lets them be found and unmapped, and keeps the page
/// and this module for as long as one is left, whatever has become of the device.
///
/// # Invariants
///
/// It owns a reference to `file`, whose private data is an `Arc<Shared>`.
pub struct TrapPage {
    shared: Arc<Shared>,
    file: NonNull<bindings::file>,
}

// SAFETY: A file may be used and released on any thread.
unsafe impl Send for TrapPage {}
// SAFETY: As above.
unsafe impl Sync for TrapPage {}

struct Operations(bindings::file_operations, bindings::vm_operations_struct);

// SAFETY: The tables are only read.
unsafe impl Sync for Operations {}

static OPERATIONS: Operations = Operations(
    bindings::file_operations {
        owner: kernel::module::this_module::<crate::LocalModule>().as_ptr(),
        release: Some(release),
        ..pin_init::zeroed()
    },
    bindings::vm_operations_struct {
        fault: Some(fault),
        // With this callback, pages are mapped read-only at first.
        pfn_mkwrite: Some(write_fault),
        map_pages: Some(map_no_pages),
        ..pin_init::zeroed()
    },
);

impl TrapPage {
    /// Allocates the page.
    pub fn new() -> Result<Self> {
        Self::with_size(PAGE_SIZE)
    }

    /// Allocates at least `size` bytes, of which each page traps by itself.
    pub fn with_size(size: usize) -> Result<Self> {
        let shared = try_pin_init!(Shared {
            memory: SharedMemory::new(size)?,
            hook <- HookCell::new(),
        });
        let shared: Arc<Shared> = Arc::pin_init(shared, GFP_KERNEL_ACCOUNT)?;
        let (name, data) = (
            c"[rdma-doorbell]".as_char_ptr(),
            shared.clone().into_foreign(),
        );
        let flags = bindings::O_RDWR as c_int;
        // SAFETY: The name and operations live for ever. If this succeeds, `release` drops the data.
        let file = from_err_ptr(unsafe {
            bindings::anon_inode_create_getfile(name, &OPERATIONS.0, data, flags, ptr::null())
        });
        // SAFETY: It did not, so the data is still ours.
        let file = file.inspect_err(|_| drop(unsafe { Arc::<Shared>::from_foreign(data) }))?;
        let file = NonNull::new(file).ok_or(ENOMEM)?;
        Ok(Self { shared, file })
    }

    /// The page.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        self.shared.memory.span()
    }

    /// Replaces the hook, after all calls of the old one have returned. Sleeps.
    ///
    /// Once this returns, each store either is visible in the memory or will reach the new hook.
    pub fn set_hook(&self, hook: Hook) {
        let traps_stores = matches!(hook, Hook::OnStore(_));
        drop(self.shared.hook.replace(hook));
        if traps_stores {
            self.unmap();
        }
    }

    /// Unmaps the memory, so that [`Hook::OnMap`] learns of its next use. Sleeps.
    pub fn unmap(&self) {
        // SAFETY: The file is ours, and keeps its address space.
        unsafe { bindings::unmap_mapping_range((*self.file.as_ptr()).f_mapping, 0, 0, 1) };
    }
}

impl Drop for TrapPage {
    fn drop(&mut self) {
        // The hook's module may go before the last mapping.
        self.set_hook(Hook::None);
        // SAFETY: By the invariant.
        unsafe { bindings::fput(self.file.as_ptr()) };
    }
}

impl mmap::Mappable for TrapPage {}

impl mmap::Sealed for TrapPage {
    fn size(&self) -> usize {
        self.span().size()
    }

    unsafe fn map(&self, target: mmap::Target) -> Result {
        // SAFETY: The VMA is shared and being set up. It takes its own reference to the file.
        unsafe { bindings::vma_set_fault_handler(target.vma, self.file.as_ptr(), &OPERATIONS.1) };
        Ok(())
    }
}

/// # Safety
///
/// `fault` is in a VMA of a `TrapPage`'s file.
unsafe extern "C" fn fault(fault: *mut bindings::vm_fault) -> bindings::vm_fault_t {
    // SAFETY: The VMA keeps the file, and the file its data.
    let shared = unsafe { Arc::<Shared>::borrow((*bindings::vmf_file(fault)).private_data) };
    // SAFETY: By the caller's promise.
    let offset = unsafe { bindings::vmf_offset(fault) };
    if offset >= shared.memory.span().size() {
        return bindings::vm_fault_reason_VM_FAULT_SIGBUS;
    }
    let page = shared.memory.as_ptr().wrapping_add(offset);
    // SAFETY: The page stays for as long as the file, and so for as long as the VMA.
    let result = unsafe { bindings::vmf_insert_vmalloc(fault, page.cast()) };
    // Only now: a hook that ran before could have unmapped the page again, to no effect.
    shared.hook.read(|hook| {
        if let Hook::OnMap(notify) = hook {
            notify(offset);
        }
    });
    result
}

/// Emulates a store, or lets the page become writable if the hook needs no stores.
///
/// # Safety
///
/// `fault` is a write fault in a VMA of a `TrapPage`'s file.
unsafe extern "C" fn write_fault(fault: *mut bindings::vm_fault) -> bindings::vm_fault_t {
    // SAFETY: The VMA keeps the file, as does the reference below, and the file keeps its data.
    let shared = unsafe { Arc::<Shared>::borrow((*bindings::vmf_file(fault)).private_data) };
    // If `set_hook` comes next, it unmaps the page, and the store faults again.
    if !shared.hook.read(|hook| matches!(hook, Hook::OnStore(_))) {
        return 0;
    }
    // SAFETY: `fault` is valid and its mm lock held, until that is released here. The return value
    // tells the caller so. Reading the instruction may fault, and a hook may run for long.
    let (offset, file) = unsafe {
        if !bindings::vmf_is_from_user_mode(fault) {
            return bindings::vm_fault_reason_VM_FAULT_SIGBUS;
        }
        let offset = bindings::vmf_byte_offset(fault);
        (offset, bindings::vmf_unlock_and_get_file(fault))
    };
    // SAFETY: The fault is from user mode, and its lock is released.
    match unsafe { Store::emulate(shared.memory.span(), offset) } {
        Some(store) => shared.hook.read(|hook| {
            if let Hook::OnStore(notify) = hook {
                notify(store);
            }
        }),
        // SAFETY: This has no preconditions.
        None => unsafe { bindings::force_sigbus() },
    }
    // SAFETY: This is the reference taken above. The last is released only on return to user mode,
    // so this module stays until then.
    unsafe { bindings::fput(file) };
    bindings::vm_fault_reason_VM_FAULT_NOPAGE | bindings::vm_fault_reason_VM_FAULT_COMPLETED
}

/// Having this callback lets faults run under the VMA's lock, without a retry under the mm's.
extern "C" fn map_no_pages(
    _fault: *mut bindings::vm_fault,
    _first: c_ulong,
    _last: c_ulong,
) -> bindings::vm_fault_t {
    0
}

/// # Safety
///
/// `file` is a `TrapPage`'s, and has lost its last reference.
unsafe extern "C" fn release(_inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
    // SAFETY: By the caller's promise, and the invariant.
    drop(unsafe { Arc::<Shared>::from_foreign((*file).private_data) });
    0
}
