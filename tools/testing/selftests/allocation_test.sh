#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Allocations that fail: in turn in each verb and in making a device, and at random under traffic.
# kernel: debug
# boot: own
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/faults.sh"
source "$SELFTESTS/lib/other_drivers.sh"

# Enough to reach our callers of the allocators, and too few for all that ib_core does for sysfs.
NEAR=7

# fails_in_turn UNDO-COMMAND COMMAND...
fails_in_turn() {
	local nth=0 refusals=0 allowed=0

	# Some failures can be borne, so only a run of successes shows that the last was passed.
	while ((allowed < 5)); do
		if sh -c 'echo "$0" >/proc/self/fail-nth; exec "$@"' $((++nth)) "${@:2}"; then
			allowed=$((allowed + 1))
			$1
		else
			allowed=0 refusals=$((refusals + 1))
		fi
	done
	echo "$refusals refusals"
	((refusals))
}

making_a_device() {
	aim_failures "$NEAR"
	# ib_core's modules were loaded first, and lie below.
	set_failures require-start "$(</sys/module/rdma_rs/sections/.text)"
	rdma link del "${DEVICE[client]}"
	fails_in_turn "rdma link del ${DEVICE[client]}" \
		rdma link add "${DEVICE[client]}" type "$DRIVER" netdev "${NETDEV[client]}"
	add_device client
	start_traffic
}

loading() {
	local module

	aim_failures "$NEAR"
	modprobe --all ib_uverbs rdma_rxe
	for module in rdma_rs soft_verbs "${SOFT_DRIVERS[@]}"; do
		fails_in_turn "rmmod $module" modprobe "$module"
		modprobe "$module"
	done
}

set_up aim_failures
for DRIVER in "${SOFT_DRIVERS[@]}"; do
	check "$DRIVER: each allocation of each verb" verbs_cases direct.allocation.
done
check "each allocation in loading the modules" loading
set_up add_networks
for driver in "${SOFT_DRIVERS[@]}"; do
	use_driver "$driver"
	check "$DRIVER: each allocation in making a device" making_a_device
done
check "one allocation in twenty, under traffic" allocations_fail
check "every request completes once at the end" with_each_driver stop_traffic
finish
