// SPDX-License-Identifier: GPL-2.0

//! What the adapter says about itself, and what it is told about the host.

use efa_abi::{capability, Properties};
use kernel::{device::Bound, dma::Coherent, pci, prelude::*};
use rdma::{
    ib::QpCap,
    mm::{Span, PAGE_SIZE},
};

use crate::{
    admin::Admin,
    commands::{
        Buffer, DeviceFeature, EventFeature, GetFeature, Hints, NetworkFeature, QueueFeature,
        SetFeature, WITH_BUFFER,
    },
};

#[derive(Clone, Copy)]
enum Feature {
    Device = 1,
    Notices = 2,
    Network = 3,
    Queues = 4,
    Hints = 5,
    Host = 6,
    Events = 7,
}

/// Fatal errors, warnings, notifications and keep-alives.
const NOTICE_GROUPS: u32 = 0b11110;
/// Commands give a depth, which is a power of two, in 16 bits.
const MAX_DEPTH: u32 = 1 << 15;
/// Objects have 16-bit numbers, and rings 16-bit counters.
const MAX_COUNT: u32 = 1 << 16;
/// The adapter's bit for each capability.
const CAPABILITIES: [(u32, u32); 4] = [
    (0, capability::READ),
    (1, capability::RNR_RETRY),
    (3, capability::WRITE),
    (4, capability::UNSOLICITED_WRITE),
];

fn get<T: FromBytes>(admin: &Admin, feature: Feature) -> Result<T> {
    let reply = admin.execute(&GetFeature {
        feature: feature as u8,
        ..Default::default()
    })?;
    Ok(T::read_from_prefix(&reply).map_err(|_| EINVAL)?.0)
}

impl DeviceFeature {
    fn has(&self, feature: Feature) -> bool {
        self.features & (1 << feature as u8) != 0
    }

    /// Zeros, if the adapter lacks the feature.
    fn get<T: FromBytes + Default>(&self, admin: &Admin, feature: Feature) -> Result<T> {
        match self.has(feature) {
            true => get(admin, feature),
            false => Ok(T::default()),
        }
    }
}

pub(crate) struct Features {
    pub(crate) device: DeviceFeature,
    pub(crate) network: NetworkFeature,
    pub(crate) events: EventFeature,
    queues: QueueFeature,
}

impl Features {
    /// Fails if the adapter has a limit that cannot be true.
    pub(crate) fn read(pci: &pci::Device<Bound>, admin: &Admin) -> Result<Self> {
        let device: DeviceFeature = get(admin, Feature::Device)?;
        let queues: QueueFeature = device.get(admin, Feature::Queues)?;
        let network: NetworkFeature = device.get(admin, Feature::Network)?;
        let events: EventFeature = device.get(admin, Feature::Events)?;
        let hints: Hints = device.get(admin, Feature::Hints)?;
        admin.allow_at_least(hints.command_timeout_ms.into());

        let countable = |count| (1..=MAX_COUNT).contains(&count);
        let bar_size = |bar: u16| pci.resource_len(bar.into()).unwrap_or(0);
        let send_rings = 1..=bar_size(crate::adapter::SEND_RING_BAR);
        let event_depth = events.depth.is_power_of_two() && events.depth <= MAX_DEPTH;
        let checks = [
            ("admin API", device.admin_api >= 1),
            ("page size", device.page_sizes % (2 * PAGE_SIZE as u64) != 0),
            ("doorbell BAR", bar_size(device.doorbell_bar) != 0),
            ("number of queue pairs", countable(queues.max_qp)),
            ("send depth", countable(queues.max_send_depth)),
            ("receive depth", queues.max_recv_depth != 0),
            (
                "send ring",
                send_rings.contains(&queues.max_send_ring.into()),
            ),
            ("inline size", queues.inline <= u8::MAX.into()),
            ("completion depth", queues.max_cq_depth != 0),
            ("number of sub-CQs", (1..=256).contains(&queues.sub_cqs)),
            ("MTU", (256..MAX_COUNT).contains(&network.mtu)),
            ("event depth", events.queues == 0 || event_depth),
        ];
        if let Some((name, _)) = checks.iter().find(|(_, usable)| !usable) {
            dev_err!(pci, "the adapter reports an unusable {}\n", *name);
            return Err(EPROTO);
        }
        Ok(Self {
            device,
            network,
            events,
            queues,
        })
    }

    pub(crate) fn properties(&self, pci: &pci::Device, with_events: bool) -> Properties {
        let (device, queues) = (&self.device, &self.queues);
        let always = capability::SOURCE_GID | (u32::from(with_events) * capability::CQ_EVENTS);
        let offered =
            (CAPABILITIES.iter()).filter(|(bit, _)| device.capabilities & (1 << bit) != 0);
        Properties {
            part: pci.device_id(),
            version: pci.subsystem_device_id(),
            removable: false,
            capabilities: offered.fold(always, |all, (_, capability)| all | capability),
            max_qp: queues.max_qp,
            max_cq: queues.max_cq.min(MAX_COUNT),
            max_pd: queues.max_pd.min(MAX_COUNT),
            max_mr: queues.max_mr.min(1 << 24),
            max_ah: queues.max_ah.min(MAX_COUNT),
            max_mr_size: u64::from(queues.max_mr_pages) * PAGE_SIZE as u64,
            page_sizes: device.page_sizes,
            max_cqe: queues.max_cq_depth.min(MAX_DEPTH),
            sub_cqs: queues.sub_cqs,
            max_cap: QpCap {
                send_depth: queues.max_send_depth.min(MAX_DEPTH),
                recv_depth: queues.max_recv_depth.min(MAX_DEPTH),
                send_sge: queues.send_sge.into(),
                recv_sge: queues.recv_sge.into(),
                inline: queues.inline,
            },
            max_rdma_sge: queues.rdma_sge,
            max_rdma_size: device.max_rdma_size,
            max_send_ring: queues.max_send_ring,
            max_batch: queues.max_batch,
            min_send_depth: queues.min_send_depth,
        }
    }

    pub(crate) fn enable_notices(&self, admin: &Admin) -> Result {
        match self.device.get::<u32>(admin, Feature::Notices)? & NOTICE_GROUPS {
            0 => Ok(()),
            groups => admin.execute(&SetFeature {
                feature: Feature::Notices as u8,
                data: [0, groups],
                ..Default::default()
            }),
        }
    }

    /// Tells the adapter which kernel drives it. It need not care.
    pub(crate) fn describe_host(&self, pci: &pci::Device<Bound>, admin: &Admin) -> Result {
        const SIZE: usize = 180;
        const SPECIFICATION: u16 = 0x200;

        if !self.device.has(Feature::Host) {
            return Ok(());
        }
        let memory = Coherent::zeroed_slice(pci.as_ref(), SIZE, GFP_KERNEL)?;
        let (host, kernel) = (Span::of(&memory), rdma::pci::kernel_version());
        host.take(127).write(kernel.release.to_bytes());
        host.skip(132).take(31).write(kernel.build.to_bytes());
        host.skip(164).write(kernel.code.as_bytes());
        host.skip(172)
            .write([pci.dev_id(), SPECIFICATION].as_bytes());
        let command = SetFeature {
            buffer: Buffer {
                len: SIZE as u32,
                address: memory.dma_address(),
            },
            feature: Feature::Host as u8,
            ..Default::default()
        };
        match admin.execute_with(WITH_BUFFER, &command) {
            Err(error) if !admin.is_healthy() => Err(error),
            _ => Ok(()),
        }
    }
}
