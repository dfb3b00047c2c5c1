#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# soft_efa within one guest: rdma-core's tests, libefa, libfabric and perftest.
# timeout: 900

export DRIVER=soft_efa
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/common.sh"

TRACING=/sys/kernel/tracing

listed_by_libfabric() {
	[[ $(fi_info -p efa) == *"domain: ${DEVICE[server]}-rdm"* ]]
}

# writedata 0|1 COUNTER OTHER: every immediate shows in the one counter, and none in the other.
writedata() {
	local other
	other=$(counter server "$3")
	grows_by server "$2" 200 env FI_EFA_USE_UNSOLICITED_WRITE_RECV="$1" \
		timeout $((PAIR_TIMEOUT * 2)) "$PROGRAMS/selftests/efa/writedata" 200
	(($(counter server "$3") == other))
}

# How many timers and work items of the driver have run since the last call.
wake_ups() {
	grep -c 'function.*efa' "$TRACING/trace" || true
	: >"$TRACING/trace"
}

idle_costs_nothing() {
	local reply
	mountpoint -q "$TRACING" || mount -t tracefs tracefs "$TRACING"
	trap ': >"$TRACING/set_event"' EXIT
	echo timer:hrtimer_expire_entry workqueue:workqueue_execute_start >"$TRACING/set_event"
	coproc USER_OF_IT { srd stay_open; }
	read -r reply <&"${USER_OF_IT[0]}"
	[[ $reply == idle ]]
	sleep 1
	(($(wake_ups) > 0))
	sleep 2
	(($(wake_ups) == 0))
	echo >&"${USER_OF_IT[1]}"
	wait $!
}

beside_roce() {
	on server rdma link add roce0 type soft_roce netdev "${NETDEV[server]}"
	srd errors
	on server rdma link del roce0
}

gid_is() {
	[[ $(on "$1" cat "/sys/class/infiniband/${DEVICE[$1]}/ports/1/gids/0") == "$2" ]]
}

follows_addresses() {
	local host
	for host in server client; do
		on "$host" ip -4 address flush dev "${NETDEV[$host]}"
		eventually 20 gid_is "$host" "2001:0db8:0000:0000:0000:0000:0000:000${IPV6[$host]##*:}"
	done
	srd mixed_with_sends
}

make_lossy() {
	force_segmentation off
	drop_incoming server 1
	drop_incoming client 1
}

unsolicited_under_loss() {
	local receives
	receives=$(counter server recv_wrs)
	grows_by server rx_cq_full 1 grows_by server unsolicited_write_recv_wrs "$WRITES" \
		srd unsolicited_writes
	(($(counter server recv_wrs) == receives && $(incoming_drops server) > WRITES / 200))
}

set_up one_device
check "rdma-core's 20 EFA tests" rdma_core_efa_tests
check "fi_info lists the device" listed_by_libfabric
check "fi_writedata, unsolicited" writedata 1 {unsolicited,solicited}_write_recv_wrs
check "fi_writedata, solicited" writedata 0 {solicited,unsolicited}_write_recv_wrs
set_up tear_down

set_up two_namespaces
check "a write with immediate takes a receive, without the flag" srd solicited_writes
check "queue pairs that disagree about the flag place nothing" srd mismatch
check "a request that fails does so alone" srd errors
check "flushing through a small completion queue, and resetting" srd flush_and_reset
check "completion events" srd events
check "no doorbell is lost while it falls asleep" srd drowsy_doorbell
check "random bytes in rings and doorbells" srd scribbled_rings
check "an open, idle device causes no wake-ups" idle_costs_nothing
check "ib_send_bw" perftest ib_send_bw -s 8192 -n 500
check "ib_write_bw" perftest ib_write_bw -s 65536 -n 200
check "ib_read_bw" perftest ib_read_bw -s 65536 -n 200
check "a RoCE device on the same netdev" beside_roce
set_up make_lossy
check "$WRITES unsolicited writes, with a full completion queue and 1% loss" unsolicited_under_loss
check "among SENDs, only those take receives" srd mixed_with_sends
check "the GID follows the netdev to IPv6" follows_addresses
set_up tear_down

set_up modprobe soft_efa reorder=1
set_up one_device
check "reorder=1 reorders" srd reordered
check "reorder=1 keeps immediates behind their data" srd mixed_with_sends
finish
