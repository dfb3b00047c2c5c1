// SPDX-License-Identifier: GPL-2.0

//! Enough of each provider's entries to make ones that are carried out.

use super::process::{Format, Value::*};

pub(super) const RXE_SEND: Format = &[
    (12, 4, Below(17)),
    (16, 4, Below(16)),
    (20, 4, Key),
    (24, 8, Address),
    (32, 4, Key),
    (48, 4, Key),
    (184, 4, Length),
    (196, 4, OneOf(&[1, 0, 2])),
    (208, 8, Address),
    (216, 4, Length),
    (220, 4, Key),
];

pub(super) const RXE_RECEIVE: Format = &[
    (28, 4, OneOf(&[1, 0, 2])),
    (40, 8, Address),
    (48, 4, Length),
    (52, 4, Key),
];

pub(super) const HFI1_RECEIVE: Format = &[
    (8, 1, OneOf(&[1, 0, 2])),
    (16, 8, Address),
    (24, 4, Length),
    (28, 4, Key),
];

pub(super) const BNXT_RE_SEND: Format = &[
    (0, 1, Below(12)),
    (1, 1, Below(32)),
    (2, 1, OneOf(&[3, 2, 8, 9])),
    (4, 4, Key),
    (8, 4, Length),
    (12, 4, OneOf(&[0, 1 << 31])),
    (16, 8, Address),
    (24, 4, Key),
    (32, 8, Address),
    (40, 4, Key),
    (44, 4, Length),
];

pub(super) const BNXT_RE_RECEIVE: Format = &[
    (0, 1, OneOf(&[0x80])),
    (2, 1, OneOf(&[3, 2, 8, 9])),
    (8, 4, Below(4)),
    (32, 8, Address),
    (40, 4, Key),
    (44, 4, Length),
];

pub(super) const EFA_SEND: Format = &[
    (2, 1, OneOf(&[0x80, 0x81, 0x82, 0x90, 0x92, 0xa0])),
    (3, 1, OneOf(&[0x1c, 0x1d])),
    (6, 2, OneOf(&[1, 0, 2, 32])),
    (32, 4, Length),
    (36, 4, Key),
    (40, 8, Address),
    (48, 4, Length),
    (52, 4, Key),
    (56, 8, Address),
];

pub(super) const EFA_RECEIVE: Format = &[
    (0, 8, Address),
    (10, 2, Length),
    (12, 3, Key),
    (15, 1, OneOf(&[0xc0, 0x40])),
];
