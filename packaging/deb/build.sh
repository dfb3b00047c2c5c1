#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# build.sh DIRECTORY: makes the DKMS package there. Needs dpkg-deb, and neither root nor a kernel.
set -eu
OUTPUT=$(realpath -m "$1")
cd "$(dirname "$0")/../.."
. scripts/links.sh

command -v dpkg-deb >/dev/null || { echo "softverbs: 'make deb' needs dpkg-deb." >&2; exit 1; }
VERSION=$(sed -n 's/^PACKAGE_VERSION=//p' packaging/dkms.conf)
STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
SOURCE=$STAGE/usr/src/softverbs-$VERSION
DOCS=$STAGE/usr/share/doc/softverbs-dkms

mkdir -p "$SOURCE" "$DOCS" "$STAGE/DEBIAN" "$OUTPUT"
find drivers include rust -type f \( -name '*.rs' -o -name '*.[ch]' \) ! -name '*.mod.c' \
	-exec cp --parents -t "$SOURCE" {} +
cp --parents -t "$SOURCE" Makefile Kbuild rust/Kbuild.bindings rust/bindgen_parameters \
	scripts/check-kernel.sh scripts/kernel.sh scripts/links.sh scripts/rust-metadata.sh
cp packaging/dkms.conf "$SOURCE"
cp -r README.md CHANGELOG.md Documentation "$DOCS"
cp COPYING "$DOCS/copyright"
install_units packaging/link.service "$STAGE/usr/lib/systemd/system"

sed "/^#/d; s/@VERSION@/$VERSION/" packaging/deb/control >"$STAGE/DEBIAN/control"
echo "Installed-Size: $(du -sk "$STAGE/usr" | cut -f1)" >>"$STAGE/DEBIAN/control"
for script in postinst prerm; do
	sed "s/@VERSION@/$VERSION/g" "packaging/deb/$script" >"$STAGE/DEBIAN/$script"
	chmod +x "$STAGE/DEBIAN/$script"
done
(cd "$STAGE" && find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums)
chmod -R u=rwX,go=rX "$STAGE"
dpkg-deb --root-owner-group -Zxz --build "$STAGE" "$OUTPUT/softverbs-dkms_${VERSION}_all.deb"
