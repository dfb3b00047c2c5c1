# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Runs a server and its client on the hosts that hosts.sh made.

PAIR_TIMEOUT=${PAIR_TIMEOUT:-30}
[[ $KERNEL == debug ]] && PAIR_TIMEOUT=$((PAIR_TIMEOUT * 4))

# What the two sides of the latest pair printed.
SERVER_LOG=/tmp/server.log
CLIENT_LOG=/tmp/client.log

# is_listening tcp:PORT | cm:PORT: on the server, with a socket or through rdma_cm.
is_listening() {
	case $1 in
	tcp:*) [[ $(on server ss -Hltn "sport = :${1#*:}") ]] ;;
	cm:*) on server rdma resource show cm_id | grep -E "state LISTEN.*:${1#*:}\b" >/dev/null ;;
	esac
}

listening_or_gone() {
	is_listening "$1" || ! kill -0 "$2" 2>/dev/null
}

# pair LISTENER SERVER-COMMAND... -- CLIENT-COMMAND...: both must succeed within PAIR_TIMEOUT.
# The client starts once is_listening LISTENER. In either command, @DEVICE@ and @GID@ stand for
# that side's own, and @SERVER@ for the server's address.
pair() {
	local listener=$1 server=() job server_status=0 client_status=0

	shift
	while [[ $1 != -- ]]; do
		server+=("$1")
		shift
	done
	shift

	: >"$CLIENT_LOG"
	run_side server "${server[@]}" >"$SERVER_LOG" 2>&1 &
	job=$!
	eventually "$PAIR_TIMEOUT" listening_or_gone "$listener" "$job" &&
		run_side client "$@" >"$CLIENT_LOG" 2>&1 || client_status=$?
	if ((client_status)); then
		on server pkill --pidfile /run/server.pid || true
	fi
	wait "$job" || server_status=$?

	awk '{ print (FILENAME == ARGV[1] ? "server: " : "client: ") $0 }' "$SERVER_LOG" "$CLIENT_LOG"
	((server_status == 0 && client_status == 0)) ||
		fail "exit status: server $server_status, client $client_status (124 is a timeout)"
}

# run_side HOST COMMAND...
run_side() {
	local host=$1 words=("${@:2}")

	words=("${words[@]//@DEVICE@/${DEVICE[$host]}}")
	words=("${words[@]//@GID@/${GID[$host]:-0}}")
	words=("${words[@]//@SERVER@/${ADDRESS[server]}}")
	# shellcheck disable=SC2016 # For the inner shell.
	on "$host" sh -c 'echo $$ >"/run/$0.pid"; exec "$@"' "$host" \
		timeout --kill-after=3 "$PAIR_TIMEOUT" "${words[@]}"
}

# neither_side_said PATTERN: for programs that report bad data and still exit with 0.
neither_side_said() {
	refused grep -Ei "$1" "$SERVER_LOG" "$CLIENT_LOG"
}

# pingpong rc|uc|ud|srq [OPTION...]
pingpong() {
	local command=("ibv_$1_pingpong" -d @DEVICE@ -g @GID@ -c -n 100 "${@:2}")

	# Its socket listens on IPv4 alone; the GID decides what RDMA uses.
	pair tcp:18515 "${command[@]}" -- "${command[@]}" "${IPV4[server]}" &&
		neither_side_said 'invalid data'
}

# verified_rping [OPTION...]: sends, RDMA reads and RDMA writes, with every byte compared.
verified_rping() {
	local options=(-a @SERVER@ -V -C 20 -S 16000 "$@")

	pair cm:7174 rping -s "${options[@]}" -- rping -c "${options[@]}" &&
		neither_side_said 'mismatch|cq completion failed'
}

# verified_traffic: some data that is compared, by a program that the driver can run.
verified_traffic() {
	if [[ $DRIVER == soft_efa ]]; then
		pingpong ud
	else
		verified_rping
	fi
}

# verified_datagrams COUNT PERCENT: at least PERCENT of COUNT UD datagrams come back, all intact.
verified_datagrams() {
	local program=$PROGRAMS/selftests/programs/ud_echo

	pair cm:7175 "$program" server @SERVER@ 7175 -- "$program" client @SERVER@ 7175 "$1" "$2"
}

# perftest PROGRAM [OPTION...]: with -R, through rdma_cm. PERFTEST_WRAPPER runs the client.
perftest() {
	local listener=tcp:18515 command=("$1" -d @DEVICE@ -F "${@:2}") target=${IPV4[server]}

	[[ $DRIVER == soft_efa && " $* " != *" -c "* ]] && command+=(-c SRD)
	# After repeated timeouts, rdma_rxe misnumbers its packets.
	[[ $KERNEL == debug ]] && command+=(--qp-timeout 18)
	if [[ " $* " == *" -R "* ]]; then
		listener=cm:18515 target=@SERVER@
		[[ ${ADDRESS[server]} == *:* ]] && command+=(--ipv6-addr)
	else
		command+=(-x @GID@)
	fi
	command+=(-- ${PERFTEST_WRAPPER:+"$PERFTEST_WRAPPER"} "${command[@]}" "$target")
	pair "$listener" "${command[@]}" && return
	# With -R, the server listens a second time only after it has told the client to connect.
	grep -q 'REJECTED; error: 8\.' "$CLIENT_LOG" && pair "$listener" "${command[@]}"
}
