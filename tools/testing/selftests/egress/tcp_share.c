// SPDX-License-Identifier: GPL-2.0
/*
 * tcp_share SOURCE SINK SINK_IPV4 write|read tcp|rdma MEGABYTES [QP_COUNT]
 *
 * Moves data from the namespace "client" to "server" over TCP and RDMA at once. The stream that is
 * named starts first, and runs alone for 1 MB. After a further warm-up of 2 MB, the two move
 * MEGABYTES together. Prints the goodput of each, and TCP's percentage of the sum.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "endpoint.h"

enum { TCP = 1, RDMA = 2, MAX_QPS = 64, MESSAGE_SIZE = 128 << 10, MESSAGES_IN_FLIGHT = 8 };

static struct sender senders[MAX_QPS];
static int in_flight[MAX_QPS], qp_count, tcp_source, tcp_sink;
static enum ibv_wr_opcode opcode;

static int create_socket(const char *namespace_path)
{
	int fd;

	CHECK(!setns(open(namespace_path, O_RDONLY), CLONE_NEWNET));
	CHECK((fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
	return fd;
}

static void connect_tcp(const char *sink_address)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int listener = create_socket("/run/netns/server");
	socklen_t size = sizeof(address);

	CHECK(inet_aton(sink_address, &address.sin_addr));
	CHECK(!bind(listener, &address, size) && !listen(listener, 1));
	CHECK(!getsockname(listener, &address, &size));
	tcp_source = create_socket("/run/netns/client");
	CHECK(!connect(tcp_source, &address, size));
	CHECK((tcp_sink = accept(listener, NULL, NULL)) >= 0);
}

/* Each of these two keeps its stream busy, and returns the bytes that have arrived. */
static long run_tcp(void)
{
	static char buffer[256 << 10];
	ssize_t received;

	send(tcp_source, buffer, sizeof(buffer), MSG_DONTWAIT);
	received = recv(tcp_sink, buffer, sizeof(buffer), MSG_DONTWAIT | MSG_TRUNC);
	return received > 0 ? received : 0;
}

static long run_rdma(void)
{
	long bytes = 0;

	for (int i = 0; i < qp_count; i++) {
		int completed = poll_completions(&senders[i]);

		bytes += (long)completed * MESSAGE_SIZE;
		for (in_flight[i] -= completed; in_flight[i] < MESSAGES_IN_FLIGHT; in_flight[i]++)
			post_send(&senders[i], opcode, MESSAGE_SIZE);
	}
	return bytes;
}

/* Runs `streams` until `total_bytes` have arrived, and returns TCP's percentage of them. */
static int run_streams(int streams, double total_bytes, const char *phase)
{
	double start = get_time(), last_progress = start, to_megabits;
	long tcp_bytes = 0, rdma_bytes = 0;

	while (tcp_bytes + rdma_bytes < total_bytes) {
		bool expired = get_time() - last_progress > PROGRESS_TIMEOUT_SECONDS;
		long previous_bytes = tcp_bytes + rdma_bytes;

		tcp_bytes += streams & TCP ? run_tcp() : 0;
		rdma_bytes += streams & RDMA ? run_rdma() : 0;
		if (tcp_bytes + rdma_bytes > previous_bytes)
			last_progress = get_time();
		else if (expired)
			errx(1, "%s: no data for %d s", phase, PROGRESS_TIMEOUT_SECONDS);
		usleep(10000);
	}
	to_megabits = 8e-6 / (get_time() - start);
	fprintf(stderr, "%s: TCP %.1f Mbit/s, RDMA %.1f Mbit/s\n", phase, tcp_bytes * to_megabits,
		rdma_bytes * to_megabits);
	return 100 * tcp_bytes / (tcp_bytes + rdma_bytes);
}

int main(int argc, char **argv)
{
	struct endpoint source, sink;

	CHECK(argc == 7 || argc == 8);
	qp_count = argc == 8 ? atoi(argv[7]) : 1;
	CHECK(qp_count <= MAX_QPS);
	opcode = strcmp(argv[4], "read") ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	open_endpoint(&source, argv[1]);
	open_endpoint(&sink, argv[2]);
	for (int i = 0; i < qp_count; i++) {
		struct sender from = create_sender(&source, IBV_QPT_RC, 0);
		struct sender to = create_sender(&sink, IBV_QPT_RC, 0);

		connect_senders(&from, &to, 0);
		senders[i] = opcode == IBV_WR_RDMA_READ ? to : from;
	}
	/* TCP sizes its packets by its lowest RTT, so it connects only when it is to start. */
	if (!strcmp(argv[5], "rdma"))
		run_streams(RDMA, 1e6, "alone");
	connect_tcp(argv[3]);
	if (!strcmp(argv[5], "tcp"))
		run_streams(TCP, 1e6, "alone");
	run_streams(TCP | RDMA, 2e6, "warm-up");
	printf("%d\n", run_streams(TCP | RDMA, atof(argv[6]) * 1e6, "together"));
	/* Reset, since an orphan with unsent data would keep its namespace. */
	CHECK(!setsockopt(tcp_source, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger)));
	return 0;
}
