// SPDX-License-Identifier: GPL-2.0

//! Pages for outgoing datagrams.
//!
//! Each CPU uses a few over and over, which spares allocating and zeroing as many bytes as it sends.

use core::{ptr, ptr::NonNull, slice};

use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

use crate::{
    bindings,
    mm::Account,
    new_bh_lock,
    sync::{Bh, BhLock},
};

const CHUNK_SIZE: usize = 32 << 10;
const CHUNKS_PER_CPU: usize = 8;

/// A value for each CPU. A lock, hardly ever contended, makes any use of it safe.
pub(super) struct PerCpu<T>(Pin<KVBox<[Padded<T>]>>);

#[repr(align(64))]
#[pin_data]
struct Padded<T> {
    #[pin]
    lock: BhLock<T>,
}

impl<T: Default> PerCpu<T> {
    pub(super) fn new() -> Result<Self> {
        let init = |_| try_pin_init!(Padded { lock <- new_bh_lock!(T::default(), c"rdma_rs cpu") });
        KVBox::pin_slice(init, nr_cpu_ids() as usize, GFP_KERNEL).map(Self)
    }

    #[inline]
    pub(super) fn local(&self, _bh: &Bh) -> Option<&BhLock<T>> {
        let padded = self.0.get(CpuId::current().as_u32() as usize)?;
        Some(&padded.lock)
    }
}

/// Contiguous pages that are handed out from the front.
///
/// # Invariants
///
/// It owns a reference to `page`, which is `size` initialised bytes at `start`. Others use only the
/// first `used` of them.
pub(super) struct Chunk {
    page: NonNull<bindings::page>,
    start: *mut u8,
    size: usize,
    used: usize,
}

// SAFETY: A page belongs to no thread.
unsafe impl Send for Chunk {}

impl Chunk {
    /// A chunk with room for `len` bytes.
    pub(super) fn take(len: usize, bh: &Bh) -> Result<Self> {
        let recycled = pool(bh).and_then(|pool| {
            let mut pool = pool.lock(bh);
            pool.iter_mut()
                .find_map(|slot| slot.take_if(|chunk| chunk.recycle(len)))
        });
        recycled
            .or_else(|| Self::allocate(len.max(CHUNK_SIZE), false))
            .or_else(|| Self::allocate(len, false))
            .ok_or(ENOMEM)
    }

    /// A chunk for `len` bytes that is charged to `account`, and must not go into the pool.
    #[cold]
    pub(super) fn allocate_charged(len: usize, account: &Account) -> Option<Self> {
        account.charge(|| Self::allocate(len, true))
    }

    fn allocate(len: usize, charged: bool) -> Option<Self> {
        let order = len.div_ceil(PAGE_SIZE).checked_next_power_of_two()?.ilog2();
        // SAFETY: These have no preconditions.
        let page = NonNull::new(unsafe {
            match charged {
                true => bindings::alloc_frag_pages_charged(order),
                false => bindings::alloc_frag_pages(order),
            }
        })?;
        Some(Self {
            page,
            // SAFETY: The page is ours, and not in high memory.
            start: unsafe { bindings::page_address(page.as_ptr()) }.cast(),
            size: PAGE_SIZE << order,
            used: 0,
        })
    }

    /// Starts over if no datagram is left in it, and returns whether `len` bytes fit.
    fn recycle(&mut self, len: usize) -> bool {
        // SAFETY: The page is ours.
        if unsafe { bindings::page_is_exclusive(self.page.as_ptr()) } {
            self.used = 0;
        }
        self.has_room(len)
    }

    /// Keeps the chunk for this CPU's next batch, in place of a busy one if need be.
    pub(super) fn give_back(self, bh: &Bh) {
        if let Some(pool) = pool(bh) {
            let mut pool = pool.lock(bh);
            let chunks: &mut Chunks = &mut pool;
            match chunks.iter_mut().find(|slot| slot.is_none()) {
                Some(slot) => *slot = Some(self),
                None => {
                    chunks.rotate_left(1);
                    let [.., newest] = chunks;
                    *newest = Some(self);
                }
            }
        }
    }

    #[inline]
    pub(super) fn free(&self) -> usize {
        self.size - self.used
    }

    #[inline]
    pub(super) fn has_room(&self, len: usize) -> bool {
        len <= self.free()
    }

    /// The next `len` bytes. They hold what was sent before.
    #[inline]
    pub(super) fn room(&mut self, len: usize) -> Option<&mut [u8]> {
        // SAFETY: By the invariants, these bytes are initialised and nobody else uses them.
        let room = || unsafe { slice::from_raw_parts_mut(self.start.add(self.used), len) };
        self.has_room(len).then(room)
    }

    /// Appends the next `len` bytes to `skb`, and returns how many fragments that now has.
    ///
    /// # Safety
    ///
    /// They fit, and `skb` is ours and has room for a fragment.
    #[inline]
    pub(super) unsafe fn append_to(&mut self, skb: *mut bindings::sk_buff, len: usize) -> u32 {
        let offset = self.used as u32;
        self.used += len;
        // SAFETY: By the caller's promise. The buffer takes its own reference.
        unsafe { bindings::skb_append_frag(skb, self.page.as_ptr(), offset, len as u32) }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::put_page(self.page.as_ptr()) };
    }
}

type Chunks = [Option<Chunk>; CHUNKS_PER_CPU];

static POOL: Atomic<*mut PerCpu<Chunks>> = Atomic::new(ptr::null_mut());

fn pool(bh: &Bh) -> Option<&BhLock<Chunks>> {
    // SAFETY: The `PoolOwner` outlives every batch.
    unsafe { POOL.load(Relaxed).as_ref() }?.local(bh)
}

/// Owns the pool.
pub(crate) struct PoolOwner(());

impl PoolOwner {
    /// # Safety
    ///
    /// There is only one, and chunks are used only while it lives.
    pub(crate) unsafe fn new() -> Result<Self> {
        let pool = KBox::new(PerCpu::new()?, GFP_KERNEL)?;
        POOL.store(KBox::into_raw(pool), Relaxed);
        Ok(Self(()))
    }
}

impl Drop for PoolOwner {
    fn drop(&mut self) {
        // SAFETY: `new` stored a box, which nothing uses any more.
        drop(unsafe { KBox::from_raw(POOL.load(Relaxed)) });
    }
}
