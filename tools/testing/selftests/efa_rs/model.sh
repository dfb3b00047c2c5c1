# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Steers the model of an EFA adapter, and binds drivers to it.

# shellcheck source-path=SCRIPTDIR/..
source "$SELFTESTS/efa/common.sh"

# shellcheck disable=SC2034 # For common.sh.
SRD_TEST=$PROGRAMS/selftests/efa_rs/srd_test
SLOT=0000:00:10.0
ADAPTER=/sys/bus/pci/devices/$SLOT
MODEL=/lab/efa

# Both hosts are this guest, on the one adapter.
use_adapter() {
	define_host server env lo efa_0 1
	define_host client env lo efa_0 1
	ip address replace "${IPV4[server]}/32" dev lo
	# shellcheck disable=SC2034 # For pairs.sh.
	ADDRESS[server]=${IPV4[server]}
}

# model [NAME=VALUE...]: replaces its settings.
model() {
	echo "$*" >"$MODEL/settings"
	printf x | dd of="$ADAPTER/config" bs=1 seek=$((0xf0)) conv=notrunc status=none
}

# Prints what the model has traced and complained of since the last call, and clears its settings.
model_report() {
	# The guest would cache a file that it had seen before.
	local name=report-$SRANDOM

	model "report=$name"
	cat "$MODEL/$name"
}

# The driver has sent no bad command, caused no DMA fault and left no object behind.
model_is_content() {
	diff <(echo "objects: 0") <(model_report)
}

# is_bound_to DRIVER
is_bound_to() {
	[[ $(readlink "$ADAPTER/driver") == */"$1" && $(rdma_devices) == efa_0 ]]
}

# load DRIVER
load() {
	modprobe "$1"
	is_bound_to "$1"
}

# bind_to DRIVER, which is loaded.
bind_to() {
	echo "$SLOT" >"/sys/bus/pci/drivers/$1/bind"
}

unbind() {
	[[ ! -e $ADAPTER/driver ]] || echo "$SLOT" >"$ADAPTER/driver/unbind"
}

# control_path CASE...: at the same addresses each time.
control_path() {
	timeout $((PAIR_TIMEOUT * 4)) setarch -R "$PROGRAMS/selftests/efa_rs/control_path" efa_0 "$@"
}

# What any driver must do on the model.
check_programs() {
	check "$1: rdma-core's 20 EFA tests" rdma_core_efa_tests
	check "$1: fi_pingpong, checked" grows_by server rx_bytes $((20 * 8192)) fabric_pingpong rdm 8192
	check "$1: $WRITES unsolicited writes" grows_by server rdma_write_wrs "$WRITES" srd unsolicited_writes
	check "$1: the model has no complaint" model_is_content
}
