// SPDX-License-Identifier: GPL-2.0

//! The 5-bit timer field of an RNR NAK (IBTA table 45).

use crate::Nanos;

/// The code of the longest delay, 655.36 ms.
const LONGEST_CODE: u8 = 0;

/// The delay that `code` encodes: 10 us for 1, then steps of one half and one third in turn.
pub(crate) fn decode_delay(code: u8) -> Nanos {
    match code & 0x1f {
        LONGEST_CODE => 10_000 << 16,
        1 => 10_000,
        even if even % 2 == 0 => 10_000 << (even / 2),
        odd => 15_000 << (odd / 2),
    }
}

/// The code of the shortest delay that is at least `min_delay`, or else of the longest delay.
pub(crate) fn encode_delay(min_delay: Nanos) -> u8 {
    let code = (1..32).find(|code| decode_delay(*code) >= min_delay);
    code.unwrap_or(LONGEST_CODE)
}
