# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # Other files use these variables.
# The networks that rows.txt names.

NETWORKS=(veth self jumbo wire gro lossy shaped incast guests to-rxe from-rxe)

OTHER_SENDERS=(second third fourth)

declare -A NETWORK_LEGEND=(
	[veth]="two namespaces over veth at MTU 1500, which passes batches whole"
	[self]="one device to itself"
	[jumbo]="veth at MTU 4200"
	[wire]="veth with segmentation forced, so that every packet travels alone"
	[gro]="veth with segmentation forced and GRO at the receiver, as on most NICs"
	[lossy]="veth with segmentation forced and 1% of packets lost each way"
	[shaped]="veth through a token bucket at a third of our clean rate, with 64 KB of queue"
	[incast]="four namespaces into a fifth, through a bridge and one such bucket"
	[guests]="two guests over virtio-net at MTU 1500"
	[to-rxe]="veth, with rdma_rxe as the server"
	[from-rxe]="veth, with rdma_rxe as the client"
)

# shape COMMAND-PREFIX NETDEV
shape() {
	$1 tc qdisc add dev "$2" root tbf rate "${SHAPED_MIB}mibps" burst 32k limit 64k
}

star() {
	local host number=0

	ip link add switch up type bridge
	for host in server client "${OTHER_SENDERS[@]}"; do
		define_host "$host" "ip netns exec $host" veth0 "rdma$number" $((++number))
		ip netns add "$host"
		ip link add "to-$host" master switch up type veth peer name veth0 netns "$host"
		bring_up "$host" 1500
		add_device "$host"
	done
	use_ip 4
	for host in client "${OTHER_SENDERS[@]}"; do
		# shellcheck disable=SC2004 # hosts.sh makes it an associative array.
		ADDRESS[$host]=${IPV4[$host]}
		eventually 20 find_gid "$host"
		on "$host" ping -q -c 1 -w "$PAIR_TIMEOUT" "${ADDRESS[server]}"
	done
}

make_network() {
	case $1 in
	to-rxe) LINK_TYPE["server"]=rxe ;;
	from-rxe) LINK_TYPE["client"]=rxe ;;
	esac
	case $1 in
	guests) two_guests "$DRIVER" ;;
	incast) star ;;
	self) one_device ;;
	jumbo) two_namespaces 4200 ;;
	*) two_namespaces ;;
	esac
	case $1 in
	wire) force_segmentation off ;;
	guests) on server ethtool -K eth0 gro on ;;
	shaped) shape "${ENTER[client]}" "${NETDEV[client]}" ;;
	incast) shape env to-server ;;
	gro) force_segmentation on ;;
	lossy)
		force_segmentation off
		drop_incoming server 1
		drop_incoming client 1
		;;
	esac
}
