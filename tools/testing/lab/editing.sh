# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2153 # kernel.sh sets KERNELS.
# For those who read and edit the source. Both write to standard output, so that the files in the
# checkout are made by its owner and not by root.

# Prints a tar archive of the crates' documentation.
export_doc() {
	rm -rf "$OUTPUT/doc"
	build_modules "modules-$KERNEL" --silent RUSTDOC_OUTPUT="$OUTPUT/doc"
	tar -C "$OUTPUT" --create doc
}

# Prints a rust-project.json.
export_rust_project() {
	build_modules "modules-$KERNEL" --silent
	kbuild "$KERNEL" --silent rust-analyzer >&2
	in_root scripts/rust_project.py "$KERNELS/$KERNEL/build" "$OUTPUT/modules-$KERNEL" "$ROOT"
}
