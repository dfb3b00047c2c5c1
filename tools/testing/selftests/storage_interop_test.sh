#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# NVMe over Fabrics and NFS over RDMA against rdma_rxe in a second guest, in both roles.
# guests: 2
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/storage.sh"

set_up two_guests
for role in client server; do
	check "NVMe-oF $role: verified" with_nvme N verified_io 8
	check "NVMe-oF $role: 256 KiB requests at queue depth 128" with_nvme N deep_queue
	check "NFS $role: verified" nfs_io 4
	swap_hosts
done
finish
