// SPDX-License-Identifier: GPL-2.0

//! A batch of received datagrams.

use core::{ptr, slice};

use crate::{bindings, sync::Bh};

/// The most datagrams in one visit.
const GROUP: usize = 32;

/// Datagrams of one flow that arrived together. All but the last have the same length.
///
/// # Invariants
///
/// `skb` is ours, and its data is the UDP payload, behind IP and UDP headers in its linear part.
pub struct Received<'a> {
    skb: *mut bindings::sk_buff,
    scratch: &'a mut [u8],
    _bh: &'a Bh,
}

impl<'a> Received<'a> {
    /// Takes a buffer, unless there is none or its checksum is wrong.
    ///
    /// # Safety
    ///
    /// `skb` is null, or has just been taken off a UDP socket's queue.
    #[inline]
    pub(super) unsafe fn new(
        skb: *mut bindings::sk_buff,
        scratch: &'a mut [u8],
        _bh: &'a Bh,
    ) -> Option<Self> {
        let this = (!skb.is_null()).then(|| Self { skb, scratch, _bh })?;
        // SAFETY: By the caller's promise.
        (!unsafe { bindings::udp_checksum_is_bad(skb) }).then_some(this)
    }

    /// The IP and UDP headers of the first datagram. Their lengths are not to be trusted.
    #[inline]
    pub fn headers(&self) -> &[u8] {
        // SAFETY: By the invariant, the headers lie between these two pointers.
        unsafe {
            let start = bindings::skb_network_header(self.skb);
            slice::from_raw_parts(start, (*self.skb).data.addr().saturating_sub(start.addr()))
        }
    }

    /// The index of the netdev that it came in on. If this host sent it to one of its own
    /// addresses, that of the netdev with the address.
    #[inline]
    pub fn ingress(&self) -> u32 {
        // SAFETY: The buffer is ours.
        unsafe { bindings::skb_ingress(self.skb) }
    }

    /// The Ethernet address that it came from, if it has one.
    pub fn source_mac(&self) -> Option<[u8; 6]> {
        let mut address = [0; 6];
        // SAFETY: The buffer is ours, and the helper writes six bytes.
        unsafe { bindings::skb_source_mac(self.skb, address.as_mut_ptr()) }.then_some(address)
    }

    /// Calls `visit` with the payloads of the datagrams, in order and several at a time. One that is
    /// longer than the receiver's maximum may be passed as empty.
    #[inline]
    pub fn for_each(self, mut visit: impl FnMut(&[&[u8]])) {
        // SAFETY: The buffer is ours, and so is its linear part.
        let (total, size, mut block) = unsafe {
            let skb = &*self.skb;
            let linear = slice::from_raw_parts(skb.data, (skb.len - skb.data_len) as usize);
            (skb.len, bindings::skb_gso_size(skb), linear)
        };
        if size == 0 && block.len() == total as usize {
            return visit(&[block]);
        }
        let size = if size == 0 { total } else { size }.max(1);
        // Pages that a process can still write must be copied before they are checked. So must those
        // that would be unmapped by the time that they are visited.
        // SAFETY: The buffer is ours.
        let in_place = !cfg!(CONFIG_HIGHMEM) && !unsafe { bindings::skb_has_shared_frag(self.skb) };
        let mut state = bindings::skb_seq_state::default();
        // SAFETY: The range is the buffer's own, and the walk is ended below.
        unsafe { bindings::skb_prepare_seq_read(self.skb, 0, total, &mut state) };

        let mut group = Group {
            datagrams: [&[]; GROUP],
            len: 0,
        };
        for offset in (0..total).step_by(size as usize) {
            let len = size.min(total - offset) as usize;
            if block.is_empty() && in_place {
                let mut start = ptr::null();
                // SAFETY: The offsets rise, and nothing writes to a queued buffer.
                block = match unsafe { bindings::skb_seq_read(offset, &mut start, &mut state) } {
                    0 => &[],
                    // SAFETY: As above. Without high memory, every page is always mapped.
                    size => unsafe { slice::from_raw_parts(start, size as usize) },
                };
            }
            if let Some((datagram, rest)) = block.split_at_checked(len) {
                block = rest;
                if group.push(datagram) {
                    visit(group.take());
                }
                continue;
            }
            block = &[];
            visit(group.take());
            let copy = self.scratch.get_mut(..len).unwrap_or(&mut []);
            let (to, len) = (copy.as_mut_ptr().cast(), copy.len() as i32);
            // SAFETY: The range lies in the buffer, and `copy` has room for it.
            let copied = unsafe { bindings::skb_copy_bits(self.skb, offset as i32, to, len) };
            visit(&[if copied == 0 { copy } else { &[] }]);
        }
        visit(group.take());
        // SAFETY: The walk was begun above.
        unsafe { bindings::skb_abort_seq_read(&mut state) };
    }
}

/// Datagrams that are to be visited together.
struct Group<'a> {
    datagrams: [&'a [u8]; GROUP],
    len: usize,
}

impl<'a> Group<'a> {
    /// Returns whether that has filled it.
    #[inline]
    fn push(&mut self, datagram: &'a [u8]) -> bool {
        if let Some(room) = self.datagrams.get_mut(self.len) {
            *room = datagram;
            self.len += 1;
        }
        self.len == self.datagrams.len()
    }

    #[inline]
    fn take(&mut self) -> &[&'a [u8]] {
        self.datagrams
            .get(..core::mem::take(&mut self.len))
            .unwrap_or(&[])
    }
}

impl Drop for Received<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The buffer is ours, and bottom halves are disabled, as any budget but 0 claims.
        unsafe { bindings::napi_consume_skb(self.skb, 1) };
    }
}
