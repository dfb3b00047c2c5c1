# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A network with verified traffic for each software driver, and faults to inflict on it.
# A fault begins and ends with the traffic flowing. Most act on the network of $DRIVER.

SOFT_DRIVERS=(soft_roce soft_hfi1 soft_bnxt_re soft_efa)
# Four networks share the CPUs.
PAIR_TIMEOUT=$((PAIR_TIMEOUT * 3))
# How long removing a device or a module may take.
REMOVAL_SECONDS=10
[[ $KERNEL != debug ]] || REMOVAL_SECONDS=120

# Each device costs much time for each namespace that can see it, so the drivers share two: the
# initial one for the clients, and one for the servers.
use_driver() {
	local number=0

	while [[ ${SOFT_DRIVERS[number]} != "$1" ]]; do
		number=$((number + 1))
	done
	DRIVER=$1 TRAFFIC=/tmp/traffic.$1
	define_host server "nsenter --net=/run/netns/server" "server$number" "$1.0" $((number * 16 + 1))
	define_host client "" "client$number" "$1.1" $((number * 16 + 2))
	# shellcheck disable=SC2034 # For hosts.sh and pairs.sh.
	ADDRESS["server"]=${IPV4[server]}
}

# with_each_driver COMMAND...: all at once.
with_each_driver() {
	local driver job jobs=() status=0

	for driver in "${SOFT_DRIVERS[@]}"; do
		(
			set -e
			use_driver "$driver"
			"$@"
		) > >(sed -u "s/^/$driver: /") 2>&1 &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do
		wait "$job" || status=1
	done
	return "$status"
}

# ip_on HOST COMMAND...: each is a line for ip, in which @ is the host's netdev.
ip_on() {
	local IFS=$'\n' lines

	lines=${*:2}
	IFS=' '
	on "$1" ip -batch - <<<"${lines//@/${NETDEV[$1]}}"
}

add_link_and_devices() {
	ip_on client "link add @ up type veth peer name ${NETDEV[server]} netns server" \
		"address add ${IPV4[client]}/28 dev @"
	ip_on server "link set lo up" "link set @ up" "address add ${IPV4[server]}/28 dev @"
	add_device server
	add_device client
}

add_networks() {
	ip netns add server
	with_each_driver add_link_and_devices
}

start_traffic() {
	local kind=roce

	[[ $DRIVER != soft_efa ]] || kind=efa
	meet_neighbour
	: >"$TRAFFIC"
	rm -f "$TRAFFIC.ended"
	{
		"$PROGRAMS/selftests/faults/traffic" "$kind" "${DEVICE[client]}" "${DEVICE[server]}" \
			"$((PAIR_TIMEOUT / 3))" &
		echo $! >"$TRAFFIC.pid"
		wait $! 2>/dev/null || echo "status $?"
		: >"$TRAFFIC.ended"
	} >>"$TRAFFIC" 2>&1 &
	traffic_flows
}

signal_traffic() {
	kill "-$1" "$(<"$TRAFFIC.pid")"
}

traffic_has_ended() {
	[[ -e $TRAFFIC.ended ]]
}

# has_reported_or_ended LINES
has_reported_or_ended() {
	local lines

	mapfile lines <"$TRAFFIC"
	((${#lines[@]} >= $1)) || traffic_has_ended
}

# Waits until every connection has moved data that was posted from now on, or the traffic ends.
traffic_settles() {
	local lines

	mapfile lines <"$TRAFFIC"
	eventually "$PAIR_TIMEOUT" has_reported_or_ended $((${#lines[@]} + 3))
}

is_flowing() {
	local lines

	mapfile -t lines <"$TRAFFIC"
	[[ ${lines[-1]} == flowing ]]
}

traffic_flows() {
	traffic_settles
	is_flowing || fail "$(grep -v flowing "$TRAFFIC")"
}

# traffic_ends PATTERN: for its last line.
traffic_ends() {
	eventually "$PAIR_TIMEOUT" traffic_has_ended
	[[ $(tail -n 1 "$TRAFFIC") =~ ^($1)$ ]] || fail "not '$1': $(grep -v flowing "$TRAFFIC")"
}

stop_traffic() {
	signal_traffic TERM
	traffic_ends stopped
}

# Whether retries outlast an outage depends on how fast this machine ends it.
traffic_flows_or_is_cut() {
	traffic_settles
	if ! is_flowing; then
		traffic_ends 'cut: .*'
		start_traffic
	fi
}

promptly() {
	local start=$SECONDS

	timeout --kill-after=1 "$REMOVAL_SECONDS" "$@" || fail "after $((SECONDS - start)) s: $*"
}

devices_are_gone() {
	[[ ! -e /sys/class/infiniband/${DEVICE[server]} && ! -e /sys/class/infiniband/${DEVICE[client]} ]]
}

traffic_is_stopped() {
	[[ $(<"/proc/$(<"$TRAFFIC.pid")/status") == *"T (stopped)"* ]]
}

suspend_traffic() {
	signal_traffic STOP
	eventually "$PAIR_TIMEOUT" traffic_is_stopped
}

queue_pairs_fail() {
	stop_traffic
	start_traffic
}

process_is_killed() {
	signal_traffic KILL
	traffic_ends 'status 137'
	start_traffic
}

process_is_stopped() {
	suspend_traffic
	sleep 0.3
	signal_traffic CONT
	traffic_flows
}

link_flaps() {
	ip_on server "link set @ down"
	ip_on server "link set @ up"
	traffic_flows_or_is_cut
}

# Packets no longer fit the smallest.
mtu_changes() {
	ip_on client "link set @ mtu 9000" "link set @ mtu 900"
	ip_on client "link set @ mtu 1500"
	traffic_flows_or_is_cut
}

address_changes() {
	ip_on server "address del ${IPV4[server]}/28 dev @" "address add 198.51.100.1/32 dev @"
	ip_on server "address del 198.51.100.1/32 dev @" "address add ${IPV4[server]}/28 dev @"
	traffic_flows_or_is_cut
}

packets_are_lost() {
	tc qdisc add dev "${NETDEV[client]}" root netem loss 1% delay 200us reorder 90%
	traffic_flows
	tc qdisc del dev "${NETDEV[client]}" root
}

peer_vanishes() {
	on server tc qdisc add dev "${NETDEV[server]}" root netem loss 100%
	traffic_ends 'cut: (transport retry counter exceeded|response timeout error)'
	on server tc qdisc del dev "${NETDEV[server]}" root
	start_traffic
}

device_is_deleted() {
	promptly rdma link del "${DEVICE[server]}"
	traffic_ends 'fatal: server'
	add_device server
	start_traffic
}

device_is_deleted_under_stopped_process() {
	suspend_traffic
	promptly rdma link del "${DEVICE[client]}"
	signal_traffic CONT
	traffic_ends 'fatal: client'
	add_device client
	start_traffic
}

module_is_unloaded_under_stopped_process() {
	suspend_traffic
	promptly rmmod "$DRIVER"
	devices_are_gone
	signal_traffic CONT
	traffic_ends 'fatal: client server'
	add_device server
	add_device client
	start_traffic
}

# Devices go one after another, so on a slow machine the retries may run out first.
await_removal() {
	traffic_ends 'fatal: .*|cut: .*'
	eventually "$PAIR_TIMEOUT" devices_are_gone
}

netdev_is_deleted() {
	ip link del "${NETDEV[client]}"
	await_removal
	add_link_and_devices
	start_traffic
}

# shellcheck disable=SC2034 # For the tests that source this.
DRIVER_FAULTS=(queue_pairs_fail process_is_killed process_is_stopped link_flaps mtu_changes
	address_changes packets_are_lost peer_vanishes device_is_deleted
	device_is_deleted_under_stopped_process module_is_unloaded_under_stopped_process
	netdev_is_deleted)

# This and the rest act on all networks.
namespace_is_deleted() {
	ip netns del server
	with_each_driver await_removal
	add_networks
	with_each_driver start_traffic
}

cpu_is_unplugged() {
	local state

	for state in 0 1; do
		echo "$state" >/sys/devices/system/cpu/cpu1/online
		with_each_driver traffic_flows
	done
}

# Softirqs allocate too: packets, routes, parked data and the state of peers.
allocations_fail() {
	aim_failures
	set_failures probability 5
	sleep 2
	set_failures probability 0
	with_each_driver traffic_flows_or_is_cut
}

# set_failures SETTING VALUE: of the debug kernel's slab and page allocators.
set_failures() {
	local allocator

	for allocator in /sys/kernel/debug/{failslab,fail_page_alloc}; do
		echo "$2" >"$allocator/$1"
	done
}

# aim_failures [DEPTH]: only at allocations with a module within so many calls.
aim_failures() {
	set_failures require-start 0xffffffffa0000000
	set_failures require-end 0xffffffffff000000
	set_failures stacktrace-depth "${1:-32}"
	set_failures ignore-gfp-wait N
	set_failures times -1
	set_failures verbose 0
	echo 0 >/sys/kernel/debug/fail_page_alloc/min-order
}
