#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# check-kernel.sh KDIR: fails, with the cause and the fix, unless we can build for that kernel.
set -eu
KDIR=$1
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/kernel.sh"

SERIES=7.3
# The first that knows the options in rust/bindgen_parameters.
OLDEST_BINDGEN=0.71.1

check_kernel() {
	{ [ -e "$KDIR/.config" ] && [ -e "$KDIR/include/generated/utsrelease.h" ]; } ||
		die "there are no kernel headers in $KDIR. Install those of a $SERIES kernel" \
			"(Debian: linux-headers-\$(uname -r)) or set KDIR. 'make demo' needs none."
	[ "$(series)" = $SERIES ] ||
		die "Linux $(release) is not supported, only the $SERIES series is." \
			"Install and boot such a kernel (Debian 13: from trixie-backports)."
	[ "$(config RUST)" = y ] ||
		die "Linux $(release) was built without CONFIG_RUST." \
			"Use a kernel that has it, such as Debian's, or rebuild this one with CONFIG_RUST=y."
	[ "$(config INFINIBAND_USER_ACCESS)" ] ||
		die "Linux $(release) was built without CONFIG_INFINIBAND_USER_ACCESS." \
			"Use a kernel that has it, such as Debian's, or rebuild this one with it."
}

# version_of PROGRAM
version_of() {
	"$1" --version 2>/dev/null || echo "not installed"
}

# Rust has no stable ABI, so only the very compiler that built the kernel will do.
check_rustc() {
	wanted=$(config RUSTC_VERSION_TEXT) found=$(version_of "${RUSTC:-rustc}")
	[ "$found" = "$wanted" ] ||
		die "Linux $(release) needs '$wanted', but ${RUSTC:-rustc} is '$found'." \
			"Install that compiler (Debian: rustc and rust-src), and put it first in PATH or in RUSTC."
}

# Regenerated metadata must have the bindings that the kernel has.
check_bindgen() {
	wanted=$(config BINDGEN_VERSION_TEXT) found=$(version_of "${BINDGEN:-bindgen}")
	if has_rust_metadata; then
		wanted="bindgen $OLDEST_BINDGEN"
		case $found in
		bindgen*) ! printf '%s\n' "$wanted" "$found" | sort --version-sort --check=quiet || return 0 ;;
		esac
	fi
	[ "$found" = "$wanted" ] ||
		die "Linux $(release) needs '$wanted', but ${BINDGEN:-bindgen} is '$found'." \
			"Install that version (Debian: bindgen), and put it first in PATH or in BINDGEN."
}

check_kernel
check_rustc
check_bindgen
