#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Everyday networks: VLANs, bonds, bridges and containers, and changes to them under traffic.
# boot: own
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

# Two namespaces and the veth between them, with neither addresses nor devices.
bare_hosts() {
	define_host server "ip netns exec server" veth0 rdma0 1
	define_host client "ip netns exec client" veth1 rdma1 2
	ip netns add server
	ip netns add client
	ip link add veth0 netns server up type veth peer name veth1 netns client
	ip -n client link set veth1 up
}

# address_on HOST NETDEV
address_on() {
	NETDEV[$1]=$2
	bring_up "$1" 1500
}

# device_on HOST NETDEV
device_on() {
	on "$1" rdma link add "${DEVICE[$1]}" type "$DRIVER" netdev "$2"
}

carries_everything() {
	use_ip 6
	connects
	use_ip 4
	connects
	verified_datagrams 20 100
}

# vlan below|on: where the devices are.
vlan() {
	local host

	bare_hosts
	for host in server client; do
		[[ $1 == on ]] || add_device "$host"
		if [[ $1 == on ]]; then
			# The device on another VLAN must keep out of it.
			on "$host" ip link add vlan8 link "${NETDEV[$host]}" up type vlan id 8
			on "$host" rdma link add "other_$host" type "$DRIVER" netdev vlan8
		fi
		on "$host" ip link add vlan7 link "${NETDEV[$host]}" type vlan id 7
		address_on "$host" vlan7
		[[ $1 == below ]] || add_device "$host"
	done
	carries_everything
}

# rdma_cm itself refuses 127.0.0.1.
loopback() {
	define_host server env lo rdma0 1
	define_host client env lo rdma0 1
	IPV4=([server]=127.0.0.1 [client]=127.0.0.1)
	add_device server
	use_ip 4
	sends server 400000 pingpong rc
	pingpong ud
}

second_address() {
	two_namespaces
	IPV4=([server]=198.51.100.1 [client]=198.51.100.2)
	on server ip address add "${IPV4[server]}/25" dev veth0
	on client ip address add "${IPV4[client]}/25" dev veth1
	start_stream
	use_ip 4
	connects
	pingpong ud
	stream_flows
	stop_stream
}

# bridge_over HOST PORT...
bridge_over() {
	local port

	on "$1" ip link add bridge0 type bridge
	for port in "${@:2}"; do
		on "$1" ip link set "$port" master bridge0 up
	done
	address_on "$1" bridge0
}

# bridged NETDEV: the one that the server's device is on.
bridged() {
	bare_hosts
	bridge_over server veth0
	address_on client veth1
	device_on server "$1"
	add_device client
	carries_everything
}

active_slave_is() {
	[[ $(on server cat /sys/class/net/bond0/bonding/active_slave) == "$1" ]]
}

bond_fails_over() {
	bare_hosts
	ip link add veth2 netns server type veth peer name veth3 netns client
	bridge_over client veth1 veth3
	modprobe bonding max_bonds=0
	on server ip link add bond0 type bond mode active-backup miimon 50
	on server ip link set veth0 down
	on server ip link set veth0 master bond0
	on server ip link set veth2 master bond0
	address_on server bond0
	add_device server
	add_device client
	carries_everything

	eventually 20 active_slave_is veth0
	start_stream
	on client ip link set veth1 down
	eventually 20 active_slave_is veth2
	stream_flows
	stop_stream
	connects
}

# Both share one UDP socket, which must outlive the first.
two_devices_in_one_namespace() {
	local host

	two_namespaces
	ip link add veth2 netns server type veth peer name veth3 netns client
	start_stream
	NETDEV=([server]=veth2 [client]=veth3) DEVICE=([server]=rdma2 [client]=rdma3)
	IPV4=([server]=198.51.100.1 [client]=198.51.100.2)
	IPV6=([server]=2001:db8:1::1 [client]=2001:db8:1::2)
	for host in server client; do
		bring_up "$host" 1500
		add_device "$host"
	done
	use_ip 4
	connects
	on server rdma link del rdma2
	DEVICE=([server]=rdma0 [client]=rdma1)
	stream_flows
	stop_stream
}

# Containers on macvlans use the host's device, to reach each other and another host.
shared_mode() {
	local name

	bare_hosts
	ip -n server link set veth0 netns 1
	ip link set veth0 up
	rdma link add rdma0 type "$DRIVER" netdev veth0
	ip netns add neighbour
	for name in server neighbour; do
		ip link add macvlan0 link veth0 netns "$name" type macvlan mode bridge
	done
	address_on server macvlan0
	address_on client veth1
	add_device client
	carries_everything

	define_host client "ip netns exec neighbour" macvlan0 rdma0 3
	bring_up client 1500
	carries_everything
}

# sees HOST DEVICE...: those and no others.
sees() {
	[[ $(on "$1" ls /sys/class/infiniband | xargs) == "${*:2}" ]]
}

exclusive_link_added_inside() {
	two_namespaces
	sees server rdma0
	sees client rdma1
	[[ -z $(rdma_devices) ]]
	carries_everything
}

# hand_over: the server's device and netdev begin in the initial namespace.
hand_over() {
	bare_hosts
	ip -n server link set veth0 netns 1
	rdma link add rdma0 type "$DRIVER" netdev veth0
	sees server
	rdma dev set rdma0 netns server
	ip link set veth0 netns server
	address_on server veth0
	address_on client veth1
	add_device client
	sees server rdma0
	carries_everything
}

no_devices_here() {
	[[ -z $(rdma_devices) ]]
}

exclusive_namespace_deleted() {
	hand_over
	start_stream
	ip netns del server
	stop_stream
	# The veth goes with the namespace, and both devices with the veth.
	eventually 30 sees client
	eventually 30 no_devices_here
}

address_comes_back() {
	two_namespaces
	start_stream
	on server sh -c "ip address del ${IPV4[server]}/24 dev veth0; sleep 0.2
		ip address add ${IPV4[server]}/24 dev veth0"
	stream_flows
	stop_stream
	use_ip 4
	connects
}

active_mtu_is() {
	[[ $(on server ibv_devinfo -d rdma0) =~ active_mtu:[[:space:]]*$1\  ]]
}

# set_mtu NETDEV-MTU ACTIVE-MTU
set_mtu() {
	on server ip link set veth0 mtu "$1"
	on client ip link set veth1 mtu "$1"
	eventually 20 active_mtu_is "$2"
}

mtu_changes() {
	two_namespaces
	start_stream
	set_mtu 9000 4096
	stream_flows
	connects
	set_mtu 1500 1024
	stream_flows
	stop_stream

	# This connection's packets no longer fit; that must not harm the next.
	set_mtu 9000 4096
	start_stream
	set_mtu 2200 2048
	connects
	stop_stream
}

# saw_events COUNT NAME
saw_events() {
	(($(grep -c "IBV_EVENT_$2" /tmp/events) == $1))
}

# link_flaps HOST: whose netdev goes down. The other only loses its carrier.
link_flaps() {
	two_namespaces
	on server ibv_asyncwatch -d rdma0 >/tmp/events &
	eventually 20 grep -q 'async event FD' /tmp/events
	disown
	start_stream
	on "$1" ip link set "${NETDEV[$1]}" down
	eventually 20 saw_events 1 PORT_ERR
	refused port_is_active server
	on "$1" ip link set "${NETDEV[$1]}" up
	eventually 20 saw_events 1 PORT_ACTIVE
	use_ip 4
	connects
	stop_stream
	saw_events 1 PORT_ERR
	pkill -x ibv_asyncwatch
}

# The mode can change only once every deleted namespace is really gone.
netns_mode() {
	modprobe ib_core
	eventually 30 rdma system set netns "$1" 2>/dev/null
}

# The mode changes only while no other namespace exists, and a killed program's TCP connection can
# keep one for minutes. So these come first, in a boot of their own.
set_up netns_mode exclusive
on_fresh_network "exclusive mode: rdma link add in a container" exclusive_link_added_inside
on_fresh_network "exclusive mode: a device and its netdev moved in, and the container deleted" \
	exclusive_namespace_deleted
set_up netns_mode shared

on_fresh_network "an address on a VLAN above the device's netdev" vlan below
on_fresh_network "a device on a VLAN netdev" vlan on
on_fresh_network "a device on lo" loopback
on_fresh_network "a second address" second_address
on_fresh_network "a device on a bridge" bridged bridge0
on_fresh_network "a device on a bridge's port" bridged veth0
on_fresh_network "a device on a bond, which fails over under traffic" bond_fails_over
on_fresh_network "two devices in one namespace" two_devices_in_one_namespace
on_fresh_network "an address removed and added again under traffic" address_comes_back
on_fresh_network "the MTU changed under traffic" mtu_changes
on_fresh_network "link down and up: port events, and rdma_cm connects again" link_flaps server
on_fresh_network "carrier lost and back: port events, and rdma_cm connects again" link_flaps client
on_fresh_network "shared mode: containers on macvlans" shared_mode
finish
