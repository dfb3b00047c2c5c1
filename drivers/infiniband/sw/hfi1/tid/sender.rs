// SPDX-License-Identifier: GPL-2.0

//! The side of a transfer that has the data. It sends what is granted, and nothing else.

use soft_transport::{extension::Content, Failure, Fault, Psn, Refusal};

use super::{
    message::{is_after, Data, Grant, Message, Peer},
    queue::Queue,
    transfer::{Transfers, MAX_GRANTS, SEGMENT},
};

#[derive(Default)]
pub(super) struct Sender {
    pub(super) transfers: Transfers,
    /// What is still to be sent.
    grants: Queue<Grant, MAX_GRANTS>,
    /// The latest grant that was taken.
    serial: u32,
    /// The sequence number for a RESYNC that is to follow the data.
    pub(super) resync: Option<Psn>,
}

impl Sender {
    /// Forgets the transfers, which have all ended.
    #[inline]
    pub(super) fn clear(&mut self) {
        self.transfers.clear();
        self.grants.clear();
        self.resync = None;
    }

    /// Takes a grant, unless a later one has overtaken it. The receiver then makes it again.
    /// Returns whether it was taken.
    pub(super) fn take(&mut self, grant: Grant) -> bool {
        // One whose request was lost counts as served, or it would hold its part of the window.
        let transfer = self.transfers.find(|each| each.psn == grant.transfer);
        let packets = transfer.map_or(0, |it| grant.packets & it.packets_of(grant.segment));
        let taken =
            is_after(grant.serial, self.serial) && self.grants.push(Grant { packets, ..grant });
        if taken {
            self.serial = grant.serial;
        }
        taken
    }

    pub(super) fn has_output(&self) -> bool {
        !self.grants.is_empty() || self.resync.is_some()
    }

    pub(super) fn transmit(&mut self, peer: &mut Peer<'_>) -> Result<(), Refusal> {
        while let Some(grant) = self.grants.oldest_mut() {
            let transfer = self.transfers.find(|each| each.psn == grant.transfer);
            if let Some(transfer) = transfer.filter(|transfer| transfer.refusal.is_none()) {
                while grant.packets != 0 {
                    let index = grant.segment * SEGMENT + grant.packets.trailing_zeros();
                    let rest = grant.packets & (grant.packets - 1);
                    let Some((offset, len)) = transfer.extent(index) else {
                        break;
                    };
                    let data = Data {
                        serial: grant.serial,
                        index,
                        ends_grant: rest == 0,
                    };
                    let content = Content::Data {
                        region: transfer.region,
                        offset,
                        len,
                    };
                    match peer.send(transfer.psn, Message::Data(data), content) {
                        Err(Refusal::Source(Fault::Denied)) => {
                            transfer.refusal = Some(Failure::AccessViolation);
                            break;
                        }
                        sent => sent?,
                    }
                    grant.packets = rest;
                }
            }
            self.grants.pop();
        }
        if let Some(psn) = self.resync {
            peer.tell(
                psn,
                Message::Resync {
                    serial: self.serial,
                },
            )?;
        }
        self.resync = None;
        Ok(())
    }
}
