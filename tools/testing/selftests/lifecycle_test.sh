#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Devices and modules come and go, also under traffic.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

MODULE=$(module_of "$DRIVER")

device_is_gone() {
	[[ ! -e /sys/class/infiniband/${DEVICE[$1]} ]]
}

received_more_than() {
	(($(packets_received server) > $1))
}

# Returns once data flows. The programs then run until stop_traffic.
start_traffic() {
	local before

	before=$(packets_received server)
	perftest ib_write_bw -D 600 -t 16 >/dev/null 2>&1 &
	eventually "$PAIR_TIMEOUT" received_more_than $((before + 200))
}

stop_traffic() {
	pkill -KILL -x ib_write_bw || true
	wait
}

# A driver that cannot disassociate its users makes removal wait for them, so they leave too.
# under_traffic COMMAND...
under_traffic() {
	local removal

	start_traffic
	"$@" &
	removal=$!
	sleep 1
	pkill -KILL -x ib_write_bw || true
	wait "$removal"
	stop_traffic
}

autoloads() {
	refused is_loaded "$MODULE"
	two_namespaces
	is_loaded "$MODULE"
	verified_traffic
}

refuses_bad_links() {
	two_namespaces
	refused on server rdma link add second type "$DRIVER" netdev "${NETDEV[server]}"
	refused on server rdma link add second type "$DRIVER" netdev missing
	on server ip link add spare type veth
	refused on server rdma link add "${DEVICE[server]}" type "$DRIVER" netdev spare
	verified_traffic
}

survives_killed_users() {
	two_namespaces
	start_traffic
	stop_traffic
	verified_traffic
}

# survives_link_deletion HOST
survives_link_deletion() {
	two_namespaces
	under_traffic on "$1" rdma link del "${DEVICE[$1]}"
	device_is_gone "$1"
	add_device "$1"
	use_ip 4
	verified_traffic
}

follows_its_netdev() {
	two_namespaces
	under_traffic on server ip link del "${NETDEV[server]}"
	eventually 20 device_is_gone server
	eventually 20 device_is_gone client
}

follows_its_namespace() {
	two_namespaces
	under_traffic ip netns del server
	eventually 20 device_is_gone server
}

# Either answer is safe: a module may stay while it has devices, or take them with it.
unloads_with_devices() {
	two_namespaces
	verified_traffic
	if rmmod "$MODULE"; then
		device_is_gone server
		device_is_gone client
	else
		verified_traffic
	fi
}

reloads() {
	local _

	for _ in 1 2 3; do
		one_device
		verified_traffic
		tear_down
		[[ -z $(loaded_drivers) ]]
	done
}

# scenario DESCRIPTION COMMAND...: a check that starts and ends with no driver loaded.
scenario() {
	check "$@"
	pkill -KILL -x ib_write_bw
	set_up tear_down
}

scenario "rdma link add loads the module" autoloads
scenario "a taken netdev, a missing netdev and a taken name are refused" refuses_bad_links
scenario "programs killed under traffic" survives_killed_users
scenario "rdma link del of the requester under traffic" survives_link_deletion client
scenario "rdma link del of the responder under traffic" survives_link_deletion server
scenario "netdev deleted under traffic" follows_its_netdev
scenario "namespace deleted under traffic" follows_its_namespace
scenario "rmmod while devices exist" unloads_with_devices
scenario "every module unloads and loads again" reloads
finish
