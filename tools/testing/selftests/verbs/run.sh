#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# run.sh [PATTERN...]: the verbs cases, on each path. A case is named PATH.TOPIC.CASE[.ROW].QP-TYPE,
# and runs if its name contains one of the shell PATTERNs.
# timeout: 900
set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"

patterns=("$@")
options=()
[[ ${KERNEL:-} == debug ]] && options+=(--patience 25)
[[ $* == *.counts.* ]] && options+=(--patience 60)
# rdma_rxe trusts its rings, and has other counters.
[[ $DRIVER == rxe ]] && options+=(--except .rings. --except .scribbling. --except .counters.
	--except .charging. --except .kernel_memory. --except .stranger_ --except .flood_
	--except .udata. --except .unsupported.
	--ignore-counters)
# These need the debug kernel or many minutes, so they run only when they are named.
for topic in .allocation. .counts.; do
	[[ $* == *"$topic"* ]] || options+=(--except "$topic")
done
[[ $DRIVER == soft_hfi1 ]] || options+=(--except .tid.)
[[ $DRIVER == soft_bnxt_re ]] || options+=(--except .bnxt_re.)
[[ $DRIVER == soft_bnxt_re || $DRIVER == soft_efa ]] || options+=(--except .doorbells.)
for link_type in soft_roce soft_hfi1 soft_bnxt_re soft_efa; do
	[[ $DRIVER == "$link_type" ]] || options+=(--except ".${link_type}_")
done
# What a driver's provider cannot do, and its smaller limits.
if [[ -e $SELFTESTS/verbs/options/$DRIVER.txt ]]; then
	read -ra more < <(grep -v '^#' "$SELFTESTS/verbs/options/$DRIVER.txt" | xargs)
	options+=("${more[@]}")
fi

# Without swap, MADV_PAGEOUT leaves anonymous pages where they are.
add_swap() {
	modprobe brd rd_nr=1 rd_size=65536
	mkswap --quiet /dev/ram0
	swapon /dev/ram0
	trap 'swapoff /dev/ram0; rmmod brd' EXIT
}

# The namespaces of the strangers in cases/packets.c.
add_strangers() {
	ip netns add side
	ip link add side0 netns side up type veth peer name side1 netns server
	ip -n server link set side1 up
	ip -n side address add 198.51.100.1/24 dev side0
	ip -n side route add "${IPV4[server]}" dev side0

	define_host twin "ip netns exec twin" twin0 rdma2 1
	ip netns add twin
	ip -n twin link add twin0 type veth
	bring_up twin 1500
	add_device twin
}

# run_cases PATH CLIENT-HOST [OPTION...]: numbers the program's results as this script's.
run_cases() {
	local line

	while IFS= read -r line; do
		case $line in
		"ok "*) echo "ok $((++checks_run)) ${line#ok }" ;;
		"not ok "*)
			echo "not ok $((++checks_run)) ${line#not ok }"
			checks_failed=$((checks_failed + 1))
			;;
		*) echo "$line" ;;
		esac
	done < <("$VERBS_TESTS_BIN/verbs_test" --path "$1" \
		--client "${DEVICE[$2]},${GID[$2]:-0},$2" \
		--server "${DEVICE[server]},${GID[server]:-0},server" \
		"${options[@]}" "${@:3}" "${patterns[@]}" 2>&1 || echo "not ok $1 runs to its end")
}

# wants_path REGEX: false if each pattern begins with another path.
wants_path() {
	local pattern

	for pattern in "${patterns[@]}"; do
		[[ $pattern =~ ^($1) || ! $pattern =~ ^(direct|wire)\. ]] && return 0
	done
	((${#patterns[@]} == 0))
}

# impair NETEM-OPTION...
impair() {
	local host

	for host in server client; do
		on "$host" tc qdisc replace dev "${NETDEV[$host]}" root netem limit 10000 "$@"
	done
}

statistics_show_every_event() {
	local statistics name

	statistics=$(rdma statistic show link "${DEVICE[server]}/1")
	for name in {sent,rcvd}_{pkts,bytes} direct_pkts odp_faults malformed_pkts icrc_err \
		bad_pkey bad_qkey unknown_qp wrong_address; do
		[[ $statistics =~ \ $name\ [1-9] ]] || fail "no $name in: $statistics"
	done
}

set_up add_swap
set_up two_namespaces
[[ $* && $* != *packets* && $* != *stranger* ]] || set_up add_strangers
run_cases direct server
run_cases wire client

# soft_efa has one address.
if [[ $DRIVER != soft_efa ]] && wants_path 'direct6|wire6'; then
	set_up use_ip 6
	run_cases direct6 server --only ipv6
	run_cases wire6 client --only ipv6
fi

if wants_path lossy; then
	set_up use_ip 4
	set_up impair loss 1% duplicate 2% delay 200us reorder 90%
	run_cases lossy client --only lossy
fi

if ((${#patterns[@]})); then
	((checks_run)) || check "a case matches" false
elif [[ $DRIVER != rxe && $DRIVER != soft_efa ]]; then
	check "rdma statistic shows what the cases caused" statistics_show_every_event
fi
finish
