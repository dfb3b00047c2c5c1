# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2154 # results.sh sets failures.
# The host's side of the selftests: chooses them, boots guests for them and judges their TAP.

SELFTESTS=$CHECKOUT/tools/testing/selftests
# shellcheck source-path=SCRIPTDIR/../selftests
source "$SELFTESTS/lib/catalogue.sh"

# chosen_selftests DIRECTORY
chosen_selftests() {
	local name file

	if [[ -z ${TESTS:-} ]]; then
		all_selftests "$1"
		return
	fi
	for name in $TESTS; do
		for file in $(all_selftests "$1"); do
			[[ $(name_of "$file") == "$name" ]] && echo "$file" && continue 2
		done
		die "there is no selftest '$name' for the $KERNEL kernel"
	done
}

# judge_selftest NAME TAP-FILE: besides its own results, it must keep to its plan and exit with 0.
judge_selftest() {
	local failed_before=${#failures[@]} results

	count_tap "$1" "$2"
	# The last two results are the runner's.
	results=$(($(grep -cE '^(not )?ok( |$)' "$2" || true) - 2))
	if ! grep -q "^# $1 exited with " "$2"; then
		record_failure "$1 crashed or hung its guest"
	elif ((results < 1)) || ! grep -qE "^1\.\.$results( |$)" "$2"; then
		record_failure "$1 did not run to its end"
	elif ((${#failures[@]} == failed_before)) && ! grep -q "^# $1 exited with 0 " "$2"; then
		record_failure "$1 exited with an error"
	fi
}

# run_in_guests FILE...: all in one boot, unless a test crashes or spoils its guest.
run_in_guests() {
	local waiting=("$@") share file name status limit failed_before

	while ((${#waiting[@]})); do
		share=$(mktemp -d "$OUTPUT/results.XXXXXX")
		status=0 limit=120 failed_before=${#failures[@]}
		for file in "${waiting[@]}"; do
			limit=$((limit + $(timeout_of "$file") + 100))
		done
		SHARE=$share TIMEOUT=$limit run_guest "$SELFTESTS/run.sh" "${waiting[@]}" || status=$?

		if [[ ! -e $share/$(name_of "${waiting[0]}").tap ]]; then
			for file in "${waiting[@]}"; do
				record_failure "$(name_of "$file") did not start"
			done
			waiting=()
		fi
		while ((${#waiting[@]})); do
			name=$(name_of "${waiting[0]}")
			[[ -e $share/$name.tap ]] || break
			judge_selftest "$name" "$share/$name.tap"
			waiting=("${waiting[@]:1}")
		done
		[[ ! -e $share/kmemleak.log ]] || count_tap kmemleak "$share/kmemleak.log"
		if ((status && ${#failures[@]} == failed_before)); then
			record_failure "a guest ended with status $status"
		fi
		rm -rf "$share"
	done
}

# run_selftests FILE...
run_selftests() {
	local file icount cpus alone=() with_peer=() own_boot=()

	mkdir -p "$OUTPUT"
	record "the test programs build" build_all_programs
	for file; do
		if (($(guests_of "$file") == 2)); then
			with_peer+=("$file")
		elif [[ $(device_of "$file")$(memory_of "$file")$(header_of "$file" icount "") ]] ||
			grep -qx '# boot: own' "$file"; then
			own_boot+=("$file")
		else
			alone+=("$file")
		fi
	done
	PEER='' run_in_guests "${alone[@]}"
	PEER=1 run_in_guests "${with_peer[@]}"
	for file in "${own_boot[@]}"; do
		# The instruction clock is only right for one CPU.
		icount=$(header_of "$file" icount "") cpus=${CPUS:-}
		[[ -z $icount ]] || cpus=1
		PEER='' DEVICE=$(device_of "$file") MEMORY=${MEMORY:-$(memory_of "$file")} \
			ICOUNT=${icount:-${ICOUNT:-}} CPUS=$cpus \
			APPEND="$(header_of "$file" append "") ${APPEND:-}" run_in_guests "$file"
	done
}
