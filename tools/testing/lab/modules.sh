# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds this checkout's modules for a lab kernel, outside the checkout.

# build_modules DIRECTORY-NAME [MAKE-ARGUMENT...]
build_modules() {
	mkdir -p "$OUTPUT/$1"
	kbuild "$KERNEL" --no-print-directory M="$CHECKOUT" MO="$OUTPUT/$1" "${@:2}" modules >&2
}

# with_modules_lock COMMAND...
with_modules_lock() {
	locked "modules-$KERNEL-${OUTPUT##*/}" "$@"
}

# stage_modules DESTINATION: a copy, so that a later build cannot change a running guest's.
stage_modules() {
	local object

	build_modules "modules-$KERNEL" --silent || die "the modules do not build"
	mkdir -p "$1"
	while read -r object; do
		[[ $object == /* ]] || object=$OUTPUT/modules-$KERNEL/$object
		cp "${object%.o}.ko" "$1"
	done <"$OUTPUT/modules-$KERNEL/modules.order"
}
