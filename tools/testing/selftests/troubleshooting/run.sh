#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Makes the usual mistakes on each of the four devices, and checks that the counters and the log
# show what Documentation/troubleshooting.md says.
# timeout: 900
# shellcheck disable=SC2034 # The library reads the tables of hosts.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"

PAGE=$CHECKOUT/Documentation/troubleshooting.md
TRACING=/sys/kernel/tracing

is_efa() {
	[[ $DRIVER == soft_efa ]]
}

# either ROCE EFA: whichever applies.
either() {
	if is_efa; then echo "$2"; else echo "$1"; fi
}

documented() {
	[[ $(<"$PAGE") == *"\`$1\`"* ]] || fail "the page does not mention '$1'"
}

# counters HOST: one "NAME VALUE" a line.
counters() {
	rdma statistic show link "${DEVICE[$1]}/1" | grep -oP '\b[a-z_]+ \d+\b'
}

# mark: what later checks compare with.
mark() {
	counters client >/tmp/client.counters
	counters server >/tmp/server.counters
	MARK=mark-$SRANDOM
	echo "$MARK" >/dev/kmsg
}

new_log() {
	dmesg | sed -n "/$MARK/,\$p"
}

# rose HOST COUNTER...
rose() {
	local name changed

	changed=$(counters "$1" | grep -vxFf "/tmp/$1.counters") || true
	for name in "${@:2}"; do
		documented "$name"
		grep -q "^$name " <<<"$changed" || fail "on the $1, not $name but: $changed"
	done
}

# nothing_arrived: at the server's device.
nothing_arrived() {
	grep -E '^(rcvd|rx)_pkts ' /tmp/server.counters | grep -xFf - <(counters server)
}

# logged HOST REASON [DETAILS]: in one line, and no other for that device.
logged() {
	documented "$2"
	new_log
	[[ $(new_log | grep -F " ${DEVICE[$1]}: ") =~ ^[^$'\n']*": $2"${3:-}[^$'\n']*$ ]]
}

# provoke STATUS OPTION...: messages from the client end with that status.
provoke() {
	local status

	mark
	status=$(timeout $((PAIR_TIMEOUT * 2)) "$PROGRAMS/selftests/troubleshooting/provoke" "${@:2}" \
		"${DEVICE[client]}" "${GID[client]:-0}" "${DEVICE[server]}" "${GID[server]:-0}")
	[[ $status == "$1" ]] || fail "the status is '$status', not '$1'"
}

# unanswered OPTION...
unanswered() {
	provoke "$(either "transport retry counter exceeded" "response timeout error")" "$@"
	rose client "$(either ack_timeout retrans_timeout_events)"
	logged client "the peer has never answered"
}

wrong_gid() {
	if is_efa; then
		on server ip address add 192.0.2.11/24 dev "${NETDEV[server]}"
		unanswered -a ::ffff:192.0.2.11
		rose server rx_wrong_address
		return
	fi
	local told=${GID[client]} other

	on client ip address add 192.0.2.12/24 dev "${NETDEV[client]}"
	ADDRESS[client]=192.0.2.12
	eventually 20 find_gid client
	other=${GID[client]} GID[client]=$told
	unanswered -g "$other"
	logged client "the peer has never answered" " \(from 192.0.2.12 to QP [0-9]+ at 192.0.2.1,"
	rose server wrong_address
}

# The index is that of an IPv6 address, and the peer's GID is IPv4's.
gid_of_another_family() {
	mark
	refused provoke success -g 0 2>/tmp/error
	grep ibv_modify_qp /tmp/error
	counters client | diff /tmp/client.counters -
}

path_mtus_differ() {
	provoke "remote invalid request error" -s 2048 -m 3 -M 2
	rose client rcvd_invalid_nak
	rose server path_mtu_err
	logged client "the peer found a request invalid" " .*path MTU 1024"
	logged server "a packet does not fit the path MTU" " .*path MTU 512"
}

path_mtu_exceeds_the_netdevs() {
	unanswered -s 4096 -m 5 -M 5
	rose client send_too_long
}

netdev_mtus_differ() {
	local dropped=/sys/class/net/${NETDEV[server]}/statistics/rx_dropped before

	before=$(on server cat "$dropped")
	on client ip link set "${NETDEV[client]}" mtu 4200
	unanswered -s 4096 -m 5 -M 5
	on client ip link set "${NETDEV[client]}" mtu 1500
	nothing_arrived
	(($(on server cat "$dropped") > before))
}

# blocked HOST HOOK
blocked() {
	on "$1" nft "add table inet wall; add chain inet wall c { type filter hook $2 priority 0; };
		add rule inet wall c udp dport $(either 4791 61344) drop"
	# shellcheck disable=SC2064 # $1 is gone by then.
	trap "on $1 nft delete table inet wall" EXIT
	unanswered
	nothing_arrived
}

blocked_here() {
	blocked client output
	rose client send_filtered
}

blocked_there() {
	blocked server input
	rose client "$(either sent_pkts tx_pkts)"
}

bad_rkey() {
	provoke "remote access error" -w -k
	rose client "$(either rcvd_access_nak tx_access_violation)"
	rose server "$(either access_violation rx_access_violation)"
	logged client "the peer refused the rkey, range or rights"
	is_efa || logged server "a request has a wrong rkey, range or rights"
}

missing_receive() {
	provoke "RNR retry counter exceeded" -r
	rose client "$(either rcvd_rnr_err tx_no_receive)"
	rose server "$(either send_rnr_err rx_no_receive)"
	is_efa || logged client "the peer has no receive posted"
}

details() {
	local wanted=("next_psn 1192" "unacked_psn 1192" "expected_psn 1000" "window [1-9]"
		"path_mtu 1024" "direct 0") detail

	is_efa && wanted=("srd 1" "peers 1" "next_psn ([1-9][0-9]*) .*unacked_psn \1" "window [1-9]")
	# A TID transfer takes one PSN, from whenever the negotiation ends.
	[[ $DRIVER == soft_hfi1 ]] && wanted=("next_psn 1" "tid_packet_size 1[0-9]{3}")
	provoke success -w -s 65536 -n 3 \
		-x "rdma -dd resource show qp link ${DEVICE[client]}/1 >/tmp/details"
	cat /tmp/details
	for detail in "${wanted[@]}"; do
		xargs </tmp/details | grep -E "\bdrv_$detail" >/dev/null || fail "no $detail"
	done
	refused grep -F rdma <(new_log)
}

# Every second packet is lost, so that some are sent again.
tracepoints() {
	local event

	echo >$TRACING/trace
	echo 1 >$TRACING/events/softverbs/enable
	on server nft "add table inet loss; add chain inet loss c { type filter hook input priority 0; };
		add rule inet loss c meta l4proto udp numgen inc mod 2 0 drop"
	provoke success -n 2
	on server nft delete table inet loss
	echo 0 >$TRACING/events/softverbs/enable
	cp $TRACING/trace /tmp/trace
	cat /tmp/trace
	for event in "packet: rdma1 tx SEND dest_qpn=[0-9]+ psn=[0-9]+ len=64" "packet: rdma0 rx SEND" \
		"packet: rdma1 rx (ACK|VERDICTS)" "retransmit: rdma1 qpn=[0-9]+ psn=[0-9]+ packets=1" \
		"qp_state: rdma1 qpn=[0-9]+ RTR -> RTS"; do
		grep -qE "softverbs_$event" /tmp/trace || fail "no $event"
	done
}

counters_are_documented() {
	local name pages

	pages=$(cat "$PAGE" "${PAGE%/*}/$DRIVER.md")
	for name in $(counters client | cut -d' ' -f1); do
		[[ $pages == *"\`$name\`"* ]] || fail "no page explains $name"
	done
}

# refused_link REASON NAME NETDEV
refused_link() {
	mark
	refused on client rdma link add "$2" type "$DRIVER" netdev "$3"
	new_log | grep -F "$2: link refused: $1"
}

refused_links() {
	local port

	port=$(either 4791 61344)
	refused_link "the netdev has a $DRIVER link already" second "${NETDEV[client]}"
	refused_link "another RDMA device has that name" "${DEVICE[server]}" lo
	socat -u "UDP4-RECV:$port" /dev/null &
	eventually 20 grep -qi ":$(printf %x "$port") " /proc/net/udp
	ENTER[client]="env"
	refused_link "UDP port $port is taken" second lo
	kill $!
}

# An SRD queue pair outlives its failures.
log_is_rate_limited() {
	local start=$SECONDS lines

	provoke "remote access error" -w -k -n 200
	lines=$(new_log | grep -c "${DEVICE[client]}: QP")
	((lines > 0 && lines <= 10 * ((SECONDS - start) / 5 + 2))) || fail "$lines lines"
}

mountpoint -q $TRACING || set_up mount -t tracefs tracing $TRACING
for DRIVER in soft_roce soft_hfi1 soft_bnxt_re soft_efa; do
	GID=()
	set_up two_namespaces
	check "$DRIVER: a wrong GID" wrong_gid
	check "$DRIVER: an MTU mismatch" "$(either path_mtus_differ netdev_mtus_differ)"
	check "$DRIVER: the UDP port is blocked at the peer" blocked_there
	check "$DRIVER: a bad rkey" bad_rkey
	check "$DRIVER: a missing receive" missing_receive
	check "$DRIVER: a queue pair's details" details
	check "$DRIVER: tracepoints" tracepoints
	check "$DRIVER: every counter is documented" counters_are_documented
	# What the core does alike for all RoCE devices is tried on one.
	if [[ $DRIVER == soft_roce ]]; then
		check "$DRIVER: a GID of another family" gid_of_another_family
		check "$DRIVER: a path MTU above the netdev's" path_mtu_exceeds_the_netdevs
		check "$DRIVER: netdev MTUs that differ" netdev_mtus_differ
	fi
	if [[ $DRIVER == soft_roce ]] || is_efa; then
		check "$DRIVER: the UDP port is blocked here" blocked_here
		check "$DRIVER: refused links" refused_links
	fi
	is_efa && check "$DRIVER: the log is rate-limited" log_is_rate_limited
	set_up remove_networks
done
finish
