# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# NVMe over Fabrics and NFS between the hosts that hosts.sh made. Both are kernel clients that
# keep to the initial namespace, so they need one_device or two_guests.

NQN=nqn.2000-01.test:selftest
NFS_MOUNT=/mnt/nfs
MIB=$((1 << 20))

# call_on HOST FUNCTION [ARG...]: FUNCTION may use nothing but its arguments.
call_on() {
	on "$1" bash -ec "$(declare -f "$2"); \"\$@\"" bash "${@:2}"
}

# verified_io FILE MIB [FIO-OPTION...]: the client writes that much, reads it back and compares.
verified_io() {
	sends client $(($2 * MIB)) sends server $(($2 * MIB)) run_fio "$@"
}

run_fio() {
	on client timeout $((PAIR_TIMEOUT * 3)) fio --name=verified --filename="$1" --size="$2m" \
		--direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite --bsrange=4k-1m \
		--verify=crc32c --verify_fatal=1 --verify_state_save=0 "${@:3}"
}

# start_nvme_target NQN ADDRESS Y|N: a new RAM disk. The last is whether to use SRQs.
start_nvme_target() {
	local subsystem=/sys/kernel/config/nvmet/subsystems/$1 port=/sys/kernel/config/nvmet/ports/1

	modprobe nvmet-rdma use_srq="$3"
	modprobe brd rd_nr=1 rd_size=65536
	mountpoint -q /sys/kernel/config || mount -t configfs config /sys/kernel/config
	mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
	echo 1 >"$subsystem/attr_allow_any_host"
	echo /dev/ram0 >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/enable"
	echo rdma >"$port/addr_trtype"
	echo ipv4 >"$port/addr_adrfam"
	echo "$2" >"$port/addr_traddr"
	echo 4420 >"$port/addr_trsvcid"
	ln -s "$subsystem" "$port/subsystems"
}

# stop_nvme_target NQN
stop_nvme_target() {
	cd /sys/kernel/config/nvmet || return
	rm "ports/1/subsystems/$1"
	rmdir ports/1 "subsystems/$1/namespaces/1" "subsystems/$1"
	rmmod brd nvmet-rdma
}

nvme_disk() {
	on client bash -c 'compgen -G "/dev/nvme[0-9]*n1"'
}

nvme_recoveries() {
	on client dmesg | awk '/nvme.*(error recovery|timeout|Reconnecting)/ { n++ } END { print n + 0 }'
}

stop_nvme() {
	on client nvme disconnect --nqn "$NQN"
	if [[ ${ENTER[server]} == on-peer ]]; then
		call_on server stop_nvme_target "$NQN"
		return
	fi
	# nvmet-rdma takes nvmet_config_sem and rdma_cm's handler_mutex in both orders if it has to
	# destroy its listener, which lockdep reports. Removing the device does that for it.
	rdma link del "${DEVICE[server]}"
	call_on server stop_nvme_target "$NQN"
	add_device server
	use_ip 4
}

# with_nvme Y|N FUNCTION [ARG...]: calls FUNCTION DISK [ARG...], which must cause no recovery.
with_nvme() (
	local disk recoveries
	local connect=(nvme connect --transport rdma --traddr "${IPV4[server]}" --trsvcid 4420 --nqn "$NQN")

	trap stop_nvme EXIT
	call_on server start_nvme_target "$NQN" "${IPV4[server]}" "$1"
	on client modprobe nvme-rdma
	# The debug kernel needs longer than NVMe's default timeouts to drain a deep queue.
	if [[ $KERNEL == debug ]]; then
		on client sh -c "echo $PAIR_TIMEOUT >/sys/module/nvme_core/parameters/io_timeout"
		connect+=(--keep-alive-tmo "$PAIR_TIMEOUT")
	fi
	recoveries=$(nvme_recoveries)
	on client "${connect[@]}"
	disk=$(eventually 20 nvme_disk)
	"$2" "$disk" "${@:3}"
	(($(nvme_recoveries) == recoveries)) || fail "$(on client dmesg | grep nvme | tail -n 20)"
)

# deep_queue DISK: 128 requests of 256 KiB at once.
deep_queue() {
	(($(on client sh -c 'cat /sys/class/nvme/nvme*/sqsize') >= 127))
	verified_io "$1" 40 --bsrange=256k-256k --iodepth=128 --iodepth_batch_submit=128
}

# start_nfs_server ADDRESS
start_nfs_server() {
	modprobe --all rpcrdma nfsd
	mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
	mkdir -p /mnt/export
	mount -t tmpfs export /mnt/export
	exportfs -i -o rw,fsid=0,insecure,no_root_squash,no_subtree_check 192.0.2.0/24:/mnt/export
	# It tells nfsd that no client has anything to reclaim, which spares the grace period.
	mkdir -p /run/rpc_pipefs
	mountpoint -q /run/rpc_pipefs || mount -t rpc_pipefs pipefs /run/rpc_pipefs
	nfsdcld --pipefsdir /run/rpc_pipefs --storagedir "$(mktemp -d)"
	rpc.mountd --no-nfs-version 3
	rpc.nfsd --no-nfs-version 3 --host "$1" --rdma=20049 --grace-time 10 --lease-time 10 4
}

stop_nfs_server() {
	rpc.nfsd 0
	exportfs -au
	exportfs -f
	pkill -x 'rpc.mountd|nfsdcld'
	umount --lazy /mnt/export
}

stop_nfs() {
	on client umount "$NFS_MOUNT" || true
	call_on server stop_nfs_server
}

# nfs_io MIB
nfs_io() (
	trap stop_nfs EXIT
	call_on server start_nfs_server "${IPV4[server]}"
	on client modprobe --all rpcrdma nfsv4
	on client mkdir -p "$NFS_MOUNT"
	on client timeout "$PAIR_TIMEOUT" mount -t nfs -o vers=4.2,proto=rdma,port=20049 \
		"${IPV4[server]}:/" "$NFS_MOUNT"
	verified_io "$NFS_MOUNT/aligned" "$1"
	# Odd lengths travel inline, or in chunks that need padding.
	verified_io "$NFS_MOUNT/odd" 1 --bsrange=1021-20420 --size=1100k
)
