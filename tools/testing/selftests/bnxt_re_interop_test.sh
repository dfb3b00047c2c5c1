#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# soft_bnxt_re against rdma_rxe in a second guest.
# guests: 2
DRIVER=soft_bnxt_re
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/bnxt_re.sh"

set_up two_guests
bnxt_re_programs "soft_bnxt_re initiates, IPv4"
swap_hosts
set_up use_ip 6
bnxt_re_programs "rdma_rxe initiates, IPv6"
finish
