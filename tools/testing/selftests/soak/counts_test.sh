#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Each device holds as many objects as it advertises, and no more.
# kernel: stock
# memory: 6G
# timeout: 3600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/faults.sh
source "$SELFTESTS/lib/faults.sh"
# shellcheck source=../lib/other_drivers.sh
source "$SELFTESTS/lib/other_drivers.sh"

# One process maps the rings of all queues.
set_up sysctl --quiet vm.max_map_count=1000000
for DRIVER in "${SOFT_DRIVERS[@]}"; do
	check "$DRIVER" verbs_cases direct.counts.
done
finish
