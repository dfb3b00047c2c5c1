// SPDX-License-Identifier: GPL-2.0

/* The exports of the transport and verbs crates, which Kbuild generates and includes. */
