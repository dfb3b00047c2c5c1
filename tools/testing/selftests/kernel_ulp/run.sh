#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The ways in which a kernel ULP registers memory, through the module mr_test.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"

run_case() {
	if ! insmod "$PROGRAMS/selftests/kernel_ulp/$KERNEL/mr_test.ko" test_case="$1" \
		device_name="${DEVICE[server]}" gid_index="${GID[server]}"; then
		dmesg | grep 'mr_test: ' | tail -n 5
		return 1
	fi
	rmmod mr_test
}

check_remote_dma_mr() {
	run_case remote_dma_mr
	dmesg | grep 'rejected a DMA MR with remote access'
}

set_up one_device
check "fast registration with page sizes from 128 B to 128 KiB" run_case fast_reg
check "a page size that is no power of two is rejected" run_case invalid_page_size
check "ib_reg_user_mr() pins memory" run_case user_mr
check "ib_reg_user_mr() pages on demand" run_case user_odp_mr
check "a DMA MR with remote access is rejected with the reason" check_remote_dma_mr
finish
