// SPDX-License-Identifier: GPL-2.0

//! Giving any bytes the CRC that lets them in.

use simulator::{cluster::address, envelope, Crc, Datagram};
use soft_transport::wire::Crc32;

#[path = "../../../../drivers/infiniband/sw/transport/wire/wide_crc.rs"]
mod wide_crc;

fn is_private(packet: &[u8]) -> bool {
    matches!(packet, [0xe0..=0xff, ..])
}

/// Lets `change` have a RoCE packet over IPv4 without its CRC.
pub(crate) fn roce(datagram: &mut Datagram, change: impl FnOnce(&mut Vec<u8>)) {
    let bytes = &mut datagram.bytes;
    let trailer = if is_private(bytes) { wide_crc::SIZE } else { 4 };
    bytes.truncate(bytes.len().saturating_sub(trailer));
    change(bytes);
    if is_private(bytes) {
        return bytes.extend(wide_crc::wide_crc(bytes));
    }
    let envelope = envelope(datagram.to, datagram.id);
    let mut covered = [&[0xff; 8], envelope.as_bytes(), bytes].concat();
    for (at, headers) in [(10, 28), (32, 8)] {
        let len = (headers + bytes.len() + 4) as u16;
        covered[at..at + 2].copy_from_slice(&len.to_be_bytes());
    }
    for variant in [9, 16, 18, 19, 34, 35, 40] {
        if let Some(byte) = covered.get_mut(variant) {
            *byte = 0xff;
        }
    }
    bytes.extend((!Crc::update(!0, &covered)).to_le_bytes());
}

/// The same for an SRD packet.
pub(crate) fn srd(datagram: &mut Datagram, change: impl FnOnce(&mut Vec<u8>)) {
    let bytes = &mut datagram.bytes;
    bytes.truncate(bytes.len().saturating_sub(4));
    change(bytes);
    let covered = [
        &address(datagram.id.into())[..],
        &address(datagram.to),
        bytes,
    ]
    .concat();
    bytes.extend((!Crc::update(!0, &covered)).to_le_bytes());
}
