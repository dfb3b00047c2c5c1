# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The commands in rows.txt. Each does its work over $DRIVER and prints lines of "FIGURE VALUE".

DURATION=${DURATION:-1}

# iWARP connects only through rdma_cm.
run_perftest() {
	local cm=()

	[[ $DRIVER == siw ]] && cm=(-R)
	perftest "$@" "${cm[@]}" >&2
}

# Passes figures on, and adds the kernel's nanoseconds for each byte and message.
with_kernel_time() {
	awk -v log_file="$CLIENT_LOG" -v seconds="$DURATION" '
		{ print; figure[$1] = $2 }
		END {
			while ((getline < log_file) > 0)
				if ($1 == "kernel-ticks")
					ns = $2 * 1e7 / ("seconds" in figure ? figure["seconds"] : seconds)
			if (figure["msg/s"] > 0)
				print "cpu-MiB/s", ns / figure["MiB/s"] / 2^20 "\ncpu-msg/s", ns / figure["msg/s"]
		}'
}

# stream write|read|send|atomic BYTES [PERFTEST-OPTION...]
stream() {
	local log=$CLIENT_LOG size=(-s "$2")

	if [[ $DRIVER == tcp ]]; then
		tcp_stream "$2"
		return
	fi
	[[ $1 == atomic ]] && size=()
	PERFTEST_WRAPPER=$BENCH/kernel-time run_perftest "ib_$1_bw" "${size[@]}" -D "$DURATION" "${@:3}"
	# An unreliable sender also counts what never arrives.
	[[ $* == *"-c U"[CD]* ]] && log=$SERVER_LOG
	awk -v size="$2" '$1 == size && NF == 5 { print "MiB/s", $5 * 1e6 * size / 2^20
		print "msg/s", $5 * 1e6 }' "$log" | with_kernel_time
}

tcp_stream() {
	pair tcp:5201 iperf3 --server --one-off -- \
		iperf3 --client @SERVER@ --length "$1" --time "$DURATION" --no-delay --format K >&2
	awk -v size="$1" '$NF == "receiver" {
		print "MiB/s", $(NF - 2) / 1024; print "msg/s", $(NF - 2) * 1024 / size }' "$CLIENT_LOG"
}

# latency send|read BYTES [PERFTEST-OPTION...]: half a round trip for a send, and a whole one for a read.
latency() {
	if [[ $DRIVER == tcp ]]; then
		tcp_latency "$2"
		return
	fi
	run_perftest "ib_$1_lat" -s "$2" -n 3000 "${@:3}"
	awk -v size="$2" '$1 == size && NF == 9 { print "us", $5; print "us-p99", $8 }' "$CLIENT_LOG"
}

tcp_latency() {
	pair tcp:19765 qperf -- \
		qperf @SERVER@ --time "$DURATION" --msg_size "$1" --unify_units tcp_lat quit >&2
	awk '$1 == "latency" && $4 == "ns" { print "us", $3 / 1000 }' "$CLIENT_LOG"
}

# after_idle: from posting a write until it is reported, when the doorbell has been asleep.
after_idle() {
	timeout "$PAIR_TIMEOUT" "$PROGRAMS/selftests/efa/srd_test" \
		"${DEVICE[client]}" "${DEVICE[server]}" after_idle
}

# checked_writes SGES pinned|odp-cold|odp-warm
checked_writes() {
	timeout "$PAIR_TIMEOUT" "$PROGRAMS/bench/checked_writes" \
		"${DEVICE[client]}" "${GID[client]}" "${DEVICE[server]}" "${GID[server]}" "$@"
}

# flows [OPTION...] [DEVICE GID]...: from the client, and from those devices too.
flows() {
	timeout "$PAIR_TIMEOUT" "$BENCH/kernel-time" "$PROGRAMS/bench/flows" -t "$DURATION" \
		"${DEVICE[server]}" "${GID[server]}" "${DEVICE[client]}" "${GID[client]}" "$@" >"$CLIENT_LOG"
	with_kernel_time <"$CLIENT_LOG"
}

# many_flows QPS: for long enough that each has several turns.
many_flows() {
	local one

	one=$(flows | awk '$1 == "MiB/s" { print $2 }')
	PAIR_TIMEOUT=30 flows -q "$1" -d 2 -t $((3 * DURATION)) |
		awk -v one="$one" '{ print } $1 == "MiB/s" { print "%-of-one", 100 * $2 / one }'
}

incast() {
	local host others=()

	for host in "${OTHER_SENDERS[@]}"; do
		others+=("${DEVICE[$host]}" "${GID[$host]}")
	done
	flows "${others[@]}"
}

# shaped COMMAND...: adds the payload's share of the shaped rate.
shaped() {
	DURATION=$((2 * DURATION)) "$@" | awk -v rate="$SHAPED_MIB" '{ print }
		$1 == "MiB/s" { print "%-of-rate", 100 * $2 / rate }'
}

# objects COUNT
objects() {
	timeout 120 "$PROGRAMS/bench/objects" \
		"${DEVICE[client]}" "${GID[client]}" "${DEVICE[server]}" "${GID[server]}" "$1"
}

# connections COUNT: the first of cmtime's tables is for connections with QPs.
connections() {
	pair tcp:7471 cmtime -b @SERVER@ -c "$1" -- cmtime -s @SERVER@ -c "$1" >&2
	awk '/^(full connect|disconnect|destroy (id|qp)) / { us += $(NF - 5) }
		/^destroy qp/ { print "us", us; exit }' "$CLIENT_LOG"
}

# nvme_io FIO-PATTERN BLOCK-SIZE: to a RAM disk, at queue depth 16.
nvme_io() {
	with_nvme N timed_io "$@"
}

# In fio's terse format, fields 7 and 8 are KiB/s and IOPS read, and 48 and 49 written.
timed_io() {
	timeout "$PAIR_TIMEOUT" fio --name=bench --filename="$1" --rw="$2" --bs="$3" --direct=1 \
		--ioengine=libaio --iodepth=16 --time_based --runtime="$DURATION" --minimal |
		awk -F';' 'NF > 49 { print "MiB/s", ($7 + $48) / 1024; print "IOPS", $8 + $49 }'
}
