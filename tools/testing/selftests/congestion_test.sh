#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# RC under ECN marks, a full queue, GRO and a thousand connections. Nothing here is timed.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

# count HOST COUNTER
count() {
	rdma statistic show link "${DEVICE[$1]}/1" | grep -oP "\b$2 \K\d+"
}

# watch_incoming HOST RULE...
watch_incoming() {
	on "$1" nft "add table netdev watch;
		add chain netdev watch in { type filter hook ingress device ${NETDEV[$1]} priority 0; };
		add rule netdev watch in udp dport 4791 ${*:2}"
}

# compared_writes [OPTION...]
compared_writes() {
	timeout $((PAIR_TIMEOUT * 3)) "$PROGRAMS/bench/flows" "$@" \
		"${DEVICE[server]}" "${GID[server]}" "${DEVICE[client]}" "${GID[client]}"
}

# resent_less_than PERCENT
resent_less_than() {
	local resent sent

	resent=$(count client resent_pkts) sent=$(count client sent_pkts)
	((100 * resent < $1 * sent)) || fail "$resent of $sent packets were sent again"
}

# window_falls_below PACKETS PERFTEST-COMMAND...: on a clean link it would only grow from 10.
window_falls_below() {
	perftest "${@:2}" -s 1048576 --run_infinitely &
	eventually "$PAIR_TIMEOUT" has_window_below "$1"
	pkill -KILL -x "$2"
	wait
}

has_window_below() {
	local window

	window=$(rdma -dd resource show qp link "${DEVICE[client]}/1" type RC | grep -oP 'drv_window \K\d+')
	((${window:-$1} < $1))
}

# As a queue would, the rule marks only packets that say that they are capable.
marked_writes() {
	two_namespaces
	watch_incoming server ip ecn ect0 ip ecn set ce
	window_falls_below 5 ib_write_bw
	(($(count server sent_cnp) > 0 && $(count client rcvd_cnp) > 0))
	(($(count server icrc_err) == 0))
}

marked_reads() {
	two_namespaces
	watch_incoming client ip ecn ect0 ip ecn set ce
	window_falls_below 5 ib_read_bw
}

full_queue() {
	two_namespaces
	on client tc qdisc add dev "${NETDEV[client]}" root tbf rate 60mbit burst 32k limit 64k
	compared_writes -s 1048576 -d 8 -t 1
	resent_less_than 30
}

# GRO holds datagrams that have a checksum, and lets those without go ahead.
merged_in_order() {
	two_namespaces
	force_segmentation on
	watch_incoming server udp checksum 0 counter
	compared_writes -s 3080 -t 0.5
	on server nft list table netdev watch | grep 'counter packets 0 '
	(($(count server out_of_seq_request) == 0))
}

many_connections() {
	two_namespaces
	compared_writes -q 1024 -d 1 -s 16384 -t 0.5
	resent_less_than 30
}

on_fresh_network "marked writes draw CNPs, which shrink the window" marked_writes
on_fresh_network "marked read responses shrink the window" marked_reads
on_fresh_network "writes through a full queue finish, with few resends" full_queue
on_fresh_network "GRO does not reorder a connection" merged_in_order
on_fresh_network "1,024 connections finish, with few resends" many_connections
finish
