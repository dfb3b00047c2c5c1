#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Each fault once, under verified traffic on all four software drivers.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/faults.sh
source "$SELFTESTS/lib/faults.sh"

set_up add_networks
set_up with_each_driver start_traffic
for fault in "${DRIVER_FAULTS[@]}"; do
	check "${fault//_/ }" with_each_driver "$fault"
done
check "namespace is deleted" namespace_is_deleted
if (($(nproc) > 1)); then
	check "cpu is unplugged" cpu_is_unplugged
fi
check "every request completes once at the end" with_each_driver stop_traffic
finish
