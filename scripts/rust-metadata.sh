#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# rust-metadata.sh KDIR TREE MAKE-ARGUMENT...: makes TREE a kernel tree to build Rust modules in.
#
# Debian's headers lack the metadata that Rust modules compile against. The kernel's source, its
# configuration and the same compilers reproduce it.
set -eu
KDIR=$1 TREE=$2
shift 2
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/kernel.sh"

PACKAGE=linux-source-$(series)
STAMP=$TREE/.prepared-for

# version_of PACKAGE: the one that is installed, if any.
version_of() {
	dpkg-query --show --showformat='${Version}' "$1" 2>/dev/null || true
}

# Most of the source's bulk is of no use here.
unpack() {
	tar -C "$TREE" --strip-components=1 --exclude='*/drivers/*.c' \
		--exclude='*/drivers/gpu/drm/amd/include/*' --extract "$@"
}

# The source package is one for a whole series, so the installed one is often of another kernel.
get_source() {
	tarball=usr/src/$PACKAGE.tar.xz wanted=$(version_of "linux-headers-$(release)")
	if [ "${KSOURCE:-}" ]; then
		unpack --file "$KSOURCE"
	elif [ -e "/$tarball" ] && [ "${wanted:-$(version_of "$PACKAGE")}" = "$(version_of "$PACKAGE")" ]; then
		unpack --file "/$tarball"
	elif [ "$wanted" ] && (cd "$TREE" && apt-get download "$PACKAGE=$wanted"); then
		dpkg-deb --fsys-tarfile "$TREE/$PACKAGE"_*.deb | tar -xO "./$tarball" | unpack --xz
		rm "$TREE/$PACKAGE"_*.deb
	else
		die "the headers of Linux $(release) lack the Rust metadata, and its source is not to be had." \
			"Install $PACKAGE${wanted:+=$wanted}, name its tarball in KSOURCE, or upgrade the kernel."
	fi
	case $(release) in
	"$(make -s --no-print-directory -C "$TREE" kernelversion)"[-+]*) ;;
	*) die "${KSOURCE:-/$tarball} is not the source of Linux $(release). Set KSOURCE to that." ;;
	esac
}

# Kconfig drops what the installed tools cannot build, which would change the layout of structures.
check_options() {
	lost=$(grep '=[ym]$' "$KDIR/.config" | grep -v '^CONFIG_CC_CAN_LINK' |
		grep -vxFf "$TREE/.config" | head -n 5 | xargs)
	[ -z "$lost" ] ||
		die "the tools here cannot build Linux $(release) with $lost." \
			"Install the packages that Documentation/install.md lists."
}

inputs=$(cat "$KDIR/.config" "$KDIR/Module.symvers" | sha256sum)
[ -e "$STAMP" ] && [ "$(cat "$STAMP")" = "$inputs" ] && exit

echo "Regenerating the Rust metadata of Linux $(release), which takes a few minutes"
rm -rf "$TREE"
mkdir -p "$TREE"
get_source
cp "$KDIR/.config" "$KDIR/Module.symvers" "$TREE"
make -s -C "$TREE" "$@" rustavailable
make -s -C "$TREE" "$@" olddefconfig
check_options
make -s -C "$TREE" "$@" modules_prepare
echo "$inputs" >"$STAMP"
