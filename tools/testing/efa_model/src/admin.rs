// SPDX-License-Identifier: GPL-2.0

//! The admin queues: framing, checksums, notices, and the faults that tests ask for.

use std::time::{Duration, Instant};

use crc::{Crc, CRC_16_USB};

use crate::{
    bus::{number, pack, Ring},
    commands::{Command, Status},
    device::Device,
    queues::Qp,
};

const CHECKSUM: Crc<u16> = Crc::<u16>::new(&CRC_16_USB);
const REPLY_SIZE: usize = 64;
const KEEP_ALIVE: u64 = 4;
const FATAL_ERROR: u64 = 1;

#[derive(Default)]
pub struct Admin {
    pub commands: Ring,
    /// With their vectors.
    pub replies: (Ring, usize),
    pub notices: (Ring, usize),
    notices_taken: u32,
    pub notice_groups: u64,
    /// A command that is carried out only later.
    pub late: Option<(Instant, u64, Command)>,
    pub reset_owed: bool,
    keep_alive_at: Option<Instant>,
}

impl Device {
    pub fn take_commands(&mut self, posted: u16) {
        let (size, header) = if self.api() >= 3 { (128, 12) } else { (64, 4) };
        let (ring, replies) = (self.admin.commands, self.admin.replies.0);
        if ring.entry_size != size
            || replies.entry_size != REPLY_SIZE as u64
            || ring.behind(posted) > ring.depth.min(replies.depth)
        {
            return self.bus.complain("the admin rings are wrong".into());
        }
        for _ in 0..ring.behind(posted) {
            let phase = self.admin.commands.phase();
            let Some(mut entry) = self.bus.fetch(self.admin.commands.advance(), size as usize)
            else {
                return;
            };
            let mut intact = (entry[3] & 1 == 1) == phase;
            if self.api() >= 3 {
                let checksum = number(&entry, 4, 2);
                entry[4..6].fill(0);
                intact &=
                    checksum == u64::from(CHECKSUM.checksum(&entry)) && entry[6..12] == [0; 6];
            }
            let (id, payload) = (number(&entry, 0, 2), &entry[header..]);
            match Command::parse(entry[2], entry[3] >> 1, payload).filter(|_| intact && id < 4096) {
                Some(command) => self.accept(id, command),
                None => {
                    self.bus.complain(format!("malformed command {entry:02x?}"));
                    self.reply(id, Err(Status::Malformed), false);
                }
            }
        }
    }

    fn accept(&mut self, id: u64, command: Command) {
        let chosen = self.settings.text("on") == Some(command.name);
        let fault = self.settings.text("fault").filter(|_| chosen);
        match fault.map(String::from).as_deref() {
            Some("silent") => {}
            Some("late") => {
                let delay = Duration::from_millis(self.settings.number("delay", 0));
                self.admin.late = Some((Instant::now() + delay, id, command));
            }
            Some("refused") => self.reply(id, Err(Status::Busy), false),
            Some("fatal") => _ = self.notify(FATAL_ERROR),
            fault => {
                if fault == Some("sq_error") {
                    self.objects.qps.values_mut().for_each(Qp::fail_send_queue);
                }
                let outcome = self.execute(&command);
                let id = id ^ (u64::from(fault == Some("unknown_id")) * 0x555);
                self.reply(id, outcome, fault == Some("bad_crc"));
            }
        }
    }

    fn reply(&mut self, id: u64, outcome: Result<Vec<u8>, Status>, spoil: bool) {
        let status = outcome.as_ref().map_or_else(|&status| status as u64, |_| 0);
        let phase = self.admin.replies.0.phase().into();
        let mut entry = pack(&[(id, 2), (status, 1), (phase, 1), (0, 4)]);
        entry.extend(outcome.unwrap_or_default());
        entry.resize(REPLY_SIZE, 0);
        if self.api() >= 2 {
            let checksum = CHECKSUM.checksum(&entry) ^ u16::from(spoil);
            entry[4..6].copy_from_slice(&checksum.to_le_bytes());
        }
        self.bus.publish(self.admin.replies.0.advance(), &entry, 3);
        self.interrupt_admin(self.admin.replies.1);
    }

    /// Returns whether the event was posted.
    fn notify(&mut self, group: u64) -> bool {
        let (ring, vector) = &mut self.admin.notices;
        let (enabled, vector) = (self.admin.notice_groups & (1 << group) != 0, *vector);
        let pending_count = (ring.count as u32).wrapping_sub(self.admin.notices_taken);
        let posts = enabled && u64::from(pending_count) < ring.depth;
        if posts {
            let mut entry = pack(&[(group, 2), (0, 2), (ring.phase().into(), 1)]);
            entry.resize(64, 0);
            self.bus.publish(ring.advance(), &entry, 4);
            self.interrupt_admin(vector);
        }
        posts
    }

    /// The AENQ doorbell is a free-running 32-bit count of the events that the driver has consumed.
    pub fn write_aenq_doorbell(&mut self, consumed_count: u32) {
        let (previous, posted_count) = (self.admin.notices_taken, self.admin.notices.0.count);
        if consumed_count.wrapping_sub(previous) > (posted_count as u32).wrapping_sub(previous) {
            return self.bus.complain(format!(
                "AENQ doorbell {consumed_count}, expected {previous}..={posted_count}"
            ));
        }
        self.admin.notices_taken = consumed_count;
        let burst_end = self.settings.number("keep_alive_burst", 0);
        while self.admin.notices.0.count < burst_end && self.notify(KEEP_ALIVE) {}
    }

    /// Returns when the late command is due.
    pub fn run_admin(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.admin.keep_alive_at.is_none_or(|due| due <= now) {
            self.admin.keep_alive_at = Some(now + Duration::from_millis(200));
            self.notify(KEEP_ALIVE);
        }
        if let Some((_, id, command)) = self.admin.late.take_if(|late| late.0 <= now) {
            let outcome = self.execute(&command);
            self.reply(id, outcome, false);
            if self.admin.reset_owed {
                self.reset();
            }
        }
        self.admin.late.as_ref().map(|late| late.0)
    }
}
