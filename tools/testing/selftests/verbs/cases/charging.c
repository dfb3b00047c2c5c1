// SPDX-License-Identifier: GPL-2.0
/* Kernel memory that a process causes to be allocated is charged to its cgroup. */
#include <sys/param.h>
#include <unistd.h>

#include "fixture.h"

#define ENOUGH (16 * MIB)
#define MOST_OBJECTS 64

static struct ibv_device_attr device;

static void add_cq(void)
{
	MADE(ibv_create_cq(client.context, MIN(device.max_cqe, 32768), NULL, NULL, 0));
}

static void add_qp(void)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(&client);

	attr.cap.max_send_wr = attr.cap.max_recv_wr = 4096;
	MADE(create_qp(&attr));
}

static void add_srq(void)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 4096, .max_sge = config.max_sge } };

	MADE(ibv_create_srq(client.pd, &init));
}

static const struct kind {
	const char *name;
	unsigned int transports;
	void (*add)(void);
} kinds[] = {
	{ "cq", RC | SRD, add_cq },
	{ "qp", RC | SRD, add_qp },
	{ "srq", RC, add_srq },
};

/* In the kernel or, for a provider that brings its own rings, pinned in this process. */
static int64_t all_charged(void)
{
	return charged_kernel_memory() + figure_in("/sys/fs/cgroup/verbs_test/memory.stat", "anon");
}

static int64_t all_used(void)
{
	return KIB * (figure_in("/proc/meminfo", "SUnreclaim:") +
		      figure_in("/proc/meminfo", "VmallocUsed:") +
		      figure_in("/proc/meminfo", "AnonPages:"));
}

/* ib_core charges its own part of each object to nobody, but that is small. */
static void queues(const struct kind *kind)
{
	int64_t used, charged;

	join_new_cgroup();
	set_up();
	MUST(ibv_query_device(client.context, &device));
	used = all_used();
	charged = all_charged();
	for (int i = 0; i < MOST_OBJECTS && all_used() - used < ENOUGH; i++)
		kind->add();
	used = all_used() - used;
	charged = all_charged() - charged;
	note("%ld bytes are used, and %ld charged", used, charged);
	CHECK(charged > ENOUGH / 4 && charged > used * 3 / 4);
}
TEST_EACH(queues, kinds, RC | SRD | NO_TRAFFIC)

#define MOST_PARKED (8 * MIB)

static void packets_that_wait_for_a_page(void)
{
	uint64_t dropped;
	int64_t charged;
	int faults;

	join_new_cgroup();
	config.registration = EXPLICIT_ODP;
	config.buffer_size = 512 * KIB;
	set_up();
	faults = withhold(server.buffer);
	dropped = read_counter(&server, "odp_backlog_full");
	charged = charged_kernel_memory();
	while (read_counter(&server, "odp_backlog_full") == dropped) {
		struct transfer write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, config.buffer_size);

		post_request(&write);
		expect_sent(&write);
	}
	charged = charged_kernel_memory() - charged;
	note("%ld bytes are charged", charged);
	CHECK(charged > MOST_PARKED / 2 && charged < MOST_PARKED * 3);
	MUST(ibv_destroy_qp(server.qp));
	close(faults);
}
TEST(packets_that_wait_for_a_page, UC | WIRE_ONLY | SLOW)
