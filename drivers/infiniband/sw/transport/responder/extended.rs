// SPDX-License-Identifier: GPL-2.0

//! The responder's side of the hooks in [`crate::extension`].

use super::{execute::check, Responder};
use crate::{
    extension::{Arrived, Outlet, Private, Reach, ResponderExtension, Slot},
    Config, Counter, Link, Memory, Packet, Psn, QpHeap, RecvHost, Refusal,
};

/// A responder has no requests of its own for a ticket to name.
fn reach<'a, M>(
    memory: &'a M,
    config: &'a Config,
) -> Reach<'a, M, impl Fn(u64) -> Option<&'a [u8]>> {
    Reach {
        memory,
        config,
        list_of: |_| None,
    }
}

impl<A: QpHeap> Responder<A> {
    /// Adds an extension, before the first request.
    pub fn extend(&mut self, extension: A::Boxed<dyn ResponderExtension>) {
        self.extension = Some(extension);
    }

    /// Gives a converted request its entry. Returns whether it is valid and there was one.
    pub(super) fn execute_converted(
        &mut self,
        memory: &impl Memory,
        psn: Psn,
        request: &Private,
    ) -> bool {
        let (Some(extension), config) = (&mut self.extension, &self.config) else {
            return false;
        };
        let room = match extension.slot(request) {
            Slot::User => self.answers.has_room(),
            Slot::Hidden => extension.hidden() < config.extra_rd_atomic.into(),
        };
        room && extension.execute(psn, request, &|range, access| {
            check(config, memory, range, access)
        })
    }

    /// Takes a private packet that is outside the sequence.
    pub(super) fn receive_private<H: RecvHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
        private: &Private,
    ) -> Result<(), Refusal> {
        let Some(extension) = &mut self.extension else {
            host.count(Counter::Malformed, 1);
            return Ok(());
        };
        let payload = Arrived(reach(host.memory(), &self.config), &packet.payload);
        extension.receive(packet.header.psn, private, &payload)
    }

    /// Lets the extension send. Returns whether it has sent all that was due.
    #[inline]
    pub(super) fn transmit_private<H: RecvHost>(
        &mut self,
        host: &mut H,
        link: &mut impl Link<H::Memory>,
    ) -> bool {
        let Some(extension) = self
            .extension
            .as_mut()
            .filter(|extension| extension.has_output())
        else {
            return true;
        };
        extension.transmit(&mut Outlet(reach(host.memory(), &self.config), link));
        let (failure, done) = (extension.take_failure(), !extension.has_output());
        if let Some((psn, failure)) = failure {
            self.fail(host, psn, failure);
        }
        done
    }
}
