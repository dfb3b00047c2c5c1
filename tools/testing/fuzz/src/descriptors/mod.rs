// SPDX-License-Identifier: GPL-2.0

//! Each provider's rings, in the hands of a process that writes anything to any of them.

pub(crate) mod drivers;
mod efa;
mod formats;
mod process;
mod roce;

use process::Process;
use simulator::Choices;

/// The rings of rxe, hfi1verbs, bnxt_re and efa.
pub fn descriptors(input: &[u8]) {
    let (mut choices, process) = (Choices(input), Process::default());
    let plays = [roce::rxe, roce::hfi1, roce::bnxt_re, efa::play];
    let play = choices.pick(&plays);
    play(choices, &process);
}
