// SPDX-License-Identifier: GPL-2.0

//! The events that a port counts.

/// Defines an enum of events that `rdma statistic` reports, and the names of its values.
#[macro_export]
macro_rules! counters {
    (
        $(#[$about:meta])* $visibility:vis enum $type:ident;
        $($(#[$doc:meta])* $variant:ident = $name:literal,)*
    ) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $type {
            $($(#[$doc])* $variant,)*
        }

        impl $type {
            /// The names, indexed by the values.
            $visibility const NAMES: &'static [&'static core::ffi::CStr] = &[$($name,)*];
        }
    };
}

counters! {
    /// An event on a RoCE port.
    pub enum Counter;
    /// Packets handed to the network.
    SentPackets = c"sent_pkts",
    /// Their UDP payload.
    SentBytes = c"sent_bytes",
    /// Packets from the network that passed the ICRC.
    ReceivedPackets = c"rcvd_pkts",
    /// Their UDP payload.
    ReceivedBytes = c"rcvd_bytes",
    /// Packets that went from one queue pair of the device to another, memory to memory.
    DirectPackets = c"direct_pkts",
    /// Their payload.
    DirectBytes = c"direct_bytes",
    /// Packets that the network did not take. The host counts them by cause, too.
    SendError = c"send_err",
    /// Packets dropped for their length, version or opcode.
    Malformed = c"malformed_pkts",
    /// Packets dropped for their ICRC.
    BadIcrc = c"icrc_err",
    /// Packets dropped for their partition key.
    BadPkey = c"bad_pkey",
    /// Datagrams dropped for their Q_Key.
    BadQkey = c"bad_qkey",
    /// Packets for no queue pair, or for one of another service.
    UnknownQp = c"unknown_qp",
    /// Packets whose addresses or netdev are not those of the connection.
    WrongAddress = c"wrong_address",
    /// Packets for a queue pair that is not in a state to take them.
    WrongState = c"wrong_qp_state",
    /// Unreliable messages dropped for want of a receive.
    NoReceive = c"no_receive",
    /// Requests that had arrived before.
    Duplicate = c"duplicate_request",
    /// Requests that arrived after a gap.
    OutOfSequence = c"out_of_seq_request",
    /// Packets of an unreliable message that is already lost.
    Orphan = c"orphan_pkts",
    /// Responses to packets that are acknowledged already, or were never sent.
    StaleResponse = c"stale_response",
    /// Responses that overtook the answer to a read or an atomic.
    EarlyResponse = c"out_of_seq_response",
    /// Responses that do not fit their request.
    BadResponse = c"bad_response",
    /// Sequence NAKs sent.
    SentSequenceNak = c"send_seq_err",
    /// RNR NAKs sent.
    SentRnr = c"send_rnr_err",
    /// Requests refused as invalid.
    InvalidRequest = c"invalid_request",
    /// Requests refused because their length does not fit the path MTU.
    WrongMtu = c"path_mtu_err",
    /// Requests refused for their key, range or rights.
    AccessViolation = c"access_violation",
    /// Receives that could not take their message.
    ReceiveError = c"receive_err",
    /// RNR NAKs received.
    ReceivedRnr = c"rcvd_rnr_err",
    /// Sequence NAKs received, and gaps in responses.
    ReceivedSequenceNak = c"rcvd_seq_err",
    /// Fatal NAKs received, of any of the next three kinds.
    ReceivedFatalNak = c"rcvd_fatal_nak",
    /// NAKs received for an invalid request.
    ReceivedInvalidNak = c"rcvd_invalid_nak",
    /// NAKs received for a key, range or right.
    ReceivedAccessNak = c"rcvd_access_nak",
    /// NAKs received for a failure of the responder's.
    ReceivedOperationNak = c"rcvd_operation_nak",
    /// Times that the requester went back because nothing was acknowledged.
    Timeout = c"ack_timeout",
    /// Packets sent again.
    Resent = c"resent_pkts",
    /// Requests that ran out of retries.
    RetryExceeded = c"retry_exceeded_err",
    /// Requests that ran out of RNR retries.
    RnrRetryExceeded = c"retry_rnr_exceeded_err",
    /// Congestion notifications sent.
    SentCnp = c"sent_cnp",
    /// Congestion notifications received.
    ReceivedCnp = c"rcvd_cnp",
    /// Faults on on-demand memory.
    PageFault = c"odp_faults",
    /// Packets dropped because too many waited behind a fault.
    BacklogFull = c"odp_backlog_full",
    /// Completions that found their queue full.
    CqOverflow = c"cq_overflow",
}
