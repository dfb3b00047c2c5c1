#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Many connections, and many loads of the modules, leave the kernel's resources as they were.
# kernel: stock
# boot: own
# timeout: 3600
# Without the next line, the slab allocator counts the free objects in its caches as used.
# append: slab_debug=Z
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/faults.sh
source "$SELFTESTS/lib/faults.sh"

# On each of the four drivers.
CONNECTIONS=1250
LOADS=100

# A line "NAME COUNT" for each kind of thing that could leak. Those with "=" must not change at all.
resources() {
	local cache

	echo 3 >/proc/sys/vm/drop_caches
	for cache in /sys/kernel/slab/*; do
		[[ -L $cache ]] || echo 1 >"$cache/shrink"
	done
	# The kernel keeps freed vmalloc areas for a long time. Those in use are counted below.
	awk 'NR > 2 && $1 != "vmap_area" { print "slab:" $1, $2 }' /proc/slabinfo
	awk '/^Percpu:/ { print "per_cpu_pages", $2 / 4 }' /proc/meminfo
	echo "vmalloc_areas $(grep -vc unpurged /proc/vmallocinfo)"
	awk '/^nr_foll_pin_acquired/ { n += $2 } /^nr_foll_pin_released/ { n -= $2 }
		END { print "=pinned_pages", n }' /proc/vmstat
	awk '{ print "=users_of_" $1, $3 }' /proc/modules
	echo "=udp_sockets $({ ss -Huan; on server ss -Huan; } | wc -l)"
	rdma resource show | awk '{ for (i = 3; i < NF; i += 2) print "=" $2 $i, $(i + 1) }'
}

# are_at_baseline TIMES: one object lost each time would show as twice the growth that is allowed.
are_at_baseline() {
	resources >/tmp/after
	awk -v noise=$(($1 / 2)) 'NR == FNR { before[$1] = $2; next }
		/^=/ ? $2 != before[$1] : $2 - before[$1] > noise { print $1, before[$1], $2; bad = 1 }
		END { exit bad }' /tmp/before /tmp/after >/tmp/grown
}

# leaves_nothing COMMAND TIMES: the first few times fill caches.
leaves_nothing() {
	"$1" 5
	resources >/tmp/before
	"$1" "$2"
	eventually 60 are_at_baseline "$2" || fail "$(</tmp/grown)"
}

connect() {
	local PAIR_TIMEOUT=900 connects=("$PROGRAMS/selftests/faults/connects" "$1")

	if [[ $DRIVER == soft_efa ]]; then
		"${connects[@]}" srd "${DEVICE[client]}" "${DEVICE[server]}"
	else
		pair cm:7174 "${connects[@]}" server @SERVER@ 7174 -- "${connects[@]}" client @SERVER@ 7174
	fi
}

use_once() {
	add_device server
	add_device client
	start_traffic
	stop_traffic
}

# rmmod removes the devices.
load() {
	local times

	for ((times = $1; times; times--)); do
		with_each_driver use_once
		rmmod "${SOFT_DRIVERS[@]}"
		unload_drivers
	done
}

# ss would load these between two counts.
set_up modprobe --all inet_diag udp_diag
set_up add_networks
set_up with_each_driver start_traffic
set_up with_each_driver stop_traffic
for driver in "${SOFT_DRIVERS[@]}"; do
	use_driver "$driver"
	check "$DRIVER: $CONNECTIONS connections" leaves_nothing connect "$CONNECTIONS"
done
set_up unload_drivers
check "$LOADS loads of all modules, each with traffic" leaves_nothing load "$LOADS"
finish
