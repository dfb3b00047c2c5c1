// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and the three forms of their page lists.

use std::ops::Range;

use soft_transport::{Access, Atomic, CopyFault, Fault, KeyChange, Memory, Sge};

use crate::{
    bus::{number, pack, Bus},
    commands::{require, vacancy, Command, Outcome, Status, Table},
    device::Device,
};

pub const MAX_REGIONS: u64 = 1 << 16;
pub const MAX_PAGES: u64 = 1 << 22;
/// Sets a remote key apart from the local one, so that a driver cannot confuse them.
const REMOTE: u32 = 0x5a << 24;
const LIST_PAGE: usize = 4096;
/// A length and an address.
const LINK_SIZE: usize = 12;

pub struct Region {
    pub pd: u64,
    iova: u64,
    len: u64,
    rights: Access,
    page_size: u64,
    pages: Vec<u64>,
}

fn link(bytes: &[u8]) -> (usize, u64) {
    (number(bytes, 0, 4) as usize, number(bytes, 4, 8))
}

fn addresses(bytes: &[u8]) -> impl Iterator<Item = u64> + '_ {
    bytes.chunks_exact(8).map(|entry| number(entry, 0, 8))
}

/// Each chunk of a chain names pages of the list, and ends with a link to the next.
fn follow_chain(bus: &Bus, (mut len, mut address): (usize, u64), size: usize) -> Option<Vec<u8>> {
    let mut list = Vec::new();
    while list.len() < size {
        let valid = (LINK_SIZE + 8..=LIST_PAGE).contains(&len) && (len - LINK_SIZE) % 8 == 0;
        let chunk = bus.fetch(address, valid.then_some(len)?)?;
        let (pages, next) = chunk.split_at(len - LINK_SIZE);
        for page in addresses(pages) {
            let wanted = (size - list.len()).min(LIST_PAGE);
            list.extend(bus.fetch(page, (wanted > 0).then_some(wanted)?)?);
        }
        (len, address) = link(next);
    }
    (len == 0).then_some(list)
}

impl Device {
    pub fn register_region(&mut self, command: &Command) -> Outcome {
        let [pd, iova, len, shift, rights, count] =
            ["pd", "iova", "len", "shift", "rights", "page_count"].map(|name| command.get(name));
        require(self.objects.pds.contains_key(&pd) && shift < 64 && rights < 8)?;
        let page_size = 1 << shift;
        require(self.page_sizes() & page_size != 0 && len <= MAX_PAGES << 12)?;
        let needed = (iova % page_size + len).div_ceil(page_size);
        // The kernel's driver leaves the count at zero.
        require(count == 0 || count == needed)?;

        let (field, size) = (command.bytes("@pages"), needed as usize * 8);
        let list = match command.control {
            0 => field.get(..size).map(<[u8]>::to_vec),
            1 if link(field).0 == size => self.bus.fetch(link(field).1, size),
            3 => follow_chain(&self.bus, link(field), size),
            _ => None,
        };
        let pages: Vec<u64> = addresses(&list.ok_or(Status::Illegal)?).collect();
        require(pages.iter().all(|page| page % page_size == 0))?;

        let key = vacancy(&self.objects.regions, MAX_REGIONS)?;
        let region = Region {
            pd,
            iova,
            len,
            rights: Access(rights as u32),
            page_size,
            pages,
        };
        self.objects.regions.insert(key, region);
        Ok(pack(&[(key, 4), (key | u64::from(REMOTE), 4)]))
    }
}

/// The memory of one protection domain.
pub struct Domain<'a> {
    pub bus: &'a Bus,
    pub regions: &'a Table<Region>,
    pub pd: u64,
}

impl Domain<'_> {
    fn find(&self, range: Sge, len: usize, access: Access) -> Option<&Region> {
        let key = range.key ^ (u32::from(access.intersects(Access::REMOTE)) * REMOTE);
        let region = self.regions.get(&key.into())?;
        let end = range
            .addr
            .checked_sub(region.iova)?
            .checked_add(len as u64)?;
        (region.pd == self.pd && region.rights.contains(access) && end <= region.len)
            .then_some(region)
    }

    /// Calls `copy` with the bus address of each part of the range's first `len` bytes.
    fn walk(
        &self,
        range: Sge,
        len: usize,
        access: Access,
        mut copy: impl FnMut(u64, Range<usize>) -> Option<()>,
    ) -> Result<(), Fault> {
        let region = self.find(range, len, access).ok_or(Fault::Denied)?;
        let (size, mut done) = (region.page_size, 0);
        while done < len {
            let offset = range.addr - region.iova + region.iova % size + done as u64;
            let end = len.min(done + (size - offset % size) as usize);
            let address = region.pages[(offset / size) as usize] + offset % size;
            copy(address, done..end).ok_or(Fault::Denied)?;
            done = end;
        }
        Ok(())
    }
}

impl Memory for Domain<'_> {
    fn check(&self, range: Sge, access: Access) -> Result<(), Fault> {
        let region = self.find(range, range.len as usize, access);
        region.map(drop).ok_or(Fault::Denied)
    }

    fn read(&self, range: Sge, access: Access, into: &mut [u8]) -> Result<(), Fault> {
        self.walk(range, into.len(), access, |at, part| {
            self.bus.read(at, &mut into[part])
        })
    }

    fn write(&self, range: Sge, access: Access, bytes: &[u8]) -> Result<(), Fault> {
        self.walk(range, bytes.len(), access, |at, part| {
            self.bus.write(at, &bytes[part])
        })
    }

    fn copy(
        &self,
        to: (Sge, Access),
        source: &Self,
        from: (Sge, Access),
        len: u32,
    ) -> Result<(), CopyFault> {
        let mut bytes = vec![0; len as usize];
        (source.read(from.0, from.1, &mut bytes)).map_err(CopyFault::Source)?;
        self.write(to.0, to.1, &bytes).map_err(CopyFault::Target)
    }

    // EFA has none of these three.

    fn atomic(&self, _range: Sge, _change: Atomic) -> Result<u64, Fault> {
        Err(Fault::Denied)
    }

    fn flush(&self, _range: Sge, _whole_region: bool, _access: Access) -> Result<(), Fault> {
        Err(Fault::Denied)
    }

    fn change_key(&self, _change: &KeyChange) -> Result<(), Fault> {
        Err(Fault::Denied)
    }
}
