// SPDX-License-Identifier: GPL-2.0

//! Event queues, through which the adapter says which completion queues have news.

use kernel::{
    device::Bound,
    pci,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{new_spinlock_irq, Arc, SetOnce, SpinLockIrq},
};
use rdma::{
    ib::{Event, Events},
    pci::{Handler, Interrupts},
};

use crate::{
    admin::{Admin, Handle},
    commands::{CreateEq, Opcode},
    features::Features,
    registers::Register,
    ring::Ring,
};

const COMPLETION: u32 = 0;
const ARM: u32 = 1 << 31;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Entry {
    /// The phase, and then eight bits of kind.
    control: u32,
    reserved: u32,
    cq: u16,
    unused: [u16; 3],
}

/// The completion queues that have a channel, by number.
#[derive(Clone)]
pub(crate) struct Listeners(Arc<SpinLockIrq<RBTree<u16, Events>>>);

/// An entry of the [`Listeners`].
pub(crate) struct Listener(Listeners, u16);

impl Listeners {
    pub(crate) fn new() -> Result<Self> {
        Arc::pin_init(new_spinlock_irq!(RBTree::new()), GFP_KERNEL).map(Self)
    }

    pub(crate) fn add(&self, cq: u16, events: Events) -> Result<Listener> {
        let node = RBTreeNode::new(cq, events, GFP_KERNEL_ACCOUNT)?;
        let _replaced = self.0.lock().insert(node);
        Ok(Listener(self.clone(), cq))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _freed_after_unlocking = self.0 .0.lock().remove_node(&self.1);
    }
}

struct EventQueue {
    admin: Arc<Admin>,
    listeners: Listeners,
    ring: Ring,
    number: SetOnce<u16>,
}

impl EventQueue {
    fn arm(&self) {
        if let Some(&number) = self.number.as_ref() {
            (self.admin.registers).write(Register::EventDoorbell, ARM | u32::from(number));
        }
    }
}

impl Handler for EventQueue {
    fn interrupt(&self) {
        let entries = self.ring.drain::<Entry>(0);
        for entry in entries.filter(|entry| (entry.control >> 1) & 0xff == COMPLETION) {
            if let Some(events) = self.listeners.0.lock().get(&entry.cq) {
                events.raise(Event::Completion);
            }
        }
        self.arm();
    }
}

/// Makes a queue for each vector that is left, as far as the adapter has queues.
pub(crate) fn start(
    device: &pci::Device<Bound>,
    admin: &Arc<Admin>,
    features: &Features,
    listeners: &Listeners,
    interrupts: &mut Interrupts<'_>,
) -> Result<KVec<Handle>> {
    let mut handles = KVec::new();
    let vectors = (1..=u8::MAX).take(interrupts.vectors() - 1);
    for vector in vectors.take(features.events.queues as usize) {
        let depth = u16::try_from(features.events.depth)?;
        let queue = EventQueue {
            admin: admin.clone(),
            listeners: listeners.clone(),
            ring: Ring::new(device, depth, size_of::<Entry>())?,
            number: SetOnce::new(),
        };
        let queue = Arc::new(queue, GFP_KERNEL)?;
        interrupts.add(c"efa_rs-events", queue.clone())?;
        let number = admin.execute(&CreateEq {
            depth,
            vector,
            entry_words: (size_of::<Entry>() / 4) as u8,
            ring: queue.ring.address(),
            events: 1 << COMPLETION,
        })?;
        handles.push(admin.own(Opcode::DestroyEq, number.into()), GFP_KERNEL)?;
        queue.number.populate(number);
        queue.arm();
    }
    Ok(handles)
}
