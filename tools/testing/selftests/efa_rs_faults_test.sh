#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# efa_rs behind an IOMMU, where the model sees any DMA to memory that is no longer mapped: first on
# a sound adapter, then on faulty ones.
# device: efa-iommu
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/efa_rs/model.sh"

declare -A ERRNO=([EBUSY]=16 [EPROTO]=71 [EOPNOTSUPP]=95)

# logs TEXT COMMAND...: the driver says TEXT during COMMAND.
logs() {
	local mark=mark-$SRANDOM

	echo "$mark" >/dev/kmsg
	"${@:2}"
	dmesg | sed -n "/$mark/,\$p" | grep -F "efa_rs $SLOT: $1"
}

# rebind [SETTING...]
rebind() {
	unbind
	model "$@"
	bind_to efa_rs
}

# After any fault, the adapter unbinds, has touched no freed memory, and works again.
recovers() {
	unbind
	[[ -z $(rdma_devices) ]]
	model_is_content
	bind_to efa_rs
	control_path region 2
}

# probe_fails TEXT SETTING...
probe_fails() {
	logs "$1" refused rebind "${@:2}"
	recovers
}

# The workload may fail, but not hang.
try_workload() {
	local status=0

	control_path workload || status=$?
	((status <= 1))
}

# stops TEXT SETTING...: commands time out after half a second.
stops() {
	rebind timeout=5
	model "${@:2}"
	logs "$1" try_workload
	grep DOWN /sys/class/infiniband/efa_0/ports/1/state
	refused control_path region 2
	[[ $* != *fault=late* ]] || sleep 1
	recovers
}

# One unanswered read while the reset begins, and one while it ends.
bind_with_silent_reset() {
	rebind silent_reset_reads=2
	control_path region 2
	model_is_content
}

# Only a probe that the driver core starts can be deferred, not one through the bind file.
defer_probe_on_reset_timeout() {
	rmmod efa_rs
	model fault=endless_reset
	logs "the reset timed out" modprobe efa_rs
	cp /sys/kernel/debug/devices_deferred /tmp/devices_deferred
	recovers
	grep "^$SLOT" /tmp/devices_deferred
}

slow_is_not_late() {
	rebind fault=late on=CREATE_QP delay=300
	control_path region 2
	model_is_content
}

# refuses ERROR SETTING...: only the verb fails.
refuses() {
	rebind "${@:2}"
	{ refused control_path region 2; } 2>&1 | grep "errno ${ERRNO[$1]})"
	model_is_content
	# Capabilities are read only while binding.
	[[ $2 != capabilities=* ]] || rebind
	control_path region 2
}

users_hear() {
	rebind
	stdbuf -oL ibv_asyncwatch -d efa_0 >/tmp/events &
	eventually "$PAIR_TIMEOUT" grep 'async event FD' /tmp/events
	model fault=fatal on=ALLOC_PD
	logs "fatal error" try_workload
	eventually "$PAIR_TIMEOUT" grep DEVICE_FATAL /tmp/events
	kill $!
	recovers
}

is_writing() {
	(($(counter server rdma_write_wrs) > 0))
}

# under_traffic COMMAND...: the process keeps its mappings throughout.
under_traffic() {
	local job

	rebind
	"$SRD_TEST" efa_0 efa_0 unsolicited_writes &
	job=$!
	eventually "$PAIR_TIMEOUT" is_writing
	"$@"
	[[ -z $(rdma_devices) ]]
	# It has ended by itself if it saw a write fail as its objects were destroyed.
	kill "$job" || true
	wait "$job" || true
}

unloads() {
	under_traffic rmmod efa_rs
	model_is_content
	load efa_rs
}

remove() {
	echo 1 >"$ADAPTER/remove"
}

# The model first goes dead, as a pulled card does, and is later put back.
unplug() {
	model fault=unplugged
	logs "DestroyAh: the adapter is gone" remove
}

unplugged() {
	under_traffic unplug
	: >"$MODEL/settings"
	echo 1 >/sys/bus/pci/rescan
	recovers
}

translates() {
	[[ $(<"$ADAPTER/iommu_group/type") == DMA ]]
}

set_up use_adapter
set_up load efa_rs
check "the IOMMU translates, strictly" translates
check_programs "behind it"

check "registers that never answer" probe_fails "a register read timed out" fault=silent_registers
check "a reset that never ends" probe_fails "the reset timed out" fault=endless_reset
check "a reset timeout defers the probe" defer_probe_on_reset_timeout
check "registers that are silent during a reset" bind_with_silent_reset
check "device API 0.0" probe_fails "the device API is older" api=0
check "a timeout while probing" probe_fails "CreateEq: no reply" timeout=2 fault=silent on=CREATE_EQ
while read -r setting what; do
	check "absurd: $setting" probe_fails "the adapter reports an unusable $what" "$setting"
done <<-END
	dma_bits=200 DMA width
	max_qp=4000000000 number of queue pairs
	max_send_ring=4000000000 send ring
	sub_cqs=0 number of sub-CQs
	eq_depth=4000000000 event depth
	doorbell_bar=60000 doorbell BAR
	page_sizes=0 page size
END
check "a send ring outside its BAR" refuses EPROTO send_ring=4294967295
check "a doorbell outside its BAR" refuses EPROTO cq_doorbell=4294967295
check "a command that is refused" refuses EBUSY fault=refused on=REG_MR
check "no unsolicited writes without the capability" refuses EOPNOTSUPP capabilities=11

check "a slow reply is waited for" slow_is_not_late
check "a timeout" stops "DestroyQp: no reply in time" fault=silent on=DESTROY_QP
check "a late reply" stops "RegisterMr: no reply in time" fault=late on=REG_MR delay=1000
check "a bad CRC" stops "CreateQp: the reply has a bad CRC" fault=bad_crc on=CREATE_QP
check "an unknown command id" stops "CreateCq: the reply has an unknown" fault=unknown_id on=CREATE_CQ
check "a region that it will not give up" stops "DeregisterMr: refused" fault=refused on=DEREG_MR
check "users hear of a fatal error" users_hear
check "unloading under traffic" unloads
check "unplugging under traffic" unplugged
finish
