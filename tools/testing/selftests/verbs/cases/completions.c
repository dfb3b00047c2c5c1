// SPDX-License-Identifier: GPL-2.0
/* Which requests complete, which completions raise events, and CQs that fill or change size. */
#include "fixture.h"

/* Goes round the send queue several times, so unsignalled requests must give their slots back. */
static void unsignalled(void)
{
	struct transfer sends[8];

	config.depth = 2 * ARRAY_SIZE(sends);
	set_up();
	for (int round = 0; round < 12; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(sends); i++) {
			sends[i] = plan(&client, IBV_WR_SEND, round + i, 256 * i, 200);
			if (i + 1 < ARRAY_SIZE(sends))
				sends[i].flags = 0;
			start(&sends[i]);
		}
		for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
			finish(&sends[i]);
		verify_memory();
	}
}
TEST(unsignalled, ANY | BASIC)

static void signal_all(void)
{
	struct transfer send;

	config.signal_all = true;
	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, 200);
	send.flags = 0;
	perform(&send);
}
TEST(signal_all, ANY)

/* If its acknowledgement were put off, the request would time out and be sent from a dead MR. */
static void lone_unsignalled_send_outlives_its_mr(void)
{
	struct transfer send;
	struct ibv_mr *mr;

	config.ack_timeout = ACK_TIMEOUT_67_MS;
	set_up();
	mr = register_memory(&client, client.buffer, PAGE, 0);
	send = plan(&client, IBV_WR_SEND, 0, 0, 200);
	send.local.entry[0].lkey = mr->lkey;
	send.flags = 0;
	perform(&send);
	MUST(ibv_dereg_mr(mr));
	for (int i = 0; i < 8; i++)
		linger();
	expect_empty(client.send_cq);
	check_works(&client);
}
TEST(lone_unsignalled_send_outlives_its_mr, RC)

static void unsignalled_failure_completes(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, 200);
	send.local.entry[0].lkey ^= 1;
	send.flags = 0;
	start(&send);
	expect_completion(client.send_cq, send.id, IBV_WC_LOC_PROT_ERR);
}
TEST(unsignalled_failure_completes, ANY)

static struct ibv_cq *notified_cq(const struct endpoint *end)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(end->channel, &cq, &context))
		return NULL;
	ibv_ack_cq_events(cq, 1);
	return cq;
}

static void expect_no_notification(const struct endpoint *end)
{
	linger();
	CHECK(!notified_cq(end));
}

static void one_event_for_each_arming(void)
{
	set_up();
	for (int i = 0; i < 2; i++) {
		MUST(ibv_req_notify_cq(client.send_cq, 0));
		MUST(ibv_req_notify_cq(server.recv_cq, 0));
		check_works(&client);
		EVENTUALLY(notified_cq(&client) == client.send_cq);
		EVENTUALLY(notified_cq(&server) == server.recv_cq);
	}
	check_works(&client);
	expect_no_notification(&server);
	CHECK(!notified_cq(&client));
}
TEST(one_event_for_each_arming, ANY)

static const struct operation soliciting[] = {
	{ "send", ANY, IBV_WR_SEND },
	{ "write_imm", CONNECTED, IBV_WR_RDMA_WRITE_WITH_IMM },
};

static void solicited(const struct operation *operation)
{
	struct transfer transfer;

	set_up();
	MUST(ibv_req_notify_cq(server.recv_cq, 1));
	transfer = plan(&client, operation->opcode, 0, 0, fitting(3000));
	perform(&transfer);
	expect_no_notification(&server);
	transfer.flags |= IBV_SEND_SOLICITED;
	perform(&transfer);
	EVENTUALLY(notified_cq(&server) == server.recv_cq);
}
TEST_EACH(solicited, soliciting, ANY)

static void errors_count_as_solicited(void)
{
	struct transfer send;

	set_up();
	MUST(ibv_req_notify_cq(server.recv_cq, 1));
	send = plan(&client, IBV_WR_SEND, 0, 0, 1);
	post_receive(&send);
	move_to(&server, IBV_QPS_ERR);
	EVENTUALLY(notified_cq(&server) == server.recv_cq);
	expect_completion(server.recv_cq, send.receive_id, IBV_WC_WR_FLUSH_ERR);
}
TEST(errors_count_as_solicited, RC)

/* Leaves each write's completion in the CQ, and returns once they have all been carried out. */
static void pile_up(struct endpoint *end, struct transfer *writes, int count)
{
	for (int i = 0; i < count; i++) {
		writes[i] = plan(end, IBV_WR_RDMA_WRITE_WITH_IMM, 64 * i, 64 * i, 64);
		start(&writes[i]);
		expect_arrived(&writes[i]);
	}
	linger();
}

static void overflow(void)
{
	struct transfer writes[32];
	struct endpoint *small;
	int capacity;

	set_up();
	config.cq_size = 4;
	small = another_connection(&client);
	capacity = small->send_cq->cqe;
	CHECK(capacity >= 4 && capacity < (int)ARRAY_SIZE(writes));
	pile_up(small, writes, capacity);
	expect_no_event(small);
	pile_up(small, writes + capacity, 1);
	expect_event(small, IBV_EVENT_CQ_ERR, small->send_cq);
	check_works(&client);
}
TEST(overflow, RC)

static void resize_keeps_entries(void)
{
	struct transfer writes[26];

	config.cq_size = 7;
	set_up();
	/* So that the entries wrap round the end of the ring. */
	for (int i = 0; i < 5; i++)
		check_works(&client);
	pile_up(&client, writes, 6);
	CHECK_EQ(ibv_resize_cq(client.send_cq, 2), EINVAL);
	MUST(ibv_resize_cq(client.send_cq, 200));
	CHECK(client.send_cq->cqe >= 200);
	pile_up(&client, writes + 6, 20);
	MUST(ibv_resize_cq(client.send_cq, ARRAY_SIZE(writes)));
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		expect_sent(&writes[i]);
	check_works(&client);
}
TEST(resize_keeps_entries, RC)
