// SPDX-License-Identifier: GPL-2.0

//! The attributes of a queue pair, and changes to them.

use kernel::prelude::*;

use super::{AhAttr, QpCap, PORT};
use crate::bindings;

/// The state of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum QpState {
    /// New, or reset.
    #[default]
    Reset = bindings::IB_QPS_RESET,
    /// Receives may be posted.
    Init = bindings::IB_QPS_INIT,
    /// Ready to receive.
    Rtr = bindings::IB_QPS_RTR,
    /// Ready to send.
    Rts = bindings::IB_QPS_RTS,
    /// No new send is begun.
    Sqd = bindings::IB_QPS_SQD,
    /// A send of an unreliable service has failed; receiving goes on.
    Sqe = bindings::IB_QPS_SQE,
    /// Every request is flushed.
    Error = bindings::IB_QPS_ERR,
}

impl QpState {
    /// The state with this value, if there is one.
    #[inline]
    pub fn from_raw(raw: u32) -> Option<Self> {
        use QpState::*;
        [Reset, Init, Rtr, Rts, Sqd, Sqe, Error]
            .get(raw as usize)
            .copied()
    }
}

/// An attribute that a change may name.
#[derive(Clone, Copy)]
#[repr(u32)]
#[expect(missing_docs, reason = "these are the fields of `QpAttr`")]
pub enum QpField {
    State = bindings::IB_QP_STATE,
    NotifyDrained = bindings::IB_QP_EN_SQD_ASYNC_NOTIFY,
    Qkey = bindings::IB_QP_QKEY,
    RnrRetry = bindings::IB_QP_RNR_RETRY,
    Path = bindings::IB_QP_AV,
    RqPsn = bindings::IB_QP_RQ_PSN,
    SqPsn = bindings::IB_QP_SQ_PSN,
    MaxDestRdAtomic = bindings::IB_QP_MAX_DEST_RD_ATOMIC,
}

/// The attributes of a queue pair, with the meanings and encodings of `struct ib_qp_attr`.
#[derive(Clone, Copy, Default)]
#[expect(missing_docs, reason = "`ibv_modify_qp` documents them")]
pub struct QpAttr {
    pub state: QpState,
    pub path: AhAttr,
    pub path_mtu: u32,
    pub dest_qpn: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub access: u32,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub notify_drained: bool,
    pub draining: bool,
}

impl QpAttr {
    pub(super) fn to_raw(self, cap: QpCap) -> bindings::ib_qp_attr {
        bindings::ib_qp_attr {
            qp_state: self.state as u32,
            cur_qp_state: self.state as u32,
            ah_attr: self.path.to_raw(),
            path_mtu: self.path_mtu,
            dest_qp_num: self.dest_qpn,
            qkey: self.qkey,
            rq_psn: self.rq_psn,
            sq_psn: self.sq_psn,
            qp_access_flags: self.access as c_int,
            max_rd_atomic: self.max_rd_atomic,
            max_dest_rd_atomic: self.max_dest_rd_atomic,
            min_rnr_timer: self.min_rnr_timer,
            timeout: self.timeout,
            retry_cnt: self.retry_count,
            rnr_retry: self.rnr_retry,
            en_sqd_async_notify: self.notify_drained.into(),
            sq_draining: self.draining.into(),
            port_num: PORT,
            cap: cap.to_raw(),
            ..Default::default()
        }
    }
}

/// A request to modify a queue pair.
pub struct QpChange<'a> {
    pub(super) attr: &'a bindings::ib_qp_attr,
    pub(super) mask: u32,
    pub(super) qp_type: bindings::ib_qp_type,
}

impl QpChange<'_> {
    /// Whether it sets `field`.
    pub fn sets(&self, field: QpField) -> bool {
        self.has(field as u32)
    }

    fn has(&self, bits: u32) -> bool {
        self.mask & bits != 0
    }

    /// The state that the caller declares the QP to be in, with `IB_QP_CUR_STATE`.
    pub fn cur_state(&self) -> Option<QpState> {
        QpState::from_raw(self.attr.cur_qp_state).filter(|_| self.has(bindings::IB_QP_CUR_STATE))
    }

    /// The attributes after the change.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the specification does not allow it in this state, [`Self::cur_state`] is not
    /// `old.state`, or a value does not fit its field. `EOPNOTSUPP` for alternate paths, path
    /// migration, resizing and rate limits.
    pub fn apply(&self, old: &QpAttr) -> Result<QpAttr> {
        let (attr, mut new) = (self.attr, *old);
        let unsupported = bindings::IB_QP_ALT_PATH | bindings::IB_QP_CAP;
        let arms_migration = self.has(bindings::IB_QP_PATH_MIG_STATE)
            && attr.path_mig_state != bindings::IB_MIG_MIGRATED;
        if arms_migration || self.has(unsupported | !bindings::IB_QP_ATTR_STANDARD_BITS) {
            return Err(EOPNOTSUPP);
        }
        // ib_mad declares SQE as soon as it polls a failed send, which may precede the transition.
        let cur_state_matches = self.cur_state().is_none_or(|state| {
            state == old.state || (state, old.state) == (QpState::Sqe, QpState::Rts)
        });
        macro_rules! take {
            ($($bit:ident: $field:ident = $value:expr;)*) => {
                $(if self.has(bindings::$bit) { new.$field = $value; })*
            };
        }
        new.notify_drained &= !self.has(bindings::IB_QP_STATE);
        take! {
            IB_QP_STATE: state = QpState::from_raw(attr.qp_state).ok_or(EINVAL)?;
            IB_QP_AV: path = AhAttr::from_raw(&attr.ah_attr);
            IB_QP_PATH_MTU: path_mtu = attr.path_mtu;
            IB_QP_DEST_QPN: dest_qpn = attr.dest_qp_num;
            IB_QP_QKEY: qkey = attr.qkey;
            IB_QP_RQ_PSN: rq_psn = attr.rq_psn;
            IB_QP_SQ_PSN: sq_psn = attr.sq_psn;
            IB_QP_ACCESS_FLAGS: access = attr.qp_access_flags as u32;
            IB_QP_MAX_QP_RD_ATOMIC: max_rd_atomic = attr.max_rd_atomic;
            IB_QP_MAX_DEST_RD_ATOMIC: max_dest_rd_atomic = attr.max_dest_rd_atomic;
            IB_QP_MIN_RNR_TIMER: min_rnr_timer = attr.min_rnr_timer;
            IB_QP_TIMEOUT: timeout = attr.timeout;
            IB_QP_RETRY_CNT: retry_count = attr.retry_cnt;
            IB_QP_RNR_RETRY: rnr_retry = attr.rnr_retry;
            IB_QP_EN_SQD_ASYNC_NOTIFY: notify_drained = attr.en_sqd_async_notify != 0;
        }
        let (from, to) = (old.state as u32, new.state as u32);
        let (qp_type, mask) = match (self.qp_type, old.state) {
            (bindings::IB_QPT_DRIVER, QpState::Rtr) if new.state == QpState::Rts => {
                (bindings::IB_QPT_UD, self.mask & !bindings::IB_QP_RNR_RETRY)
            }
            (bindings::IB_QPT_DRIVER, _) => (bindings::IB_QPT_UD, self.mask),
            (standard, _) => (standard, self.mask),
        };
        // SAFETY: Both states are valid, and the type is a standard one.
        let allowed = unsafe { bindings::ib_modify_qp_is_ok(from, to, qp_type, mask) };
        let valid = allowed
            && cur_state_matches
            && new.access & !bindings::IB_ACCESS_SUPPORTED == 0
            && !(self.has(bindings::IB_QP_PORT) && attr.port_num != PORT)
            && !(self.has(bindings::IB_QP_PKEY_INDEX) && attr.pkey_index != 0)
            && (!self.has(bindings::IB_QP_PATH_MTU) || (1..=5).contains(&new.path_mtu))
            && new.dest_qpn < 1 << 24
            && new.timeout.max(new.min_rnr_timer) < 32
            && new.retry_count.max(new.rnr_retry) < 8;
        valid.then_some(new).ok_or(EINVAL)
    }
}
