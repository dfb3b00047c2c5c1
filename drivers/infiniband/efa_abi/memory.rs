// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and the method that queries one.

use kernel::{prelude::*, sync::Arc};
use rdma::ib::{Attribute, Call, Method, MethodOps, MrOps, Udata, UserRange, DRIVER_NAMESPACE};

use crate::{capability, device::Pd, Backend, Efa};

const LOCAL_WRITE: u32 = 1 << 0;
const REMOTE_WRITE: u32 = 1 << 1;
const REMOTE_READ: u32 = 1 << 2;
/// The flags that a device may ignore.
const OPTIONAL: u32 = 0x3ff << 20;

const HANDLE: u16 = DRIVER_NAMESPACE;
const VALIDITY: u16 = HANDLE + 1;
/// The replies after that, in the order of their bits in it.
const INTERCONNECTS: [u16; 3] = [HANDLE + 2, HANDLE + 3, HANDLE + 4];

pub(crate) const METHODS: &[Method] = &[Method {
    object: Method::REGION,
    id: DRIVER_NAMESPACE,
    attributes: &[
        Attribute::Region(HANDLE),
        Attribute::Reply(VALIDITY, 2),
        Attribute::Reply(INTERCONNECTS[0], 2),
        Attribute::Reply(INTERCONNECTS[1], 2),
        Attribute::Reply(INTERCONNECTS[2], 2),
    ],
}];

/// A region.
pub struct Mr<B: Backend> {
    inner: B::Mr,
    local_key: u32,
}

impl<B: Backend> MrOps for Efa<B> {
    fn register(
        &self,
        pd: &Pd<B>,
        range: UserRange,
        access: u32,
        udata: &Udata<'_>,
    ) -> Result<(Mr<B>, u32)> {
        let (device, access) = (self.0.properties(), access & !OPTIONAL);
        let with = |capability, right| {
            if device.capabilities & capability != 0 {
                right
            } else {
                0
            }
        };
        let rights = LOCAL_WRITE
            | with(capability::READ, REMOTE_READ)
            | with(capability::WRITE, REMOTE_WRITE);
        if access & !rights != 0 {
            return Err(EOPNOTSUPP);
        }
        if range.len > device.max_mr_size {
            return Err(EINVAL);
        }
        let (inner, keys) = self.0.register(&pd.inner, range, access, udata)?;
        Ok((
            Mr {
                inner,
                local_key: keys.local,
            },
            keys.remote,
        ))
    }

    fn local_key(mr: &Mr<B>, _key: u32) -> u32 {
        mr.local_key
    }

    fn deregister(mr: &Mr<B>) -> Result {
        B::deregister(&mr.inner)
    }
}

impl<B: Backend> MethodOps for Efa<B> {
    fn call(self: &Arc<Self>, _context: &Self::Context, call: &Call<'_, Self>) -> Result {
        let buses = B::interconnects(&call.region(HANDLE)?.inner);
        let mut validity = 0u16;
        for (bit, (id, bus)) in INTERCONNECTS
            .into_iter()
            .zip([buses.receive, buses.read, buses.write])
            .enumerate()
        {
            validity |= u16::from(bus.is_some()) << bit;
            call.reply(id, &bus.unwrap_or(0))?;
        }
        call.reply(VALIDITY, &validity)
    }
}
