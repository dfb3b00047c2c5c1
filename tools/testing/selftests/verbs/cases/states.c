// SPDX-License-Identifier: GPL-2.0
/* Retries, and the states that a QP passes through: error, reset and SQD. */
#include "fixture.h"

#define BATCH 5

static const struct operation needing_receives[] = {
	{ "send", RC, IBV_WR_SEND },
	{ "write_imm", RC, IBV_WR_RDMA_WRITE_WITH_IMM },
};

static void rnr_retry_succeeds(const struct operation *operation)
{
	struct transfer held, behind;

	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	held = plan(&client, operation->opcode, 0, 0, 3000);
	behind = plan(&client, IBV_WR_RDMA_READ, PAGE, PAGE, 3000);
	post_request(&held);
	post_request(&behind);
	linger();
	expect_empty(client.send_cq);
	post_receive(&held);
	finish(&held);
	finish(&behind);
}
TEST_EACH(rnr_retry_succeeds, needing_receives, RC | RC_ALSO_LOSSY)

/* The first of two sends fails in this way, and the second is flushed. */
static void expect_exhaustion(struct transfer first, enum ibv_wc_status status)
{
	struct transfer second = first;

	second.id++;
	post_request(&first);
	post_request(&second);
	expect_completion(client.send_cq, first.id, status);
	expect_completion(client.send_cq, second.id, IBV_WC_WR_FLUSH_ERR);
	CHECK_EQ(state_of(&client), IBV_QPS_ERR);
}

static void rnr_retries_run_out(void)
{
	set_up();
	for (config.rnr_retries = 0; config.rnr_retries <= 6; config.rnr_retries += 6) {
		reconnect(&client);
		expect_exhaustion(plan(&client, IBV_WR_SEND, 0, 0, 100), IBV_WC_RNR_RETRY_EXC_ERR);
		CHECK_EQ(state_of(&server), IBV_QPS_RTS);
	}
}
TEST(rnr_retries_run_out, RC)

static const struct disappearance {
	const char *name;
	unsigned int transports;
	/* IBV_QPS_UNKNOWN destroys the QP. */
	enum ibv_qp_state state;
} disappearances[] = {
	{ "destroyed", RC, IBV_QPS_UNKNOWN },
	{ "reset", RC, IBV_QPS_RESET },
	{ "in_error", RC, IBV_QPS_ERR },
};

static void peer_vanishes(const struct disappearance *how)
{
	struct transfer write;

	config.ack_timeout = ACK_TIMEOUT_8_MS;
	config.retries = 2;
	set_up();
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, 3000);
	if (how->state == IBV_QPS_UNKNOWN)
		MUST(ibv_destroy_qp(server.qp));
	else
		move_to(&server, how->state);
	expect_exhaustion(write, IBV_WC_RETRY_EXC_ERR);
}
TEST_EACH(peer_vanishes, disappearances, RC)

/* Posts sends, every other one unsignalled, for which the server has no receive. */
static void post_sends(struct transfer *sends)
{
	for (int i = 0; i < BATCH; i++) {
		sends[i] = plan(&client, IBV_WR_SEND, 0, 0, 100);
		sends[i].flags = i % 2 ? IBV_SEND_SIGNALED : 0;
		post_request(&sends[i]);
	}
}

/* Posts receives at the client that nothing will fill. */
static void post_receives(struct transfer *receives)
{
	for (int i = 0; i < BATCH; i++) {
		receives[i] = plan(&server, IBV_WR_SEND, 0, 0, 100);
		post_receive(&receives[i]);
	}
}

static void expect_flushed(const struct transfer *sends, const struct transfer *receives)
{
	for (int i = 0; sends && i < BATCH; i++)
		CHECK_EQ(expect_completion(client.send_cq, sends[i].id, IBV_WC_WR_FLUSH_ERR).qp_num,
			 client.qp->qp_num);
	for (int i = 0; receives && i < BATCH; i++)
		CHECK_EQ(expect_completion(client.recv_cq, receives[i].receive_id,
					   IBV_WC_WR_FLUSH_ERR).qp_num, client.qp->qp_num);
	linger();
}

static void error_state_flushes_both_queues(void)
{
	struct transfer sends[BATCH], receives[BATCH];

	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	post_receives(receives);
	post_sends(sends);
	move_to(&client, IBV_QPS_ERR);
	expect_flushed(sends, receives);
}
TEST(error_state_flushes_both_queues, RC)

static void failure_flushes_what_follows(void)
{
	struct transfer good, bad, sends[BATCH], receives[BATCH];

	set_up();
	good = plan(&client, IBV_WR_RDMA_READ, PAGE, PAGE, 5000);
	bad = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, 100);
	bad.local.entry[0].lkey ^= 1;
	post_receives(receives);
	post_request(&good);
	post_request(&bad);
	post_sends(sends);
	finish(&good);
	expect_completion(client.send_cq, bad.id, IBV_WC_LOC_PROT_ERR);
	expect_flushed(sends, receives);
}
TEST(failure_flushes_what_follows, RC)

static void sends_posted_in_error_are_flushed(void)
{
	struct transfer sends[BATCH];

	set_up();
	move_to(&client, IBV_QPS_ERR);
	post_sends(sends);
	expect_flushed(sends, NULL);
}
TEST(sends_posted_in_error_are_flushed, ANY)

/* The provider does not tell the kernel of these. */
static void receives_posted_in_error_are_flushed(void)
{
	struct transfer receives[BATCH];

	set_up();
	move_to(&client, IBV_QPS_ERR);
	linger();
	post_receives(receives);
	expect_flushed(NULL, receives);
}
TEST(receives_posted_in_error_are_flushed, ANY)

static void reset_forgets_requests(void)
{
	struct transfer sends[BATCH], receives[BATCH];

	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	check_works(&client);
	post_receives(receives);
	if (config.type == IBV_QPT_RC)
		post_sends(sends);
	config.first_psn = 77;
	reconnect(&client);
	check_works(&client);
	check_works(&server);
}
TEST(reset_forgets_requests, ANY)

static void reuse_after_error(void)
{
	set_up();
	for (int i = 0; i < 3; i++) {
		move_to(&client, IBV_QPS_ERR);
		move_to(&server, IBV_QPS_ERR);
		config.first_psn += 1000;
		reconnect(&client);
		check_works(&client);
		check_works(&server);
	}
}
TEST(reuse_after_error, ANY)

static void begin_draining(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	MUST(ibv_modify_qp(client.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
}

static void sqd_holds_new_requests(void)
{
	struct transfer held;

	set_up();
	begin_draining();
	expect_event(&client, IBV_EVENT_SQ_DRAINED, client.qp);
	held = plan(&client, IBV_WR_SEND, PAGE, PAGE, 100);
	start(&held);
	check_works(&server);
	linger();
	expect_empty(server.recv_cq);
	CHECK_EQ(state_of(&client), IBV_QPS_SQD);
	move_to(&client, IBV_QPS_RTS);
	finish(&held);
}
TEST(sqd_holds_new_requests, ANY)

static void sqd_waits_for_begun_requests(void)
{
	struct transfer begun;

	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	begun = plan(&client, IBV_WR_SEND, 0, 0, 3000);
	post_request(&begun);
	linger();
	begin_draining();
	linger();
	expect_no_event(&client);
	post_receive(&begun);
	finish(&begun);
	expect_event(&client, IBV_EVENT_SQ_DRAINED, client.qp);
}
TEST(sqd_waits_for_begun_requests, RC)
