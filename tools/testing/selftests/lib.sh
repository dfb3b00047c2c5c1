# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Everything that a selftest or a benchmark needs. For guests only.

SELFTESTS=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

if [[ ! -e /lab/settings ]]; then
	echo "Bail out! This loads kernel modules, so it runs only in a lab guest: use make test"
	exit 1
fi

# shellcheck source-path=SCRIPTDIR
source "$SELFTESTS/lib/tap.sh"
source "$SELFTESTS/lib/drivers.sh"
source "$SELFTESTS/lib/hosts.sh"
source "$SELFTESTS/lib/pairs.sh"
source "$SELFTESTS/lib/traffic.sh"
