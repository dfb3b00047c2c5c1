// SPDX-License-Identifier: GPL-2.0

//! MSI-X vectors together with their handlers.

use kernel::{
    device::Bound,
    irq::{self, IrqReturn},
    pci::{self, IrqType, IrqTypes, IrqVectorRegistration},
    prelude::*,
    sync::Arc,
};

/// What a vector runs.
pub trait Handler: Send + Sync + 'static {
    /// Runs in hard interrupt context, and never twice at once for one vector.
    fn interrupt(&self);
}

struct Shared(Arc<dyn Handler>);

impl irq::Handler for Shared {
    fn handle(&self) -> IrqReturn {
        self.0.interrupt();
        IrqReturn::Handled
    }
}

/// A function's vectors. Dropping them waits for the handlers, and then drops those.
pub struct Interrupts<'bound> {
    /// These borrow from `vectors`, so they come first.
    handlers: KVec<Pin<KBox<irq::Registration<'bound, Shared>>>>,
    vectors: Arc<IrqVectorRegistration<'bound>>,
}

impl<'bound> Interrupts<'bound> {
    /// Allocates at least one vector, and at most `wanted`.
    pub fn new(device: &'bound pci::Device<Bound>, wanted: u32) -> Result<Self> {
        let kinds = IrqTypes::default().with(IrqType::MsiX);
        Ok(Self {
            handlers: KVec::new(),
            vectors: Arc::new(device.alloc_irq_vectors(1, wanted, kinds)?, GFP_KERNEL)?,
        })
    }

    /// How many there are.
    pub fn vectors(&self) -> usize {
        self.vectors.len()
    }

    /// Gives the first vector that has no handler to `handler`.
    pub fn add(&mut self, name: &'static CStr, handler: Arc<dyn Handler>) -> Result {
        // SAFETY: The vectors do not move, and are dropped after the registration that is made here.
        let vectors: &'bound IrqVectorRegistration<'bound> =
            unsafe { &*Arc::as_ptr(&self.vectors) };
        let (request, flags) = (
            vectors.index(self.handlers.len())?.into(),
            irq::Flags::TRIGGER_NONE,
        );
        // SAFETY: The registration goes with `self`. If that is leaked, so are its allocation, the
        // vectors and the handler, which borrows nothing.
        let init = unsafe { irq::Registration::new(request, flags, name, Ok(Shared(handler))) };
        Ok(self
            .handlers
            .push(KBox::pin_init(init, GFP_KERNEL)?, GFP_KERNEL)?)
    }
}
