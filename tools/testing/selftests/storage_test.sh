#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# NVMe over Fabrics and NFS over RDMA, with client and server on one device.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/storage.sh"

# A reset drains and replaces every queue pair.
outlives_a_reset() {
	verified_io "$1" 16
	nvme reset /dev/nvme[0-9]
	sends server $((16 * MIB)) run_fio "$1" 16 --verify_only
}

through_srqs() {
	[[ $(rdma resource show srq) == *nvmet_rdma* ]]
	verified_io "$1" 8
	deep_queue "$1"
}

set_up one_device
check "NVMe-oF: verified, and again after a controller reset" with_nvme N outlives_a_reset
check "NVMe-oF: 256 KiB requests at queue depth 128" with_nvme N deep_queue
check "NVMe-oF: a target that receives through SRQs" with_nvme Y through_srqs
check "NFS: verified" nfs_io 16
finish
