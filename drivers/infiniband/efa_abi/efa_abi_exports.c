// SPDX-License-Identifier: GPL-2.0

/* The exports of the efa_abi crate, which Kbuild generates and includes. */
