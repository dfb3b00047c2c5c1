// SPDX-License-Identifier: GPL-2.0

//! What the device says about itself. A setting can replace each value that has a name.

use soft_srd::{Address, Receive, Work, MAX_RDMA, MAX_SEND};

use crate::{
    bus::{number, pack, VECTORS},
    commands::{require, Command, Outcome, Status, MAX_AHS, MAX_PDS},
    device::Device,
    pci::DOORBELL_BAR,
    queues::{MAX_CQS, MAX_DEPTH, MAX_QPS, SEND_RING_SIZE},
    regions::{MAX_PAGES, MAX_REGIONS},
};

pub const ADDRESS: Address = ((0x2001_0db8u128 << 96) | 0xefa).to_be_bytes();

const DEVICE: u64 = 1;
const NOTICES: u64 = 2;
const NETWORK: u64 = 3;
const QUEUES: u64 = 4;
const HINTS: u64 = 5;
const HOST: u64 = 6;
const EVENT_QUEUES: u64 = 7;
const NOTICE_GROUPS: u64 = 0b11110;
const HOST_SIZE: u64 = 180;

impl Device {
    pub fn page_sizes(&self) -> u64 {
        self.settings.number("page_sizes", (1 << 12) | (1 << 21))
    }

    pub fn get_feature(&self, feature: u64) -> Outcome {
        let named = |name, default, size| (self.settings.number(name, default), size);
        Ok(match feature {
            DEVICE => pack(&[
                named("features", 0b1111_1110, 8),
                (self.page_sizes(), 8),
                // The versions of the firmware, the admin API and the device.
                (1, 4),
                (1, 4),
                (1, 4),
                named("doorbell_bar", DOORBELL_BAR.into(), 2),
                (48, 1),
                (64, 1),
                // READ, RNR retry, WRITE and unsolicited writes.
                named("capabilities", 0b11011, 4),
                (MAX_RDMA.into(), 4),
                (0x0100_00fe_ff00_0002, 8),
                named("gbps", 200, 2),
            ]),
            NOTICES => pack(&[(NOTICE_GROUPS, 4), (self.admin.notice_groups, 4)]),
            NETWORK => [&ADDRESS[..], &pack(&[named("mtu", MAX_SEND.into(), 4)])].concat(),
            QUEUES => pack(&[
                named("max_qp", MAX_QPS, 4),
                named("max_send_depth", SEND_RING_SIZE / Work::SIZE as u64, 4),
                named("inline", Work::MAX_INLINE.into(), 4),
                (MAX_DEPTH / u64::from(Receive::MAX_SGE), 4),
                (MAX_CQS, 4),
                named("max_cq_depth", MAX_DEPTH, 4),
                named("sub_cqs", 1, 2),
                (0, 2),
                (Work::MAX_SGE.into(), 2),
                (Receive::MAX_SGE.into(), 2),
                (MAX_REGIONS, 4),
                (MAX_PAGES, 4),
                (MAX_PDS, 4),
                (MAX_AHS, 4),
                named("max_send_ring", SEND_RING_SIZE, 4),
                (1, 2),
            ]),
            HINTS => Vec::new(),
            EVENT_QUEUES => pack(&[
                (VECTORS as u64 - 1, 4),
                named("eq_depth", MAX_CQS, 4),
                (1, 4),
            ]),
            _ => return Err(Status::Illegal),
        })
    }

    pub fn set_feature(&mut self, command: &Command) -> Outcome {
        match (command.get("feature"), command.control, command.get("len")) {
            (NOTICES, 0, 0) => {
                require(command.get("groups") & !NOTICE_GROUPS == 0)?;
                self.admin.notice_groups = command.get("groups");
            }
            (HOST, 1, HOST_SIZE) => {
                let host = self.bus.fetch(command.get("@buffer"), HOST_SIZE as usize);
                let host = host.ok_or(Status::Illegal)?;
                let [os, kernel, bdf, spec, flags] =
                    [(128, 4), (164, 4), (172, 2), (174, 2), (176, 4)]
                        .map(|(at, size)| number(&host, at, size));
                self.record(format!(
                    "HOST os={os} kernel={kernel} bdf={bdf} spec={spec} in_tree={flags}"
                ));
            }
            _ => return Err(Status::Illegal),
        }
        Ok(Vec::new())
    }
}
