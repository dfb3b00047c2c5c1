// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use kernel::{prelude::*, sync::Arc};

use super::{
    context::check_no_udata_io,
    cq,
    device::PdObject,
    event::{EventsOwner, Subject, WithEvents},
    object::{status, Object},
    registration::driver,
    srq, Builder, CqOps, Driver, Events, Gid, QpAttr, QpChange, Udata, PORT,
};
use crate::bindings;

/// The type of a queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QpType {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// Queue pair 1, for management datagrams. Only the kernel makes it.
    Gsi,
}

/// The sizes of a queue pair's queues.
#[derive(Clone, Copy)]
pub struct QpCap {
    /// Requests in the send queue.
    pub send_depth: u32,
    /// Requests in the receive queue.
    pub recv_depth: u32,
    /// Entries in a send's list.
    pub send_sge: u32,
    /// Entries in a receive's list.
    pub recv_sge: u32,
    /// Bytes of inline data.
    pub inline: u32,
}

impl QpCap {
    pub(super) fn to_raw(self) -> bindings::ib_qp_cap {
        bindings::ib_qp_cap {
            max_send_wr: self.send_depth,
            max_recv_wr: self.recv_depth,
            max_send_sge: self.send_sge,
            max_recv_sge: self.recv_sge,
            max_inline_data: self.inline,
            max_rdma_ctxs: 0,
        }
    }
}

/// Names a queue pair in a kernel client's completions, none of which may be polled after it is
/// destroyed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QpId(usize);

impl QpId {
    pub(super) fn as_raw(self) -> *mut bindings::ib_qp {
        self.0 as *mut bindings::ib_qp
    }
}

/// What a queue pair is made of.
pub struct QpInit<'a, D: Driver> {
    /// Its type.
    pub qp_type: QpType,
    /// Whether it is of the driver's own type, and not the [`QpType::Ud`] that it resembles.
    pub own_type: bool,
    /// Its domain.
    pub pd: &'a D::Pd,
    /// Where sends complete.
    pub send_cq: &'a D::Cq,
    /// Where receives complete.
    pub recv_cq: &'a D::Cq,
    /// Where it takes receives from, if not from a queue of its own.
    pub srq: Option<&'a D::Srq>,
    /// The sizes asked for. The driver raises them to what it gives.
    pub cap: QpCap,
    /// Whether every send makes a completion.
    pub signal_all: bool,
    /// Its name in completions.
    pub id: QpId,
    /// Its events.
    pub events: Events,
}

/// Queue pairs.
pub trait QpOps: CqOps {
    /// Whether processes may ask for `IB_QPT_DRIVER`. Such a queue pair has the states and
    /// attributes of an unreliable datagram one, and an RNR retry count.
    const OWN_TYPE: bool = false;

    /// Makes a queue pair, and returns its number.
    fn create_qp(
        self: &Arc<Self>,
        init: &mut QpInit<'_, Self>,
        udata: Option<&Udata<'_>>,
    ) -> Result<(Self::Qp, u32)>;

    /// Makes the whole change, or none of it.
    fn modify_qp(&self, qp: &Self::Qp, change: &QpChange<'_>) -> Result;

    /// The present attributes.
    fn query_qp(qp: &Self::Qp) -> QpAttr;

    /// Completes the outstanding requests of a process's queue pair with an error, just before it
    /// is destroyed because its device goes. The process may still poll its rings.
    fn flush_qp(_qp: &Self::Qp, _cap: &QpCap) {}

    /// Reports the driver's own details, for `rdma resource show qp -dd`.
    fn describe_qp(_qp: &Self::Qp, _report: &mut dyn FnMut(&CStr, u32) -> Result) -> Result {
        Ok(())
    }
}

/// Multicast. ib_core destroys no queue pair that is attached to a group.
pub trait MulticastOps: QpOps {
    /// Has a datagram queue pair receive what is sent to `group`.
    fn attach(&self, qp: &Self::Qp, group: Gid) -> Result;

    /// Undoes that.
    fn detach(&self, qp: &Self::Qp, group: Gid) -> Result;
}

struct QpData<T> {
    value: T,
    cap: QpCap,
    signal_all: bool,
}

type QpObject<D> = Object<bindings::ib_qp, WithEvents<QpData<<D as Driver>::Qp>>>;

/// # Safety
///
/// `qp` is a queue pair of a device of `D`, and lives during `'a`.
#[inline]
pub(super) unsafe fn value<'a, D: Driver>(qp: *mut bindings::ib_qp) -> &'a D::Qp {
    // SAFETY: By the caller's promise.
    &unsafe { QpObject::<D>::get(qp) }.value.value
}

impl<D: QpOps> Builder<D> {
    /// Offers queue pairs.
    pub fn queue_pairs(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.create_qp = Some(create_qp::<D>);
        ops.modify_qp = Some(modify_qp::<D>);
        ops.query_qp = Some(query_qp::<D>);
        ops.fill_res_qp_entry = Some(describe_qp::<D>);
        ops.destroy_qp = Some(destroy_qp::<D>);
        ops.size_ib_qp = QpObject::<D>::SIZE;
        self
    }
}

impl<D: MulticastOps> Builder<D> {
    /// Offers multicast.
    pub fn multicast(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.attach_mcast = Some(membership::<D, true>);
        ops.detach_mcast = Some(membership::<D, false>);
        self
    }
}

/// # Safety
///
/// Only ib_core calls this, with a new `QpObject<D>`.
unsafe extern "C" fn create_qp<D: QpOps>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers, and keeps the objects that they name, which are of
    // this device. The events go with the value, before the queue pair.
    status(|| unsafe {
        let attr = &mut *attr;
        let qp_type = match attr.qp_type {
            bindings::IB_QPT_RC => QpType::Rc,
            bindings::IB_QPT_UC => QpType::Uc,
            bindings::IB_QPT_UD => QpType::Ud,
            bindings::IB_QPT_DRIVER if D::OWN_TYPE => QpType::Ud,
            bindings::IB_QPT_GSI if udata.is_null() && attr.port_num == PORT => QpType::Gsi,
            _ => return Err(EOPNOTSUPP),
        };
        if attr.create_flags != 0 || !attr.rwq_ind_tbl.is_null() {
            return Err(EOPNOTSUPP);
        }
        if attr.send_cq.is_null() || attr.recv_cq.is_null() {
            return Err(EINVAL);
        }
        let udata = Udata::from_raw(udata);
        if let Some(udata) = &udata {
            udata.reject_attrs_above(bindings::UVERBS_ATTR_CREATE_QP_RESP_QP_NUM)?;
        }
        let _events = EventsOwner::new(Subject::Qp(qp))?;
        let mut init = QpInit {
            qp_type,
            own_type: attr.qp_type == bindings::IB_QPT_DRIVER,
            pd: PdObject::<D>::get((*qp).pd),
            send_cq: cq::value::<D>(attr.send_cq),
            recv_cq: cq::value::<D>(attr.recv_cq),
            srq: (!attr.srq.is_null()).then(|| srq::value::<D>(attr.srq)),
            cap: QpCap {
                send_depth: attr.cap.max_send_wr,
                recv_depth: attr.cap.max_recv_wr,
                send_sge: attr.cap.max_send_sge,
                recv_sge: attr.cap.max_recv_sge,
                inline: attr.cap.max_inline_data,
            },
            signal_all: attr.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            id: QpId(qp as usize),
            events: _events.events(),
        };
        let (value, number) = driver::<D>((*qp).device).create_qp(&mut init, udata.as_ref())?;
        let QpInit {
            cap, signal_all, ..
        } = init;
        attr.cap = bindings::ib_qp_cap {
            max_rdma_ctxs: attr.cap.max_rdma_ctxs,
            ..cap.to_raw()
        };
        (*qp).qp_num = number;
        let value = QpData {
            value,
            cap,
            signal_all,
        };
        QpObject::<D>::set(qp, WithEvents { _events, value });
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, for a live queue pair.
unsafe extern "C" fn modify_qp<D: QpOps>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        let change = QpChange {
            attr: &*attr,
            mask: mask as u32,
            qp_type: (*qp).qp_type,
        };
        driver::<D>((*qp).device).modify_qp(value::<D>(qp), &change)
    })
}

/// # Safety
///
/// Only ib_core calls this, for a live queue pair.
unsafe extern "C" fn query_qp<D: QpOps>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    unsafe {
        let data = &QpObject::<D>::get(qp).value;
        attr.write(D::query_qp(&data.value).to_raw(data.cap));
        init.write(bindings::ib_qp_init_attr {
            event_handler: (*qp).registered_event_handler,
            qp_context: (*qp).qp_context,
            send_cq: (*qp).send_cq,
            recv_cq: (*qp).recv_cq,
            srq: (*qp).srq,
            cap: data.cap.to_raw(),
            sq_sig_type: match data.signal_all {
                true => bindings::IB_SIGNAL_ALL_WR,
                false => bindings::IB_SIGNAL_REQ_WR,
            },
            qp_type: (*qp).qp_type,
            port_num: PORT,
            ..Default::default()
        });
    }
    0
}

/// # Safety
///
/// Only ib_core calls this, with a message that it is building about a live queue pair.
unsafe extern "C" fn describe_qp<D: QpOps>(
    message: *mut bindings::sk_buff,
    qp: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: By the caller's promise. If this fails, ib_core cancels the enclosing attribute.
    status(|| unsafe {
        let table = bindings::nla_nest_start_driver(message);
        if table.is_null() {
            return Err(EMSGSIZE);
        }
        D::describe_qp(value::<D>(qp), &mut |name, value| {
            kernel::error::to_result(bindings::rdma_nl_put_driver_u32(
                message,
                name.as_char_ptr(),
                value,
            ))
        })?;
        bindings::nla_nest_end(message, table);
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, once for each queue pair, when no verb uses it.
unsafe extern "C" fn destroy_qp<D: QpOps>(
    qp: *mut bindings::ib_qp,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the caller's promise. A handler that is running may still post, so the value stays
    // in place until the events have stopped.
    status(|| unsafe {
        check_no_udata_io(udata)?;
        if !(*qp).uobject.is_null() && bindings::ib_device_is_unregistering((*qp).device) {
            let data = &QpObject::<D>::get(qp).value;
            D::flush_qp(&data.value, &data.cap);
        }
        QpObject::<D>::slot(qp).drop_in_place();
        Ok(())
    })
}

/// # Safety
///
/// Only ib_core calls this, for a live queue pair.
unsafe extern "C" fn membership<D: MulticastOps, const JOIN: bool>(
    qp: *mut bindings::ib_qp,
    gid: *mut bindings::ib_gid,
    _lid: u16,
) -> c_int {
    // SAFETY: ib_core passes valid pointers.
    let (device, qp, group) = unsafe {
        (
            driver::<D>((*qp).device),
            value::<D>(qp),
            Gid::from_raw(&*gid),
        )
    };
    status(|| {
        if JOIN {
            device.attach(qp, group)
        } else {
            device.detach(qp, group)
        }
    })
}
