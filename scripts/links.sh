# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=sh
# The systemd units that make links, for both ways of installing.

LINK_TYPES="soft_roce soft_hfi1 soft_bnxt_re soft_efa"

# install_units UNIT DIRECTORY: the unit takes its link type from the name that it is given.
install_units() {
	for type in $LINK_TYPES; do
		install -D -m 644 "$1" "$2/$type@.service"
	done
}

# Ends and disables the units' links, and unloads the drivers that have no other device.
retire_links() {
	for type in $LINK_TYPES; do
		for link in /etc/systemd/system/*.wants/"$type"@*.service; do
			[ ! -L "$link" ] || { rm "$link" && rmdir --ignore-fail-on-non-empty "${link%/*}"; }
		done
	done
	# In a chroot, the kernel is someone else's.
	[ -d /run/systemd/system ] || return 0
	for driver in $LINK_TYPES efa_rs; do
		systemctl stop "$driver@*.service" || true
		if grep -qsx "$driver" /sys/class/infiniband/*/node_desc; then
			echo "softverbs: $driver stays loaded, since it still has a device." >&2
		else
			rmmod "$driver" 2>/dev/null || true
		fi
	done
	# These are refused while a driver needs them.
	rmmod soft_verbs efa_uverbs rdma_rs 2>/dev/null || true
}
