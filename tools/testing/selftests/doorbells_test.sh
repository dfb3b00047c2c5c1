#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The doorbells that soft_bnxt_re and soft_efa emulate in the page fault handler.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/other_drivers.sh"

for DRIVER in soft_bnxt_re soft_efa; do
	check "$DRIVER" verbs_cases direct.doorbells.
done
finish
