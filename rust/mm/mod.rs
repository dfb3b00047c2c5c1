// SPDX-License-Identifier: GPL-2.0

//! Memory that someone else may be using at the same time: a process, or a kernel client.

mod account;
mod address_space;
mod dma;
mod kernel_memory;
mod on_demand;
mod page_fault;
mod pinned;
mod reclaim;
mod shared;
mod span;
mod trap;

pub use account::{atomic_account, Account};
pub(crate) use address_space::AddressSpaceRegistry;
pub use dma::{DmaPages, DmaRegion};
pub use kernel_memory::{KernelMemory, KernelPages, PageMapping};
pub use on_demand::{OnDemand, Resident};
pub use page_fault::{FaultRange, FaultStatus, PageFault};
pub use pinned::UserPages;
pub use reclaim::allocate_or_reclaim;
pub use shared::SharedMemory;
pub use span::Span;
pub use trap::{Hook, Store, TrapPage};

pub use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
