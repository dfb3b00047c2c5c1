# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2153 # kernel.sh sets KERNELS.
# Boots guests. Each has a directory of its own on the host, which it sees as /lab.

RDMA_CORE_TESTS=$CACHE/rdma-core/tests
PROGRAMS=$OUTPUT/programs

unpack_rdma_core_tests() {
	rm -rf "$RDMA_CORE_TESTS"
	mkdir -p "$RDMA_CORE_TESTS"
	cp -r "$ROOT/usr/share/doc/rdma-core/tests/." "$RDMA_CORE_TESTS"
	in_root gunzip --recursive "$RDMA_CORE_TESTS"
	# Compiling them in every emulated guest would be slow.
	in_root python3 -m compileall -q "$RDMA_CORE_TESTS"
}

need_guest() {
	need_root
	need_bootable_kernel "$KERNEL"
	step rdma-core-tests "unpacking rdma-core's tests" "$(stamp_of packages-guest)" \
		unpack_rdma_core_tests
}

# build_programs DIRECTORY: runs the Makefile in tools/testing/DIRECTORY, for guests to use.
build_programs() {
	mkdir -p "$PROGRAMS/$1"
	locked "programs-${OUTPUT##*/}" in_root make --silent -j"$(nproc)" \
		-C "tools/testing/$1" O="$PROGRAMS/$1" >&2
}

# build_test_module DIRECTORY: builds the kernel module of a selftest, for guests to load.
build_test_module() {
	mkdir -p "$PROGRAMS/$1/$KERNEL"
	locked "programs-${OUTPUT##*/}" kbuild "$KERNEL" --silent M="$CHECKOUT/tools/testing/$1" \
		MO="$PROGRAMS/$1/$KERNEL" CONFIG_DEBUG_INFO_BTF_MODULES= modules >&2
}

build_all_programs() {
	local makefile status=0

	for makefile in "$CHECKOUT"/tools/testing/{bench,selftests/*}/Makefile; do
		[[ -e $makefile ]] || continue
		makefile=${makefile#"$CHECKOUT"/tools/testing/}
		build_programs "${makefile%/*}" || status=1
	done
	build_test_module selftests/kernel_ulp || status=1
	return "$status"
}

# /dev/kvm can exist, yet kill its guests, on a machine that is itself virtual.
kvm_works() {
	[[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo
}

# describe_guest DIRECTORY ROLE [COMMAND...]: writes what guest/init and start-qemu read.
describe_guest() {
	local name

	mkdir -p "$1/share"
	cp "${GUEST_INIT:-$LAB/guest/init}" "$1/init"
	{
		for name in "${GUEST_SETTINGS[@]}" CHECKOUT PROGRAMS RDMA_CORE_TESTS; do
			[[ ${!name:-} ]] && printf 'export %s=%q\n' "$name" "${!name}"
		done
		printf 'export VERBS_TESTS_BIN=%q\n' "$PROGRAMS/selftests/verbs"
		printf '%s=%q\n' role "$2" timeout "$TIMEOUT" image "$KERNELS/$KERNEL" \
			cpus "${CPUS:-2}" memory "${MEMORY:-3G}" append "${APPEND:-}" device "${DEVICE:-}" \
			qemu_args "${QEMU_ARGS:-}" console_size "$(stty size 2>/dev/null || echo 24 80)"
		shift 2
		echo "command=(${*@Q})"
	} >"$1/settings"
}

# start_guest DIRECTORY [BWRAP-OPTION...]: guests have no route to the host's network.
start_guest() {
	local kvm=()

	kvm_works && kvm=(--dev-bind /dev/kvm /dev/kvm)
	in_root --unshare-net "${kvm[@]}" "${@:2}" --ro-bind "$CACHE" "$CACHE" \
		--ro-bind "$CHECKOUT" "$CHECKOUT" --bind "$1" /lab --bind "${1%/*}" /run/links \
		${SHARE:+--bind "$(realpath "$SHARE")" /lab/share} "$LAB/start-qemu"
}

# report_guest DIRECTORY: shows the kernel's log if it holds trouble; returns the guest's status.
report_guest() {
	if [[ ! -s $1/status ]] || grep -qEf "$LAB/kernel-trouble.txt" "$1/console.log"; then
		say "the guest's kernel log:"
		tr -d '\r' <"$1/console.log" | tail -n 200 >&2
		cp "$1/console.log" "$OUTPUT/console.log"
		say "all of it is in $OUTPUT/console.log"
	fi
	[[ -s $1/status ]] || die "the guest crashed or hung"
	return "$(<"$1/status")"
}

# equip_guest DIRECTORY: with our modules for its kernel, and with its device.
equip_guest() {
	if [[ ${MODULES:-} != none ]]; then
		with_modules_lock stage_modules \
			"$1/lib/modules/$(<"$KERNELS/$KERNEL/release")/updates" || return
	fi
	if [[ ${DEVICE:-} ]]; then
		stage_device "$1" || return
	fi
	index_modules "$KERNEL" "$1"
}

end_run() {
	local job

	for job in $(jobs -p); do
		kill "$job" 2>/dev/null || true
	done
	rm -rf "$1"
}

# run_guest [SCRIPT [ARG...]]: a shell if there is no SCRIPT. PEER=1 adds a second guest.
run_guest() (
	local run role=alone visible=() command=() status=0 script

	if (($#)); then
		script=$(realpath -e "$1") || exit
		command=(bash "$script" "${@:2}")
		: "${TIMEOUT:=900}"
		# The script's neighbours come along, unless they would hide the guest's own files.
		case ${script%/*}/ in
		/ | /etc/* | /usr/* | /var/* | /run/* | /dev/*) visible=(--ro-bind "$script" /script)
			command[1]=/script ;;
		*) visible=(--ro-bind "${script%/*}" "${script%/*}") ;;
		esac
		exec </dev/null
	fi
	: "${TIMEOUT:=0}"

	mkdir -p "$CACHE/runs" "$OUTPUT"
	run=$(mktemp -d "$CACHE/runs/XXXXXX")
	# shellcheck disable=SC2064 # $run is out of scope by the time that the trap runs.
	trap "end_run ${run@Q}" EXIT

	equip_guest "$run/main" || exit
	if [[ ${PEER:-} ]]; then
		role=main
		start_peer "$run" "${visible[@]}" || exit
	fi
	describe_guest "$run/main" "$role" "${command[@]}"
	start_guest "$run/main" "${visible[@]}" || status=$?
	if [[ ${PEER:-} ]]; then
		stop_peer "$run" || status=$?
	fi
	report_guest "$run/main" && exit "$status"
)

# The peer always runs the stock kernel, so that the debug kernel's findings are about us.
start_peer() {
	local KERNEL=stock QEMU_ARGS='' DEVICE=''

	need_bootable_kernel stock
	equip_guest "$1/peer" || return
	describe_guest "$1/peer" peer
	start_guest "$1/peer" "${@:2}" </dev/null &
}

stop_peer() {
	touch "$1/stop"
	wait
	if grep -q 'Kernel panic' "$1/peer/console.log"; then
		say "the second guest crashed:"
		tr -d '\r' <"$1/peer/console.log" | tail -n 100 >&2
		return 1
	fi
}
