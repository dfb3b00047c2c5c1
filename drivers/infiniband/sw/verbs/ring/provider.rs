// SPDX-License-Identifier: GPL-2.0

//! The commands of a provider that maps such rings for its completions and receives.

use kernel::{prelude::*, uaccess::UserSlice};
use rdma::ib::{SrqAttr, Udata};
use soft_transport::Sge;
use zerocopy::Immutable;

use super::{Completions, ReceiveFormat, Receives, Ring, COMPLETION_SIZE};
use crate::{CompletionQueue, NewQp, Notifier, Provider, QpQueues, RecvQueue, SendQueue};

/// What differs between those providers. Whatever has this is a [`Provider`].
pub trait RingProvider: Send + Sync {
    /// What stands in front of a receive's list.
    type Receive: ReceiveFormat;
    /// What tells the provider where to map a ring.
    type Offer: Default + IntoBytes + Immutable;

    /// Makes a ring for at least `entries`.
    fn ring(entries: u32, entry_size: usize, udata: &Udata<'_>) -> Result<(Ring, Self::Offer)>;

    /// Makes a queue pair's send queue, if that is a ring, and answers the command. `receives`
    /// offers its receive queue.
    fn create_sends(
        qp: &mut NewQp,
        receives: Self::Offer,
        udata: &Udata<'_>,
    ) -> Result<Option<KBox<dyn SendQueue>>>;

    /// See [`Provider::create_ah`].
    fn create_ah(_number: u32, _udata: &Udata<'_>) -> Result {
        Ok(())
    }
}

/// A ring of receives. Raises `depth` to what it holds.
fn receives<P: RingProvider>(
    depth: &mut u32,
    max_sge: u32,
    udata: &Udata<'_>,
) -> Result<(KBox<dyn RecvQueue>, P::Offer)> {
    let entry_size = size_of::<P::Receive>() + max_sge as usize * Sge::SIZE;
    let (ring, offer) = P::ring(*depth, entry_size, udata)?;
    *depth = ring.capacity();
    Ok((Receives::on::<P::Receive>(ring)?, offer))
}

impl<P: RingProvider> Provider for P {
    fn create_cq(
        &self,
        entries: u32,
        _notifier: &Notifier,
        udata: &Udata<'_>,
    ) -> Result<KBox<dyn CompletionQueue>> {
        self.resize_cq(entries, udata)
    }

    fn resize_cq(&self, entries: u32, udata: &Udata<'_>) -> Result<KBox<dyn CompletionQueue>> {
        udata.check_input_empty()?;
        let (ring, offer) = P::ring(entries, COMPLETION_SIZE, udata)?;
        udata.reply(&offer)?;
        Completions::on(ring)
    }

    fn create_qp(&self, qp: &mut NewQp, udata: &Udata<'_>) -> Result<QpQueues> {
        udata.check_input_empty()?;
        let cap = &mut qp.cap;
        let recv =
            (!qp.shared_receives).then(|| receives::<P>(&mut cap.recv_depth, cap.recv_sge, udata));
        let (recv, offer) = recv.transpose()?.unzip();
        let send = P::create_sends(qp, offer.unwrap_or_default(), udata)?;
        Ok(QpQueues { send, recv })
    }

    fn create_srq(&self, attr: &mut SrqAttr, udata: &Udata<'_>) -> Result<KBox<dyn RecvQueue>> {
        udata.check_input_empty()?;
        let (queue, offer) = receives::<P>(&mut attr.depth, attr.max_sge, udata)?;
        udata.reply(&offer)?;
        Ok(queue)
    }

    fn resize_srq(&self, attr: &mut SrqAttr, udata: &Udata<'_>) -> Result<KBox<dyn RecvQueue>> {
        let (queue, offer) = receives::<P>(&mut attr.depth, attr.max_sge, udata)?;
        // The command has no room for a reply, and says where to write one instead.
        let address = usize::try_from(udata.request::<u64>(size_of::<u64>())?)?;
        let place = UserSlice::new(UserPtr::from_addr(address), size_of::<P::Offer>());
        place.writer().write_slice(offer.as_bytes())?;
        Ok(queue)
    }

    /// The provider always passes the address that only a resize uses.
    fn check_modify_srq_input(&self, udata: &Udata<'_>) -> Result {
        udata.request::<u64>(0).map(drop)
    }

    fn create_ah(&self, number: u32, udata: &Udata<'_>) -> Result {
        <P as RingProvider>::create_ah(number, udata)
    }
}
