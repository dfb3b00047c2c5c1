// SPDX-License-Identifier: GPL-2.0

//! The device's way to the guest: DMA and interrupts. It also records what a driver does wrong.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
};

pub const VECTORS: usize = 5;
const MAX_COMPLAINTS: usize = 100;

struct Window {
    end: u64,
    /// The inode of its file.
    file: u64,
    offset: u64,
    writable: bool,
}

#[derive(Default)]
pub struct Bus {
    pub master: bool,
    pub unplugged: bool,
    pub vectors: [Option<File>; VECTORS],
    pub complaints: RefCell<Vec<String>>,
    /// All of the guest's memory; behind an IOMMU, only what its driver has mapped.
    windows: BTreeMap<u64, Window>,
    files: HashMap<u64, File>,
}

impl Bus {
    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        file: File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let inode = file.metadata()?.ino();
        self.files.entry(inode).or_insert(file);
        let window = Window {
            end: address + size,
            file: inode,
            offset,
            writable,
        };
        self.windows.insert(address, window);
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<u64>) {
        while let Some((&start, _)) = self.windows.range(range.clone()).next() {
            self.windows.remove(&start);
        }
    }

    pub fn complain(&self, what: String) {
        let mut complaints = self.complaints.borrow_mut();
        if complaints.len() < MAX_COMPLAINTS {
            complaints.push(what);
        }
    }

    fn is_connected(&self) -> bool {
        self.master && !self.unplugged
    }

    /// Calls `copy` for each part of a transfer, with the part's place in its file.
    fn transfer(
        &self,
        address: u64,
        len: usize,
        write: bool,
        mut copy: impl FnMut(&File, u64, Range<usize>) -> io::Result<()>,
    ) -> Option<()> {
        self.is_connected().then_some(())?;
        let mut done = 0;
        while done < len {
            let at = address.saturating_add(done as u64);
            let found = self.windows.range(..=at).next_back();
            let Some((start, window)) = found.filter(|(_, w)| at < w.end && (w.writable || !write))
            else {
                self.complain(format!("DMA fault at {at:#x}, write: {write}"));
                return None;
            };
            let end = len.min(done + (window.end - at) as usize);
            let file = &self.files[&window.file];
            copy(file, window.offset + (at - start), done..end).ok()?;
            done = end;
        }
        Some(())
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.transfer(address, into.len(), false, |file, at, part| {
            file.read_exact_at(&mut into[part], at)
        })
    }

    pub fn fetch(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.transfer(address, bytes.len(), true, |file, at, part| {
            file.write_all_at(&bytes[part], at)
        })
    }

    /// Writes an entry so that the byte at `last`, which announces it, arrives after the rest.
    pub fn publish(&self, address: u64, entry: &[u8], last: usize) -> Option<()> {
        self.write(address, &entry[..last])?;
        self.write(address + last as u64 + 1, &entry[last + 1..])?;
        self.write(address + last as u64, &entry[last..=last])
    }

    pub fn interrupt(&self, vector: usize) {
        if let (true, Some(Some(mut event))) = (
            self.is_connected(),
            self.vectors.get(vector).map(Option::as_ref),
        ) {
            event.write_all(&1u64.to_ne_bytes()).unwrap();
        }
    }
}

/// A ring in the guest's memory, whose entries have a phase that is 1 on the first lap.
#[derive(Clone, Copy, Default)]
pub struct Ring {
    pub base: u64,
    pub depth: u64,
    pub entry_size: u64,
    /// The entries that the device has made or taken.
    pub count: u64,
}

impl Ring {
    pub fn phase(&self) -> bool {
        (self.count / self.depth) % 2 == 0
    }

    /// The address of the next entry, which is thereby used.
    pub fn advance(&mut self) -> u64 {
        self.count += 1;
        self.base + (self.count - 1) % self.depth * self.entry_size
    }

    /// How far a free-running 16-bit count is ahead of ours.
    pub fn behind(&self, theirs: u16) -> u64 {
        theirs.wrapping_sub(self.count as u16).into()
    }

    /// How far it trails ours.
    pub fn ahead(&self, theirs: u16) -> u64 {
        (self.count as u16).wrapping_sub(theirs).into()
    }
}

/// The little-endian number of `size` bytes at `at`.
pub fn number(bytes: &[u8], at: usize, size: usize) -> u64 {
    (bytes[at..at + size].iter().rev()).fold(0, |sum, &byte| (sum << 8) | u64::from(byte))
}

/// Little-endian numbers one after the other, each given with its size.
pub fn pack(fields: &[(u64, usize)]) -> Vec<u8> {
    let bytes = |&(value, size): &(u64, usize)| value.to_le_bytes().into_iter().take(size);
    fields.iter().flat_map(bytes).collect()
}
