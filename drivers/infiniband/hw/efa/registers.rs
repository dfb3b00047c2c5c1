// SPDX-License-Identifier: GPL-2.0

//! The registers, which are written directly but read by DMA, and the reset.

use kernel::{
    device::Bound,
    dma::Coherent,
    io::{poll::read_poll_timeout, Io},
    new_mutex, pci,
    prelude::*,
    sync::{atomic::Acquire, Mutex},
    time::{delay::fsleep, Delta},
};
use rdma::{mm::Span, pci::Function, sync::task::now};

pub(crate) const BAR: u32 = 0;
const SIZE: usize = 0x6c;

/// The offsets. An address takes two registers, the lower half first.
#[derive(Clone, Copy)]
pub(crate) enum Register {
    Version = 0x00,
    Abilities = 0x08,
    CommandRing = 0x10,
    CommandShape = 0x18,
    ReplyRing = 0x20,
    ReplyShape = 0x28,
    CommandDoorbell = 0x2c,
    NoticeShape = 0x34,
    NoticeRing = 0x38,
    NoticeDoorbell = 0x40,
    InterruptMask = 0x4c,
    Control = 0x54,
    Status = 0x58,
    Read = 0x5c,
    Mailbox = 0x60,
    EventDoorbell = 0x68,
}

/// Why the adapter is reset, which it is told.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    Normal = 0,
    Timeout = 2,
    InvalidState = 4,
    Shutdown = 6,
}

const READY: u32 = 1 << 0;
const RESETTING: u32 = 1 << 3;
/// The unit of the adapter's timeouts.
const TICK_MS: u32 = 100;
const DEFAULT_COMMAND_TIMEOUT_MS: u32 = 30_000;
const READ_TIMEOUT: Delta = Delta::from_millis(500);

/// What must be known before the first command.
pub(crate) struct Abilities {
    /// The version of the device API: the major number in the second byte.
    pub(crate) api: u32,
    pub(crate) dma_bits: u32,
    pub(crate) command_timeout_ms: u32,
}

pub(crate) struct Registers {
    pub(crate) function: Function,
    bar: pci::DevresBar<SIZE>,
    /// Where a read is answered: the request, and then the value.
    mailbox: Coherent<[u8]>,
    sequence: Pin<KBox<Mutex<u16>>>,
}

impl Registers {
    pub(crate) fn new(device: &pci::Device<Bound>, function: Function) -> Result<Self> {
        let this = Self {
            function,
            bar: (device.iomap_region_sized::<SIZE>(BAR, crate::NAME)?).into_devres()?,
            mailbox: Coherent::zeroed_slice(device.as_ref(), 8, GFP_KERNEL)?,
            sequence: KBox::pin_init(new_mutex!(0), GFP_KERNEL)?,
        };
        this.write_address(Register::Mailbox, this.mailbox.dma_address());
        this.function.start_dma();
        Ok(this)
    }

    fn write_at(&self, offset: usize, value: u32) {
        // Every register lies within the mapping, which lasts while the driver is bound.
        let _ = self
            .bar
            .try_access_with(|bar| bar.try_write32(value, offset));
    }

    /// Follows all earlier writes to memory. Works in any context.
    pub(crate) fn write(&self, register: Register, value: u32) {
        self.write_at(register as usize, value);
    }

    pub(crate) fn write_address(&self, register: Register, address: u64) {
        let (low, high) = ((0, address as u32), (4, (address >> 32) as u32));
        // This is the order that adapters are used to.
        let halves = match register {
            Register::Mailbox => [high, low],
            _ => [low, high],
        };
        for (offset, half) in halves {
            self.write_at(register as usize + offset, half);
        }
    }

    fn read(&self, register: Register) -> Result<u32> {
        let mut sequence = self.sequence.lock();
        *sequence = sequence.wrapping_add(1);
        let request = ((register as u32) << 16) | u32::from(*sequence);
        let mailbox = Span::of(&self.mailbox);
        let echo = mailbox.word().ok_or(EINVAL)?;
        self.write(Register::Read, request);
        let (answered, pause) = (|echo: &u32| *echo == request, Delta::from_micros(20));
        read_poll_timeout(|| Ok(echo.load(Acquire)), answered, pause, READ_TIMEOUT)?;
        Ok(mailbox.skip(4).load())
    }

    /// Polls until the adapter's reset-in-progress bit equals `expected`.
    fn wait_for_reset_state(&self, expected: bool, timeout_ms: u32) -> Result {
        let deadline = now() + u64::from(timeout_ms) * 1_000_000;
        loop {
            // Sampled first, so that one read starts after the deadline: a read can take long.
            let expired = now() > deadline;
            // Firmware need not answer while it resets.
            let status = self.read(Register::Status).unwrap_or(RESETTING);
            if (status & RESETTING != 0) == expected {
                return Ok(());
            } else if expired {
                return Err(ETIMEDOUT);
            }
            fsleep(Delta::from_millis(5));
        }
    }

    /// Makes the adapter forget its rings and objects. It is told to even if it does not answer.
    pub(crate) fn reset(&self, reason: Reason) -> Result {
        let ticks = self.read(Register::Abilities).map(|all| (all >> 1) & 0x1f);
        let reach = |resetting| self.wait_for_reset_state(resetting, ticks? * TICK_MS);
        self.write(Register::Control, 1 | ((reason as u32) << 28));
        self.write_address(Register::Mailbox, self.mailbox.dma_address());
        let begun = reach(true);
        if begun.is_err() {
            fsleep(Delta::from_millis(TICK_MS.into()));
        }
        self.write(Register::Control, 0);
        begun.and_then(|()| reach(false))
    }

    /// Resets the adapter, and checks that it is one that this driver can use.
    pub(crate) fn start(&self) -> Result<Abilities> {
        let refuse = |error, why| {
            dev_err!(self.function.device(), "{why}\n");
            error
        };
        let read = |register| {
            let value = self.read(register);
            value.map_err(|error| refuse(error, "a register read timed out"))
        };
        let ready = || match read(Register::Status)? & READY {
            0 => Err(refuse(EIO, "the adapter is not ready")),
            _ => Ok(()),
        };
        ready()?;
        (self.reset(Reason::Normal)).map_err(|error| refuse(error, "the reset timed out"))?;
        ready()?;

        let (api, all) = (
            read(Register::Version)? & 0xffff,
            read(Register::Abilities)?,
        );
        let dma_bits = (all >> 8) & 0xff;
        if api == 0 {
            return Err(refuse(EOPNOTSUPP, "the device API is older than 0.1"));
        }
        if !(32..=64).contains(&dma_bits) {
            return Err(refuse(EPROTO, "the adapter reports an unusable DMA width"));
        }
        let command_timeout_ms = match (all >> 16) & 0xf {
            0 => DEFAULT_COMMAND_TIMEOUT_MS,
            ticks => ticks * TICK_MS,
        };
        Ok(Abilities {
            api,
            dma_bits,
            command_timeout_ms,
        })
    }
}

impl Drop for Registers {
    /// A read that timed out may yet be answered.
    fn drop(&mut self) {
        self.function.stop_dma();
    }
}
