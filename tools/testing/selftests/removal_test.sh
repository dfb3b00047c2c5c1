#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Removing a device completes the outstanding requests of a process that only polls its CQs.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/faults.sh"

# requests_fail_after COMMAND: in which @ is the client's device, and % its netdev.
requests_fail_after() {
	local kind=roce removal=${1//@/${DEVICE[client]}}

	[[ $DRIVER != soft_efa ]] || kind=efa
	"$PROGRAMS/selftests/faults/removal" "$kind" "${DEVICE[client]}" "${DEVICE[server]}" \
		"$((PAIR_TIMEOUT / 3))" "timeout $REMOVAL_SECONDS ${removal//%/${NETDEV[client]}}"
}

link_is_deleted() {
	requests_fail_after "rdma link del @"
	add_device client
}

set_up add_networks
check "the link is deleted" with_each_driver link_is_deleted
check "the netdev is deleted" with_each_driver requests_fail_after "ip link del %"
finish
