// SPDX-License-Identifier: GPL-2.0
/* Shared receive queues. */
#include <pthread.h>
#include <stdatomic.h>

#include "fixture.h"

static void set_up_with_srq(void)
{
	config.use_srq = true;
	set_up();
}

static void post_receives(struct endpoint *from, struct transfer *sends, int first, int end)
{
	for (int i = first; i < end; i++) {
		sends[i] = plan(from, IBV_WR_SEND, 7 * i, 256 * i, 200);
		post_receive(&sends[i]);
	}
}

static void fill_receives(struct transfer *sends, int first, int end)
{
	for (int i = first; i < end; i++) {
		post_request(&sends[i]);
		finish(&sends[i]);
	}
}

static struct ibv_srq_attr query_srq(void)
{
	struct ibv_srq_attr attr;

	MUST(ibv_query_srq(server.srq, &attr));
	return attr;
}

static void shared_in_order(void)
{
	struct transfer sends[10];
	struct endpoint *other;

	set_up_with_srq();
	other = another_connection(&client);
	for (int i = 0; i < 10; i++)
		post_receives(i % 3 ? &client : other, sends, i, i + 1);
	fill_receives(sends, 0, 10);
}
TEST(shared_in_order, ANY | BASIC)

static void limit_event_comes_once(void)
{
	struct transfer sends[8];

	set_up_with_srq();
	post_receives(&client, sends, 0, 8);
	MUST(ibv_modify_srq(server.srq, &(struct ibv_srq_attr){ .srq_limit = 4 }, IBV_SRQ_LIMIT));
	CHECK_EQ(query_srq().srq_limit, 4);
	fill_receives(sends, 0, 4);
	linger();
	expect_no_event(&server);
	fill_receives(sends, 4, 5);
	expect_event(&server, IBV_EVENT_SRQ_LIMIT_REACHED, server.srq);
	CHECK_EQ(query_srq().srq_limit, 0);
	fill_receives(sends, 5, 8);
	expect_no_event(&server);
}
TEST(limit_event_comes_once, ANY)

static int resize(uint32_t size)
{
	return ibv_modify_srq(server.srq, &(struct ibv_srq_attr){ .max_wr = size }, IBV_SRQ_MAX_WR);
}

static void resize_keeps_entries(void)
{
	struct transfer sends[40];

	config.depth = 7;
	set_up_with_srq();
	/* So that the entries wrap round the end of the ring. */
	for (int i = 0; i < 5; i++)
		check_works(&client);
	post_receives(&client, sends, 0, 6);
	CHECK_EQ(resize(2), EINVAL);
	MUST(resize(100));
	CHECK(query_srq().max_wr >= 100);
	post_receives(&client, sends, 6, 40);
	fill_receives(sends, 0, 30);
	MUST(resize(10));
	fill_receives(sends, 30, 40);
}
TEST(resize_keeps_entries, RC)

static void failed_qp_leaves_the_receives(void)
{
	struct transfer sends[3];

	set_up_with_srq();
	post_receives(another_connection(&client), sends, 0, 3);
	move_to(&server, IBV_QPS_ERR);
	expect_event(&server, IBV_EVENT_QP_LAST_WQE_REACHED, server.qp);
	fill_receives(sends, 0, 3);
	expect_no_event(&server);
}
TEST(failed_qp_leaves_the_receives, ANY)

static void empty_srq_is_not_ready(void)
{
	struct transfer send;

	set_up_with_srq();
	send = plan(&client, IBV_WR_SEND, 0, 0, 100);
	post_request(&send);
	expect_completion(client.send_cq, send.id, IBV_WC_RNR_RETRY_EXC_ERR);
}
TEST(empty_srq_is_not_ready, RC)

static void keys_belong_to_the_pd_of_the_srq(void)
{
	struct endpoint elsewhere, *sender;

	set_up_with_srq();
	elsewhere = server;
	elsewhere.pd = MADE(ibv_alloc_pd(server.context));
	sender = sibling_of(&client);
	connect_endpoints(sender, sibling_of(&elsewhere));
	check_works(sender);
}
TEST(keys_belong_to_the_pd_of_the_srq, ANY)

/* Enough entries that a resize copies them in several steps. */
#define ENTRY_COUNT 3000

static atomic_bool all_sent;

static void *send_empty_messages(void *unused)
{
	for (int i = 0; i < ENTRY_COUNT; i++) {
		struct transfer send = plan(&client, IBV_WR_SEND, 0, 0, 0);

		post_request(&send);
		expect_sent(&send);
	}
	all_sent = true;
	return unused;
}

static void resize_keeps_order_under_traffic(void)
{
	pthread_t sender;

	config.use_srq = true;
	config.depth = config.cq_size = ENTRY_COUNT;
	set_up();
	for (int i = 0; i < ENTRY_COUNT; i++)
		MUST(ibv_post_srq_recv(server.srq, &(struct ibv_recv_wr){ .wr_id = i },
				       &(struct ibv_recv_wr *){}));
	MUST(pthread_create(&sender, NULL, send_empty_messages, NULL));
	for (int round = 0; !all_sent; round++) {
		struct ibv_srq_attr attr = { .max_wr = ENTRY_COUNT << round % 2 };

		MUST(ibv_modify_srq(server.srq, &attr, IBV_SRQ_MAX_WR));
		MUST(ibv_resize_cq(server.recv_cq, attr.max_wr));
	}
	MUST(pthread_join(sender, NULL));
	for (int i = 0; i < ENTRY_COUNT; i++)
		expect_completion(server.recv_cq, i, IBV_WC_SUCCESS);
}
TEST(resize_keeps_order_under_traffic, RC | WIRE_ONLY | SLOW)
