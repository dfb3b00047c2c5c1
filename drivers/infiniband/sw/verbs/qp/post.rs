// SPDX-License-Identifier: GPL-2.0

//! Requests that are posted by a call, and the doorbell.

use kernel::{prelude::*, sync::atomic::Relaxed};
use rdma::{
    ib::{PostOps, QpState, RecvWr, SendOpcode, SendWr},
    sync::{task, Bh},
};
use soft_transport::{
    Access, Atomic, Data, Destination, KeyChange, Operation, Remote, SendRequest, Suffix,
};

use super::{run, QpObject};
use crate::device::Device;

fn operation(opcode: &SendOpcode<'_, Device>) -> Option<Operation> {
    Some(match *opcode {
        SendOpcode::Send { immediate, to } => Operation::Send(
            immediate.map_or(Suffix::None, Suffix::Immediate),
            to.map_or(Destination::default(), |(handle, qpn, qkey)| Destination {
                address_handle: handle.number(),
                qpn,
                qkey,
            }),
        ),
        SendOpcode::SendInvalidate { key } => {
            Operation::Send(Suffix::Invalidate(key), Destination::default())
        }
        SendOpcode::Write {
            addr,
            key,
            immediate,
        } => Operation::Write(Remote { addr, key }, immediate),
        SendOpcode::Read { addr, key } => Operation::Read(Remote { addr, key }),
        SendOpcode::CompareSwap {
            addr,
            key,
            compare,
            swap,
        } => Operation::Atomic(Remote { addr, key }, Atomic::CompareSwap { compare, swap }),
        SendOpcode::FetchAdd { addr, key, add } => {
            Operation::Atomic(Remote { addr, key }, Atomic::FetchAdd(add))
        }
        SendOpcode::Invalidate { key } => Operation::Key(KeyChange::Invalidate(key)),
        SendOpcode::Register {
            mr,
            key,
            addr,
            len,
            access,
        } => Operation::Key(KeyChange::Register {
            key: mr.with_variant(key),
            addr,
            len,
            access: Access(access),
        }),
        SendOpcode::Unsupported => return None,
    })
}

/// Whether sends may be posted in this state. In the last two they are flushed.
fn takes_sends(state: QpState) -> bool {
    matches!(
        state,
        QpState::Rts | QpState::Sqd | QpState::Sqe | QpState::Error
    )
}

impl PostOps for Device {
    fn post_send(qp: &QpObject, wr: &SendWr<'_, Self>) -> Result {
        let state = qp.qp.state();
        let queue = qp
            .sends
            .as_ref()
            .filter(|_| takes_sends(state))
            .ok_or(EINVAL)?;
        let operation = match operation(&wr.opcode) {
            Some(operation) => operation,
            // Draining posts an RDMA WRITE, to any kind of queue pair.
            None if state == QpState::Error => {
                Operation::Send(Suffix::None, Destination::default())
            }
            None => return Err(EINVAL),
        };
        let data = match wr.inline_data() {
            Some(spans) => {
                Data::Inline(u16::try_from(spans.map(|span| span.size()).sum::<usize>())?)
            }
            None => Data::List(u16::try_from(wr.list.count())?),
        };
        let request = SendRequest {
            id: wr.id,
            operation,
            data,
            signalled: wr.signalled(),
            solicited: wr.solicited(),
            fence: wr.fence(),
        };
        queue.post(request, data.size(), |room| match wr.inline_data() {
            Some(spans) => {
                spans.fold(0, |done, span| {
                    done + span.read(room.get_mut(done..).unwrap_or(&mut []))
                });
            }
            None => room.copy_from_slice(wr.list.as_bytes()),
        })
    }

    fn sends_posted(qp: &QpObject, may_sleep: bool) -> Result {
        let qp = &qp.qp;
        if !takes_sends(qp.state()) {
            // The provider tells its caller that these failed, so they must never run.
            if let Some(bh) = Bh::try_disable() {
                let send = qp.send.lock(&bh).filter(|_| !takes_sends(qp.state()));
                if let Some(mut send) = send {
                    send.discard();
                }
            }
            return Err(EINVAL);
        }
        if may_sleep {
            run::doorbell(qp);
            return Ok(());
        }
        task::grant_runs();
        if qp.local.load(Relaxed) {
            // Done here, each request would wake the other end and be served alone.
            qp.schedule();
        } else if let Some(_bh) = Bh::try_disable() {
            run::ring_atomic(qp);
        } else {
            qp.schedule();
        }
        Ok(())
    }

    fn post_recv(qp: &QpObject, wr: &RecvWr<'_>) -> Result {
        let queue = qp
            .receives
            .as_ref()
            .filter(|_| qp.qp.state() != QpState::Reset);
        queue.ok_or(EINVAL)?.post_receive(wr)?;
        // The queue's lock orders this after the flush that would have missed the request.
        if qp.qp.state() == QpState::Error {
            qp.qp.schedule();
        }
        Ok(())
    }
}
