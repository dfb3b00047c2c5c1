// SPDX-License-Identifier: GPL-2.0

/* The exports of the rdma crate, which Kbuild generates and includes. */
