#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# On-demand paging with slow and stalled page faults, and at a cgroup's memory.max.
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"

# Reclaim and 64 MiB of parked packets are slow in a busy guest.
TIMEOUT_SECONDS=15
[[ $KERNEL != debug ]] || TIMEOUT_SECONDS=60

# run_cases direct|wire ARGUMENT...: at least one case must run, and all must pass.
run_cases() {
	local client=client results

	[[ $1 == wire ]] || client=server
	results=$("$PROGRAMS/selftests/paging/paging_test" --path "$1" --patience "$TIMEOUT_SECONDS" \
		--client "${DEVICE[$client]},${GID[$client]},$client" \
		--server "${DEVICE[server]},${GID[server]},server" "${@:2}")
	echo "$results"
	[[ $results == *ok\ * && $results != *not\ ok\ * ]]
}

# An OOM kill logs a call trace, which would otherwise count as a kernel bug.
run_oom_case() {
	kernel_log_is_clean
	dmesg --console-off
	trap 'dmesg --console-on' EXIT
	run_cases direct .oom_
	dmesg --read-clear | grep -v 'Call Trace:' |
		refused grep -E -f "$CHECKOUT/tools/testing/lab/kernel-trouble.txt"
}

set_up two_namespaces
check "slow faults on the wire" run_cases wire .slow_faults.
check "slow faults within a device" run_cases direct .write_target. .read_
check "stalled faults affect one process" run_cases wire --except .oom_ --except .modules_ .isolation.
check "traffic beyond memory.max kills one process" run_oom_case
check "a stalled fault keeps no module loaded" run_cases wire .modules_

set_up tear_down
export DRIVER=soft_hfi1
set_up two_namespaces
check "slow faults with TID RDMA" run_cases wire --no-flush --no-builders \
	.write_source. .write_target. .read_source. .read_target.
finish
