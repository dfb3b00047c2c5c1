#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# soft_hfi1 with itself and with soft_roce, its own verbs cases, and its removal.
# timeout: 600
DRIVER=soft_hfi1
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/hfi1.sh"
source "$SELFTESTS/lib/other_drivers.sh"

# connect SERVER-LINK-TYPE [MODULE-PARAMETER]
connect() {
	tear_down
	modprobe soft_hfi1 "${@:2}"
	two_namespaces
	serve_with "$1"
}

damaged_rping() {
	force_segmentation off
	# One byte of every twentieth full packet. rping's data is text, so this always changes it.
	on client nft "add table netdev damage;
		add chain netdev damage in { type filter hook ingress device ${NETDEV[client]} priority 0; };
		add rule netdev damage in udp dport 4791 meta length > 1000 numgen inc mod 20 0 @th,4000,8 set 0xff"
	rises client icrc_err rises client tid_resends verified_rping -S 65535
	on client nft delete table netdev damage
}

# The server's netdev has room for TID's longest packets, and the path has not.
narrow_path() {
	on client nft "add table inet narrow; add chain inet narrow out { type filter hook output priority 0; };
		add rule inet narrow out udp dport 4791 @th,64,8 >= 0xe0 meta length 1200-1500 drop"
	rises client tid_sent_writes perftest ib_write_bw -s 300000 -n 100 -t 2
}

check "TID cases" verbs_cases .tid.
check "data, lists and queues" verbs_cases 'wire.data.mixed_' 'direct.sge_lists.' \
	'direct.completions.' 'direct.srq.'

set_up two_namespaces
for transport in rc uc ud srq; do
	check "ibv_${transport}_pingpong" pingpong "$transport" -n 20
done
check "ib_send_lat" perftest ib_send_lat -n 50
check "ib_atomic_bw" perftest ib_atomic_bw -n 50
check "ib_write_lat, which polls memory, uses TID" \
	rises server tid_sent_writes perftest ib_write_lat -s 100000 -n 10
check "ib_read_bw -R uses TID" rises server tid_rcvd_reads perftest ib_read_bw -R -n 50 -t 4
check "more queue pairs than flows" \
	rises server tid_rcvd_writes perftest ib_write_bw -q 40 -s 200000 -n 6 -t 2
check "a narrow path gets shorter packets" narrow_path

set_up connect soft_hfi1 tid_threshold=4096
check "rping reads by TID" rises server tid_sent_reads verified_rping
check "rping writes by TID" rises server tid_sent_writes verified_rping -C 5
check "damaged packets are sent again" damaged_rping
check "rmmod under traffic" unloads_under_traffic

set_up connect soft_hfi1 tid_threshold=0
check "tid_threshold=0 gives ordinary RC" as_ordinary_rc

set_up connect soft_roce
check "soft_roce serves, as ordinary RC" as_ordinary_rc
swap_hosts
check "soft_roce initiates, as ordinary RC" as_ordinary_rc
finish
