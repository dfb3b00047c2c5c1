#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# efa_rs resets its adapter before a kexec. The new kernel runs this script again, and reads what
# the model has traced meanwhile.
# device: efa
# kernel: stock
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$SELFTESTS/efa_rs/model.sh"

KEXEC_MARKER=softverbs.after_kexec

# Does not return if it succeeds.
kexec_with_open_context() {
	local image_directory

	image_directory=$(sed -n 's/^image=//p' /lab/settings)
	load efa_rs
	stdbuf -oL ibv_asyncwatch -d efa_0 >/tmp/events &
	eventually "$PAIR_TIMEOUT" grep -q 'async event FD' /tmp/events
	model trace=1
	"$PROGRAMS/selftests/efa_rs/kexec" "$image_directory"/{vmlinuz,initramfs} \
		"$(</proc/cmdline) $KEXEC_MARKER"
}

check_shutdown_reset() {
	diff <(printf '%s\n' "RESET reason=6" "objects: 0") <(model_report)
}

check_adapter_works() {
	load efa_rs
	control_path region 2
}

grep -qw "$KEXEC_MARKER" /proc/cmdline || set_up kexec_with_open_context
check "the adapter was reset, with the reason for a shutdown" check_shutdown_reset
check "the new kernel can use it" check_adapter_works
finish
