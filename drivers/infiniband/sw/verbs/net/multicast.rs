// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.

use core::net::IpAddr;

use kernel::{new_mutex, prelude::*, sync::Mutex};
use rdma::{
    ib::{Gid, MulticastOps},
    net::Membership,
    sync::Bh,
};

use super::{
    address::destination,
    rcu_list::{RcuList, Spare},
};
use crate::{device::Device, qp::QpObject};

pub(crate) const MAX_GROUPS: u32 = 128;

/// The queue pairs in one group.
pub(crate) const MAX_MEMBERS: u32 = 64;

/// The queue pair number that a datagram for a group carries.
pub(super) const MULTICAST_QPN: u32 = 0xff_ffff;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    group: IpAddr,
    qpn: u32,
}

struct Joined {
    groups: KVec<(IpAddr, Membership)>,
    /// Each member, and how often it was attached: ib_core counts that, and detaches as often.
    attachments: KVec<(Member, u32)>,
    spare: Spare<Member>,
}

/// The groups of a device.
#[pin_data]
pub(crate) struct Groups {
    /// Sorted.
    members: RcuList<Member>,
    #[pin]
    joined: Mutex<Joined>,
}

impl Groups {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            members: RcuList::new(),
            joined <- new_mutex!(Joined {
                groups: KVec::new(),
                attachments: KVec::new(),
                spare: Spare::NONE,
            }),
        })
    }

    /// The numbers of the queue pairs in `group`.
    pub(super) fn members<'a>(
        &'a self,
        group: IpAddr,
        bh: &'a Bh,
    ) -> impl Iterator<Item = u32> + 'a {
        let members = self.members.get(bh);
        let first = members.partition_point(|member| member.group < group);
        let rest = members.get(first..).unwrap_or(&[]).iter();
        rest.map_while(move |member| (member.group == group).then_some(member.qpn))
    }
}

impl MulticastOps for Device {
    fn attach(&self, qp: &QpObject, group: Gid) -> Result {
        let (group, qpn) = (destination(group), qp.number());
        let member = Member { group, qpn };
        let joined = &mut *self.groups.joined.lock();
        if let Some((_, count)) = joined
            .attachments
            .iter_mut()
            .find(|(other, _)| *other == member)
        {
            *count = count.checked_add(1).ok_or(ENOMEM)?;
            return Ok(());
        }
        let size = self.groups.members(group, &Bh::disable()).count();
        if size >= MAX_MEMBERS as usize || (size == 0 && joined.groups.len() >= MAX_GROUPS as usize)
        {
            return Err(ENOMEM);
        }
        joined.groups.reserve(1, GFP_KERNEL)?;
        joined.attachments.reserve(1, GFP_KERNEL)?;
        let membership = (size == 0)
            .then(|| Membership::new(&self.netdev, group))
            .transpose()?;
        self.groups
            .members
            .insert(&mut joined.spare, member, |other| *other > member)?;
        if let Some(membership) = membership {
            joined.groups.push((group, membership), GFP_KERNEL)?;
        }
        Ok(joined.attachments.push((member, 1), GFP_KERNEL)?)
    }

    fn detach(&self, qp: &QpObject, group: Gid) -> Result {
        let (group, qpn) = (destination(group), qp.number());
        let member = Member { group, qpn };
        let joined = &mut *self.groups.joined.lock();
        let attachment = joined
            .attachments
            .iter_mut()
            .find(|(other, _)| *other == member);
        let (_, count) = attachment.ok_or(EINVAL)?;
        *count -= 1;
        if *count == 0 {
            joined.attachments.retain(|(other, _)| *other != member);
            self.groups
                .members
                .remove(&mut joined.spare, |other| *other == member);
            if self.groups.members(group, &Bh::disable()).next().is_none() {
                joined.groups.retain(|(other, _)| *other != group);
            }
        }
        Ok(())
    }
}
