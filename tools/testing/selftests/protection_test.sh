#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Keys, limits, bad packets and scribbled rings on the drivers that the verbs selftest leaves out.
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/other_drivers.sh"

for DRIVER in soft_hfi1 soft_bnxt_re soft_efa; do
	check "$DRIVER" verbs_cases wire.{protection,limits,packets,scribbling,kernel_memory,charging}. \
		direct.{limits,charging,udata,unsupported}.
done
finish
