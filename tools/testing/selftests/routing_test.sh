#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# RoCE traffic that a host only forwards, VRFs, and netdevs that cannot have a link.
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

DATAGRAM_COUNT=64

# The middle host receives single packets and holds them for GRO; the server sees the wire.
enable_gro_in_middle() {
	force_segmentation off
	on middle ethtool -K to_client gro on >/dev/null
	on middle ethtool -K to_server tx-udp-segmentation off >/dev/null
	on middle sh -c 'echo 20000000 >/sys/class/net/to_client/gro_flush_timeout'
}

# send_fixed_id_datagrams ADDRESS: an unconnected socket with DF gives each the IPv4 identification 0.
send_fixed_id_datagrams() {
	on client socat -u -b 64 "OPEN:/dev/zero,readbytes=$((64 * DATAGRAM_COUNT))" \
		"UDP-SENDTO:$1:4791,ip-mtu-discover=2"
}

# count_input HOST MATCH...: counts the RoCE packets for HOST itself.
count_input() {
	on "$1" nft "add table ip count;
		add chain ip count input { type filter hook input priority 0; };
		add rule ip count input udp dport 4791 ${*:2} counter"
}

# has_counted HOST LEAST
has_counted() {
	(($(on "$1" nft list table ip count | grep -oP 'packets \K\d+') >= $2))
}

# preserves_foreign_ids bridge|router NETDEV: the middle host has a link on NETDEV.
preserves_foreign_ids() {
	three_namespaces "$1"
	on middle rdma link add rdma2 type "$DRIVER" netdev "$2"
	enable_gro_in_middle
	count_input server ip id 0
	send_fixed_id_datagrams "${IPV4[server]}"
	eventually 10 has_counted server "$DATAGRAM_COUNT"

	# GRO still merges the datagrams for the link itself.
	count_input middle meta length '>' 100
	send_fixed_id_datagrams 192.0.2.254
	eventually 10 has_counted middle 1
}

survives_gro_forwarding() {
	three_namespaces router
	enable_gro_in_middle
	on middle ethtool -K to_client rx-udp-gro-forwarding on
	perftest ib_write_bw -s 64 -n 80
	on server rdma statistic show link rdma0/1 | grep -w 'icrc_err 0'
}

# enslave_to_vrf HOST: its address stays, and its IPv6 address is added again.
enslave_to_vrf() {
	on "$1" ip -batch - <<-END
		link add red up type vrf table 10
		link set ${NETDEV[$1]} master red
		address replace ${IPV6[$1]}/64 dev ${NETDEV[$1]} nodad
	END
}

# rdma_cm finds the VRF by the source address.
run_rping_in_vrf() {
	local options=(-a @SERVER@ -V -C 5)

	eventually "$PAIR_TIMEOUT" on client ping -q -c 1 -w 1 -I red "${ADDRESS[server]}" &>/dev/null
	pair cm:7174 rping -s "${options[@]}" -- rping -c -I "${ADDRESS[client]}" "${options[@]}"
	neither_side_said 'mismatch|cq completion failed'
}

# exchange_messages SERVICE...
exchange_messages() {
	"$PROGRAMS/selftests/egress/service_level" \
		"${DEVICE[client]}:${GID[client]}" "${DEVICE[server]}:${GID[server]}" 0 "$@"
}

# The links exist before their netdevs join the VRFs.
carries_roce_in_vrf() {
	local version

	two_namespaces
	enslave_to_vrf server
	enslave_to_vrf client
	for version in 4 6; do
		use_ip "$version"
		run_rping_in_vrf
		exchange_messages ud uc rc
	done
}

has_ipv6_gid() {
	grep -q ^2001: "/sys/class/infiniband/${DEVICE[$1]}/ports/1/gids/0"
}

# carries_efa_in_one_host SERVER-OPTIONS CLIENT-OPTIONS: two devices on the ends of a veth, each
# with those options of `ip link set`. Within one VRF, or none, the packets take its loopback.
carries_efa_in_one_host() {
	local DRIVER=soft_efa host

	define_host server "ip netns exec server" veth0 rdma0 1
	define_host client "ip netns exec server" veth1 rdma1 2
	ip netns add server
	ip -n server -batch - <<-END
		link add red up type vrf table 10
		link add blue up type vrf table 11
		link add veth0 type veth peer name veth1
		link set veth0 $1
		link set veth1 $2
	END
	for host in server client; do
		bring_up "$host" 1500
		add_device "$host"
	done
	use_ip 4
	exchange_messages rc ud
	for host in server client; do
		on "$host" ip address del "${IPV4[$host]}/24" dev "${NETDEV[$host]}"
		eventually 20 has_ipv6_gid "$host"
	done
	exchange_messages rc ud
}

rejects_netdev_without_ip() {
	local link_type

	ip link add monitor0 type nlmon
	for link_type in "$DRIVER" soft_efa; do
		refused rdma link add "${link_type}0" type "$link_type" netdev monitor0
		dmesg | grep "${link_type}0: link refused: the netdev's link layer does not carry IP"
	done
}

on_fresh_network "a bridge with a link keeps other senders' IPv4 identifications" \
	preserves_foreign_ids bridge bridge0
on_fresh_network "a router with a link keeps other senders' IPv4 identifications" \
	preserves_foreign_ids router to_client
on_fresh_network "ICRCs survive a router with rx-udp-gro-forwarding" survives_gro_forwarding
on_fresh_network "VRFs: rdma_cm, RC, UC and UD over IPv4 and IPv6" carries_roce_in_vrf
on_fresh_network "VRFs: soft_efa between two VRFs, over IPv4 and IPv6" \
	carries_efa_in_one_host "master red" "master blue"
on_fresh_network "VRFs: soft_efa within one VRF, over IPv4 and IPv6" \
	carries_efa_in_one_host "master red" "master red"
on_fresh_network "soft_efa within one host, over IPv4 and IPv6" carries_efa_in_one_host nomaster nomaster
on_fresh_network "a netdev that does not carry IP is rejected" rejects_netdev_without_ip
finish
