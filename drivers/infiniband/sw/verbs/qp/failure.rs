// SPDX-License-Identifier: GPL-2.0

//! Failing a queue pair because of something that the data path has met, and saying why.

use rdma::{
    ib::{Event, QpState},
    sync::task::Task,
};
use soft_transport::{Config, Failure, Service, Status};

use super::{Qp, Side};
use crate::Flushing;

/// Why a queue pair fails.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    /// A request of ours has failed, on a connection that had or had not been answered before.
    Request { status: Status, answered: bool },
    /// The responder has stopped.
    Responder(Failure),
    /// A receive has failed, after which the provider flushes the others.
    Receive,
    /// A completion was lost.
    Overflow,
}

impl Cause {
    /// What tells the owner, if no completion does.
    fn event(self) -> Option<Event> {
        match self {
            Self::Responder(Failure::InvalidRequest | Failure::WrongMtu) => {
                Some(Event::QpInvalidRequest)
            }
            Self::Responder(Failure::AccessViolation) => Some(Event::QpAccessViolation),
            Self::Overflow => Some(Event::QpFatal),
            Self::Request { .. } | Self::Responder(Failure::Receive(_)) | Self::Receive => None,
        }
    }

    /// `Documentation/troubleshooting.md` lists these.
    fn reason(self) -> &'static str {
        use Status::*;
        match self {
            Self::Request { status, answered } => match status {
                RetryExceeded if answered => "the peer has stopped answering",
                RetryExceeded => "the peer has never answered",
                RnrRetryExceeded => "the peer has no receive posted",
                RemoteAccess => "the peer refused the rkey, range or rights",
                RemoteInvalid => "the peer found a request invalid",
                RemoteOperation => "the peer could not use its receive",
                BadResponse => "a response does not fit its request and the path MTU",
                LocalProtection => "a send has a wrong lkey, range or rights",
                LocalLength => "a send is too long",
                Bind => "a key could not be registered, bound or invalidated",
                LocalOperation | Flushed | Success => "a send is malformed or not allowed",
            },
            Self::Responder(failure) => match failure {
                Failure::InvalidRequest => "a request is invalid or not enabled on this QP",
                Failure::WrongMtu => "a packet does not fit the path MTU",
                Failure::AccessViolation => "a request has a wrong rkey, range or rights",
                Failure::Receive(LocalLength) => "a message is longer than its receive",
                Failure::Receive(LocalProtection) => "a receive has a wrong lkey, range or rights",
                Failure::Receive(RemoteInvalid) => "a request invalidates a wrong rkey",
                Failure::Receive(_) => "a receive is malformed",
            },
            Self::Receive => "a receive has failed",
            Self::Overflow => "its completion queue has overflowed",
        }
    }
}

impl Side {
    /// Moves to the error state, under either lock.
    #[cold]
    pub(super) fn fail(&self, qp: &Task<Qp>, config: &Config, cause: Cause) {
        if qp.state.enter(QpState::Error, &self.device.monitor) == QpState::Error {
            return;
        }
        self.log(config, cause);
        let heeded = qp.flushing != Flushing::SendsAfterError;
        if let Some(event) = cause.event().filter(|_| heeded) {
            qp.events.raise(event);
        }
        qp.schedule();
    }

    /// Stops the sends of an unreliable service. If the other half has just failed, that stands.
    #[cold]
    pub(super) fn fail_sends(&self, qp: &Qp, config: &Config, cause: Cause) {
        let (state, monitor) = (qp.state(), &self.device.monitor);
        let working = !matches!(state, QpState::Sqe | QpState::Error);
        if working && qp.state.enter_from(state, QpState::Sqe, monitor) {
            self.log(config, cause);
        }
    }

    fn log(&self, config: &Config, cause: Cause) {
        let (monitor, reason) = (&self.device.monitor, cause.reason());
        match self.path.as_ref().filter(|_| config.service != Service::Ud) {
            None => monitor.log_failure(config.qpn, format_args!("failed: {reason}")),
            Some(path) => monitor.log_failure(
                config.qpn,
                format_args!(
                    "failed: {reason} (from {} to QP {} at {}, path MTU {})",
                    path.route.source,
                    config.dest_qpn,
                    path.route.dest,
                    config.mtu.bytes()
                ),
            ),
        }
    }
}
