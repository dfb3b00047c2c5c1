# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2153 # kernel.sh sets KERNELS.
# What DEVICE adds to a guest: the model of an EFA adapter, and the kernel's own driver for it.

# Debian's configuration leaves that driver out.
build_c_efa() {
	local dir=$KERNELS/$1/efa

	rm -rf "$dir"
	cp -r "$KERNELS/source/drivers/infiniband/hw/efa" "$dir"
	if ! grep -q ^CONFIG_CRC16= "$KERNELS/$1/build/.config"; then
		cp "$KERNELS/source/lib/crc/crc16.c" "$dir"
		echo 'efa-y += crc16.o' >>"$dir/Makefile"
	fi
	kbuild "$1" M="$dir" CONFIG_INFINIBAND_EFA=m modules
}

# stage_device GUEST-DIRECTORY
stage_device() {
	local modules

	[[ $DEVICE == efa || $DEVICE == efa-iommu ]] || die "DEVICE is efa or efa-iommu, not '$DEVICE'"
	step "c-efa-$KERNEL" "building the kernel's efa driver" "$(stamp_of "kernel-$KERNEL")" \
		build_c_efa "$KERNEL"
	cargo_in_root build --quiet --release --locked --package efa_model ||
		die "the device model does not build"
	modules=$1/lib/modules/$(<"$KERNELS/$KERNEL/release")/updates
	mkdir -p "$modules" "$1/efa"
	in_root strip --strip-debug -o "$modules/efa.ko" "$KERNELS/$KERNEL/efa/efa.ko"
	cp "$OUTPUT/cargo/release/efa_model" "$1/efa/model"
}
