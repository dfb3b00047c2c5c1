// SPDX-License-Identifier: GPL-2.0

//! The admin queue, and the adapter's notices.
//!
//! Commands run one at a time. When a command's outcome is unknown, so is which memory the adapter
//! uses. It is then stopped before the command returns, so a caller may always free its memory.

use kernel::{
    device::Bound,
    new_mutex, pci,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SetOnce,
    },
};
use rdma::{
    ib::DeviceHandle,
    pci::{Handler, Interrupts},
    sync::{task::now, Counters, Signal},
};

use crate::{
    commands::{Command, Opcode},
    counters::DriverCounter,
    registers::{Abilities, Reason, Register, Registers},
    ring::Ring,
};

const DEPTH: u16 = 32;
const NOTICES: u16 = 16;
const ENTRY_SIZE: usize = 64;
const LONG_ENTRY_SIZE: usize = 128;
const ID_MASK: u16 = 0xfff;
/// The first device API whose replies have a checksum, and the first with long commands.
const CHECKED_API: u32 = 2;
const LONG_API: u32 = 3;

/// How long a reply is polled for, which saves a quick one the cost of sleeping.
const SPIN_NS: u64 = 10_000;
/// How often a waiter looks for a lost interrupt, or a lost adapter.
const CHECK_MS: u32 = 100;

const FATAL_ERROR: u16 = 1;
const KEEP_ALIVE: u16 = 4;

#[derive(FromBytes, IntoBytes, zerocopy_derive::Immutable)]
#[repr(C)]
struct Reply {
    id: u16,
    status: u8,
    flags: u8,
    checksum: u16,
    reserved: u16,
    payload: [u8; 56],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Notice {
    group: u16,
    syndrome: u16,
}

/// CRC-16/USB, four bits at a time.
fn checksum(bytes: &[u8]) -> u16 {
    let nibble = |crc: u16| {
        let low = crc & 0xf;
        let odd = (0x6996u16 >> low) & 1;
        (crc >> 4) ^ (low << 10) ^ (low << 11) ^ (odd * 0xc001)
    };
    !(bytes.iter()).fold(!0, |crc, &byte| nibble(nibble(crc ^ u16::from(byte))))
}

/// Why the adapter cannot be used any more.
struct Failure(Error, &'static str);

const FATAL: Failure = Failure(EIO, "the adapter has reported a fatal error");

#[pin_data]
pub(crate) struct Admin {
    /// First, because dropping them ends DMA to the rings.
    pub(crate) registers: Registers,
    pub(crate) counters: Counters,
    api: u32,
    commands: Ring,
    replies: Ring,
    notices: Ring,
    timeout_ms: Atomic<u32>,
    /// Cleared by a fatal error, and by stopping.
    healthy: Atomic<bool>,
    device: SetOnce<DeviceHandle>,
    /// Held for the whole of a command.
    #[pin]
    stopped: Mutex<bool>,
    #[pin]
    interrupted: Signal,
}

/// Stops the adapter when it is dropped.
pub(crate) struct Running(Arc<Admin>);

impl Running {
    pub(crate) fn admin(&self) -> &Arc<Admin> {
        &self.0
    }

    /// Resets the adapter and ends its DMA, unless it is stopped already.
    pub(crate) fn stop_adapter(&self, reason: Reason) {
        self.0.stop(&mut self.0.stopped.lock(), reason);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop_adapter(Reason::Normal);
    }
}

impl Admin {
    /// Takes the first vector.
    pub(crate) fn start(
        device: &pci::Device<Bound>,
        registers: Registers,
        abilities: &Abilities,
        interrupts: &mut Interrupts<'_>,
    ) -> Result<Running> {
        let command_size = match abilities.api {
            LONG_API.. => LONG_ENTRY_SIZE,
            _ => ENTRY_SIZE,
        };
        let admin = try_pin_init!(Self {
            registers,
            counters: Counters::new(DriverCounter::COUNT)?,
            api: abilities.api,
            commands: Ring::new(device, DEPTH, command_size)?,
            replies: Ring::new(device, DEPTH, ENTRY_SIZE)?,
            notices: Ring::new(device, NOTICES, ENTRY_SIZE)?,
            timeout_ms: Atomic::new(abilities.command_timeout_ms),
            healthy: Atomic::new(true),
            device: SetOnce::new(),
            stopped <- new_mutex!(false),
            interrupted <- Signal::new(),
        });
        let admin = Arc::pin_init(admin, GFP_KERNEL)?;
        interrupts.add(crate::NAME, admin.clone())?;

        use Register::*;
        let registers = &admin.registers;
        registers.write(InterruptMask, 1);
        for (ring, address, shape) in [
            (&admin.commands, CommandRing, CommandShape),
            (&admin.replies, ReplyRing, ReplyShape),
            (&admin.notices, NoticeRing, NoticeShape),
        ] {
            registers.write_address(address, ring.address());
            registers.write(shape, ring.shape());
        }
        registers.write(NoticeDoorbell, 0);
        registers.write(InterruptMask, 0);
        Ok(Running(admin))
    }

    /// Names the device whose users hear of a failure.
    pub(crate) fn report_to(&self, device: DeviceHandle) {
        self.device.populate(device);
    }

    pub(crate) fn allow_at_least(&self, timeout_ms: u32) {
        let longer = self.timeout_ms.load(Relaxed).max(timeout_ms);
        self.timeout_ms.store(longer, Relaxed);
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.healthy.load(Relaxed)
    }

    pub(crate) fn log(&self) -> &kernel::device::Device {
        self.registers.function.device()
    }

    fn count(&self, counter: DriverCounter) {
        self.counters.add(counter as usize, 1);
    }

    fn stop(&self, stopped: &mut bool, reason: Reason) {
        if !core::mem::replace(stopped, true) {
            self.healthy.store(false, Relaxed);
            if self.registers.reset(reason).is_err() {
                dev_err!(self.log(), "the reset timed out\n");
            }
            self.registers.function.stop_dma();
        }
    }

    fn fail(&self, stopped: &mut bool, opcode: Opcode, Failure(error, why): Failure) -> Error {
        if !*stopped {
            let name = opcode.name();
            dev_err!(self.log(), "{name}: {why}; stopping the adapter\n");
            let reason = match error == ETIMEDOUT {
                true => Reason::Timeout,
                false => Reason::InvalidState,
            };
            self.stop(stopped, reason);
            self.device.as_ref().inspect(|device| device.failed());
        }
        error
    }

    /// Returns the command's id.
    fn submit(&self, opcode: Opcode, flags: u8, payload: &[u8]) -> u16 {
        let id = self.commands.count() as u16 & ID_MASK;
        let ([low, high], long) = (id.to_le_bytes(), self.api >= LONG_API);
        let mut entry = [0; LONG_ENTRY_SIZE];
        entry[..4].copy_from_slice(&[low, high, opcode as u8, flags | self.commands.phase()]);
        let room = entry.iter_mut().take(self.commands.entry_size());
        for (to, from) in room.skip(if long { 12 } else { 4 }).zip(payload) {
            *to = *from;
        }
        if long {
            let checksum = checksum(&entry);
            entry[4..6].copy_from_slice(&checksum.to_le_bytes());
        }
        self.interrupted.clear();
        self.commands.push(&entry);
        // This doorbell takes a 16-bit count, and that of the AENQ a 32-bit one.
        (self.registers).write(Register::CommandDoorbell, self.commands.count() & 0xffff);
        self.count(DriverCounter::Submitted);
        id
    }

    fn wait(&self, id: u16) -> Result<Reply, Failure> {
        let (start, limit) = (now(), u64::from(self.timeout_ms.load(Relaxed)) * 1_000_000);
        let mut reply: Reply = loop {
            // Read before the ring, so that a waiter that was preempted does not give up.
            let waited = now() - start;
            if let Some(reply) = self.replies.pop(core::mem::offset_of!(Reply, flags)) {
                break reply;
            } else if !self.is_healthy() {
                return Err(FATAL);
            } else if waited > limit {
                self.count(DriverCounter::Unanswered);
                return Err(Failure(ETIMEDOUT, "no reply in time"));
            } else if waited < SPIN_NS {
                core::hint::spin_loop();
            } else if !self.interrupted.wait(CHECK_MS) && !self.registers.function.is_present() {
                return Err(Failure(ENODEV, "the adapter is gone"));
            }
        };
        let claimed = core::mem::take(&mut reply.checksum);
        if self.api >= CHECKED_API && claimed != checksum(reply.as_bytes()) {
            return Err(Failure(EIO, "the reply has a bad CRC"));
        }
        if reply.id & ID_MASK != id {
            return Err(Failure(EIO, "the reply has an unknown command id"));
        }
        self.count(DriverCounter::Completed);
        Ok(reply)
    }

    fn exchange(&self, opcode: Opcode, flags: u8, payload: &[u8]) -> Result<Reply> {
        let mut stopped = self.stopped.lock();
        if *stopped {
            return Err(EIO);
        }
        let reply = match self.is_healthy() {
            true => self.wait(self.submit(opcode, flags, payload)),
            false => Err(FATAL),
        };
        let reply = reply.map_err(|failure| self.fail(&mut stopped, opcode, failure))?;
        match reply.status {
            0 => Ok(reply),
            _ if opcode.releases_memory() => {
                let failure = Failure(EIO, "refused, so its memory is still in use");
                Err(self.fail(&mut stopped, opcode, failure))
            }
            1 => Err(ENOMEM),
            3 => Err(EOPNOTSUPP),
            7 => Err(EBUSY),
            _ => Err(EINVAL),
        }
    }

    fn run(&self, opcode: Opcode, flags: u8, payload: &[u8]) -> Result<Reply> {
        (self.exchange(opcode, flags, payload)).inspect_err(|_| self.count(DriverCounter::Failed))
    }

    /// `flags` say what kind of buffer the command points to.
    pub(crate) fn execute_with<C: Command>(&self, flags: u8, command: &C) -> Result<C::Reply> {
        const { assert!(size_of::<C>() <= ENTRY_SIZE - 4) };
        let reply = self.run(C::OPCODE, flags, command.as_bytes())?;
        let (reply, _) = C::Reply::read_from_prefix(&reply.payload).map_err(|_| EINVAL)?;
        Ok(reply)
    }

    pub(crate) fn execute<C: Command>(&self, command: &C) -> Result<C::Reply> {
        self.execute_with(0, command)
    }

    /// Takes charge of an object, which the command `destroy` with this `id` destroys.
    pub(crate) fn own(self: &Arc<Self>, destroy: Opcode, id: u32) -> Handle {
        Handle {
            admin: self.clone(),
            destroy,
            id,
        }
    }
}

impl Handler for Admin {
    fn interrupt(&self) {
        let before = self.notices.count();
        for Notice { group, syndrome } in self.notices.drain(4) {
            match group {
                KEEP_ALIVE => self.count(DriverCounter::KeepAlives),
                FATAL_ERROR if self.healthy.xchg(false, Relaxed) => {
                    dev_err!(self.log(), "fatal error {syndrome:#x}\n");
                    self.device.as_ref().inspect(|device| device.failed());
                }
                _ => self.count(DriverCounter::OtherNotices),
            }
        }
        if self.notices.count() != before {
            (self.registers).write(Register::NoticeDoorbell, self.notices.count());
        }
        self.interrupted.raise();
    }
}

/// An object of the adapter. Once this is dropped, the adapter does not use the object's memory.
pub(crate) struct Handle {
    pub(crate) admin: Arc<Admin>,
    pub(crate) id: u32,
    destroy: Opcode,
}

impl Handle {
    /// The id of an object that has a 16-bit one.
    pub(crate) fn number(&self) -> u16 {
        self.id as u16
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let outcome = self.admin.run(self.destroy, 0, self.id.as_bytes());
        if outcome.is_err() && self.admin.is_healthy() {
            dev_err!(self.admin.log(), "{}: refused\n", self.destroy.name());
        }
    }
}
