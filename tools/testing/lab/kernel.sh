# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The guests' kernels. Each flavour is a directory in $KERNELS that holds:
#   vmlinuz, initramfs   what QEMU boots
#   release              what `uname -r` prints
#   modules/             the kernel's own modules, uncompressed and not yet indexed
#   build/               a tree to build external modules against

# Old point releases leave the archive, so only the series is fixed.
SERIES=7.3
KERNELS=$CACHE/kernels

# Left out because depmod reads every module at each boot.
UNUSED_MODULES=(sound drivers/{accel,ata,bluetooth,comedi,gpu,hid,hwmon,iio,input,media,mmc,mtd}
	drivers/{platform,scsi,staging,usb,video,watchdog} drivers/net/{can,ethernet,usb,wireless}
	drivers/infiniband/hw fs/{btrfs,ceph,f2fs,gfs2,ocfs2,smb} net/{bluetooth,mac80211,wireless})

# kbuild FLAVOUR MAKE-ARGUMENT...
kbuild() {
	local compiler=(CC=x86_64-linux-gnu-gcc-14)

	[[ $1 == debug ]] && compiler=(LLVM=1)
	in_root make -C "$KERNELS/$1/build" -j"$(nproc)" "${compiler[@]}" \
		KERNELRELEASE="$(<"$KERNELS/$1/release")" "${@:2}"
}

download_kernel() {
	local debs=$KERNELS/debian release version deb

	rm -rf "$debs" "$KERNELS/source"
	mkdir -p "$debs" "$KERNELS/source"
	locked apt in_writable_root apt-get update
	release=$(in_root apt-cache pkgnames "linux-binary-unsigned-$SERIES." |
		sed -En 's/^linux-binary-unsigned-([^-]+-amd64)$/\1/p' | sort -V | tail -n1)
	[[ $release ]] || die "$SUITE-backports has no $SERIES kernel"
	version=$(in_root apt-cache show "linux-binary-unsigned-$release" |
		sed -n 's/^Version: //p' | sort -V | tail -n1)
	in_root --chdir "$debs" apt-get download "linux-source-$SERIES=$version" \
		linux-{base,binary-unsigned,modules,headers}-"$release=$version"
	for deb in "$debs"/*.deb; do
		in_root dpkg-deb --extract "$deb" "$debs"
		rm "$deb"
	done
	in_root tar -C "$KERNELS/source" --strip-components=1 \
		-xf "$debs/usr/src/linux-source-$SERIES.tar.xz"
	rm "$debs/usr/src/linux-source-$SERIES.tar.xz"
	echo "$release" >"$debs/release"
}

prepare_stock_kernel() {
	local dir=$KERNELS/stock debs=$KERNELS/debian release

	release=$(<"$debs/release")
	rm -rf "$dir" "$CACHE"/output/*/{modules,clippy}-stock
	mkdir -p "$dir/build" "$dir/siw"
	echo "$release" >"$dir/release"
	cp "$(find "$debs" -type f -name 'vmlinuz*' -print -quit)" "$dir/vmlinuz"

	cp -a "$debs/usr/lib/modules/$release" "$dir/modules"
	(cd "$dir/modules/kernel" && rm -rf "${UNUSED_MODULES[@]}")
	in_root find "$dir/modules" -name '*.ko.xz' -exec unxz {} +

	# Debian's headers lack the Rust metadata; the same source and compilers reproduce it.
	cp "$debs/usr/src/linux-headers-$release"/{.config,Module.symvers} "$dir/build"
	in_root make -C "$KERNELS/source" O="$dir/build" CC=x86_64-linux-gnu-gcc-14 olddefconfig
	grep -qx CONFIG_RUST=y "$dir/build/.config" || die "the root's compilers cannot build Rust"
	kbuild stock modules_prepare

	kbuild stock M="$KERNELS/source/drivers/infiniband/sw/siw" MO="$dir/siw" \
		CONFIG_RDMA_SIW=m modules
	in_root strip --strip-debug -o "$dir/modules/kernel/drivers/infiniband/sw/siw.ko" \
		"$dir/siw/siw.ko"
}

build_debug_kernel() {
	local dir=$KERNELS/debug

	mkdir -p "$dir/build"
	in_root make -C "$KERNELS/source" O="$dir/build" LLVM=1 \
		KCONFIG_ALLCONFIG="$LAB/debug.config" allnoconfig
	if grep ^CONFIG_ "$LAB/debug.config" | grep -vxFf "$dir/build/.config"; then
		die "Kconfig dropped the options above"
	fi
	echo "$(sed 's/[+-].*//' "$KERNELS/debian/release")-debug" >"$dir/release"
	kbuild debug bzImage modules
	rm -rf "$dir/modules" "$dir/install"
	kbuild debug INSTALL_MOD_PATH="$dir/install" modules_install
	mv "$dir/install/lib/modules/$(<"$dir/release")" "$dir/modules"
	rm -rf "$dir/install" "$dir/modules/build"
	cp "$dir/build/arch/x86/boot/bzImage" "$dir/vmlinuz"
}

# index_modules FLAVOUR BASE: makes BASE/lib/modules/RELEASE, with whatever is in it already.
index_modules() {
	local release tree

	release=$(<"$KERNELS/$1/release")
	tree=$2/lib/modules/$release
	mkdir -p "$tree"
	ln -s "$KERNELS/$1/modules/kernel" "$tree"
	cp "$KERNELS/$1/modules"/modules.{order,builtin,builtin.modinfo} "$tree"
	in_root depmod --basedir "$2" "$release"
}

make_initramfs() {
	local dir=$KERNELS/$1 stage=$KERNELS/$1/stage module

	rm -rf "$stage"
	mkdir -p "$stage/files"
	index_modules "$1" "$stage"
	touch "$stage/files/modules"
	in_root modprobe --dirname "$stage" --set-version "$(<"$dir/release")" --show-depends \
		--all virtio_pci virtiofs overlay | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
		while read -r module; do
			cp "$module" "$stage/files"
			basename "$module" >>"$stage/files/modules"
		done
	cp "$ROOT/usr/bin/busybox" "$stage/files"
	cp "$LAB/guest/mount-root" "$stage/files/init"
	in_root --chdir "$stage/files" sh -c 'find . | cpio --create --format=newc' >"$dir/initramfs"
	rm -rf "$stage"
}

# need_kernel FLAVOUR
need_kernel() {
	step kernel-source "downloading Debian's $SERIES kernel" "$SERIES" download_kernel
	case $1 in
	stock)
		step kernel-stock "preparing the stock kernel for Rust modules (about 2 minutes)" \
			"$(<"$KERNELS/debian/release") ${UNUSED_MODULES[*]}" prepare_stock_kernel
		;;
	debug)
		need_packages debug-kernel
		step kernel-debug "building the debug kernel (about 20 minutes on 2 cores)" \
			"$(cat "$KERNELS/debian/release"; grep ^CONFIG_ "$LAB/debug.config")" \
			build_debug_kernel
		;;
	*) die "KERNEL is stock or debug, not '$1'" ;;
	esac
}

# need_bootable_kernel FLAVOUR
need_bootable_kernel() {
	need_kernel "$1"
	need_packages guest
	step "initramfs-$1" "making the $1 kernel's initramfs" \
		"$(stamp_of "kernel-$1"; cat "$LAB/guest/mount-root")" make_initramfs "$1"
}
