#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# rdma-core's own Python tests.
# timeout: 900
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

if [[ -e $SELFTESTS/rdma_core_except/$DRIVER.txt ]]; then
	export RDMA_CORE_EXCEPT=$SELFTESTS/rdma_core_except/$DRIVER.txt
fi
set_up one_device
set_up sysctl -q vm.nr_hugepages=32
python3 "$SELFTESTS/run_rdma_core.py" "$SELFTESTS/rdma_core_required.txt" \
	--dev "${DEVICE[server]}" --gid "${GID[server]}"
status=$?
sysctl -q vm.nr_hugepages=0
exit "$status"
