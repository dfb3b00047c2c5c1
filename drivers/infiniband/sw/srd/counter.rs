// SPDX-License-Identifier: GPL-2.0

//! The events that a port counts. Those that an adapter counts too have the names of its driver.

soft_transport::counters! {
    /// An event on an EFA port.
    pub enum Counter;
    /// The UDP payload of the packets handed to the network.
    TxBytes = c"tx_bytes",
    /// Those packets.
    TxPackets = c"tx_pkts",
    /// The UDP payload of the packets that passed the CRC.
    RxBytes = c"rx_bytes",
    /// Those packets.
    RxPackets = c"rx_pkts",
    /// Packets dropped, for any reason.
    RxDrops = c"rx_drops",
    /// The data of the SENDs that succeeded.
    SendBytes = c"send_bytes",
    /// Those SENDs.
    Sends = c"send_wrs",
    /// The data of the SENDs that were received.
    RecvBytes = c"recv_bytes",
    /// Receives that a SEND or an immediate took.
    Receives = c"recv_wrs",
    /// RDMA READs that succeeded.
    Reads = c"rdma_read_wrs",
    /// Their data.
    ReadBytes = c"rdma_read_bytes",
    /// RDMA READs that failed.
    ReadErrors = c"rdma_read_wr_err",
    /// Data that peers have read.
    ReadResponseBytes = c"rdma_read_resp_bytes",
    /// RDMA WRITEs that succeeded.
    Writes = c"rdma_write_wrs",
    /// Their data.
    WriteBytes = c"rdma_write_bytes",
    /// RDMA WRITEs that failed.
    WriteErrors = c"rdma_write_wr_err",
    /// Data that peers have written.
    WriteRecvBytes = c"rdma_write_recv_bytes",
    /// The data of the packets that were sent again.
    ResentBytes = c"retrans_bytes",
    /// Those packets.
    ResentPackets = c"retrans_pkts",
    /// Times that a peer did not answer in time.
    Timeouts = c"retrans_timeout_events",
    /// Times that a peer was given up.
    Unresponsive = c"unresponsive_remote_events",
    /// Times that a peer missed several timeouts in a row.
    Impaired = c"impaired_remote_conn_events",
    /// Immediates of RDMA WRITEs that took a receive.
    SolicitedWrites = c"solicited_write_recv_wrs",
    /// Immediates of RDMA WRITEs that took none.
    UnsolicitedWrites = c"unsolicited_write_recv_wrs",
    /// Messages refused for want of a receive.
    NoReceive = c"rx_no_receive",
    /// Messages refused for want of room in the completion queue.
    CqFull = c"rx_cq_full",
    /// Packets that had arrived before.
    Duplicates = c"rx_duplicates",
    /// Packets dropped for their CRC.
    BadCrc = c"rx_crc_err",
    /// Packets dropped for their version, length or fields.
    Malformed = c"rx_malformed",
    /// Packets for an address that is not the device's.
    WrongAddress = c"rx_wrong_address",
    /// Packets for a queue pair that does not exist, is not ready or is of the other service.
    UnknownQp = c"rx_unknown_qp",
    /// Packets refused for their Q_Key.
    BadQkey = c"rx_bad_qkey",
    /// Packets dropped for want of room for another peer.
    TooManyPeers = c"rx_too_many_peers",
    /// Responses for a flow that has ended.
    StaleResponses = c"rx_stale_response",
    /// Packets refused for their key, range or rights.
    AccessViolations = c"rx_access_violation",
    /// RDMA packets refused because no address handle names their sender.
    UnknownPeer = c"rx_unknown_peer",
    /// Packets refused because only one end has unsolicited writes.
    Mismatch = c"rx_feature_mismatch",
    /// Packets refused because their receive was too short or unusable.
    ReceiveErrors = c"rx_receive_err",
    /// Packets that we have told their sender to repeat later, for any reason but a missing receive.
    Deferred = c"rx_deferred",
    /// Packets of ours that the peer refused for want of a receive.
    PeerNotReady = c"tx_no_receive",
    /// Packets of ours that the peer told us to repeat later.
    PeerBusy = c"tx_deferred",
    /// Packets of ours that the peer refused for their key, range or rights.
    PeerDenied = c"tx_access_violation",
    /// Packets of ours that failed for another reason, which the log gives.
    PeerRefused = c"tx_refused",
    /// Packets that the network did not take. The host counts them by cause, too.
    TxErrors = c"tx_err",
}
