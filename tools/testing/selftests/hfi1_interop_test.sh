#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# soft_hfi1 against rdma_rxe in a second guest.
# guests: 2
DRIVER=soft_hfi1
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/hfi1.sh"

set_up two_guests
check "soft_hfi1 initiates, as ordinary RC" as_ordinary_rc
for transport in uc ud; do
	check "ibv_${transport}_pingpong" pingpong "$transport" -n 20
done
swap_hosts
set_up use_ip 6
check "rdma_rxe initiates over IPv6, as ordinary RC" as_ordinary_rc
finish
