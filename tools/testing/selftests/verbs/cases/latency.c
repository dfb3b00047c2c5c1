// SPDX-License-Identifier: GPL-2.0
/* What one process's queues leave of a CPU for other tasks. overload_test.sh runs these. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "connections.h"
#include "fixture.h"

/* On any other clock, the cases do not exist. */
#define WITH_ICOUNT(flags) (has_instruction_clock() ? (flags) | WIRE_ONLY | SLOW : 0)

#define CONNECTION_COUNT 1024
#define MAX_LATENCY_SECONDS 0.001
#define MAX_DEPTH 65535

static void set_policy(int policy)
{
	struct sched_param parameters = { .sched_priority = policy == SCHED_FIFO };

	MUST(pthread_setschedparam(pthread_self(), policy, &parameters));
}

/* Returns the iterations per second of a loop that makes no system call. */
static double measure_loop_rate(double seconds)
{
	double start = now(), end;
	long iteration_count = 0;

	for (; (end = now()) < start + seconds; iteration_count++)
		for (volatile int i = 0; i < 2000; i++)
			;
	return iteration_count / (end - start);
}

static void expect_cpu_share(int policy, double idle_rate, double min_share)
{
	double share;

	set_policy(policy);
	share = measure_loop_rate(0.06) / idle_rate;
	printf("# a %s loop keeps %.1f%% of the CPU\n",
	       policy == SCHED_FIFO ? "SCHED_FIFO" : "SCHED_OTHER", 100 * share);
	CHECK(share >= min_share);
}

static void expect_low_latency(const char *what, double seconds)
{
	printf("# the slowest %s takes %.3f ms\n", what, seconds * 1e3);
	CHECK(seconds < MAX_LATENCY_SECONDS);
}

/* Polls without sleeping, so that under SCHED_FIFO no worker thread helps. */
static void spin_for_successes(struct ibv_cq *cq, int count)
{
	while (count--) {
		double deadline = now() + 0.5;
		struct ibv_wc wc;

		while (!ibv_poll_cq(cq, 1, &wc))
			CHECK(now() < deadline);
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	}
}

static void qps_waiting_in_rnr(void)
{
	static struct endpoint ends[2 * CONNECTION_COUNT];
	static struct transfer sends[CONNECTION_COUNT];
	double idle_rate, slowest_post = 0;

	config.depth = config.max_sge = 1;
	config.cq_size = CONNECTION_COUNT;
	config.ack_timeout = ACK_TIMEOUT_67_MS;
	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	add_connections(ends, CONNECTION_COUNT);
	set_policy(SCHED_FIFO);
	usleep(10000);
	idle_rate = measure_loop_rate(0.01);
	for (int i = 0; i < CONNECTION_COUNT; i++) {
		double start;

		sends[i] = plan(&ends[2 * i], IBV_WR_SEND, 0, 0, 64);
		start = now();
		post_request(&sends[i]);
		slowest_post = MAX(slowest_post, now() - start);
		if (slowest_post >= MAX_LATENCY_SECONDS)
			break;
	}
	expect_low_latency("post", slowest_post);
	expect_cpu_share(SCHED_FIFO, idle_rate, 0.9);
	expect_cpu_share(SCHED_OTHER, idle_rate, 0.25);
	expect_cpu_share(SCHED_FIFO, idle_rate, 0.9);

	for (int i = 0; i < CONNECTION_COUNT; i++)
		post_receive(&sends[i]);
	spin_for_successes(server.recv_cq, CONNECTION_COUNT / 16);
	set_policy(SCHED_OTHER);
	for (int i = 0; i < CONNECTION_COUNT; i++) {
		CHECK_EQ(next_completion(client.send_cq).status, IBV_WC_SUCCESS);
		if (i >= CONNECTION_COUNT / 16)
			CHECK_EQ(next_completion(server.recv_cq).status, IBV_WC_SUCCESS);
	}
	memcpy(model_of(server.buffer), client.buffer, 64);
}
TEST(qps_waiting_in_rnr, WITH_ICOUNT(RC | SRD))

static void long_writes(void)
{
	struct transfer write;
	double idle_rate;

	config.buffer_size = 4 * MIB;
	set_up();
	set_policy(SCHED_FIFO);
	idle_rate = measure_loop_rate(0.01);
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, config.buffer_size);
	for (int i = 0; i < 8; i++)
		post_request(&write);
	/* The 16 runs that the last post has paid for take 9 ms, spread over several ticks. */
	measure_loop_rate(0.03);
	expect_cpu_share(SCHED_FIFO, idle_rate, 0.9);
	set_policy(SCHED_OTHER);
	for (int i = 0; i < 8; i++)
		finish(&write);
}
TEST(long_writes, WITH_ICOUNT(RC | SRD))

static atomic_bool is_resized;

static void *measure_wakeups(void *slowest_wakeup)
{
	double *slowest = slowest_wakeup;

	set_policy(SCHED_FIFO);
	while (!is_resized) {
		double start = now();

		usleep(100);
		*slowest = MAX(*slowest, now() - start);
	}
	return NULL;
}

static void resize_cq(void)
{
	MUST(ibv_resize_cq(server.recv_cq, 2 * MAX_DEPTH));
	is_resized = true;
}

static void resize_srq(void)
{
	MUST(ibv_modify_srq(server.srq, &(struct ibv_srq_attr){ .max_wr = MAX_DEPTH },
			    IBV_SRQ_MAX_WR));
	is_resized = true;
}

static void expect_timely_wakeups(void (*resize)(void))
{
	double slowest_wakeup = 0;
	pthread_t thread;

	MUST(pthread_create(&thread, NULL, measure_wakeups, &slowest_wakeup));
	usleep(1000);
	slowest_wakeup = 0;
	resize();
	MUST(pthread_join(thread, NULL));
	expect_low_latency("wakeup", slowest_wakeup);
}

static void resize_of_full_cq(void)
{
	struct ibv_qp_init_attr_ex attr;
	struct ibv_recv_wr *bad;

	config.cq_size = MAX_DEPTH;
	set_up();
	attr = qp_attributes(&server);
	attr.cap = (struct ibv_qp_cap){ 1, MAX_DEPTH, 1, 1, 0 };
	server.qp = MADE(create_qp(&attr));
	MUST(make_ready(&server, &client));
	for (int i = 0; i < MAX_DEPTH; i++)
		MUST(ibv_post_recv(server.qp, &(struct ibv_recv_wr){ .wr_id = i }, &bad));
	move_to(&server, IBV_QPS_ERR);
	usleep(100000);
	expect_timely_wakeups(resize_cq);
	for (int i = 0; i < MAX_DEPTH; i++)
		expect_completion(server.recv_cq, i, IBV_WC_WR_FLUSH_ERR);
}
TEST(resize_of_full_cq, WITH_ICOUNT(RC))

static void resize_of_full_srq(void)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = MAX_DEPTH, .max_sge = 1 } };
	struct ibv_recv_wr *bad;

	set_up();
	server.srq = MADE(ibv_create_srq(server.pd, &attr));
	for (int i = 0; i < MAX_DEPTH; i++)
		MUST(ibv_post_srq_recv(server.srq, &(struct ibv_recv_wr){ .wr_id = i }, &bad));
	expect_timely_wakeups(resize_srq);
}
TEST(resize_of_full_srq, WITH_ICOUNT(RC))
