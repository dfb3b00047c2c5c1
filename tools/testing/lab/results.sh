# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Counts the results of lint, host tests and selftests together.

passed=0
failures=()

# record DESCRIPTION COMMAND...: one result, from COMMAND's exit status.
record() {
	if "${@:2}"; then
		echo "ok - $1"
		passed=$((passed + 1))
	else
		record_failure "$1"
	fi
}

record_failure() {
	echo "not ok - $1"
	failures+=("$1")
}

# count_tap NAME FILE: a skipped or to-do test counts as failed.
count_tap() {
	local line

	while IFS= read -r line; do
		if [[ $line =~ ^not\ ok(\ |$) || ${line^^} =~ ^OK\ .*#\ *(SKIP|TODO) ]]; then
			failures+=("$1: $line")
		elif [[ $line =~ ^ok(\ |$) ]]; then
			passed=$((passed + 1))
		fi
	done <"$2"
}

# Ends the run.
summarise() {
	((${#failures[@]} == 0)) || printf 'FAILED %s\n' "${failures[@]}"
	echo "$passed passed, ${#failures[@]} failed"
	exit $((${#failures[@]} > 0 || passed == 0))
}
