#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# guest.sh FUNCTION...: what an administrator does on the machine that host.sh has installed.
set -eux -o pipefail

[[ -e /mnt/settings ]] || { echo "This is for the guests of 'make test-install'."; exit 1; }

ADDRESS=192.0.2.1
MODULES='soft_[a-z0-9_]*|efa_rs|efa_uverbs|rdma_rs'

eventually() {
	for _ in {1..120}; do
		"$@" && return
		sleep 0.5
	done
	return 1
}

idle() {
	true
}

# shows PATTERN COMMAND...
shows() {
	[[ $("${@:2}") =~ $1 ]]
}

bring_up_network() {
	eventually ip link set eth0 up
	ip address add $ADDRESS/24 dev eth0
}

rping_passes() {
	timeout 120 rping -s -a $ADDRESS -V -C 10 &
	eventually shows LISTEN rdma resource show cm_id
	timeout 120 rping -c -a $ADDRESS -V -C 10 -v | tee /run/rping
	wait $!
	(($(grep -c '^ping data' /run/rping) == 10))
}

# signed_by PATTERN
signed_by() {
	local module

	for module in soft_{roce,hfi1,bnxt_re,efa,verbs} efa_{rs,uverbs} rdma_rs; do
		shows "$1" sudo modinfo --field signer "$module"
	done
}

signed_by_dkms() {
	signed_by ^DKMS
}

signed_by_hand() {
	signed_by '^Module signing key$'
}

# Nothing is loaded by hand.
links_work() {
	local type

	bring_up_network
	for type in soft_roce soft_hfi1 soft_bnxt_re soft_efa; do
		sudo rdma link add r0 type $type netdev eth0
		eventually shows "state ACTIVE" rdma link show r0/1
		eventually shows PORT_ACTIVE ibv_devinfo -d r0
		[[ $type == soft_efa ]] || rping_passes
		rdma link delete r0
	done
}

enable_a_link() {
	sudo systemctl enable --now soft_roce@eth0
	shows "state ACTIVE" rdma link show soft_roce_eth0/1
}

link_is_back() {
	bring_up_network
	eventually shows "state ACTIVE" rdma link show soft_roce_eth0/1
	rping_passes
}

purge() {
	sudo apt purge softverbs-dkms
}

uninstall() {
	sudo make -C /home/user/softverbs uninstall
}

all_is_unloaded() {
	[[ -z $(rdma link show) ]]
	[[ $(grep -cE "^($MODULES) " /proc/modules) == 0 ]]
	[[ $(rdma link add r0 type soft_roce netdev eth0 2>&1) == *"Invalid argument"* ]]
}

for step; do
	"$step"
done
