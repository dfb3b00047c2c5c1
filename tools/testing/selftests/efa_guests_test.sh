#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# libfabric's efa provider between two guests.
# guests: 2

export DRIVER=soft_efa
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/efa/common.sh"

# crosses rdm|dgram SIZE [OPTION...]: both devices have received all of the messages.
crosses() {
	grows_by server rx_bytes $(($2 * 10)) grows_by client rx_bytes $(($2 * 10)) fabric_pingpong "$@"
}

set_up two_guests soft_efa
check "fi_pingpong, rdm, 4 KiB" crosses rdm 4096
# The default fabric, efa-direct, silently skips what does not fit one SEND.
check "fi_pingpong, rdm, 1 MiB" crosses rdm 1048576 -f efa
check "fi_pingpong, dgram, 4 KiB" crosses dgram 4096
finish
