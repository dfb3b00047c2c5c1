# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Networks of two hosts, named server and client. Each topology fills in these tables.

declare -gA ENTER	# the words that run a command on the host
declare -gA NETDEV	# its Ethernet device
declare -gA DEVICE	# its RDMA device
declare -gA LINK_TYPE	# that device's type, if a test has set another than DRIVER
declare -gA IPV4 IPV6	# its addresses
declare -gA ADDRESS	# one of those, as use_ip chose
declare -gA GID		# the index of ADDRESS in the device's GID table

# on HOST COMMAND...
on() {
	${ENTER[$1]} "${@:2}"
}

# define_host HOST ENTER NETDEV DEVICE NUMBER
define_host() {
	ENTER[$1]=$2 NETDEV[$1]=$3 DEVICE[$1]=$4 IPV4[$1]=192.0.2.$5 IPV6[$1]=2001:db8::$5
}

# bring_up HOST MTU
bring_up() {
	on "$1" ip link set lo up
	on "$1" ip link set "${NETDEV[$1]}" mtu "$2" up
	on "$1" ip address add "${IPV4[$1]}/24" dev "${NETDEV[$1]}"
	on "$1" ip address add "${IPV6[$1]}/64" dev "${NETDEV[$1]}" nodad
}

# add_device HOST [LINK-TYPE]
add_device() {
	on "$1" rdma link add "${DEVICE[$1]}" type "${2:-${LINK_TYPE[$1]:-$DRIVER}}" netdev "${NETDEV[$1]}"
}

port_is_active() {
	[[ $(on "$1" rdma link show "${DEVICE[$1]}/1") == *"state ACTIVE"* ]]
}

find_gid() {
	GID[$1]=$(on "$1" ibv_devinfo -v -d "${DEVICE[$1]}" |
		sed -En "s/.*GID\[ *([0-9]+)\]:\s*(::ffff:)?${ADDRESS[$1]},.*/\1/p")
	[[ ${GID[$1]} ]]
}

# With any driver, ib_core waits out its whole timeout for a neighbour that answers at once.
meet_neighbour() {
	# Just after an outage, ping gives up at the first "host unreachable".
	# Without -U it turns on packet timestamps, and QEMU can go on running that code patch's INT3.
	eventually "$PAIR_TIMEOUT" \
		on client ping -U -q -c 1 -i 0.2 -w "$PAIR_TIMEOUT" "${ADDRESS[server]}" >/dev/null
}

# use_ip 4|6: chooses the addresses and GIDs that the programs in pairs.sh use.
use_ip() {
	local host
	local -n addresses=IPV$1

	for host in server client; do
		ADDRESS[$host]=${addresses[$host]}
		# iWARP has no GID for each address, and TCP no device.
		[[ $DRIVER == siw || $DRIVER == tcp ]] && continue
		eventually 20 port_is_active "$host"
		# EFA has only one.
		GID[$host]=0
		[[ $DRIVER == soft_efa ]] || eventually 20 find_gid "$host"
	done
}

# two_namespaces [MTU]: a device in each of two namespaces, joined by veth.
two_namespaces() {
	local host

	define_host server "ip netns exec server" veth0 rdma0 1
	define_host client "ip netns exec client" veth1 rdma1 2
	ip netns add server
	ip netns add client
	ip link add veth0 netns server type veth peer name veth1 netns client
	for host in server client; do
		bring_up "$host" "${1:-1500}"
		[[ $DRIVER == tcp ]] || add_device "$host"
	done
	use_ip 4
	meet_neighbour
}

# three_namespaces bridge|router: like two_namespaces, but joined by a namespace named middle. Its
# netdevs are to_server and to_client, and its address on the client's subnet ends in 254.
three_namespaces() {
	local host

	define_host server "ip netns exec server" veth0 rdma0 1
	define_host client "ip netns exec client" veth1 rdma1 2
	ENTER["middle"]="ip netns exec middle"
	[[ $1 == bridge ]] || IPV4["server"]=198.51.100.1
	ip netns add middle
	for host in server client; do
		ip netns add "$host"
		ip -n middle link add "to_$host" up type veth peer name "${NETDEV[$host]}" netns "$host"
		bring_up "$host" 1500
		add_device "$host"
	done
	if [[ $1 == bridge ]]; then
		ip -n middle -batch - <<-END
			link add bridge0 up type bridge
			link set to_server master bridge0
			link set to_client master bridge0
			address add 192.0.2.254/24 dev bridge0
		END
	else
		on middle sysctl -q net.ipv4.ip_forward=1
		for host in server client; do
			ip -n middle address add "${IPV4[$host]%.*}.254/24" dev "to_$host"
			ip -n "$host" route add default via "${IPV4[$host]%.*}.254"
		done
	fi
	use_ip 4
	meet_neighbour
}

# one_device [MTU]: both hosts are the same device, in the initial namespace.
one_device() {
	define_host server env veth0 rdma0 1
	define_host client env veth0 rdma0 1
	ip link add veth0 type veth peer name veth1
	ip link set veth1 mtu "${1:-1500}" up
	bring_up server "${1:-1500}"
	[[ $DRIVER == tcp ]] || add_device server
	use_ip 4
}

# two_guests [PEER-LINK-TYPE]: the client is this guest, and the server the other, on rdma_rxe.
# The test's header must say "# guests: 2".
two_guests() {
	define_host server on-peer eth0 peer0 1
	define_host client env eth0 rdma0 2
	bring_up server 1500
	bring_up client 1500
	# Merged packets would hide what was on the wire from captures and from drop_incoming.
	on server ethtool -K eth0 gro off
	add_device server "${1:-rxe}"
	add_device client
	use_ip 4
}

# swap_hosts: the server becomes the client, and the client the server.
swap_hosts() {
	local name server

	for name in ENTER NETDEV DEVICE IPV4 IPV6 ADDRESS GID; do
		local -n table=$name
		server=${table[server]}
		table["server"]=${table[client]}
		table["client"]=$server
	done
}

# force_segmentation on|off: veth carries single packets, as a wire does; the argument sets GRO.
force_segmentation() {
	local host

	for host in server client; do
		on "$host" ethtool -K "${NETDEV[$host]}" tso off tx-udp-segmentation off \
			tx-gso-list off gro "$1" >/dev/null
	done
}

# drop_incoming HOST PERCENT: unlike netem at the sender, this sees batches after segmentation.
drop_incoming() {
	on "$1" nft "add table netdev loss;
		add chain netdev loss in { type filter hook ingress device ${NETDEV[$1]} priority 0; };
		add rule netdev loss in meta l4proto { tcp, udp } numgen random mod 100 < $2 counter drop"
}

# incoming_drops HOST: how many packets drop_incoming has dropped.
incoming_drops() {
	on "$1" nft list table netdev loss | sed -En 's/.*counter packets ([0-9]+).*/\1/p'
}

# packets_received HOST: by its netdev.
packets_received() {
	on "$1" cat "/sys/class/net/${NETDEV[$1]}/statistics/rx_packets"
}

tear_down() {
	remove_networks
	unload_drivers
}

# remove_networks: this guest's RDMA devices, namespaces and virtual links.
remove_networks() {
	local name

	for name in $(rdma_devices); do
		# It may be going already, with its netdev.
		rdma link del "$name" || eventually 20 test ! -e "/sys/class/infiniband/$name"
	done
	ip -all netns delete
	for name in /sys/class/net/*; do
		if [[ -e $name/device ]]; then
			reset_nic "${name##*/}"
		elif [[ -d $name && $name != */lo ]]; then
			# A veth may be going with its peer's namespace.
			ip link del "${name##*/}" 2>/dev/null || eventually 20 test ! -e "$name"
		fi
	done
	if is_loaded nf_tables; then
		nft flush ruleset
	fi
}

reset_nic() {
	# The link that controls the peer.
	[[ $1 == eth1 ]] && return
	tc qdisc del dev "$1" root 2>/dev/null || true
	ip address flush dev "$1"
	ip link set "$1" down
}
