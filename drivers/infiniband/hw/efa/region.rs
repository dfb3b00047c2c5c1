// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and the three ways to hand the adapter a list of pages.

use efa_abi::{Interconnects, Keys};
use kernel::prelude::*;
use rdma::{
    ib::UserRange,
    mm::{DmaPages, DmaRegion},
    pci::Function,
};

use crate::{
    admin::Handle,
    commands::{Buffer, Opcode, RegisterMr, CHAINED, WITH_BUFFER},
};

const ADDRESS_SIZE: usize = size_of::<u64>();
/// The longest list that lies in one buffer. Larger allocations are not dependable.
const MAX_CONTIGUOUS: usize = 32 << 10;
/// The size of each part of a longer list, and of each chunk of the chain that names the parts.
const PART_SIZE: usize = 4096;
const PARTS_PER_CHUNK: usize = (PART_SIZE - size_of::<Buffer>()) / ADDRESS_SIZE;

/// The memory that holds a list while the adapter reads it.
struct PageList<'a> {
    function: &'a Function,
    buffers: KVVec<DmaPages>,
}

impl PageList<'_> {
    /// Makes a buffer of `count` addresses, followed by `trailer`.
    fn add(
        &mut self,
        addresses: impl Iterator<Item = u64>,
        count: usize,
        trailer: &[u8],
    ) -> Result<Buffer> {
        let len = count * ADDRESS_SIZE + trailer.len();
        let pages = DmaPages::new(self.function, len)?;
        let rest = pages.span().store_all(addresses.take(count));
        rest.write(trailer);
        let buffer = Buffer {
            len: u32::try_from(len)?,
            address: pages.address(),
        };
        self.buffers.push(pages, GFP_KERNEL_ACCOUNT)?;
        Ok(buffer)
    }

    /// Returns the first chunk.
    fn add_chain(
        &mut self,
        mut addresses: impl Iterator<Item = u64>,
        count: usize,
    ) -> Result<Buffer> {
        let (mut parts, per_part) = (KVVec::new(), PART_SIZE / ADDRESS_SIZE);
        for _ in 0..count.div_ceil(per_part) {
            let part = self.add(&mut addresses, per_part, &[])?;
            parts.push(part.address, GFP_KERNEL_ACCOUNT)?;
        }
        let mut chunks = parts.chunks(PARTS_PER_CHUNK);
        chunks.try_rfold(Buffer::default(), |next, chunk| {
            self.add(chunk.iter().copied(), chunk.len(), next.as_bytes())
        })
    }
}

pub(crate) struct Region {
    _handle: Handle,
    _memory: DmaRegion,
    pub(crate) buses: Interconnects,
}

impl Region {
    pub(crate) fn new(
        pd: &Handle,
        memory: DmaRegion,
        range: UserRange,
        rights: u8,
    ) -> Result<(Self, Keys)> {
        let mut command = RegisterMr {
            pd: pd.number(),
            len: range.len,
            page_shift: memory.page_size().trailing_zeros() as u8,
            rights,
            iova: range.iova,
            ..Default::default()
        };
        let mut list = PageList {
            function: &pd.admin.registers.function,
            buffers: KVVec::new(),
        };
        let (pages, count) = (memory.pages(), memory.page_count());
        let flags = if count * ADDRESS_SIZE <= command.pages.len() {
            for (to, page) in command.pages.chunks_exact_mut(ADDRESS_SIZE).zip(pages) {
                to.copy_from_slice(page.as_bytes());
            }
            0
        } else {
            let (flags, buffer) = match count * ADDRESS_SIZE <= MAX_CONTIGUOUS {
                true => (WITH_BUFFER, list.add(pages, count, &[])?),
                false => (WITH_BUFFER | CHAINED, list.add_chain(pages, count)?),
            };
            (buffer.write_to_prefix(&mut command.pages)).map_err(|_| EINVAL)?;
            flags
        };

        let reply = pd.admin.execute_with(flags, &command)?;
        let bus = |index: usize| {
            let bus = reply.buses.get(index).copied().map(u16::from);
            bus.filter(|_| reply.known_buses & (1 << index) != 0)
        };
        let region = Self {
            _handle: pd.admin.own(Opcode::DeregisterMr, reply.local_key),
            _memory: memory,
            buses: Interconnects {
                receive: bus(0),
                read: bus(1),
                write: bus(2),
            },
        };
        let keys = Keys {
            local: reply.local_key,
            remote: reply.remote_key,
        };
        Ok((region, keys))
    }
}
