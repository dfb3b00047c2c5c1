#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# What overloaded queues leave of a CPU and of a cgroup, on a clock that counts instructions.
# timeout: 600
# icount: 1
# kernel: stock
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/other_drivers.sh"

for DRIVER in soft_roce soft_efa; do
	check "$DRIVER" verbs_cases wire.{latency,overload,peer_charging}.
done
finish
