#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# rdma-core's and perftest's stock programs, between two namespaces and on one device to itself.
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

describes_itself() {
	local info

	info=$(on server ibv_devinfo -v -d "${DEVICE[server]}")
	echo "$info"
	grep -q 'state:.*PORT_ACTIVE' <<<"$info"
	grep -q 'link_layer:.*Ethernet' <<<"$info"
	grep -q 'active_mtu:.*1024' <<<"$info"
}

# Two devices in one kernel could reach each other without the network.
crosses_the_link() {
	local before

	before=$(packets_received server)
	verified_rping -C 50
	(($(packets_received server) - before >= 100))
}

# stock_programs WHERE
stock_programs() {
	local transport verb

	check "$1: ibv_devinfo" describes_itself
	for transport in rc uc ud srq; do
		check "$1: ibv_${transport}_pingpong" pingpong "$transport"
	done
	check "$1: ibv_rc_pingpong, sleeping on events" pingpong rc -e
	check "$1: rping" verified_rping
	check "$1: UD datagrams of many sizes" verified_datagrams 200 100
	for verb in {send,write,read,atomic}_{bw,lat}; do
		check "$1: ib_$verb" perftest "ib_$verb" -n 50
		check "$1: ib_$verb -R" perftest "ib_$verb" -n 50 -R
	done

	set_up use_ip 6
	check "$1: ibv_rc_pingpong, IPv6" pingpong rc
	check "$1: ibv_ud_pingpong, IPv6" pingpong ud
	check "$1: rping, IPv6" verified_rping
}

set_up two_namespaces
check "two namespaces: traffic crosses the link" crosses_the_link
stock_programs "two namespaces"
set_up tear_down

set_up one_device
stock_programs "one device"
finish
