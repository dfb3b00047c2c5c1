#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The kernel's efa driver and then efa_rs, on the model of an adapter.
# device: efa
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"
# shellcheck source-path=SCRIPTDIR/..
source "$SELFTESTS/efa_rs/model.sh"

# trace DRIVER API: of loading it, the workload and unloading it.
trace() {
	model trace=1 page_sizes=4096 "api=$2"
	load "$1"
	control_path workload
	rmmod "$1"
	model_report >"/tmp/$1.trace"
}

# traces_agree API
traces_agree() {
	trace efa "$1"
	trace efa_rs "$1"
	refused grep complaint /tmp/efa.trace
	(($(cut -d' ' -f1 /tmp/efa.trace | grep -Ev 'RESET|HOST|objects' | sort -u | wc -l) == 19))
	diff <(sed -Ef "$SELFTESTS/efa_rs/differences.sed" /tmp/efa.trace) \
		<(sed -Ef "$SELFTESTS/efa_rs/differences.sed" /tmp/efa_rs.trace)
}

takes_nothing_unasked() {
	[[ -z $(modinfo --field alias efa_rs) ]]
	[[ $(modprobe --resolve-alias "$(<"$ADAPTER/modalias")") == efa ]]
	modprobe efa_rs
	is_bound_to efa
}

# hand_over DRIVER: as the manual says.
hand_over() {
	echo "$1" >"$ADAPTER/driver_override"
	unbind
	echo "$SLOT" >/sys/bus/pci/drivers_probe
	echo >"$ADAPTER/driver_override"
	is_bound_to "$1"
	control_path workload
}

# page_list FORM PAGES
page_list() {
	model trace=1
	control_path region "$2"
	model_report | grep "^REG_MR control=$1 .* len=$(($2 * 4096 - 200)) "
}

# An adapter, not the driver, checks IBV_QP_CUR_STATE.
check_verbs_cases() {
	"$VERBS_TESTS_BIN/verbs_test" --path direct --client efa_0,0,none --server efa_0,0,none --efa \
		--max-sge 2 --max-inline 32 --no-flush --except .soft_efa_ --except .wrong_cur_state. \
		.udata. .unsupported. | tee /tmp/verbs.tap
	grep -q '^ok' /tmp/verbs.tap
	refused grep '^not ok' /tmp/verbs.tap
	model_is_content
}

recover_from_sq_error() {
	model fault=sq_error on=QUERY_QP
	control_path sq_error
	model_is_content
}

# has_keep_alives COUNT
has_keep_alives() {
	(($(counter server keep_alive_rcvd) >= $1))
}

# The timeout is for each step, and so for a lack of progress.
consume_65536_aenq_events() {
	local event_count

	model keep_alive_burst=65600
	for ((event_count = 8200; event_count <= 65600; event_count += 8200)); do
		eventually "$PAIR_TIMEOUT" has_keep_alives "$event_count" || break
	done
	model_is_content
	has_keep_alives 65600
}

set_up use_adapter
for api in 1 2 3; do
	check "device API 0.$api: the drivers' admin commands agree" traces_agree "$api"
done

set_up load efa
check "efa: rdma-core's 20 EFA tests" rdma_core_efa_tests
check "efa: the model has no complaint" model_is_content
check "efa_rs has no alias, and leaves a bound adapter alone" takes_nothing_unasked
check "the adapter goes to efa_rs" hand_over efa_rs
check "and back" hand_over efa
set_up rmmod efa efa_rs

set_up load efa_rs
check "efa_rs needs no software device" refused is_loaded soft_verbs
check_programs efa_rs
check "completion events" srd events
check "solicited writes" srd solicited_writes
check "a page list inline" page_list 0 4
check "a page list in one buffer" page_list 1 4096
check "a chained page list" page_list 3 4097
check "a chain of two chunks" page_list 3 $((510 * 512 + 1))
check "keep-alives arrive past the end of their ring" eventually 20 has_keep_alives 17
check "the AENQ doorbell counts beyond 16 bits" consume_65536_aenq_events
check "IBV_QP_CUR_STATE reaches the adapter" recover_from_sq_error
check "unsupported attributes, sizes and driver data are rejected" check_verbs_cases
check "the port has the adapter's rate" grep '^200 Gb' /sys/class/infiniband/efa_0/ports/1/rate
finish
