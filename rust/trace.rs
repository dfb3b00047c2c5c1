// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `include/trace/events/softverbs.h`. They work in any context.
//!
//! Each has a test, which is one no-op instruction while the tracepoint is off, and keeps the work
//! on its arguments out of the caller's path. The kernel's `declare_trace!` makes the same test, but
//! finds only the tracepoints in the kernel crate's own bindings.

use kernel::prelude::*;

use crate::{bindings, ib::QpState};

macro_rules! tests {
    ($($test:ident: $tracepoint:ident => $emit:ident,)*) => {$(
        #[doc = concat!("Whether anyone listens to [`", stringify!($emit), "`].")]
        #[inline(always)]
        pub fn $test() -> bool {
            #[cfg(CONFIG_TRACEPOINTS)]
            // SAFETY: A tracepoint's key is a static key.
            unsafe {
                kernel::static_branch_unlikely!(bindings::$tracepoint, bindings::tracepoint, key)
            }
            #[cfg(not(CONFIG_TRACEPOINTS))]
            false
        }
    )*};
}

tests! {
    wants_packets: __tracepoint_softverbs_packet => packet,
    wants_retransmits: __tracepoint_softverbs_retransmit => retransmit,
    wants_qp_states: __tracepoint_softverbs_qp_state => qp_state,
}

/// Where a packet goes.
#[derive(Clone, Copy)]
pub enum Way {
    /// To the network.
    Sent,
    /// From the network.
    Received,
    /// From one queue pair of the device to another.
    Direct,
}

/// What is recorded of a packet.
pub struct Packet {
    /// The name of its opcode.
    pub opcode: &'static CStr,
    /// The queue pair that it is for.
    pub dest_qpn: u32,
    /// Its sequence number.
    pub psn: u64,
    /// The bytes of its payload.
    pub len: u32,
}

/// Records a packet.
pub fn packet(device: &CStr, way: Way, packet: &Packet) {
    let way = match way {
        Way::Sent => c"tx",
        Way::Received => c"rx",
        Way::Direct => c"direct",
    };
    let [device, way, opcode] = [device, way, packet.opcode].map(CStr::as_char_ptr);
    // SAFETY: The pointers are those of C strings, which the tracepoint copies.
    unsafe { bindings::trace_packet(device, way, opcode, packet.dest_qpn, packet.psn, packet.len) };
}

/// Records that packets from `psn` on are repeated.
pub fn retransmit(device: &CStr, qpn: u32, psn: u64, packets: u32) {
    // SAFETY: The pointer is that of a C string, which the tracepoint copies.
    unsafe { bindings::trace_retransmit(device.as_char_ptr(), qpn, psn, packets) };
}

/// Records that a queue pair has changed its state.
pub fn qp_state(device: &CStr, qpn: u32, from: QpState, to: QpState) {
    // SAFETY: The pointer is that of a C string, which the tracepoint copies.
    unsafe { bindings::trace_qp_state(device.as_char_ptr(), qpn, from as u32, to as u32) };
}
