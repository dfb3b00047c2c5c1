#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Verified SENDs, WRITEs, READs and atomics against rdma_rxe, over an impaired link.
# On the instruction clock, a slow host causes no timeouts, after which rdma_rxe can misnumber packets.
# icount: 1
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"
# shellcheck source=topology.sh
source "$SELFTESTS/mixed_traffic/topology.sh"

# The roles are those of the client: "q" for the requester, "s" for the responder.
check_impaired() {
	check "$DRIVER, $1 towards the $2, roles $3" run_impaired "$@"
}

# Nothing acknowledges READ responses, so only back-pressure keeps them from overrunning the qdisc.
read_through_local_bottleneck() {
	on client tc qdisc add dev "${NETDEV[client]}" root tbf rate 50mbit burst 32k limit 600k
	swap_hosts
	perftest ib_read_bw -s $((2 << 20)) -n 5 -t 1
	on server tc -s qdisc show dev "${NETDEV[server]}" | grep 'dropped 0,'
}

set_up create_bridged_hosts
for impairment in loss duplication; do
	check_impaired "$impairment" server qs
	check_impaired "$impairment" client qs
done
check_impaired reordering client qs
check_impaired reordering server q
# rdma_rxe's requester completes a READ with partial data if an earlier ACK arrives amid its
# response, whatever the responder is. A READ of one MTU has no such interval.
check_impaired reordering server s 1024
check "$DRIVER, long READs by rdma_rxe do not overrun the local qdisc" read_through_local_bottleneck

WQE_COUNT=150
if [[ $DRIVER == soft_roce ]]; then
	for DRIVER in soft_hfi1 soft_bnxt_re; do
		set_up remove_networks
		set_up create_bridged_hosts
		check_impaired loss server qs
		check_impaired loss client qs
	done
fi
finish
