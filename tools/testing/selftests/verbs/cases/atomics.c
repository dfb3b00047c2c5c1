// SPDX-License-Identifier: GPL-2.0
/* Atomic operations, atomic write and flush. */
#include <pthread.h>
#include <stdatomic.h>

#include "fixture.h"

static const struct operation atomics[] = {
	{ "fetch_add", RC, IBV_WR_ATOMIC_FETCH_AND_ADD },
	{ "compare_swap", RC, IBV_WR_ATOMIC_CMP_AND_SWP },
	{ "atomic_write", RC, IBV_WR_ATOMIC_WRITE },
};

static void changes_one_word(const struct operation *operation)
{
	set_up();
	for (int i = 0; i < 4; i++) {
		/* Only the remote word has to be aligned. */
		struct transfer atomic = plan(&client, operation->opcode, 16 * i + 1, 64, 8);

		if (i & 1)
			memcpy(&atomic.compare_add, server.buffer + 64, sizeof(uint64_t));
		if (i & 2)
			atomic.api = BUILDERS;
		perform(&atomic);
	}
}
TEST_EACH(changes_one_word, atomics, RC | BASIC)

/* Only the builders let such a request past the provider. */
static void misaligned(const struct operation *operation)
{
	struct transfer atomic;

	set_up();
	atomic = plan(&client, operation->opcode, 0, 4, 8);
	atomic.api = BUILDERS;
	expect_nak(&atomic, IBV_WC_REM_INV_REQ_ERR);
}
TEST_EACH(misaligned, atomics, RC)

/* More than may be outstanding. A retransmitted one must not be carried out again. */
static void each_happens_once(void)
{
	struct transfer adds[24];

	set_up();
	for (int round = 0; round < 6; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(adds); i++) {
			adds[i] = plan(&client, IBV_WR_ATOMIC_FETCH_AND_ADD, 8 * i, 0, 8);
			start(&adds[i]);
		}
		for (size_t i = 0; i < ARRAY_SIZE(adds); i++)
			finish(&adds[i]);
		verify_memory();
	}
}
TEST(each_happens_once, RC | BASIC)

#define INCREMENTS 200

static void *increment(void *end)
{
	static atomic_int threads;
	size_t result_offset = 8 * threads++;

	for (int i = 0; i < INCREMENTS; i++) {
		struct transfer add = plan(end, IBV_WR_ATOMIC_FETCH_AND_ADD, result_offset, 0, 8);

		add.compare_add = 1;
		start(&add);
		expect_sent(&add);
	}
	return NULL;
}

static void two_connections_lose_no_update(void)
{
	pthread_t thread;

	set_up();
	MUST(pthread_create(&thread, NULL, increment, another_connection(&client)));
	increment(&client);
	MUST(pthread_join(thread, NULL));
	*(uint64_t *)model_of(server.buffer) += 2 * INCREMENTS;
	accept_contents(client.buffer, 16);
}
TEST(two_connections_lose_no_update, RC)

static void flush_makes_writes_visible(void)
{
	struct transfer write, flush;

	set_up();
	write = plan(&client, IBV_WR_RDMA_WRITE, 1, 3, 9000);
	write.flags = 0;
	flush = plan(&client, IBV_WR_FLUSH, 0, 3, 9000);
	start(&write);
	start(&flush);
	finish(&write);
	finish(&flush);
	verify_memory();
	check_works(&client);
}
TEST(flush_makes_writes_visible, RC | BASIC)

static void flush_needs_its_right(void)
{
	struct transfer flush;

	set_up();
	server.mr = register_memory(&server, server.buffer, PAGE,
				    FULL_ACCESS & ~IBV_ACCESS_FLUSH_GLOBAL);
	flush = plan(&client, IBV_WR_FLUSH, 0, 0, 64);
	expect_nak(&flush, IBV_WC_REM_ACCESS_ERR);
}
TEST(flush_needs_its_right, RC)
