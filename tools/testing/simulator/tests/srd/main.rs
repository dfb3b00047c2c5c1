// SPDX-License-Identifier: GPL-2.0

//! SRD and UD, on the simulated network.

mod delivery;
mod errors;
mod fairness;
