# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Reporting in the Test Anything Protocol.

checks_run=0
checks_failed=0

# check DESCRIPTION COMMAND...: one result. COMMAND runs in a subshell, where any failing
# command ends it, and its output is shown if it fails (or with V=1).
# Do not test check's own status: that would turn errexit off inside it.
check() {
	local output=/tmp/check.$BASHPID.$((++checks_run)) status

	(
		set -e -o pipefail
		"${@:2}"
	) >"$output" 2>&1
	status=$?
	if ((status)); then
		checks_failed=$((checks_failed + 1))
		echo "not ok $checks_run $1"
	else
		echo "ok $checks_run $1"
	fi
	if ((status)) || [[ ${V:-} ]]; then
		tail -n 60 "$output" | awk '{ print "# " $0 }'
	fi
}

# set_up COMMAND...: runs COMMAND in this shell, and gives up the whole test if any of it fails.
set_up() {
	trap 'echo "Bail out! Set-up failed in: ${FUNCNAME[*]}"; exit 1' ERR
	set -E
	"$@"
	set +E
	trap - ERR
}

# finish: prints the plan and exits. A test that never gets here fails.
finish() {
	echo "1..$checks_run"
	exit $((checks_failed > 0))
}

fail() {
	echo "$*" >&2
	return 1
}

# refused COMMAND...: `! COMMAND`, which errexit would ignore.
refused() {
	if "$@"; then
		fail "succeeded, but must not: $*"
	fi
}

# Between two looks at something. It starts no program, which takes the debug kernel a long time.
pause() {
	local seconds=0.05

	[[ ${KERNEL:-} != debug ]] || seconds=0.5
	[[ -p /run/silence ]] || mkfifo /run/silence 2>/dev/null || true
	read -rt "$seconds" <>/run/silence || true
}

# eventually SECONDS COMMAND...: retries COMMAND until it succeeds.
eventually() {
	local deadline=$((SECONDS + $1))

	until "${@:2}"; do
		if ((SECONDS > deadline)); then
			fail "still untrue after $1 s: ${*:2}"
			return
		fi
		pause
	done
}
