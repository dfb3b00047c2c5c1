#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# run.sh TEST-FILE...: runs selftests in this guest, leaving NAME.tap in /lab/share for each.
# Stops early if one leaves the guest unfit for the next; the host then boots another.
set -u
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/catalogue.sh"

CGROUP=/sys/fs/cgroup/selftest
KMEMLEAK=/sys/kernel/debug/kmemleak

# result FILE DESCRIPTION COMMAND...: appends one of the runner's own checks to a test's TAP.
result() {
	local output

	if output=$("${@:3}" 2>&1); then
		echo "ok - $2" | tee -a "$1"
	else
		{ echo "not ok - $2"; echo "# ${output//$'\n'/$'\n# '}"; } | tee -a "$1"
		return 1
	fi
}

# The cgroup catches whatever the test leaves running.
run_contained() {
	local status

	mkdir -p "$CGROUP"
	(
		echo "$BASHPID" >"$CGROUP/cgroup.procs"
		exec timeout --kill-after=5 "$(timeout_of "$1")" bash "$1"
	)
	status=$?
	echo 1 >"$CGROUP/cgroup.kill"
	return "$status"
}

clean_up() {
	local tear_down=(timeout --kill-after=5 $((PAIR_TIMEOUT * 3))
		bash -c "source ${SELFTESTS@Q}/lib.sh; tear_down")

	eventually 20 grep -qx 'populated 0' "$CGROUP/cgroup.events" && "${tear_down[@]}" || return
	if (($(guests_of "$1") == 2)); then
		on-peer "${tear_down[@]}"
	fi
}

# The first scan only marks candidates, and objects younger than five seconds are passed over.
no_leaks() {
	local leaks

	echo scan >"$KMEMLEAK" && sleep 6 && echo scan >"$KMEMLEAK" || return
	leaks=$(head -n 100 "$KMEMLEAK")
	[[ -z $leaks ]] || fail "$leaks"
}

run_test() {
	local name tap status start=$SECONDS fit=0

	name=$(name_of "$1")
	tap=/lab/share/$name.tap
	echo "# selftest $name"
	run_contained "$1" 2>&1 | tee "$tap"
	status=${PIPESTATUS[0]}
	result "$tap" "$name cleans up, and the modules unload" clean_up "$1" || fit=1
	# Lockdep and WARN_ONCE speak only once in a boot.
	result "$tap" "$name leaves the kernel's log clean" kernel_log_is_clean || fit=1
	echo "# $name exited with $status after $((SECONDS - start)) s" | tee -a "$tap"
	return "$fit"
}

# The scan at the end is enough.
[[ ! -e $KMEMLEAK ]] || echo scan=off >"$KMEMLEAK"
for file; do
	run_test "$file" || exit 0
done
if [[ -e $KMEMLEAK ]]; then
	result /lab/share/kmemleak.log "kmemleak finds nothing" no_leaks
fi
exit 0
