# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # Other files use these variables.
# Paths, progress messages and cached steps, shared by the lab's host-side scripts.

LAB=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
CHECKOUT=$(realpath "$LAB/../../..")
CACHE=$(realpath -m "${SOFTVERBS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/softverbs}")
ROOT=$CACHE/root
# What is built from this checkout; other checkouts share the rest of the cache.
OUTPUT=$CACHE/output/$(basename "$CHECKOUT")-$(sha256sum <<<"$CHECKOUT" | cut -c1-8)
KERNEL=${KERNEL:-stock}

# The make variables that reach the guest, and those that only the host side reads.
GUEST_SETTINGS=(KERNEL DRIVER DRIVERS ROWS ROUNDS DURATION ICOUNT RDMA_CORE_ONLY V)
HOST_SETTINGS=(MODULES TESTS TIMEOUT SHARE PEER DEVICE CPUS MEMORY APPEND QEMU_ARGS
	SOFTVERBS_MIRROR http_proxy https_proxy no_proxy SSL_CERT_FILE)

say() {
	echo "lab: $*" >&2
}

die() {
	say "$*"
	exit 1
}

# The root's files belong to many users, and Ubuntu restricts user namespaces: so use sudo.
become_root() {
	local name settings=("SOFTVERBS_CACHE=$CACHE")

	mkdir -p "$CACHE"
	((EUID == 0)) && return
	command -v sudo >/dev/null || die "run this as root, or install sudo"
	for name in "${GUEST_SETTINGS[@]}" "${HOST_SETTINGS[@]}"; do
		[[ -v $name ]] && settings+=("$name=${!name}")
	done
	exec sudo env "${settings[@]}" "$0" "$@"
}

# locked NAME COMMAND...: runs COMMAND in a subshell, once nobody else holds the lock NAME.
locked() (
	local lock

	mkdir -p "$CACHE/locks"
	exec {lock}>"$CACHE/locks/${1//\//-}"
	if ! flock --nonblock "$lock"; then
		say "waiting for another run to finish with $1"
		flock "$lock"
	fi
	"${@:2}"
)

# step NAME DESCRIPTION INPUTS FUNCTION [ARG...]
# Runs FUNCTION unless it has already succeeded with the same source text and INPUTS.
step() {
	local stamp=$CACHE/stamps/$1 digest

	digest=$({ declare -f "$4"; echo "${@:3}"; } | sha256sum)
	is_stamped || locked "$1" run_step "$@"
}

is_stamped() {
	[[ -f $stamp && $(<"$stamp") == "$digest" ]]
}

run_step() {
	local log=$CACHE/logs/$1.log start=$SECONDS job ticks=0

	is_stamped && return
	mkdir -p "$CACHE/logs" "$CACHE/stamps"
	rm -f "$stamp"
	say "$2"
	"${@:4}" >"$log" 2>&1 </dev/null &
	job=$!
	while kill -0 "$job" 2>/dev/null; do
		sleep 0.25
		((++ticks % 80)) || say "  $((SECONDS - start)) s: $(tail -n1 "$log" | cut -c1-90)"
	done
	if ! wait "$job"; then
		tail -n 40 "$log" >&2
		die "$1 failed; the whole log is $log"
	fi
	echo "$digest" >"$stamp"
	say "  done in $((SECONDS - start)) s"
}

# stamp_of NAME: the input to give a step that must be redone whenever step NAME is.
stamp_of() {
	cat "$CACHE/stamps/$1"
}
