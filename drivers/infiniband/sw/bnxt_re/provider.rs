// SPDX-License-Identifier: GPL-2.0

//! The provider's side of each command.

use kernel::{prelude::*, sync::Arc};
use rdma::{
    ib::{Mapping, SrqAttr, Udata},
    mm::{SharedMemory, PAGE_SIZE},
};
use verbs::{CompletionQueue, Doorbell, Flushing, NewQp, Notifier, Provider, QpQueues, RecvQueue};

use crate::{
    abi::{self, ContextReply, CqReply, CqRequest, PdReply, QpRequest, SrqRequest},
    completions::{self, Completions, Writer, FIRST_PHASE},
    cqe::Entry,
    doorbell::QueueId,
    queues::{Queue, QueueRegistration, QueueTable},
    requests::{Receives, Sends, WorkQueue},
    LIMITS,
};

pub(crate) struct Context {
    /// For the numbers of address handles.
    shared_page: Arc<SharedMemory>,
    _shared_mapping: Mapping,
    _doorbell: Doorbell,
    doorbell_mapping: Mapping,
    queues: QueueTable,
}

impl Context {
    pub(crate) fn open(udata: &Udata<'_>) -> Result<Self> {
        // `comp_mask` announces what the provider could do, none of which is used.
        udata.request::<u64>(0)?;
        let shared_page = Arc::new(SharedMemory::new(PAGE_SIZE)?, GFP_KERNEL_ACCOUNT)?;
        // The first offer gets offset 0, where the provider expects this page.
        let _shared_mapping = udata.context().offer(shared_page.clone())?;
        let (queues, doorbell) = (QueueTable::new()?, Doorbell::new()?);
        let table = queues.clone();
        doorbell.set_handler(move |store| table.handle_doorbell(store))?;
        let doorbell_mapping = udata.context().offer(doorbell.page().clone())?;
        udata.reply(&ContextReply {
            page_size: PAGE_SIZE as u32,
            cqe_size: Entry::SIZE as u32,
            max_cqe: LIMITS.cqe,
            flags: abi::HAS_CHIP | abi::HAS_MODE,
            chip: [abi::CHIP, 0],
            ..Default::default()
        })?;
        Ok(Self {
            shared_page,
            _shared_mapping,
            _doorbell: doorbell,
            doorbell_mapping,
            queues,
        })
    }

    /// Connects `queue` to the doorbell; see [`QueueTable::register`].
    fn register_queue(
        &self,
        queue: &WorkQueue,
        make_id: impl Fn(u32) -> QueueId,
    ) -> Result<(QueueRegistration, u32)> {
        self.queues
            .register(Queue::Requests(queue.producer.clone()), make_id)
    }
}

impl Provider for Context {
    fn alloc_pd(&self, udata: &Udata<'_>) -> Result {
        udata.reply(&PdReply {
            unused_numbers: [0; 2],
            doorbell_offset: self.doorbell_mapping.offset(),
        })
    }

    fn create_cq(
        &self,
        entries: u32,
        notifier: &Notifier,
        udata: &Udata<'_>,
    ) -> Result<KBox<dyn CompletionQueue>> {
        let request: CqRequest = udata.request(2 * size_of::<u64>())?;
        if request.flags != 0 {
            return Err(EOPNOTSUPP);
        }
        let writer = Writer::new(request.ring, entries, udata)?;
        let queue = Completions::new(writer, notifier.clone())?;
        let (_registration, id) = self
            .queues
            .register(Queue::Completions(queue.clone()), QueueId::Cq)?;
        udata.reply(&CqReply {
            id,
            tail: 0,
            phase: FIRST_PHASE,
        })?;
        Ok(KBox::new(
            completions::Queue::Live {
                queue,
                _registration,
            },
            GFP_KERNEL_ACCOUNT,
        )?)
    }

    fn resize_cq(&self, entries: u32, udata: &Udata<'_>) -> Result<KBox<dyn CompletionQueue>> {
        let writer = Writer::new(udata.request(size_of::<u64>())?, entries, udata)?;
        Ok(KBox::new(
            completions::Queue::Successor(writer),
            GFP_KERNEL_ACCOUNT,
        )?)
    }

    fn create_qp(&self, qp: &mut NewQp, udata: &Udata<'_>) -> Result<QpQueues> {
        let request: QpRequest = udata.request(3 * size_of::<u64>())?;
        // Zero marks a completion as read.
        if request.handle == 0 {
            return Err(EINVAL);
        }
        qp.tag = request.handle;
        let cap = &mut qp.cap;
        (cap.send_sge, cap.inline) = (LIMITS.sge, LIMITS.inline);
        let queue = WorkQueue::new(
            request.send_ring,
            &mut cap.send_depth,
            abi::SPARE_SENDS,
            udata,
        )?;
        let sends = Sends {
            _registration: self.register_queue(&queue, |_| QueueId::Sq(qp.number))?.0,
            queue,
            after_unsignalled: false,
        };
        let mut queues = QpQueues {
            send: Some(KBox::new(sends, GFP_KERNEL_ACCOUNT)?),
            recv: None,
        };
        if qp.shared_receives {
            // On a terminal entry or an event, a provider before version 64 would flush the receive
            // queue that is not there, and crash.
            qp.flushing = Flushing::SendsAfterError;
        } else {
            qp.flushing = Flushing::AfterTerminal;
            cap.recv_sge = LIMITS.sge;
            let queue = WorkQueue::new(request.recv_ring, &mut cap.recv_depth, abi::SPARE, udata)?;
            let receives = Receives {
                _registration: self.register_queue(&queue, |_| QueueId::Rq(qp.number))?.0,
                queue,
                is_shared: false,
            };
            queues.recv = Some(KBox::new(receives, GFP_KERNEL_ACCOUNT)?);
        }
        udata.reply(&qp.number)?;
        Ok(queues)
    }

    fn create_srq(&self, attr: &mut SrqAttr, udata: &Udata<'_>) -> Result<KBox<dyn RecvQueue>> {
        let request: SrqRequest = udata.request(size_of::<SrqRequest>())?;
        let queue = WorkQueue::new(request.ring, &mut attr.depth, abi::SPARE, udata)?;
        let (_registration, id) = self.register_queue(&queue, QueueId::Srq)?;
        udata.reply(&id)?;
        let receives = Receives {
            queue,
            is_shared: true,
            _registration,
        };
        Ok(KBox::new(receives, GFP_KERNEL_ACCOUNT)?)
    }

    fn resize_srq(&self, _attr: &mut SrqAttr, _udata: &Udata<'_>) -> Result<KBox<dyn RecvQueue>> {
        Err(EOPNOTSUPP)
    }

    fn create_ah(&self, number: u32, _udata: &Udata<'_>) -> Result {
        let field = self.shared_page.span().skip(abi::ADDRESS_HANDLE_OFFSET);
        field.write(number.as_bytes());
        Ok(())
    }
}
