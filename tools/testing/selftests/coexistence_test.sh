#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# soft_roce beside rdma_rxe in one kernel, whatever DRIVER is. They share a UDP port and a driver
# id, and rdma_rxe takes any device with that id for its own.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

DRIVER=soft_roce

# excludes FIRST-LINK-TYPE SECOND-LINK-TYPE: the modules load in that order, too.
excludes() {
	modprobe "$(module_of "$1")"
	modprobe "$(module_of "$2")"
	DRIVER=$1 one_device
	refused rdma link add second type "$2" netdev veth1
	refused rdma link add second type "$2" netdev veth0
	[[ $(rdma_devices) == rdma0 ]]
	verified_rping

	rdma link del rdma0
	eventually 20 add_device server "$2"
	use_ip 4
	verified_rping
}

# The server is on rdma_rxe, and the client on soft_roce.
mixed_namespaces() {
	DRIVER=tcp two_namespaces
	add_device server rxe
	add_device client
	use_ip 4
}

interoperates() {
	local _

	mixed_namespaces
	for _ in 1 2; do
		connects
		verified_datagrams 20 100
		swap_hosts
	done
}

has_no_device() {
	[[ ! -e /sys/class/infiniband/$1 ]]
}

# rdma_rxe's notifier hears of every netdev, ours included.
outlives_the_notifier() {
	modprobe rdma_rxe
	two_namespaces
	start_stream
	on server ip link set veth0 mtu 9000
	on client ip link set veth1 mtu 9000
	stream_flows
	stop_stream
	[[ $(on server ibv_devinfo -d rdma0) =~ active_mtu:[[:space:]]*4096 ]]

	on server ip link set veth0 down
	eventually 20 refused port_is_active server
	on server ip link set veth0 up
	use_ip 4
	connects

	start_stream
	on server ip link del veth0
	stop_stream
	eventually 20 has_no_device rdma0
	eventually 20 has_no_device rdma1
}

# Unloading rdma_rxe would unregister our devices. holds_rxe before|after: when it is loaded.
holds_rxe() {
	[[ $1 == after ]] || modprobe rdma_rxe
	one_device
	modprobe rdma_rxe
	refused rmmod rdma_rxe
	connects
	rdma link del rdma0
	eventually 20 rmmod rdma_rxe
	add_device server
	use_ip 4
	connects
}

# scenario DESCRIPTION COMMAND...: a check that starts with neither driver loaded.
scenario() {
	on_fresh_network "$@"
	set_up unload_drivers
}

scenario "an rxe link is refused until its namespace's soft_roce link goes" \
	excludes soft_roce rxe
scenario "a soft_roce link is refused until its namespace's rxe link goes" \
	excludes rxe soft_roce
scenario "the two talk to each other between namespaces" interoperates
scenario "MTU changes, link down and netdev removal with rdma_rxe loaded" \
	outlives_the_notifier
for order in before after; do
	scenario "rdma_rxe, loaded $order a soft_roce link, unloads only once that is gone" \
		holds_rxe "$order"
done
finish
