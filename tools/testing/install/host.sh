# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034,SC2153 # The variables are shared with the lab's files.
# `make test-install`: installs softverbs on a fresh Debian with only Debian's kernel, first as the
# .deb and then from a clone, uses it, and removes it again.
#
# Compiling in an emulated guest would take most of an hour. So the installations run on the host's
# processor, in a throw-away root where nothing can load a module and `uname -r` names that root's
# kernel. Guests then boot that root, with systemd, and do all the rest: see guest.sh.

INSTALL=$CHECKOUT/tools/testing/install
MACHINE=$OUTPUT/machine
DEB='/home/user/softverbs/build/softverbs-dkms_*_all.deb'

# on_machine COMMAND...
on_machine() {
	ROOT=$MACHINE in_writable_root --setenv PATH /usr/local/bin:/usr/sbin:/usr/bin "$@"
}

# as_user SHELL-COMMAND
as_user() {
	on_machine setpriv --reuid user --regid user --clear-groups env HOME=/home/user \
		sh -ec "cd; $1"
}

# as_the_manual_says PATTERN: runs the command of install.md that has it, in the clone. It runs as
# root, since sudo can gain no rights in the sandbox.
as_the_manual_says() {
	local command

	command=$(sed -z 's/\\\n//g' "$CHECKOUT/Documentation/install.md" | grep -m1 "^sudo .*$1")
	on_machine sh -exc "cd /home/user/softverbs; $command"
}

# stage DESCRIPTION FUNCTION [ARG...]: one result. The first failure ends the test.
stage() {
	local log=$OUTPUT/install.log

	say "$1 ..."
	# In a job, errexit holds although its status is tested.
	"${@:2}" >"$log" 2>&1 </dev/null &
	if ! wait $!; then
		tail -n 60 "$log"
		record_failure "$1"
		summarise
	fi
	[[ -z ${V:-} ]] || cat "$log"
	record "$1" true
}

make_machine() {
	local ROOT=$MACHINE

	CACHE=$OUTPUT bootstrap_root
	add_suites
	apt_install linux-{binary-unsigned,modules,headers}-"$RELEASE" systemd udev dbus git make sudo \
		iproute2 rdma-core ibverbs-providers ibverbs-utils rdmacm-utils
	(cd "$MACHINE/usr/lib/modules/$RELEASE/kernel" && rm -rf "${UNUSED_MODULES[@]}")
	# shellcheck disable=SC2016 # For that script.
	printf '#!/bin/sh\n[ "$1" = -r ] && echo %s || exec /usr/bin/uname "$@"\n' "$RELEASE" \
		>"$MACHINE/usr/local/bin/uname"
	chmod +x "$MACHINE/usr/local/bin/uname"
	echo 'APT::Get::Assume-Yes "true";' >"$MACHINE/etc/apt/apt.conf.d/yes"
	on_machine depmod "$RELEASE"
	on_machine systemd-machine-id-setup
	on_machine useradd --create-home user
}

# The repository holds the checkout as it is now, committed or not.
clone_and_package() {
	source_files | tar -C "$CHECKOUT" --create --files-from - |
		on_machine setpriv --reuid user --regid user --clear-groups \
			tar -C /home/user --extract --one-top-level=origin
	as_user 'git init -q origin; git -C origin add .
		git -C origin -c user.name=user -c user.email=user@example.org commit -qm All
		git clone file:///home/user/origin softverbs; cd softverbs; make deb'
}

# The files of the system that an installation may touch, but for the signing key of DKMS.
list_files() {
	(cd "$MACHINE" && find boot etc usr var/lib/dkms ! -name 'mok.*' ! -name .updated | sort &&
		sort "usr/lib/modules/$RELEASE"/modules.{dep,alias} | sha256sum)
}

install_dependencies() {
	on_machine apt-get satisfy --yes "$(on_machine sh -c "dpkg-deb --field $DEB Depends")"
	on_machine apt-get clean
	# What a first boot makes is not ours.
	boot idle
	list_files >"$OUTPUT/files-before"
}

nothing_is_left() {
	list_files | diff "$OUTPUT/files-before" -
}

# says MESSAGE SHELL-COMMAND: `make` fails in the clone with that one line, and make's own.
says() {
	local output

	! output=$(as_user "cd softverbs; $2" 2>&1) || return
	echo "$output"
	[[ $(grep -v '^make: ' <<<"$output") =~ ^softverbs:\ [^$'\n']*$1[^$'\n']*$ ]]
}

unfit_kernels_are_explained() {
	local copy="rm -rf ~/other; mkdir -p ~/other/include/generated; cd /lib/modules/$RELEASE/build
		cp --parents .config include/generated/utsrelease.h ~/other; cd ~/softverbs"
	local fake='printf "#!/bin/sh\necho %s\n"'

	says "no kernel headers" "make KDIR=/nowhere"
	says "without CONFIG_RUST" "$copy; sed -i /CONFIG_RUST=y/d ~/other/.config; make KDIR=~/other"
	says "only the $SERIES series" \
		"$copy; sed -i s/$SERIES/6.12/ ~/other/include/generated/*; make KDIR=~/other"
	says "needs 'rustc .*is 'rustc 1.0.0'" \
		"$fake 'rustc 1.0.0' >~/tool; chmod +x ~/tool; make RUSTC=/home/user/tool"
	says "needs 'bindgen .*is 'bindgen 0.1.0'" "$fake 'bindgen 0.1.0' >~/tool; make BINDGEN=/home/user/tool"
	says "needs 'rustc .*is 'not installed'" "make RUSTC=missing"
}

install_package() {
	as_the_manual_says softverbs-dkms_ || {
		tail -n 40 "$MACHINE"/var/lib/dkms/softverbs/*/build/make.log
		return 1
	}
}

second_kernel_gets_modules() {
	on_machine apt-get install linux-{binary-unsigned,modules,headers}-"$SECOND"
	[[ $(on_machine modinfo --set-version "$SECOND" --field vermagic soft_roce) == "$SECOND "* ]]
}

nothing_is_left_of_either() {
	on_machine apt-get purge linux-{base,binary-unsigned,modules,headers}-"$SECOND"
	nothing_is_left
}

# The package's build has downloaded the kernel's source. This one finds it installed.
install_from_clone() {
	local version

	version=$(on_machine dpkg-query --show --showformat="\${Version}" "linux-headers-$RELEASE")
	on_machine apt-get install --yes "linux-source-$SERIES=$version"
	as_the_manual_says rust-src
	rm "$MACHINE"/var/lib/dkms/mok.*
	as_the_manual_says mkdir
	as_the_manual_says openssl
	list_files >"$OUTPUT/files-before"
	as_user "cd softverbs; make -j$(nproc)"
	# That tree now stands for headers that ship the Rust metadata.
	as_user "cd softverbs; make -j$(nproc) KDIR=\$PWD/build/$RELEASE/kernel"
	on_machine sudo make -C /home/user/softverbs install
	[[ -z $(find "$MACHINE/home/user" -user root) ]]
}

# boot FUNCTION...: runs those of guest.sh on the machine, whose NIC leads nowhere.
boot() {
	# Or the first fsync in the guest would wait for all that the host has written.
	sync --file-system "$MACHINE"
	GUEST_INIT=$INSTALL/init MODULES=none SHARE=$MACHINE APPEND=net.ifnames=0 \
		QEMU_ARGS="-netdev hubport,id=n,hubid=0 -device virtio-net-pci,netdev=n,romfile=" \
		run_guest "$INSTALL/guest.sh" "$@"
}

test_installation() {
	local KERNEL=stock RELEASE SECOND

	need_guest
	RELEASE=$(<"$KERNELS/stock/release")
	# Another flavour stands for a new release, since the archive keeps only one of those.
	SECOND=${RELEASE%-amd64}-cloud-amd64
	mkdir -p "$OUTPUT"
	stage "a Debian $SUITE with Linux $RELEASE" make_machine
	stage "git clone and make deb, as a user" clone_and_package
	stage "the package's dependencies install" install_dependencies
	stage "an unfit kernel or compiler is explained" unfit_kernels_are_explained
	stage "the package installs" install_package
	stage "a second kernel gets the modules too" second_kernel_gets_modules
	stage "its links work" boot signed_by_dkms links_work enable_a_link
	stage "a link comes back, and the package is purged" boot link_is_back purge all_is_unloaded
	stage "the package leaves nothing behind" nothing_is_left_of_either
	stage "make, and make install" install_from_clone
	stage "its links work, and make uninstall" \
		boot signed_by_hand links_work enable_a_link uninstall all_is_unloaded
	stage "make uninstall leaves nothing behind" nothing_is_left
	rm -rf "$MACHINE"
	summarise
}
