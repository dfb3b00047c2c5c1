#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The driver against rdma_rxe in a second guest, since the two cannot share a kernel.
# guests: 2
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

CAPTURE=/tmp/roce.pcap

# both_ways FUNCTION: runs FUNCTION LABEL for each IP version, with each side as the initiator.
both_ways() {
	local version

	for version in 4 6; do
		set_up use_ip "$version"
		"$1" "IPv$version, $DRIVER initiates"
		swap_hosts
		"$1" "IPv$version, the peer initiates"
		swap_hosts
	done
}

clean_link() {
	check "$1: ibv_rc_pingpong" pingpong rc -n 20
	check "$1: ibv_uc_pingpong" pingpong uc -n 20
	check "$1: ibv_ud_pingpong" pingpong ud -n 20
	check "$1: rping" verified_rping
	check "$1: UD datagrams of many sizes" verified_datagrams 100 100
	check "$1: ib_atomic_bw" perftest ib_atomic_bw -n 50
}

# ibv_ud_pingpong waits for ever for a lost datagram, so UD is judged on what does arrive.
# ibv_rc_pingpong is left out too: it exits at once, even if its last acknowledgement is lost.
lossy_link() {
	check "$1, 1% loss: rping" verified_rping -C 10
	check "$1, 1% loss: UD datagrams arrive intact or not at all" verified_datagrams 300 90
}

# A little of each kind of packet, with odd sizes for padding and long messages for batches.
sample_traffic() {
	verified_rping -C 2 -S 9001
	verified_datagrams 10 100
}

capture_samples() {
	local version

	for version in 4 6; do
		use_ip "$version"
		sample_traffic
		swap_hosts
		sample_traffic
		swap_hosts
	done
}

icrcs_agree_with_scapy() {
	local capturing

	on-peer timeout 200 tcpdump -Z root -i eth0 --immediate-mode -B 16384 -s 2048 -U \
		-w "$CAPTURE" udp dst port 4791 &
	capturing=$!
	eventually 30 on-peer test -e "$CAPTURE"
	capture_samples
	on-peer pkill -INT -x tcpdump
	wait "$capturing"
	on-peer python3 "$SELFTESTS/check_icrc.py" "$CAPTURE" "${IPV4[@]}" "${IPV6[@]}"
}

# Both directions lose their packets at the peer, where they are never batched.
add_loss() {
	drop_incoming server 1
	on server tc qdisc add dev eth0 root netem loss 1%
}

packets_were_lost() {
	(($(incoming_drops server) > 0))
	on server tc -s qdisc show dev eth0 | grep 'dropped [1-9]'
}

set_up two_guests
both_ways clean_link
check "captured ICRCs agree with scapy's" icrcs_agree_with_scapy
set_up add_loss
both_ways lossy_link
check "the lossy link lost packets in both directions" packets_were_lost
finish
