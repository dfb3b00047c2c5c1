// SPDX-License-Identifier: GPL-2.0

//! The requester's side of the hooks in [`crate::extension`].

use super::{psn, transmit::Stop, Requester};
use crate::{
    extension::{Arrived, Heard, Outlet, Private, Reach, RequesterExtension, Role, Slot},
    Body, Counter, Header, Link, Memory, Packet, QpHeap, Refusal, SendHost, Status,
};

impl<A: QpHeap> Requester<A> {
    /// Adds an extension, before the first request.
    pub fn extend(&mut self, extension: A::Boxed<dyn RequesterExtension>) {
        self.extension = Some(extension);
    }

    /// Whether it has one.
    pub fn is_extended(&self) -> bool {
        self.extension.is_some()
    }

    /// See [`RequesterExtension::negotiated`].
    pub fn negotiated(&self) -> Option<(&'static core::ffi::CStr, u32)> {
        Some(self.extension.as_ref()?.negotiated())
    }

    /// Whether the current request must not begin yet.
    #[inline]
    pub(super) fn is_interlocked(&self, first: u64, converted: Option<Slot>) -> bool {
        self.extension.as_ref().is_some_and(|extension| {
            let full =
                converted == Some(Slot::Hidden) && self.hidden >= self.config.extra_rd_atomic;
            first >= self.sequence.high
                && (full || !extension.admits(converted, self.sequence.answers_due > 0))
        })
    }

    /// Sends the packet that stands for the current request.
    pub(super) fn send_converted<M: Memory>(
        &mut self,
        link: &mut impl Link<M>,
        slot: Slot,
    ) -> Result<(), Stop> {
        let (entry, _) = self.queue.current().ok_or(Stop::Wait)?;
        let extension = self.extension.as_mut().ok_or(Stop::Wait)?;
        let request = extension.request(&entry.request.operation, entry.len);
        let header = Header::reliable(&self.config, psn(entry.first), Body::Private(request));
        link.send(&Packet::empty(header))?;
        if entry.first >= self.sequence.high {
            extension.begin(header.psn, self.queue.ticket(), slot, entry.len);
            self.hidden += u8::from(slot == Slot::Hidden);
        }
        self.sequence.answers_due += u8::from(slot == Slot::User);
        Ok(())
    }

    pub(super) fn receive_private<H: SendHost>(
        &mut self,
        host: &mut H,
        packet: &Packet<'_, H::Memory>,
        private: &Private,
    ) -> Result<(), Refusal> {
        let (Some(extension), Role::ToRequester, None) =
            (&mut self.extension, private.role, self.failure)
        else {
            host.count(Counter::Malformed, 1);
            return Ok(());
        };
        let reach = Reach {
            memory: host.memory(),
            config: &self.config,
            list_of: |ticket| self.queue.list_of(ticket),
        };
        let heard =
            extension.receive(packet.header.psn, private, &Arrived(reach, &packet.payload))?;
        let number = self.number_of(packet.header.psn);
        let sequence = &mut self.sequence;
        sequence.excused |= heard == Heard::Progress;
        if heard != Heard::Nothing && number < sequence.high {
            sequence.executed = sequence.executed.max(number + 1);
            if number > sequence.acked {
                self.conclude(host);
                self.acknowledge(host, number);
            }
        }
        Ok(())
    }

    /// Acts on the private packets of a whole run, before the timer is looked at.
    #[inline]
    pub(super) fn catch_up(&mut self, host: &mut impl SendHost) {
        let Some(extension) = &self.extension else {
            return;
        };
        let is_due = self.retry.is_due(host.now());
        let excused =
            core::mem::take(&mut self.sequence.excused) || (is_due && extension.is_waiting());
        // While the timer runs for an ordinary request, the extension has no say.
        if excused && self.oldest_converted().is_some() {
            self.retry.progressed(self.sequence.acked, host.now());
            self.retry.start(host.now(), &self.config);
        }
        self.conclude(host);
    }

    pub(super) fn transmit_private<H: SendHost>(
        &mut self,
        host: &mut H,
        link: &mut impl Link<H::Memory>,
    ) {
        if let (Some(extension), None) = (&mut self.extension, self.failure) {
            let reach = Reach {
                memory: host.memory(),
                config: &self.config,
                list_of: |ticket| self.queue.list_of(ticket),
            };
            extension.transmit(&mut Outlet(reach, link));
            self.conclude(host);
        }
    }

    /// The entry of the oldest request, if that is converted and has begun.
    fn oldest_converted(&self) -> Option<Slot> {
        let begun = self
            .queue
            .oldest()
            .filter(|entry| entry.first < self.sequence.high);
        begun.filter(|_| self.failure.is_none())?.converted
    }

    /// Tells the extension of a timeout. Returns whether that is all, since RC has lost nothing.
    pub(super) fn hand_over_timeout(&mut self) -> bool {
        if let Some(extension) = &mut self.extension {
            extension.timed_out();
        }
        self.oldest_converted().is_some() && self.sequence.executed > self.sequence.acked
    }

    /// Completes the converted requests that have ended, in order.
    pub(super) fn conclude(&mut self, host: &mut impl SendHost) {
        while let Some(slot) = self.oldest_converted() {
            match self
                .extension
                .as_mut()
                .and_then(|extension| extension.take_outcome())
            {
                None => return,
                Some(Status::Success) => {
                    let due = match slot {
                        Slot::User => &mut self.sequence.answers_due,
                        Slot::Hidden => &mut self.hidden,
                    };
                    *due = due.saturating_sub(1);
                    self.progress(host, self.sequence.acked + 1);
                }
                Some(status) => self.fail(host, status),
            }
        }
    }
}
