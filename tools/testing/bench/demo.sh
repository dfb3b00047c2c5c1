#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Moves verified data between two hosts over each device, then compares the rates with rdma_rxe's.
BENCH=$(dirname "$(realpath "$0")")
# shellcheck source-path=SCRIPTDIR
source "$BENCH/../selftests/lib.sh"
source "$BENCH/../selftests/efa/common.sh"

ORIGINAL=/tmp/original
COPY=/tmp/copy

# quietly COMMAND...: shows its output only if it fails.
quietly() {
	"$@" >/tmp/demo.log 2>&1 || { cat /tmp/demo.log; return 1; }
}

show_link() {
	echo "# rdma link add ${DEVICE[client]} type $DRIVER netdev ${NETDEV[client]}"
	echo "  $(on client rdma link show "${DEVICE[client]}/1")"
}

# rcopy's server never exits, so it cannot be half of a pair.
copy_a_file() {
	head -c 16M /dev/urandom >"$ORIGINAL"
	run_side server rcopy -p 7427 >/dev/null 2>&1 &
	eventually "$PAIR_TIMEOUT" is_listening cm:7427
	quietly run_side client rcopy "$ORIGINAL" "@SERVER@:$COPY" -p 7427
	eventually 5 cmp --silent "$ORIGINAL" "$COPY"
	pkill --pidfile /run/server.pid
	wait
}

show_soft_roce() {
	quietly verified_rping -C 100
	echo "  rping: 100 rounds of send, RDMA read and RDMA write, every byte verified."
	copy_a_file
	echo "  rcopy: 16 MiB of random data arrived identical."
}

show_soft_hfi1() {
	quietly verified_rping -C 20 -S 65535
	echo "  rping: 20 rounds of 64 KiB, every byte verified."
	quietly grows_by client tid_sent_writes 1 perftest ib_write_bw -s 1048576 -n 20 -t 2
	echo "  ib_write_bw: $(counter client tid_sent_writes) writes of 1 MiB went as TID RDMA."
}

show_soft_bnxt_re() {
	quietly verified_rping -C 100
	echo "  rping: 100 rounds on Broadcom's provider, every byte verified."
	quietly pingpong ud
	echo "  ibv_ud_pingpong: 100 datagrams each way, checked."
}

show_soft_efa() {
	quietly grows_by client tx_pkts 10 fabric_pingpong rdm 65536 -f efa -d @DEVICE@-rdm
	echo "  fi_pingpong: 10 rounds of 64 KiB on libfabric's efa provider, every byte verified."
}

demonstrate() {
	two_namespaces
	echo
	show_link
	"show_$DRIVER"
	tear_down
}

OURS="soft_roce soft_hfi1 soft_bnxt_re soft_efa"

echo "Two hosts (network namespaces joined by veth) on Linux $(uname -r), with each device in turn:"
for DRIVER in $OURS; do
	set_up demonstrate
done
echo
echo "Rates between those hosts, beside the kernel's rdma_rxe:"
DRIVERS=${DRIVERS:-$OURS rxe} ROUNDS=${ROUNDS:-1} \
	ROWS='^veth: (write 64 KiB$|send rate)' exec "$BENCH/bench.sh"
