#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# rdma_rxe's requester, in a second guest, waits for our responder's slow page faults.
# guests: 2
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

# The server's limit also covers the start of the client, in the other guest.
PAIR_TIMEOUT=$((PAIR_TIMEOUT * 3))
PROGRAM=$PROGRAMS/selftests/paging/stalled_responder

set_up two_guests
swap_hosts
check "WRITE, SEND and READ outlast the retry count" \
	pair cm:18530 "$PROGRAM" server @SERVER@ -- "$PROGRAM" client @SERVER@
finish
