// SPDX-License-Identifier: GPL-2.0

//! Packets and failures, as the tracepoint and the log show them.

use rdma::{
    ib::Gid,
    trace::{self, Way},
};
use soft_srd::{
    wire::{Header, Kind},
    Address, Status,
};

use crate::device::Device;

/// `Documentation/troubleshooting.md` lists these.
fn reason(status: Status, is_receive: bool) -> Option<&'static str> {
    Some(match (status, is_receive) {
        // libfabric uses the last two as flow control.
        (Status::Success | Status::Flushed | Status::Busy | Status::NotReady, _) => return None,
        (Status::BadLength, true) => "a message is longer than its receive",
        (Status::BadLocalKey, true) => "a receive has a wrong lkey, range or rights",
        (_, true) => "a receive is malformed",
        (Status::Internal, _) => "there is no memory for another peer",
        (Status::BadOperation, _) => "a send is malformed or not allowed",
        (Status::BadHandle, _) => "a send has no valid address handle",
        (Status::BadLocalKey, _) => "a send has a wrong lkey, range or rights",
        (Status::BadLength, _) => "a send is too long",
        (Status::RemoteAccess, _) => "the peer refused the rkey, range or rights",
        (Status::RemoteAbort, _) => "the peer could not use its receive",
        (Status::RemoteQp, _) => "the peer has no such QP ready, with that type and Q_Key",
        (Status::RemoteLength, _) => "the peer's receive is too short",
        (Status::BadResponse, _) => "a response does not fit its request",
        (Status::Unresponsive, _) => "the peer has stopped answering",
        (Status::Unreachable, _) => "the peer has never answered",
        (Status::UnknownPeer, _) => "the peer has no address handle for us",
        (Status::Mismatch, _) => "only one of the QPs has unsolicited writes",
    })
}

impl Device {
    #[inline(always)]
    pub(crate) fn trace(&self, way: Way, header: &Header, len: u32) {
        self.monitor.trace_packet(way, || trace::Packet {
            opcode: match header.kind {
                Kind::Datagram => c"DATAGRAM",
                Kind::Send => c"SEND",
                Kind::Write => c"WRITE",
                Kind::Read => c"READ",
                Kind::ReadResponse => c"READ_RESPONSE",
                Kind::Verdicts => c"VERDICTS",
            },
            dest_qpn: header.dest_qpn.into(),
            psn: header.psn,
            len,
        });
    }

    /// Logs why a receive has failed.
    #[cold]
    pub(crate) fn log_receive(&self, qpn: u16, status: Status) {
        if let Some(reason) = reason(status, true) {
            let monitor = &self.monitor;
            monitor.log_failure(qpn.into(), format_args!("failed a request: {reason}"));
        }
    }

    /// Logs why a request to queue pair `dest_qpn` at `dest` has failed.
    #[cold]
    pub(crate) fn log_send(&self, qpn: u16, status: Status, dest_qpn: u16, dest: Option<Address>) {
        if let Some(reason) = reason(status, false) {
            let dest = Gid(dest.unwrap_or_default()).ip();
            self.monitor.log_failure(
                qpn.into(),
                format_args!("failed a request: {reason} (to QP {dest_qpn} at {dest})"),
            );
        }
    }
}
