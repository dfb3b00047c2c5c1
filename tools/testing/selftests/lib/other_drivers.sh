# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Steps for the selftest of a RoCE driver other than the default one.

# verbs_cases PATTERN...
verbs_cases() {
	trap tear_down EXIT
	bash "$SELFTESTS/verbs/run.sh" "$@" | awk '/^ok/ { passed++; next } 1; END { print passed, "passed" }'
}

serve_with() {
	on server rdma link del "${DEVICE[server]}"
	add_device server "$1"
	use_ip 4
}

received_more_than() {
	(($(packets_received server) > $1))
}

unloads_under_traffic() {
	local before

	before=$(packets_received server)
	perftest ib_write_bw -D 600 -t 16 >/dev/null 2>&1 &
	eventually "$PAIR_TIMEOUT" received_more_than $((before + 200))
	rmmod "$DRIVER"
	pkill -KILL -x ib_write_bw || true
	wait
}
