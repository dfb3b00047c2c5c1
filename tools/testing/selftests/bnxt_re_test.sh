#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# soft_bnxt_re with itself and with soft_roce, its own verbs cases, and its removal.
# timeout: 600
DRIVER=soft_bnxt_re
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/lib/bnxt_re.sh"
source "$SELFTESTS/lib/other_drivers.sh"

check "UD completions, flushing, resizing and four threads" verbs_cases .bnxt_re.
check "data, lists and queues" verbs_cases 'wire.data.mixed_' 'direct.sge_lists.' \
	'direct.completions.' 'direct.states.' 'direct.srq.'

set_up two_namespaces
bnxt_re_programs "with itself"
set_up serve_with soft_roce
bnxt_re_programs "with soft_roce"
check "rmmod under traffic" unloads_under_traffic
finish
