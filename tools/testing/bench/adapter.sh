#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Times the control paths of efa_rs and of the kernel's efa driver, on the model of an adapter.
set -e
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../selftests/lib.sh"
# shellcheck source-path=SCRIPTDIR/../selftests
source "$SELFTESTS/efa_rs/model.sh"

# sample WORK CASE...
sample() {
	printf 'model: %s\tus\t%s\t%s\t\n' "$1" "$driver" "$(control_path "${@:2}" || echo failed)"
}

for ((round = 0; round < ${ROUNDS:-3}; round++)); do
	for driver in efa_rs efa; do
		load "$driver"
		sample "create and destroy a QP" qp_time
		sample "register and deregister 4 KiB" mr_time 1
		sample "register and deregister 1 MiB" mr_time 256
		sample "register and deregister 32 MiB" mr_time 8192
		rmmod "$driver"
	done
done >/tmp/samples.tsv
python3 "$(dirname "$0")/report.py" /tmp/samples.tsv
printf -- '- model: an emulated EFA adapter, whose own time is part of every figure\n'
