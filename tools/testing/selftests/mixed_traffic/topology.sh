# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The client on DRIVER and the server on rdma_rxe, with a bridge between them that impairs packets.

# create_bridged_hosts: the bridge port towards each host is named after it.
create_bridged_hosts() {
	local host

	define_host server "ip netns exec server" veth0 rdma0 1
	define_host client "ip netns exec client" veth1 rdma1 2
	ip link add bridge0 up type bridge
	for host in server client; do
		ip netns add "$host"
		ip link add "to-$host" up master bridge0 type veth peer name "${NETDEV[$host]}" netns "$host"
		bring_up "$host" 1500
	done
	# netem would treat a GSO batch as one packet.
	force_segmentation off
	add_device server rxe
	add_device client
	use_ip 4
	meet_neighbour
	# A lost ARP reply would stop all traffic for a second.
	for host in server client; do
		on "$host" sysctl -q "net.ipv4.neigh.${NETDEV[$host]}.delay_first_probe_time=1000"
	done
}

WQE_COUNT=400

declare -gA NETEM_OPTIONS=(
	[loss]="delay 1ms loss 6%"
	[duplication]="delay 1ms duplicate 10%"
	[reordering]="delay 2ms reorder 10%"
)

# run_impaired IMPAIRMENT DESTINATION-HOST ROLES [MAX-READ-SIZE]: see mixed_traffic.c.
run_impaired() {
	local status=0

	# shellcheck disable=SC2086
	tc qdisc replace dev "to-$2" root netem limit 10000 ${NETEM_OPTIONS[$1]}
	"$PROGRAMS/selftests/mixed_traffic/mixed_traffic" "$WQE_COUNT" \
		"${DEVICE[client]}" "${GID[client]}" "${DEVICE[server]}" "${GID[server]}" "${@:3}" ||
		status=$?
	tc qdisc del dev "to-$2" root
	return "$status"
}
