# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# What the scripts here know of the kernel whose headers are in $KDIR.

die() {
	echo "softverbs: $*" >&2
	exit 1
}

# config OPTION: its value, without quotes.
config() {
	sed -n "s/^CONFIG_$1=\"\{0,1\}\([^\"]*\).*/\1/p" "$KDIR/.config"
}

release() {
	cut -d'"' -f2 "$KDIR/include/generated/utsrelease.h"
}

series() {
	release | sed 's/^\([0-9]*\.[0-9]*\).*/\1/'
}

has_rust_metadata() {
	[ -e "$KDIR/rust/libkernel.rmeta" ]
}
