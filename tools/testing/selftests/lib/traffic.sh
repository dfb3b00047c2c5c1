# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Evidence from a device's counters that traffic crosses it, and traffic to disturb.

# bytes_sent HOST: by its RDMA device, to the network or straight to another of its queue pairs.
bytes_sent() {
	on "$1" rdma statistic show link "${DEVICE[$1]}/1" | awk '
		{ for (i = 1; i < NF; i++) if ($i ~ /^(sent|direct)_bytes$/) sum += $(i + 1) }
		END { printf "%.0f\n", sum }'
}

# has_sent HOST BYTES
has_sent() {
	(($(bytes_sent "$1") >= $2))
}

# sends HOST BYTES COMMAND...: COMMAND succeeds, and makes HOST's device send at least BYTES.
# Middleware falls back to TCP or shared memory without a word.
sends() {
	local before

	before=$(bytes_sent "$1")
	"${@:3}"
	has_sent "$1" $((before + $2)) ||
		fail "${DEVICE[$1]} sent $(($(bytes_sent "$1") - before)) bytes, not $2"
}

# Whether a new connection carries verified data from each host's own device.
connects() {
	meet_neighbour
	sends server 80000 sends client 80000 verified_rping -C 5
}

# start_stream: one connection that carries verified data until stop_stream.
start_stream() {
	local options=(-a "${ADDRESS[server]}" -p 7200 -V -S 16000)

	meet_neighbour
	on server rping -s "${options[@]}" >/tmp/stream.server 2>&1 &
	eventually "$PAIR_TIMEOUT" is_listening cm:7200
	on client rping -c "${options[@]}" >/tmp/stream.client 2>&1 &
	stream_flows
}

# rping waits for each answer, so this much cannot be retransmissions alone.
stream_flows() {
	eventually "$PAIR_TIMEOUT" has_sent client $(($(bytes_sent client) + 200000)) ||
		fail "$(cat /tmp/stream.{server,client})"
}

stop_stream() {
	pkill -KILL -x rping || true
	wait
	refused grep mismatch /tmp/stream.{server,client}
}

# on_fresh_network DESCRIPTION COMMAND...: a check that builds its own network.
on_fresh_network() {
	check "$@"
	pkill -KILL -x rping
	set_up remove_networks
}
