// SPDX-License-Identifier: GPL-2.0

//! The C interfaces that the kernel crate lacks, over those that it has.

#![allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    clippy::indexing_slicing,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

pub use kernel::bindings::*;

/// Declares types that are only ever pointed to.
macro_rules! incomplete {
    ($($name:ident)*) => {
        $(#[repr(C)] pub struct $name([u8; 0]);)*
    };
}

incomplete! {
    dim ib_mad ib_uverbs_file ifla_vf_guid ifla_vf_info ifla_vf_stats rdma_cgroup
    uverbs_api_object uverbs_attr_bundle
}

include!(env!("RDMA_RS_BINDINGS"));
