#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Half an hour of faults, each on one driver, while the traffic of the others must not suffer.
# boot: own
# timeout: 2400
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/faults.sh
source "$SELFTESTS/lib/faults.sh"

# Over the network that carries the traffic.
neighbour_scribbles() {
	local results options=(--no-flush --no-builders --max-sge 1 --max-inline 0)

	[[ $DRIVER != soft_efa ]] || options=(--efa --max-sge 1 --max-inline 0)
	use_ip 4
	results=$("$VERBS_TESTS_BIN/verbs_test" --path wire --patience "$PAIR_TIMEOUT" "${options[@]}" \
		--client "${DEVICE[client]},${GID[client]:-0},client" \
		--server "${DEVICE[server]},${GID[server]:-0},server" '.scribbling.*.[rs][cr]')
	[[ $results == "ok "* ]] || fail "$results"
}

# Every fault on every driver, in an order that is the same in each run.
shuffled_faults() {
	local fault driver

	for driver in "${SOFT_DRIVERS[@]}"; do
		for fault in "${DRIVER_FAULTS[@]}" neighbour_scribbles; do
			echo "$RANDOM $driver $fault"
		done
		(($(nproc) == 1)) || echo "$RANDOM $driver cpu_is_unplugged"
		[[ $KERNEL != debug ]] || echo "$RANDOM $driver allocations_fail"
	done
	echo "$RANDOM $driver namespace_is_deleted"
}

inflict() {
	"$1"
	with_each_driver traffic_flows
	kernel_log_is_clean
}

set_up add_networks
set_up with_each_driver start_traffic
RANDOM=1 end=$((SECONDS + ${DURATION:-1800}))
# shellcheck disable=SC2154 # tap.sh sets checks_failed.
while ((SECONDS < end && !checks_failed)); do
	shuffled_faults >/tmp/faults
	while read -r _ driver fault && ((SECONDS < end && !checks_failed)); do
		use_driver "$driver"
		check "at $SECONDS s, $DRIVER: ${fault//_/ }" inflict "$fault" </dev/null
	done < <(sort -n /tmp/faults)
done
check "every request completes once at the end" with_each_driver stop_traffic
finish
