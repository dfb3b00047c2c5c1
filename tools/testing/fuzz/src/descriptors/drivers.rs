// SPDX-License-Identifier: GPL-2.0

//! The drivers' own files, and the few things that they need from the rest of their crates.

#![expect(dead_code, reason = "other files of the drivers use it")]

#[path = "../../../../../drivers/infiniband/sw/bnxt_re/abi.rs"]
mod bnxt_re_abi;
#[path = "../../../../../drivers/infiniband/sw/bnxt_re/completions.rs"]
pub(crate) mod completions;
#[path = "../../../../../drivers/infiniband/sw/bnxt_re/cqe.rs"]
pub(crate) mod cqe;
#[path = "../../../../../drivers/infiniband/sw/bnxt_re/doorbell.rs"]
pub(crate) mod doorbell;
#[path = "../../../../../drivers/infiniband/sw/hfi1/provider.rs"]
pub(crate) mod hfi1;
#[path = "../../../../../drivers/infiniband/sw/bnxt_re/requests.rs"]
pub(crate) mod requests;
#[path = "../../../../../drivers/infiniband/sw/bnxt_re/ring.rs"]
pub(crate) mod ring;
#[path = "../../../../../drivers/infiniband/sw/roce/provider.rs"]
pub(crate) mod rxe;
#[path = "../../../../../drivers/infiniband/sw/roce/abi.rs"]
mod rxe_abi;
#[path = "../../../../../drivers/infiniband/sw/roce/sends.rs"]
pub(crate) mod sends;
#[path = "../../../../../drivers/infiniband/sw/bnxt_re/wqe.rs"]
pub(crate) mod wqe;

pub(crate) mod abi {
    pub(crate) use super::{bnxt_re_abi::*, rxe_abi::*};
}

pub(crate) mod queues {
    pub(crate) struct QueueRegistration;
}

pub(crate) struct Limits {
    pub(crate) depth: u32,
    pub(crate) inline: u32,
}

pub(crate) struct Profile {
    pub(crate) limits: Limits,
}

pub(crate) const LIMITS: Limits = Limits {
    depth: 1 << 15,
    inline: 512,
};
pub(crate) const PROFILE: Profile = Profile { limits: LIMITS };
