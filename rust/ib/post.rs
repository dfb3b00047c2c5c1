// SPDX-License-Identifier: GPL-2.0

//! Posting requests through the driver.
//!
//! A process's requests arrive at the same callbacks as a kernel client's, with whatever addresses,
//! flags and opcodes it chose. So nothing that would be read as a kernel pointer is offered for
//! those: no inline data, and no fast registration.

use core::slice;

use kernel::prelude::*;

use super::{ah::AhObject, mr, object::status, qp, Builder, Driver, QpOps};
use crate::{bindings, mm::Span};

/// The opcodes and flags of a send request, which some providers also write into their rings.
pub mod wr {
    pub use crate::bindings::{
        IB_WR_ATOMIC_CMP_AND_SWP, IB_WR_ATOMIC_FETCH_AND_ADD, IB_WR_ATOMIC_WRITE, IB_WR_BIND_MW,
        IB_WR_FLUSH, IB_WR_LOCAL_INV, IB_WR_RDMA_READ, IB_WR_RDMA_WRITE, IB_WR_RDMA_WRITE_WITH_IMM,
        IB_WR_SEND, IB_WR_SEND_WITH_IMM, IB_WR_SEND_WITH_INV,
    };

    /// Earlier reads and atomics must finish first.
    pub const SEND_FENCE: u32 = crate::bindings::IB_SEND_FENCE as u32;
    /// Success makes a completion.
    pub const SEND_SIGNALLED: u32 = crate::bindings::IB_SEND_SIGNALED as u32;
    /// The receiver gets a solicited event.
    pub const SEND_SOLICITED: u32 = crate::bindings::IB_SEND_SOLICITED as u32;
    /// The data is copied when the request is posted.
    pub const SEND_INLINE: u32 = crate::bindings::IB_SEND_INLINE as u32;
}

/// A scatter-gather list.
#[derive(Clone, Copy)]
pub struct SgList<'a>(&'a [bindings::ib_sge]);

impl<'a> SgList<'a> {
    /// # Safety
    ///
    /// If `count` is positive, `entries` points to that many during `'a`.
    #[inline]
    pub(super) unsafe fn new(entries: *const bindings::ib_sge, count: c_int) -> Result<Self> {
        Ok(Self(match usize::try_from(count)? {
            0 => &[],
            // SAFETY: By the caller's promise.
            count => unsafe { slice::from_raw_parts(entries, count) },
        }))
    }

    /// The number of entries.
    #[inline]
    pub fn count(self) -> usize {
        self.0.len()
    }

    /// The entries, each an address, a length and a key in the layout of `struct ibv_sge`.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        const_assert!(size_of::<bindings::ib_sge>() == 8 + 4 + 4);
        // SAFETY: An entry has no padding.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), size_of_val(self.0)) }
    }
}

/// A receive request.
pub struct RecvWr<'a> {
    /// The caller's identifier.
    pub id: u64,
    /// Where the message goes.
    pub list: SgList<'a>,
}

/// What a send request does. An immediate is in the byte order of the wire.
#[expect(missing_docs, reason = "the fields are those of `ibv_post_send`")]
pub enum SendOpcode<'a, D: Driver> {
    /// SEND. A datagram has an address handle, a queue pair number and a Q_Key.
    Send {
        immediate: Option<u32>,
        to: Option<(&'a D::Ah, u32, u32)>,
    },
    /// SEND with invalidate.
    SendInvalidate { key: u32 },
    /// RDMA WRITE.
    Write {
        addr: u64,
        key: u32,
        immediate: Option<u32>,
    },
    /// RDMA READ.
    Read { addr: u64, key: u32 },
    /// Compare-and-swap.
    CompareSwap {
        addr: u64,
        key: u32,
        compare: u64,
        swap: u64,
    },
    /// Fetch-and-add.
    FetchAdd { addr: u64, key: u32, add: u64 },
    /// Local invalidate.
    Invalidate { key: u32 },
    /// Fast registration of the pages that were last mapped to `mr`.
    Register {
        mr: &'a D::Mr,
        key: u32,
        addr: u64,
        len: u64,
        access: u32,
    },
    /// Anything else.
    Unsupported,
}

/// A send request.
pub struct SendWr<'a, D: Driver> {
    /// The caller's identifier.
    pub id: u64,
    /// What it does.
    pub opcode: SendOpcode<'a, D>,
    /// Its local side.
    pub list: SgList<'a>,
    flags: c_int,
    /// The list again, if it names inline data that may be read.
    inline: Option<SgList<'a>>,
}

impl<'a, D: Driver> SendWr<'a, D> {
    /// Whether success makes a completion.
    pub fn signalled(&self) -> bool {
        self.flags & bindings::IB_SEND_SIGNALED != 0
    }

    /// Whether the receiver gets a solicited event.
    pub fn solicited(&self) -> bool {
        self.flags & bindings::IB_SEND_SOLICITED != 0
    }

    /// Whether earlier reads and atomics must finish first.
    pub fn fence(&self) -> bool {
        self.flags & bindings::IB_SEND_FENCE != 0
    }

    /// The data to copy during this call, if a kernel client asks for that.
    pub fn inline_data(&self) -> Option<impl Iterator<Item = Span<'a>>> {
        // SAFETY: A kernel client vouches for its inline data during the call.
        let span = |sge: &bindings::ib_sge| unsafe {
            Span::new(sge.addr as usize as *mut u8, sge.length as usize, false)
        };
        Some(self.inline?.0.iter().filter(|sge| sge.length > 0).map(span))
    }

    /// # Safety
    ///
    /// `wr` is a request for `qp`, of a device of `D`, and of the size that its opcode implies.
    unsafe fn from_raw(qp: *mut bindings::ib_qp, wr: *const bindings::ib_send_wr) -> Result<Self> {
        // SAFETY: By the caller's promise. For a process, ib_core has looked the address handle up,
        // and holds it.
        unsafe {
            let trusted = (*qp).uobject.is_null();
            let datagram = matches!((*qp).qp_type, bindings::IB_QPT_UD | bindings::IB_QPT_GSI);
            let (opcode, extra) = ((*wr).opcode, *(*wr).ex.invalidate_rkey);
            let rdma = wr.cast::<bindings::ib_rdma_wr>();
            let atomic = wr.cast::<bindings::ib_atomic_wr>();
            let opcode = match opcode {
                bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM => SendOpcode::Send {
                    immediate: (opcode == bindings::IB_WR_SEND_WITH_IMM).then_some(extra),
                    to: match datagram.then(|| &*wr.cast::<bindings::ib_ud_wr>()) {
                        Some(ud) if ud.ah.is_null() => return Err(EINVAL),
                        Some(ud) => {
                            Some((&AhObject::<D>::get(ud.ah).0, ud.remote_qpn, ud.remote_qkey))
                        }
                        None => None,
                    },
                },
                _ if datagram => SendOpcode::Unsupported,
                bindings::IB_WR_SEND_WITH_INV => SendOpcode::SendInvalidate { key: extra },
                bindings::IB_WR_RDMA_WRITE | bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                    SendOpcode::Write {
                        addr: (*rdma).remote_addr,
                        key: (*rdma).rkey,
                        immediate: (opcode == bindings::IB_WR_RDMA_WRITE_WITH_IMM).then_some(extra),
                    }
                }
                bindings::IB_WR_RDMA_READ => SendOpcode::Read {
                    addr: (*rdma).remote_addr,
                    key: (*rdma).rkey,
                },
                bindings::IB_WR_ATOMIC_CMP_AND_SWP => SendOpcode::CompareSwap {
                    addr: (*atomic).remote_addr,
                    key: (*atomic).rkey,
                    compare: (*atomic).compare_add,
                    swap: (*atomic).swap,
                },
                bindings::IB_WR_ATOMIC_FETCH_AND_ADD => SendOpcode::FetchAdd {
                    addr: (*atomic).remote_addr,
                    key: (*atomic).rkey,
                    add: (*atomic).compare_add,
                },
                bindings::IB_WR_LOCAL_INV => SendOpcode::Invalidate { key: extra },
                bindings::IB_WR_REG_MR if trusted => {
                    let wr = &*wr.cast::<bindings::ib_reg_wr>();
                    SendOpcode::Register {
                        mr: mr::value::<D>(wr.mr),
                        key: wr.key,
                        addr: (*wr.mr).iova,
                        len: (*wr.mr).length,
                        access: wr.access as u32,
                    }
                }
                _ => SendOpcode::Unsupported,
            };
            // Clients leave the list of a request without data uninitialised.
            let list = match opcode {
                SendOpcode::Invalidate { .. } | SendOpcode::Register { .. } => SgList(&[]),
                _ => SgList::new((*wr).sg_list, (*wr).num_sge)?,
            };
            let flags = (*wr).send_flags;
            let inline = flags & bindings::IB_SEND_INLINE != 0 && list.count() > 0;
            let supported =
                wr::SEND_FENCE | wr::SEND_SIGNALLED | wr::SEND_SOLICITED | wr::SEND_INLINE;
            if flags as u32 & !supported != 0 || (inline && !trusted) {
                return Err(EINVAL);
            }
            Ok(Self {
                id: *(*wr).__bindgen_anon_1.wr_id,
                opcode,
                list,
                flags,
                inline: inline.then_some(list),
            })
        }
    }
}

/// Posting, in any context.
pub trait PostOps: QpOps {
    /// Queues a send.
    fn post_send(qp: &Self::Qp, request: &SendWr<'_, Self>) -> Result;

    /// Follows the sends of one call, even if there were none. `may_sleep` if a process made it.
    fn sends_posted(qp: &Self::Qp, may_sleep: bool) -> Result;

    /// Queues a receive.
    fn post_recv(qp: &Self::Qp, request: &RecvWr<'_>) -> Result;
}

impl<D: PostOps> Builder<D> {
    /// Offers posting through the driver.
    pub fn posting(mut self) -> Self {
        let ops = &mut self.raw().ops;
        ops.post_send = Some(post_send::<D>);
        ops.post_recv = Some(post_recv::<D>);
        self
    }
}

/// # Safety
///
/// `qp` is live, `first` is a list of requests for it, and `bad` is valid for writes.
unsafe extern "C" fn post_send<D: PostOps>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: By the caller's promise. A queued request may complete, and be freed, at once.
    unsafe {
        let value = qp::value::<D>(qp);
        let posted = status(|| {
            let mut wr = first;
            while !wr.is_null() {
                let next = (*wr).next;
                SendWr::from_raw(qp, wr)
                    .and_then(|request| D::post_send(value, &request))
                    .inspect_err(|_| bad.write(wr))?;
                wr = next;
            }
            Ok(())
        });
        let started = status(|| D::sends_posted(value, !(*qp).uobject.is_null()));
        if posted == 0 {
            started
        } else {
            posted
        }
    }
}

/// # Safety
///
/// `qp` is live, `first` is a list of requests, and `bad` is valid for writes.
unsafe extern "C" fn post_recv<D: PostOps>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the caller's promise.
    unsafe { each_receive(first, bad, |wr| D::post_recv(qp::value::<D>(qp), wr)) }
}

/// # Safety
///
/// `wr` is a list of requests, and `bad` is valid for writes.
#[inline]
pub(super) unsafe fn each_receive(
    mut wr: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
    post: impl Fn(&RecvWr<'_>) -> Result,
) -> c_int {
    // SAFETY: By the caller's promise. A queued request may complete, and be freed, at once.
    status(|| unsafe {
        while !wr.is_null() {
            let (id, next) = (*(*wr).__bindgen_anon_1.wr_id, (*wr).next);
            SgList::new((*wr).sg_list, (*wr).num_sge)
                .and_then(|list| post(&RecvWr { id, list }))
                .inspect_err(|_| bad.write(wr))?;
            wr = next;
        }
        Ok(())
    })
}
