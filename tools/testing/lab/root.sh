# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The Debian root that holds the toolchain and QEMU, and that guests boot from.

SUITE=trixie

install_host_packages() {
	local missing=()

	[[ $(uname -m) == x86_64 ]] || die "the lab needs an x86-64 machine"
	command -v mmdebstrap >/dev/null || missing+=(mmdebstrap)
	command -v bwrap >/dev/null || missing+=(bubblewrap)
	[[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || missing+=(debian-archive-keyring)
	[[ -e /etc/ssl/certs/ca-certificates.crt ]] || missing+=(ca-certificates)
	((${#missing[@]})) || return 0
	say "installing on this machine: ${missing[*]}"
	apt-get -qq update >&2
	DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >&2
}

# sandbox [BWRAP-OPTION...] COMMAND...: nothing inside can load a module or outlive COMMAND.
sandbox() {
	env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp LANG=C.UTF-8 TERM="${TERM:-dumb}" \
		${http_proxy:+"http_proxy=$http_proxy"} ${https_proxy:+"https_proxy=$https_proxy"} \
		${no_proxy:+"no_proxy=$no_proxy"} \
		"$(command -v bwrap)" --die-with-parent --unshare-pid --cap-drop CAP_SYS_MODULE "$@"
}

# in_root [BWRAP-OPTION...] COMMAND...
# The root and the checkout are read-only; the checkout and the cache keep their own paths.
in_root() {
	sandbox --ro-bind "$ROOT/usr" /usr --ro-bind "$ROOT/etc" /etc --ro-bind "$ROOT/var" /var \
		--symlink usr/bin /bin --symlink usr/sbin /sbin \
		--symlink usr/lib /lib --symlink usr/lib64 /lib64 \
		--dev /dev --proc /proc --perms 1777 --dir /tmp \
		--ro-bind /etc/resolv.conf /etc/resolv.conf --ro-bind /etc/hosts /etc/hosts \
		--ro-bind "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" \
		/etc/ssl/certs/ca-certificates.crt \
		--ro-bind "$CHECKOUT" "$CHECKOUT" --bind "$CACHE" "$CACHE" --chdir "$CHECKOUT" "$@"
}

in_writable_root() {
	sandbox --bind "$ROOT" / --dev /dev --proc /proc --chdir / \
		--ro-bind /etc/resolv.conf /etc/resolv.conf --ro-bind /etc/hosts /etc/hosts \
		--setenv DEBIAN_FRONTEND noninteractive "$@"
}

bootstrap_root() {
	rm -rf "$ROOT" "$CACHE"/stamps/{suites,packages-*}
	mmdebstrap --mode=root --variant=apt --include=ca-certificates \
		--aptopt='APT::Install-Recommends "false"' --aptopt='APT::Sandbox::User "root"' \
		--aptopt='Acquire::Retries "3"' --aptopt='Acquire::Languages "none"' \
		--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
		"$SUITE" "$ROOT" ${SOFTVERBS_MIRROR:+"$SOFTVERBS_MIRROR"}
	# Packages must not start their daemons on the host.
	printf '#!/bin/sh\nexit 101\n' >"$ROOT/usr/sbin/policy-rc.d"
	chmod +x "$ROOT/usr/sbin/policy-rc.d"
	touch "$ROOT/etc/hosts"
}

# The kernel and QEMU come from backports; uDAPL was last packaged in bookworm.
add_suites() {
	local mirror

	mirror=$(grep -om1 '[a-z]*://[^ ]*' "$ROOT/etc/apt/sources.list")
	printf 'deb %s %s main\n' "$mirror" "$SUITE-backports" "$mirror" bookworm \
		>"$ROOT/etc/apt/sources.list.d/lab.list"
	printf 'Package: %s\nPin: release n=%s\nPin-Priority: %s\n\n' \
		'src:qemu src:seabios' "$SUITE-backports" 600 '*' bookworm 50 \
		>"$ROOT/etc/apt/preferences.d/lab"
}

apt_install() {
	in_writable_root apt-get update
	in_writable_root dpkg --configure --pending
	in_writable_root apt-get install --yes --no-upgrade "$@"
	in_writable_root apt-get clean
}

# need_packages LIST: installs whatever the root lacks of packages/LIST.txt.
need_packages() {
	local packages

	mapfile -t packages < <(sed 's/#.*//' "$LAB/packages/$1.txt" | grep -o "[^[:space:]]\+")
	step "packages-$1" "installing the $1 packages into the lab's root" "" \
		locked apt apt_install "${packages[@]}"
}

need_root() {
	locked host install_host_packages
	step root "making a Debian $SUITE root in $ROOT" "$SUITE" bootstrap_root
	# Mount points, in case either lies under the read-only /usr or /var.
	mkdir -p "$ROOT$CHECKOUT" "$ROOT$CACHE"
	step suites "adding backports" "$SUITE" add_suites
	need_packages toolchain
}
