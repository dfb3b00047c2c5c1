// SPDX-License-Identifier: GPL-2.0

//! The requests that change a key: fast registration, binding and invalidation.

use kernel::sync::atomic::Relaxed;
use rdma::sync::Bh;
use soft_transport::{Access, KeyChange};

use super::{with_variant, Backing, Binding, Grant, Keys, Scope, State};

impl Keys {
    /// Makes the whole change, or returns `None` and makes none of it.
    pub(super) fn change(&self, scope: &Scope, change: &KeyChange, bh: &Bh) -> Option<()> {
        let (KeyChange::Invalidate(target)
        | KeyChange::Register { key: target, .. }
        | KeyChange::Bind { window: target, .. }) = *change;
        let mut state = self.get(target, bh)?.state.write(bh);
        if state.pd != scope.pd {
            return None;
        }
        let (key, grant, backing) = match *change {
            KeyChange::Invalidate(key) => (state.key, None, state.get_invalid_backing(key)?),
            KeyChange::Register {
                key,
                addr,
                len,
                access,
            } => {
                let (None, Backing::Fast(pages, _)) = (&state.grant, &state.backing) else {
                    return None;
                };
                let mapping = pages.get_mapping();
                let grant = Grant {
                    access,
                    addr,
                    len,
                    base: addr % mapping.page_size(),
                    qp: None,
                };
                (key, Some(grant), Backing::Fast(pages.clone(), mapping))
            }
            KeyChange::Bind {
                window,
                key,
                region,
                addr,
                len,
                access,
            } => {
                let Backing::Window { type_2, .. } = state.backing else {
                    return None;
                };
                // A type 1 window is bound anew, and unbound by an empty range. One of type 2 must
                // have been invalidated, which leaves its owner's idea of the key open.
                let allowed = match type_2 {
                    true => state.grant.is_none() && len > 0,
                    false => state.key == window && !access.contains(Access::ZERO_BASED),
                };
                let (grant, bound) = match allowed.then_some(len)? {
                    0 => (None, None),
                    _ => {
                        let (base, binding) = self.bind(scope, region, (addr, len), access, bh)?;
                        let grant = Grant {
                            access: Access(
                                access.0 & Access::REMOTE.0 & !Access::FLUSH_PERSISTENT.0,
                            ),
                            addr: if access.contains(Access::ZERO_BASED) {
                                0
                            } else {
                                addr
                            },
                            len,
                            base,
                            qp: type_2.then_some(scope.qp),
                        };
                        (Some(grant), Some(binding))
                    }
                };
                let backing = Backing::Window { type_2, bound };
                (with_variant(window, key), grant, backing)
            }
        };
        state.replace(State {
            pd: scope.pd,
            key,
            grant,
            backing,
        });
        Some(())
    }

    /// Checks that a window may cover part of region `key`, and returns where that lies in it.
    fn bind(
        &self,
        scope: &Scope,
        key: u32,
        (addr, len): (u64, u64),
        access: Access,
        bh: &Bh,
    ) -> Option<(u64, Binding)> {
        // Locking a window here, which may even be the one that is held, could deadlock.
        let region = self.get(key, bh).filter(|region| !region.is_window)?;
        let state = region.state.write(bh);
        let needed = match access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) {
            true => Access::BIND | Access::LOCAL_WRITE,
            false => Access::BIND,
        };
        let grant = state.grant.filter(|grant| {
            state.key == key
                && state.pd == scope.pd
                && grant.access.contains(needed)
                && !grant.access.contains(Access::ZERO_BASED)
                && matches!(state.backing, Backing::Pinned(_) | Backing::OnDemand(_))
        })?;
        let base = grant.locate(addr, len)?;
        region.windows.add(1, Relaxed);
        Some((base, Binding(region.clone())))
    }
}

impl State {
    /// The backing after an invalidation of `key`, if that is allowed.
    fn get_invalid_backing(&self, key: u32) -> Option<Backing> {
        if self.grant.is_some() && self.key != key {
            return None;
        }
        match &self.backing {
            Backing::Fast(pages, mapping) => Some(Backing::Fast(pages.clone(), *mapping)),
            Backing::Window { type_2: true, .. } => Some(Backing::Window {
                type_2: true,
                bound: None,
            }),
            _ => None,
        }
    }
}
