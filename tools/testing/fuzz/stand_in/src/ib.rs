// SPDX-License-Identifier: GPL-2.0

//! What rings need of ib_core.

use core::cell::RefCell;

use crate::{
    mm::{SharedMemory, UserPages},
    prelude::*,
    sync::Arc,
};

pub const PORT: u32 = 1;

macro_rules! constants {
    ($($name:ident = $value:expr),* $(,)?) => { $(pub const $name: u32 = $value;)* };
}

pub mod wr {
    constants! {
        IB_WR_RDMA_WRITE = 0, IB_WR_RDMA_WRITE_WITH_IMM = 1, IB_WR_SEND = 2,
        IB_WR_SEND_WITH_IMM = 3, IB_WR_RDMA_READ = 4, IB_WR_ATOMIC_CMP_AND_SWP = 5,
        IB_WR_ATOMIC_FETCH_AND_ADD = 6, IB_WR_LOCAL_INV = 7, IB_WR_BIND_MW = 8,
        IB_WR_SEND_WITH_INV = 9, IB_WR_FLUSH = 14, IB_WR_ATOMIC_WRITE = 15,
        SEND_FENCE = 1, SEND_SIGNALLED = 2, SEND_SOLICITED = 4, SEND_INLINE = 8,
    }
}

pub mod wc {
    constants! {
        IB_WC_SEND = 0, IB_WC_RDMA_WRITE = 1, IB_WC_RDMA_READ = 2, IB_WC_COMP_SWAP = 3,
        IB_WC_FETCH_ADD = 4, IB_WC_BIND_MW = 5, IB_WC_LOCAL_INV = 6, IB_WC_FLUSH = 8,
        IB_WC_ATOMIC_WRITE = 9, IB_WC_REG_MR = 10, IB_WC_RECV = 128,
        IB_WC_RECV_RDMA_WITH_IMM = 129,
        IB_WC_GRH = 1, IB_WC_WITH_IMM = 2, IB_WC_WITH_INVALIDATE = 4,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notify {
    Solicited,
    Next,
}

pub type QpId = ();

pub struct WorkCompletion {
    pub id: u64,
    pub qp: QpId,
    pub status: u32,
    pub opcode: u32,
    pub len: u32,
    pub flags: u32,
    pub extra: u32,
    pub source_qpn: u32,
    pub ipv6: bool,
    pub vlan: Option<u16>,
}

impl WorkCompletion {
    pub fn user_flags(&self) -> u32 {
        self.flags
    }
}

pub struct QpCap {
    pub send_depth: u32,
    pub recv_depth: u32,
    pub send_sge: u32,
    pub recv_sge: u32,
    pub inline: u32,
}

pub struct SrqAttr {
    pub depth: u32,
    pub max_sge: u32,
}

pub struct Mapping;

impl Mapping {
    pub fn offset(&self) -> u64 {
        0
    }
}

/// The commands of one process, which gets all the memory that they offer or pin.
pub struct Udata<'a>(pub &'a RefCell<Vec<Arc<SharedMemory>>>);

impl Udata<'_> {
    pub fn check_input_empty(&self) -> Result {
        Ok(())
    }

    pub fn context(&self) -> &Self {
        self
    }

    pub fn offer(&self, memory: Arc<SharedMemory>) -> Result<Mapping> {
        self.0.borrow_mut().push(memory);
        Ok(Mapping)
    }

    pub fn pin(&self, _addr: u64, len: u64, _writable: bool) -> Result<UserPages> {
        let memory = Arc::new(SharedMemory::new(len as usize)?, GFP_KERNEL_ACCOUNT)?;
        self.offer(memory.clone()).and(Ok(UserPages(memory)))
    }

    pub fn request<T: FromBytes>(&self, _minimum: usize) -> Result<T> {
        Ok(T::new_zeroed())
    }

    pub fn reply<T>(&self, _reply: &T) -> Result {
        Ok(())
    }
}
