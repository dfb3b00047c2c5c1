// SPDX-License-Identifier: GPL-2.0

//! The queues through which a driver gives the core work, and takes its completions.
//!
//! Their methods are called under a spinlock, one at a time.

use core::any::Any;

use kernel::prelude::*;
use rdma::ib::{Notify, QpId, WorkCompletion};
use soft_transport::{Completed, Completion, RecvRequest, SendRequest, Service, Status, Suffix};

use crate::Starter;

/// A queue of send requests.
pub trait SendQueue: Send {
    /// Copies the next request out, and its list or inline bytes to the front of `data`.
    ///
    /// One that cannot be decoded, or does not fit, is [`SendRequest::invalid`].
    fn pop(&mut self, data: &mut [u8]) -> Option<SendRequest>;

    /// Frees the place of the oldest request that was popped. Its completion, if any, follows.
    fn retire(&mut self);

    /// Forgets all requests.
    fn reset(&mut self);

    /// Called once, before any other method. A queue whose doorbell is no system call keeps this.
    fn attach(&mut self, _starter: Starter) {}
}

/// A queue of receive requests, of one queue pair or shared.
pub trait RecvQueue: Send {
    /// Takes the next request out, and copies its list to the front of `list`.
    fn pop(&mut self, list: &mut [u8]) -> Option<RecvRequest>;

    /// The number of requests.
    fn waiting(&self) -> u32;

    /// Forgets all requests.
    fn reset(&mut self);

    /// Copies a bounded number of entries to `successor`, so that [`Self::hand_over`] has none left
    /// to copy. Returns whether more remain. The lock is dropped between calls.
    ///
    /// # Errors
    ///
    /// As for [`Self::hand_over`].
    fn precopy(&mut self, _successor: &mut dyn Any) -> Result<bool> {
        Ok(false)
    }

    /// Moves the requests to `successor`, which [`Provider::resize_srq`](crate::Provider) made.
    ///
    /// # Errors
    ///
    /// `EINVAL` if they do not fit. This queue then stays in use.
    fn hand_over(&mut self, successor: &mut dyn Any) -> Result;

    /// The queue itself, for [`Self::hand_over`].
    fn as_any(&mut self) -> &mut dyn Any;
}

/// A completion queue has no room.
pub struct Full;

/// A queue of completions.
pub trait CompletionQueue: Send {
    /// How many it holds.
    fn capacity(&self) -> u32;

    /// Publishes a completion.
    fn push(&mut self, cqe: &Cqe) -> Result<(), Full>;

    /// Publishes that the queue pair with this tag has failed, and makes no more completions. Only
    /// for [`Flushing::AfterTerminal`](crate::Flushing).
    fn push_terminal(&mut self, _tag: u64) -> Result<(), Full> {
        Ok(())
    }

    /// Copies a bounded number of entries to `successor`, so that [`Self::hand_over`] has none left
    /// to copy. Returns whether more remain. The lock is dropped between calls.
    ///
    /// # Errors
    ///
    /// As for [`Self::hand_over`].
    fn precopy(&mut self, _successor: &mut dyn Any) -> Result<bool> {
        Ok(false)
    }

    /// Moves the completions to `successor`, which [`Provider::resize_cq`](crate::Provider) made.
    ///
    /// # Errors
    ///
    /// `EINVAL` if they do not fit. This queue then stays in use.
    fn hand_over(&mut self, successor: &mut dyn Any) -> Result;

    /// The queue itself, for [`Self::hand_over`].
    fn as_any(&mut self) -> &mut dyn Any;
}

/// Where a datagram came from, beyond what its GRH area says.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// Whether it came over IPv6.
    pub ipv6: bool,
    /// The VLAN that it came on.
    pub vlan: Option<u16>,
    /// The Ethernet address of its last hop, or zeros if there is none.
    pub source_mac: [u8; 6],
}

/// A completion, and whose it is.
#[derive(Clone, Copy)]
pub struct Cqe {
    /// The completion.
    pub completion: Completion,
    /// The number of its queue pair.
    pub qpn: u32,
    /// The driver's own name for that queue pair: [`NewQp::tag`](crate::NewQp::tag).
    pub tag: u64,
    /// Its service.
    pub service: Service,
    /// For a datagram that was received.
    pub origin: Option<Origin>,
    pub(crate) qp: QpId,
}

impl Cqe {
    /// The narrowest arming that it answers.
    #[inline]
    pub fn urgency(&self) -> Notify {
        match self.completion.solicited || self.completion.status != Status::Success {
            true => Notify::Solicited,
            false => Notify::Next,
        }
    }

    /// The completion in the encodings that kernel clients and `struct ib_uverbs_wc` share.
    #[inline]
    pub fn encode(&self) -> WorkCompletion {
        use rdma::ib::wc::*;

        let Completion { kind, suffix, .. } = self.completion;
        let (suffix_flag, extra) = match suffix {
            Suffix::None => (0, 0),
            Suffix::Immediate(value) => (IB_WC_WITH_IMM, value),
            Suffix::Invalidate(key) => (IB_WC_WITH_INVALIDATE, key),
        };
        let origin = self.origin.unwrap_or_default();
        WorkCompletion {
            id: self.completion.id,
            qp: self.qp,
            status: self.completion.status as u32,
            opcode: match kind {
                Completed::Send => IB_WC_SEND,
                Completed::Write => IB_WC_RDMA_WRITE,
                Completed::Read => IB_WC_RDMA_READ,
                Completed::CompareSwap => IB_WC_COMP_SWAP,
                Completed::FetchAdd => IB_WC_FETCH_ADD,
                Completed::AtomicWrite => IB_WC_ATOMIC_WRITE,
                Completed::Flush => IB_WC_FLUSH,
                Completed::Invalidate => IB_WC_LOCAL_INV,
                Completed::Register => IB_WC_REG_MR,
                Completed::Bind => IB_WC_BIND_MW,
                Completed::Receive => IB_WC_RECV,
                Completed::ReceiveWrite => IB_WC_RECV_RDMA_WITH_IMM,
            },
            len: self.completion.len,
            flags: suffix_flag | self.origin.map_or(0, |_| IB_WC_GRH),
            extra,
            source_qpn: self.completion.source_qpn.unwrap_or(0),
            ipv6: origin.ipv6,
            vlan: origin.vlan,
        }
    }
}
