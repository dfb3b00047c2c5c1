# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Checks that any EFA device should pass.

SRD_TEST=$PROGRAMS/selftests/efa/srd_test

# For the case unsolicited_writes. The debug kernel is about ten times slower.
export WRITES=100000
[[ $KERNEL != debug ]] || WRITES=10000

# Or libfabric would bypass the device between the processes of one host.
export FI_EFA_ENABLE_SHM_TRANSFER=0

# counter HOST NAME
counter() {
	on "$1" rdma statistic show link "${DEVICE[$1]}/1" | grep -oP "\b$2 \K[0-9]+"
}

# grows_by HOST COUNTER LEAST COMMAND...
grows_by() {
	local before
	before=$(counter "$1" "$2")
	"${@:4}"
	(($(counter "$1" "$2") - before >= $3)) || fail "$2 went from $before to $(counter "$1" "$2")"
}

# srd CASE: of srd_test, from the client's device to the server's.
srd() {
	timeout $((PAIR_TIMEOUT * 5)) "$SRD_TEST" "${DEVICE[client]}" "${DEVICE[server]}" "$1"
}

# With a skipped test, the last line says more than this.
rdma_core_efa_tests() {
	local log
	log=$(cd "$RDMA_CORE_TESTS" && timeout $((PAIR_TIMEOUT * 8)) \
		python3 run_tests.py --dev "${DEVICE[server]}" -v test_efa_srd test_efadv 2>&1 >/dev/null) || true
	echo "$log"
	[[ $log == *"Ran 20 tests"*$'\n'OK ]]
}

# fabric_pingpong rdm|dgram SIZE [OPTION...]: ten round trips, with every byte compared.
fabric_pingpong() {
	local command=(env FI_EFA_ENABLE_SHM_TRANSFER=0 fi_pingpong -p efa -c -I 10 -e "$1" -S "$2" "${@:3}")
	pair tcp:47592 "${command[@]}" -- "${command[@]}" "${IPV4[server]}"
}
