#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Other people's programs and middleware, with their default settings: rdma_cm's examples,
# rsockets, uDAPL, libfabric, UCX and Open MPI.
# timeout: 600
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

OWN=$PROGRAMS/selftests/programs
GROUP=233.252.0.1

# cm_example PORT PROGRAM [OPTION...]
cm_example() {
	pair "cm:$1" "$2" -b @SERVER@ "${@:3}" -- "$2" -s @SERVER@ "${@:3}"
}

has_joined() {
	[[ $(on server ip maddress show dev "${NETDEV[server]}") == *"$GROUP"* ]]
}

# The receiver ends only once it has every datagram.
multicast() {
	local receiver

	run_side server mckey -m "$GROUP" -b @SERVER@ -C 20 -S 1000 &
	receiver=$!
	eventually "$PAIR_TIMEOUT" has_joined
	run_side client mckey -m "$GROUP" -b "${ADDRESS[client]}" -C 20 -S 1000 -s
	wait "$receiver"
	eventually 20 refused has_joined
}

# rcopy's server never ends.
copies_a_file() {
	head -c 4M /dev/urandom >/tmp/original
	run_side server rcopy -p 7427 &
	eventually "$PAIR_TIMEOUT" is_listening cm:7427
	run_side client rcopy /tmp/original @SERVER@:/tmp/copy -p 7427
	eventually 20 cmp /tmp/original /tmp/copy
	pkill --pidfile /run/server.pid
	rm /tmp/original /tmp/copy
}

# Each side's adapter has the same name, because dtest's client opens the server's.
describe_adapters() {
	local host

	for host in server client; do
		echo "adapter u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0" \
			"\"${NETDEV[$host]} 0\" \"\"" >"/tmp/dat.$host"
	done
}

# dapl_example PROGRAM [OPTION...]: some first agree on their options over TCP.
dapl_example() {
	local listener='cm:[0-9]+'

	[[ $1 == dtest || $1 == dtestx ]] && listener=tcp:15828
	pair "$listener" env DAT_OVERRIDE=/tmp/dat.server "$1" -P adapter -s "${@:2}" -- \
		env DAT_OVERRIDE=/tmp/dat.client "$1" -P adapter -h @SERVER@ "${@:2}"
	neither_side_said 'error|\bERR\b|fail'
}

# dapltest exits with 0 whatever happens, and its server never ends.
dapl_transactions() {
	local common=(-D adapter -n 45100)

	run_side server env DAT_OVERRIDE=/tmp/dat.server dapltest -T S "${common[@]}" &
	eventually "$PAIR_TIMEOUT" is_listening 'cm:[0-9]+'
	run_side client env DAT_OVERRIDE=/tmp/dat.client dapltest -T T "${common[@]}" -s @SERVER@ \
		-V -t 2 -w 4 -i 10 client RW 4096 4 server RR 2048 4 client SR 1024 4 \
		server SR 1024 4 2>&1 | tee "$CLIENT_LOG"
	pkill -KILL -x dapltest
	grep -q 'Total RDMA Write' "$CLIENT_LOG"
	refused grep -Ei 'error|fail' "$CLIENT_LOG"
}

# fabric PROVIDER DOMAIN ENDPOINT BYTES
fabric() {
	local command=(fi_pingpong -p "$1" -d "$2" -e "$3" -S "$4" -c -I 5)

	sends client $((5 * $4)) pair tcp:47592 "${command[@]}" -- "${command[@]}" @SERVER@
}

# ucx TRANSPORTS OPTION...: without a terminal, Debian's server takes itself for an MPI job.
ucx() {
	local line="UCX_NET_DEVICES=@DEVICE@:1 UCX_TLS=$1 ucx_perftest ${*:2} -n 50 -w 5"

	pair tcp:13337 script -qec "$line" /dev/null -- script -qec "$line @SERVER@" /dev/null
}

# uct TRANSPORT OPTION...: one of UCX's transports, without its protocol layer.
uct() {
	ucx "$1" -d @DEVICE@:1 -x "$@"
}

# mpi MPIRUN-OPTION...
mpi() {
	sends server $((16 << 20)) timeout $((PAIR_TIMEOUT * 2)) mpirun --allow-run-as-root \
		--oversubscribe -np 2 --mca btl self "$@" "$OWN/mpi_exchange"
}

set_up two_namespaces
for options in "rc -o" "rc -o -P" "rc -O" "srq -o"; do
	read -ra words <<<"$options"
	check "on-demand ping-pong: $options" sends client 400000 pingpong "${words[@]}"
done
check "ping-pong with the new posting interface" sends client 400000 pingpong rc -N
check "ucmatose" sends client 40000 cm_example 7471 ucmatose -c 8 -C 50
check "udaddy" sends client 10000 cm_example 7174 udaddy -S 1000
check "mckey" sends client 20000 multicast
check "rstream" sends client 1000000 cm_example 7471 rstream -T v -S 65536 -C 20 -I 1
check "rcopy" sends client $((4 << 20)) copies_a_file

set_up describe_adapters
check "uDAPL: dtest" sends client 600000 dapl_example dtest -b 65536 -B 10
check "uDAPL: dtest, verified" sends client 600000 dapl_example dtest -W -D -b 65536 -B 10
check "uDAPL: dtestx" sends client 1000 dapl_example dtestx
check "uDAPL: dtestcm" sends client 5000 dapl_example dtestcm -c 20
check "uDAPL: dtestsrq" sends client 1000 dapl_example dtestsrq
check "uDAPL: dapltest" sends client 1000000 dapl_transactions

check "libfabric: msg" fabric verbs @DEVICE@ msg 1048576
check "libfabric: rdm" fabric verbs @DEVICE@ rdm 1048576
check "libfabric: dgram" fabric verbs @DEVICE@-dgram dgram 1024
check "libfabric: rxd" fabric 'verbs;ofi_rxd' @DEVICE@-dgram rdm 65536

check "UCX: rc_verbs messages" sends client 1000 uct rc_verbs -t am_lat
check "UCX: rc_verbs get" sends server 3000000 uct rc_verbs -t get -D zcopy -s 65536
check "UCX: rc_verbs put" sends client 3000000 uct rc_verbs -t put_bw -D zcopy -s 65536
check "UCX: ud_verbs messages" sends client 1000 uct ud_verbs -t am_lat
for transports in rc_verbs,ud_verbs ud_verbs; do
	check "UCX: tagged, on $transports" sends client 3000000 ucx "$transports" -t tag_bw -s 65536
done
set_up tear_down

set_up one_device
set_up describe_adapters
check "uDAPL: 1 to 32 segments, with and without empty ones" sends server 1000000 \
	env DAT_OVERRIDE=/tmp/dat.server timeout "$PAIR_TIMEOUT" "$OWN/dapl_segments" adapter
check "Open MPI on UCX" mpi --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
	-x "UCX_NET_DEVICES=${DEVICE[server]}:1" -x UCX_TLS=rc_verbs,ud_verbs,self
check "Open MPI on libfabric" mpi --mca pml cm --mca mtl ofi \
	--mca mtl_ofi_provider_include 'verbs;ofi_rxm'
finish
