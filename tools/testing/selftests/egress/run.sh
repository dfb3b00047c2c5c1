#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The queues between a QP and the wire: sharing them with TCP, stalled peers, and priorities.
# icount: 1
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"

# run_program NAME ARGUMENT...: from the client's device to the server's.
run_program() {
	"$PROGRAMS/selftests/egress/$1" \
		"${DEVICE[client]}:${GID[client]}" "${DEVICE[server]}:${GID[server]}" "${@:2}"
}

# expect_fair_share write|read tcp|rdma: the second argument names the stream that starts first.
expect_fair_share() {
	local tcp_percent

	tcp_percent=$(run_program tcp_share "${IPV4[server]}" "$1" "$2" 3)
	((tcp_percent >= 30 && tcp_percent <= 85)) ||
		fail "$1, $2 first: TCP has $tcp_percent% of the goodput, expected 30 to 85"
}

# TCP Small Queues holds a TCP flow that starts second to a few packets. One that starts first
# fills the qdisc.
shares_own_qdisc() {
	on client tc qdisc replace dev veth1 root tbf rate 20mbit burst 32k limit 150k
	expect_fair_share "$@"
}

STALLED_ADDRESSES=(192.0.2.{100..123})

# ib_core creates an AH only for a resolved neighbour.
add_static_neighbours() {
	printf 'neighbour replace %s lladdr 02:00:00:00:00:01 dev veth1\n' "${STALLED_ADDRESSES[@]}" |
		ip -n client -batch -
}

# ignores_vanished_peers SERVICE same|other: ARP takes 3 minutes to give up.
ignores_vanished_peers() {
	add_static_neighbours
	on client sysctl -q net.ipv4.neigh.veth1.retrans_time_ms=60000
	run_program stalled_peers "$@" "ip -n client neighbour flush to 192.0.2.96/27 nud all"
}

charges_packets_for_vanished_peers() {
	local cgroup=/sys/fs/cgroup/egress_$DRIVER kernel_bytes

	echo +memory >/sys/fs/cgroup/cgroup.subtree_control
	mkdir "$cgroup"
	(
		echo "$BASHPID" >"$cgroup/cgroup.procs"
		ignores_vanished_peers ud same
	)
	kernel_bytes=$(awk '$1 == "kernel" { print $2 }' "$cgroup/memory.stat")
	rmdir "$cgroup"
	((kernel_bytes > 24 * 100000)) || fail "the packets that wait for ARP are charged $kernel_bytes bytes"
}

# ignores_slow_peers SERVICE: the stalled peers are behind a class of 1 kB/s.
ignores_slow_peers() {
	add_static_neighbours
	on client tc -batch - <<-END
		qdisc replace dev veth1 root handle 1: prio
		qdisc replace dev veth1 parent 1:3 tbf rate 8kbit burst 2k limit 64m
		filter add dev veth1 parent 1: protocol ip u32 match ip dst 192.0.2.96/27 flowid 1:3
	END
	run_program stalled_peers "$1" other true
	on client tc qdisc del dev veth1 root
}

# maps_service_level SERVICE...: every packet, ACKs and responses too, has the priority.
maps_service_level() {
	local host

	for host in server client; do
		on "$host" nft "add table ip count;
			add chain ip count output { type filter hook output priority 0; };
			add rule ip count output udp dport { 4791, 61344 } meta priority 0:5 counter accept;
			add rule ip count output udp dport { 4791, 61344 } counter"
	done
	run_program service_level 5 "$@"
	for host in server client; do
		[[ $(on "$host" nft list table ip count | grep -oP 'packets \K\d+' | xargs) == [1-9]*' 0' ]] ||
			fail "$(on "$host" nft list table ip count)"
	done
	refused run_program service_level 16 rc
}

for DRIVER in soft_roce soft_hfi1 soft_efa; do
	set_up two_namespaces
	case $DRIVER in
	soft_roce)
		check "$DRIVER: the SL is the packet priority" maps_service_level ud uc rc
		check "$DRIVER: vanished UC peers delay no other QP" ignores_vanished_peers uc other
		;;
	soft_hfi1) check "$DRIVER: the SL is the packet priority" maps_service_level rc ;;
	soft_efa) check "$DRIVER: the SL is the packet priority" maps_service_level rc ;;
	esac
	if [[ $DRIVER != soft_hfi1 ]]; then
		check "$DRIVER: vanished UD peers delay no live one, and are charged" \
			charges_packets_for_vanished_peers
		check "$DRIVER: slow UD peers delay no other QP" ignores_slow_peers ud
	fi
	check "$DRIVER: WRITEs share a qdisc with a later TCP flow" shares_own_qdisc write rdma
	[[ $DRIVER == soft_hfi1 ]] ||
		check "$DRIVER: READ responses share a qdisc with a later TCP flow" shares_own_qdisc read rdma
	[[ $DRIVER != soft_roce ]] ||
		check "$DRIVER: WRITEs share a qdisc with an earlier TCP flow" shares_own_qdisc write tcp
	set_up remove_networks
done
finish
