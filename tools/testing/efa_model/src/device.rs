// SPDX-License-Identifier: GPL-2.0

//! The device as a whole: its registers, its reset and its clock.

use std::{
    collections::HashMap,
    fs::File,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::{
    admin::Admin,
    bus::{pack, Bus, Ring},
    commands::Objects,
    control::Settings,
    data_path::Port,
};

const VERSION: u64 = 0x00;
const CONTROLLER_VERSION: u64 = 0x04;
const CAPABILITIES: u64 = 0x08;
const COMMANDS_BASE: u64 = 0x10;
const COMMANDS_SHAPE: u64 = 0x18;
const REPLIES_BASE: u64 = 0x20;
const REPLIES_SHAPE: u64 = 0x28;
const COMMANDS_POSTED: u64 = 0x2c;
const NOTICES_SHAPE: u64 = 0x34;
const NOTICES_BASE: u64 = 0x38;
const NOTICES_TAKEN: u64 = 0x40;
const INTERRUPT_MASK: u64 = 0x4c;
const CONTROL: u64 = 0x54;
const STATUS: u64 = 0x58;
const READ_REQUEST: u64 = 0x5c;
const READ_REPLY_BASE: u64 = 0x60;
const EVENT_DOORBELL: u64 = 0x68;

pub struct Device {
    pub bus: Bus,
    pub send_rings: File,
    pub directory: PathBuf,
    pub settings: Settings,
    pub trace: Vec<String>,
    pub admin: Admin,
    pub objects: Objects,
    pub port: Port,
    pub started: Instant,
    /// What was last written to each.
    registers: HashMap<u64, u32>,
    /// The register reads that are still to go unanswered in this reset.
    silent_read_count: u64,
}

impl Device {
    pub fn new(send_rings: File, directory: PathBuf) -> Self {
        Self {
            bus: Bus::default(),
            send_rings,
            directory,
            settings: Settings::default(),
            trace: Vec::new(),
            admin: Admin::default(),
            objects: Objects::default(),
            port: Port::default(),
            started: Instant::now(),
            registers: HashMap::new(),
            silent_read_count: 0,
        }
    }

    pub fn reset(&mut self) {
        (self.admin, self.objects, self.port, self.registers) = Default::default();
    }

    /// The minor number of the device API.
    pub fn api(&self) -> u64 {
        self.settings.number("api", 3)
    }

    fn register(&self, offset: u64) -> u64 {
        self.registers.get(&offset).map_or(0, |&value| value.into())
    }

    fn address(&self, offset: u64) -> u64 {
        self.register(offset) | (self.register(offset + 4) << 32)
    }

    pub fn interrupt_admin(&self, vector: usize) {
        if self.register(INTERRUPT_MASK) & 1 == 0 {
            self.bus.interrupt(vector);
        }
    }

    pub fn write_register(&mut self, offset: u64, value: u32) {
        self.registers.insert(offset, value);
        let ring = |base, size_mask: u32| Ring {
            base: self.address(base),
            depth: (value & 0xffff).into(),
            entry_size: ((value >> 16) & size_mask).into(),
            count: 0,
        };
        let vector = (value >> 24) as usize;
        match offset {
            COMMANDS_SHAPE => self.admin.commands = ring(COMMANDS_BASE, 0xffff),
            REPLIES_SHAPE => self.admin.replies = (ring(REPLIES_BASE, 0xff), vector),
            NOTICES_SHAPE => self.admin.notices = (ring(NOTICES_BASE, 0xff), vector),
            COMMANDS_POSTED => self.take_commands(value as u16),
            NOTICES_TAKEN => self.write_aenq_doorbell(value),
            READ_REQUEST if self.silent_read_count > 0 => self.silent_read_count -= 1,
            READ_REQUEST => self.answer_read((value >> 16).into(), (value & 0xffff).into()),
            EVENT_DOORBELL if value >> 31 == 1 => self.arm_event_queue((value & 0xffff).into()),
            CONTROL if value & 1 == 1 => {
                self.record(format!("RESET reason={}", value >> 28));
                self.silent_read_count = self.settings.number("silent_reset_reads", 0);
                // Firmware that is late is also deaf: only the bus can keep its DMA out.
                self.admin.reset_owed = self.admin.late.is_some();
                if !self.admin.reset_owed {
                    self.reset();
                    self.registers.insert(CONTROL, value);
                }
            }
            _ => {}
        }
    }

    pub fn record(&mut self, line: String) {
        if self.settings.text("trace").is_some() {
            self.trace.push(line);
        }
    }

    fn answer_read(&self, offset: u64, sequence: u64) {
        let (fault, base) = (self.settings.text("fault"), self.address(READ_REPLY_BASE));
        let resetting = self.register(CONTROL) & 1 == 1 || fault == Some("endless_reset");
        let value = match offset {
            VERSION => self.api(),
            CONTROLLER_VERSION => 0x0001_0001,
            // The timeouts, of a reset and of a command, are in tenths of a second.
            CAPABILITIES => {
                (10 << 1)
                    | (self.settings.number("dma_bits", 48) << 8)
                    | (self.settings.number("timeout", 0) << 16)
            }
            STATUS => 1 | (u64::from(resetting) << 3),
            _ => self.register(offset),
        };
        if base == 0 {
            self.bus
                .complain("a register read has no reply address".into());
        } else if fault != Some("silent_registers") {
            self.bus.write(base + 2, &pack(&[(offset, 2), (value, 4)]));
            self.bus.write(base, &pack(&[(sequence, 2)]));
        }
    }

    pub fn has_work(&self) -> bool {
        !self.port.runnable.is_empty() || self.admin.late.is_some()
    }

    /// Does what is due, and returns when to be called again.
    pub fn run(&mut self) -> Instant {
        let idle = Instant::now() + Duration::from_millis(250);
        let due = [self.run_admin(), self.run_data_path()];
        due.into_iter().flatten().fold(idle, Instant::min)
    }
}
