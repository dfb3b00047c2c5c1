# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The stock programs that soft_bnxt_re must run with any peer.

udaddy_pair() {
	pair cm:7174 udaddy -b @SERVER@ -- udaddy -s @SERVER@
}

# bnxt_re_programs LABEL
bnxt_re_programs() {
	local transport

	for transport in rc ud; do
		check "$1: ibv_${transport}_pingpong" pingpong "$transport" -n 20
		check "$1: ibv_${transport}_pingpong -e" pingpong "$transport" -n 20 -e
		check "$1: ib_send_bw, ${transport^^}" perftest ib_send_bw -n 50 -s 1000 -c "${transport^^}"
	done
	check "$1: ibv_srq_pingpong" pingpong srq
	check "$1: udaddy" udaddy_pair
	check "$1: rping" verified_rping -C 5
	check "$1: ib_write_bw" perftest ib_write_bw -n 50
	check "$1: ib_read_lat" perftest ib_read_lat -n 50
}
