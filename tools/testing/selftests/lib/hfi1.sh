# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Long transfers on soft_hfi1, and whether they used TID RDMA.

# total HOST PATTERN: the sum of the device's counters whose names match.
total() {
	on "$1" rdma statistic show link "${DEVICE[$1]}/1" | tr -s ' ' '\n' |
		awk -v pattern="^($2)\$" 'counts { sum += $1 } { counts = $1 ~ pattern } END { print sum + 0 }'
}

# rises HOST PATTERN COMMAND...
rises() {
	local before

	before=$(total "$1" "$2")
	"${@:3}"
	(($(total "$1" "$2") > before)) || fail "$2 has not risen on the $1"
}

# rping's longest message is one byte short of the default threshold.
long_transfers() {
	perftest ib_write_bw -s 300000 -n 10 -t 4
	perftest ib_read_bw -s 300000 -n 10 -t 4 -o 16
	verified_rping -C 5 -S 65535
}

# as_ordinary_rc: no side counts anything of TID, nor a packet that it could not take.
as_ordinary_rc() {
	local host errors='tid_.*|malformed_pkts|icrc_err|invalid_request|rcvd_fatal_nak|retry_exceeded_err'

	long_transfers
	for host in server client; do
		(($(total "$host" "$errors") == 0)) || fail "$(on "$host" rdma statistic show)"
	done
}
