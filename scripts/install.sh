#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# install.sh install KDIR BUILT | uninstall KDIR: the modules in BUILT, and the systemd units.
set -eu
KDIR=$2
SCRIPTS=$(dirname "$0")
# shellcheck source-path=SCRIPTDIR
. "$SCRIPTS/kernel.sh"
. "$SCRIPTS/links.sh"

[ -e "$KDIR/.config" ] || die "there are no kernel headers in $KDIR. Set KDIR."
ROOT=${INSTALL_MOD_PATH:-}
MODULES=$ROOT/lib/modules/$(release)/updates/softverbs
UNITS=$ROOT/usr/local/lib/systemd/system
# DKMS's, so that one enrolled key serves both ways of installing.
: "${MOK_KEY:=/var/lib/dkms/mok.key}" "${MOK_CERT:=/var/lib/dkms/mok.pub}"

[ "$ROOT" ] || [ "$(id -u)" = 0 ] || die "run 'make $1' as root."

install_modules() {
	rm -rf "$MODULES"
	mkdir -p "$MODULES"
	sed 's/\.o$/.ko/' "$1/modules.order" | while read -r module; do
		target=$MODULES/${module##*/}
		(cd "$1" && cat "$module") >"$target"
		strip --strip-debug "$target"
		if [ -r "$MOK_KEY" ] && [ "$(config MODULE_SIG)" ]; then
			"$KDIR/scripts/sign-file" "$(config MODULE_SIG_HASH)" "$MOK_KEY" "$MOK_CERT" "$target"
		fi
	done
	echo "Installed the modules in $MODULES"
	[ -r "$MOK_KEY" ] ||
		echo "They are unsigned, since there is no $MOK_KEY. For Secure Boot, see Documentation/install.md."
}

remove_empty() {
	[ ! -d "$1" ] || rmdir --ignore-fail-on-non-empty "$1"
}

uninstall() {
	rm -rf "$MODULES"
	remove_empty "${MODULES%/*}"
	# Those of other kernels still need the units.
	for other in "$ROOT"/lib/modules/*/updates/softverbs; do
		[ ! -e "$other" ] || return 0
	done
	[ "$ROOT" ] || retire_links
	for type in $LINK_TYPES; do
		rm -f "$UNITS/$type@.service"
	done
	remove_empty "$UNITS"
	remove_empty "${UNITS%/*}"
}

umask 022
case $1 in
install)
	install_modules "$3"
	install_units "$SCRIPTS/../packaging/link.service" "$UNITS"
	;;
uninstall) uninstall ;;
esac
depmod ${ROOT:+--basedir "$ROOT"} "$(release)"
[ "$ROOT" ] || [ ! -d /run/systemd/system ] || systemctl daemon-reload
