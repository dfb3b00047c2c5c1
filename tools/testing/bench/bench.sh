#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Measures the rows of rows.txt that match ROWS, for each of DRIVERS, and prints a table.
# Drivers take turns within each of ROUNDS rounds, so that a busy host slows them alike.
BENCH=$(dirname "$(realpath "$0")")
PAIR_TIMEOUT=$((15 + ${DURATION:-1}))
# shellcheck source-path=SCRIPTDIR
source "$BENCH/../selftests/lib.sh"
source "$BENCH/../selftests/lib/storage.sh"
source "$BENCH/networks.sh"
source "$BENCH/measure.sh"

DRIVERS=${DRIVERS:-soft_roce soft_hfi1 soft_bnxt_re soft_efa rxe siw tcp}
ROUNDS=${ROUNDS:-3}
SAMPLES=/lab/share/samples.tsv

# chosen_rows NETWORK DRIVER: prints "NETWORK: WORK|FIGURE|COMMAND" for each.
chosen_rows() {
	# siw works only in the initial namespace.
	[[ $2 == siw && $1 != self ]] && return
	# Unless rows were asked for, the other drivers keep to the plain networks.
	[[ -z ${ROWS:-} && $2 == @(soft_bnxt_re|soft_efa|tcp) && $1 != @(veth|self) ]] && return
	[[ -z ${ROWS:-} && $2 == soft_hfi1 && $1 != @(veth|wire|lossy) ]] && return
	awk -F' *[|] *' -v network="$1" -v driver="$2" '
		function has(list, word) { return index(" " list " ", " " word " ") }
		function is_roce() { return !has("siw tcp soft_efa", driver) }
		function does_all() { return has("soft_roce rxe", driver) || ENVIRON["ROWS"] || has($3, "roce") }
		!/^#/ && has($2, network) && (has($3, driver) || (is_roce() && does_all() && !has($3, "only"))) {
			print network ": " $1 "|" $4 "|" $5
		}' "$BENCH/rows.txt" | awk -F'|' '$1 ~ ENVIRON["ROWS"]'
}

# measure COMMAND...: leaves its figures in /tmp/figures, or none if it fails.
measure() {
	local status

	(
		set -e -o pipefail
		"$@"
	) </dev/null >/tmp/figures 2>/tmp/measure.log
	status=$?
	((status == 0)) || : >/tmp/figures
}

# figure NAME: from the latest measurement.
figure() {
	awk -v figure="$1" '$1 == figure { print $2 }' /tmp/figures
}

# record ROW FIGURE: what follows a hyphen in the figure's name is no part of its unit.
record() {
	local value unit=${2%%-*}

	value=$(figure "$2")
	printf '%s\t%s\t%s\t%s\t%s\n' "$1" "$unit" "$DRIVER" "${value:-failed}" "$(figure "cpu-$2")" \
		>>"$SAMPLES"
	echo "round $round of $ROUNDS, $DRIVER, $1: ${value:-failed}${value:+ $unit}"
	if [[ -z $value || ${V:-} ]]; then
		tail -n "$((${#V} ? 80 : 6))" /tmp/measure.log | sed 's/^/    /'
	fi
}

# measure_rows NETWORK ROWS: in a subshell, so that a driver that fails to load ends only this.
measure_rows() (
	local row figure command latest='' words

	set_up make_network "$1" >/tmp/measure.log 2>&1
	while IFS='|' read -r row figure command; do
		read -ra words <<<"$command"
		[[ $command == "$latest" ]] || measure "${words[@]}"
		latest=$command
		record "$row" "$figure"
	done <<<"$2"
	exit 0
)

record_all_failed() {
	local row figure

	: >/tmp/figures
	while IFS='|' read -r row figure _; do
		record "$row" "$figure"
	done <<<"$1"
}

# The first driver's, in MiB/s.
clean_rate() {
	(
		DRIVER=${DRIVERS%% *}
		make_network veth >/dev/null
		measure stream write 1048576 -t 8
	)
	tear_down
	figure MiB/s
}

: >"$SAMPLES"
if [[ $(chosen_rows shaped rxe; chosen_rows incast rxe) ]]; then
	SHAPED_MIB=$(clean_rate | awk '{ print int($1 / 3) }')
	NETWORK_LEGEND["shaped"]+=" ($SHAPED_MIB MiB/s)"
fi
legend=()
for ((round = 1; round <= ROUNDS; round++)); do
	for network in "${NETWORKS[@]}"; do
		for DRIVER in $DRIVERS; do
			rows=$(chosen_rows "$network" "$DRIVER")
			[[ $rows ]] || continue
			measure_rows "$network" "$rows"
			status=$?
			((status == 0)) || record_all_failed "$rows"
			tear_down
			[[ $network != guests ]] || on-peer bash -c "source ${SELFTESTS@Q}/lib.sh; tear_down"
		done
		if ((round == 1)) && grep -q "^$network: " "$SAMPLES"; then
			legend+=("- $network: ${NETWORK_LEGEND[$network]}")
		fi
	done
done
[[ -s $SAMPLES ]] || fail "no row matches '${ROWS:-}'" || exit

report() {
	local status

	python3 "$BENCH/report.py" "$SAMPLES"
	status=$?
	printf '%s\n' "${legend[@]}"
	echo
	echo "Linux $(uname -r), $(nproc) CPUs:$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2)."
	echo "Medians of $ROUNDS round(s), with half the range. A ratio above 1 favours our device."
	echo "CPU is the kernel's time in ns for each byte or message, ours and then rdma_rxe's."
	[[ -z ${ICOUNT:-} ]] || echo "The clock counted instructions, one a nanosecond."
	if grep -q $'\tus\ttcp\t' "$SAMPLES"; then
		echo "TCP's latency is a mean, and its programs sleep where the RDMA ones poll."
	fi
	return "$status"
}

echo
set -o pipefail
report | tee /lab/share/report.md
