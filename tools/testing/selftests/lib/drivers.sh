# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The link type under test, and the modules behind link types.

export DRIVER=${DRIVER:-soft_roce}

# module_of LINK-TYPE
module_of() {
	case $1 in
	rxe) echo rdma_rxe ;;
	*) echo "$1" ;;
	esac
}

is_loaded() {
	[[ -e /sys/module/$1/initstate ]]
}

# loaded_drivers: ours and their peers, each before the modules that it depends on.
loaded_drivers() {
	awk '$1 ~ /^(soft_.*|efa_rs|efa_uverbs|rdma_rs|rdma_rxe|siw)$/ { print $1 }' /proc/modules
}

unload_drivers() {
	local module

	for module in $(loaded_drivers); do
		eventually 10 rmmod "$module" || return
	done
}

# rdma_devices: the names of all RDMA devices that this namespace sees.
rdma_devices() {
	[[ ! -d /sys/class/infiniband ]] || ls /sys/class/infiniband
}

# kernel_log_is_clean: judges, and clears, what the kernel has logged since the last call.
kernel_log_is_clean() {
	local log

	log=$(dmesg --read-clear) || return
	! grep -E -m1 -B3 -A55 -f "$CHECKOUT/tools/testing/lab/kernel-trouble.txt" <<<"$log"
}
