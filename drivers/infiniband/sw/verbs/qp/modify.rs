// SPDX-License-Identifier: GPL-2.0

//! The state machine of a queue pair, as its owner drives it.

use kernel::{prelude::*, sync::atomic::Relaxed};
use rdma::{
    ib::{QpAttr, QpChange, QpField, QpState},
    sync::Bh,
};
use soft_transport::{wire, Access, AnswerQueue, Config, Mtu, Psn, Service};

use super::{recv::RecvHalf, run, send::SendHalf, QpObject};
use crate::{device::Device, net::Path};

/// A reliable connection slows down for a mark, so a queue need not drop its packets.
const ECN_BITS: u8 = 3;
const ECN_CAPABLE: u8 = 2;

impl QpObject {
    pub(super) fn with_halves<R>(
        &self,
        use_them: impl FnOnce(&mut SendHalf, &mut RecvHalf) -> Result<R>,
    ) -> Result<R> {
        let bh = Bh::disable();
        let mut send = self.qp.send.lock(&bh).ok_or(EINVAL)?;
        let mut recv = self.qp.recv.lock(&bh).ok_or(EINVAL)?;
        use_them(&mut send, &mut recv)
    }

    pub(super) fn query(&self) -> QpAttr {
        let attr = *self.changing.lock();
        let live = self.with_halves(|send, recv| {
            let state = self.qp.state();
            Ok(QpAttr {
                state,
                sq_psn: send.requester.next_psn().get(),
                rq_psn: recv.responder.expected_psn().get(),
                draining: state == QpState::Sqd && !send.requester.is_drained(),
                path_mtu: match self.qp.service {
                    Service::Ud => send.side.device.mtu().code(),
                    _ => attr.path_mtu,
                },
                ..attr
            })
        });
        live.unwrap_or(attr)
    }

    pub(super) fn describe(&self, report: &mut dyn FnMut(&CStr, u32) -> Result) -> Result {
        let (progress, negotiated) = self.with_halves(|send, recv| {
            let requester = &send.requester;
            let progress = [
                (c"next_psn", requester.next_psn().get()),
                (c"unacked_psn", requester.unacked_psn().get()),
                (c"expected_psn", recv.responder.expected_psn().get()),
                (c"window", requester.window()),
                (c"path_mtu", requester.config().mtu.bytes()),
                (
                    c"direct",
                    send.side
                        .path
                        .as_ref()
                        .is_some_and(|path| path.local.is_some())
                        .into(),
                ),
            ];
            Ok((progress, requester.negotiated()))
        })?;
        let mut details = Iterator::chain(progress.into_iter(), negotiated);
        details.try_for_each(|(name, value)| report(name, value))
    }

    pub(super) fn modify(&self, device: &Device, change: &QpChange<'_>) -> Result {
        let qp = &self.qp;
        let mut attr = self.changing.lock();
        attr.state = qp.state();
        let new = change.apply(&attr)?;
        if new.max_rd_atomic.max(new.max_dest_rd_atomic) > device.profile.limits.rd_atomic {
            return Err(EINVAL);
        }
        // Everything that can fail or sleep comes before the locks.
        let path = change.sets(QpField::Path);
        let mut way = new.path;
        if qp.service == Service::Rc && way.traffic_class & ECN_BITS == 0 {
            way.traffic_class |= ECN_CAPABLE;
        }
        let path = path.then(|| Path::new(device, &way, (qp.number, new.dest_qpn)));
        let path = path.transpose()?;
        let answers = change.sets(QpField::MaxDestRdAtomic);
        let answers = answers.then(|| AnswerQueue::new(new.max_dest_rd_atomic.into()));
        let mut answers = answers.transpose()?;

        *attr = self.with_halves(|send, recv| {
            // The data path may have failed the queue pair meanwhile.
            attr.state = qp.state();
            let mut new = change.apply(&attr)?;
            if new.state == QpState::Reset {
                new = QpAttr::default();
                send.reset();
                recv.reset();
            }
            let mut config = configure(*send.requester.config(), &new);
            // Within a device, requests go memory to memory, which no extension can better.
            if let Some(path) = &path {
                config.private_mtu = match path.local.is_none() && send.requester.is_extended() {
                    true => wire::private_mtu(&path.envelope, device.netdev.mtu()),
                    false => 0,
                };
            }
            send.requester.configure(config);
            recv.responder.configure(config);
            if let Some(local) = path.as_ref().map(|path| path.local.is_some()) {
                qp.local.store(local, Relaxed);
                (send.side.path, recv.side.path) = (path.clone(), path);
            }
            if let Some(answers) = &mut answers {
                recv.responder.resize_answers(answers);
            }
            if change.sets(QpField::RqPsn) {
                recv.responder.restart(Psn::new(new.rq_psn));
            }
            if change.sets(QpField::SqPsn) {
                send.requester.restart(Psn::new(new.sq_psn));
            }
            send.enter(attr.state, &new);
            qp.state.enter(new.state, &device.monitor);
            Ok(new)
        })?;
        if attr.state == QpState::Reset {
            self.purge_completions()?;
        }
        if matches!(attr.state, QpState::Rts | QpState::Sqd | QpState::Error) {
            run::doorbell(qp);
            run::run_recv(qp);
        }
        Ok(())
    }
}

fn configure(old: Config, attr: &QpAttr) -> Config {
    Config {
        dest_qpn: attr.dest_qpn,
        mtu: Mtu::from_code(attr.path_mtu).unwrap_or(old.mtu),
        qkey: attr.qkey,
        access: Access(attr.access),
        timeout: attr.timeout,
        retry_count: attr.retry_count,
        rnr_retry: attr.rnr_retry,
        min_rnr_timer: attr.min_rnr_timer,
        max_rd_atomic: attr.max_rd_atomic,
        ..old
    }
}
