// SPDX-License-Identifier: GPL-2.0
/* Messages of every kind and size arrive whole, and nothing around them changes. */
#include "fixture.h"

static void sizes(const struct operation *operation)
{
	static const uint32_t lengths[] = {
		0, 1, 2, 3, 4, 63, MTU - 1, MTU, MTU + 1, 2 * MTU, PAGE + 1, 65537,
	};

	config.buffer_size = fitting(68 * KIB) + 2 * PAGE;
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(lengths) && fitting(lengths[i]) == lengths[i]; i++) {
		/* Odd alignments that differ between the ends, across a page boundary. */
		struct transfer transfer = plan(&client, operation->opcode, PAGE - 1 - i,
						PAGE - 3 * i, lengths[i]);

		note("%u bytes", lengths[i]);
		transfer.api = i % 2 ? BUILDERS : POST_SEND;
		perform(&transfer);
	}
}
TEST_EACH(sizes, data_operations, ANY | BASIC)

static void megabytes(void)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
	};
	uint32_t length = config.lossy ? 300001 : 2 * MIB + 4099;

	config.buffer_size = length + PAGE;
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct transfer transfer = plan(&client, opcodes[i], 1 + 100 * i, 7, length);

		note("opcode %d", opcodes[i]);
		perform(&transfer);
	}
}
TEST(megabytes, RC | BASIC)

static void receive_may_be_longer(void)
{
	struct transfer send;

	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, 101);
	send.remote.entry[0].length = config.buffer_size;
	perform(&send);
}
TEST(receive_may_be_longer, ANY)

static void inline_data(const struct operation *operation, enum post_api api)
{
	set_up();
	CHECK(client.cap.max_inline_data >= config.max_inline);
	for (int i = 0; i < 3; i++) {
		uint32_t length = (uint32_t[]){ 1, 37, client.cap.max_inline_data }[i];
		struct transfer transfer = plan(&client, operation->opcode, 5 + i, 3, length);

		note("%u bytes", length);
		transfer.api = api;
		transfer.flags |= IBV_SEND_INLINE;
		transfer.local.entry[0].lkey = 0xdeadbeef;
		perform(&transfer);
	}
}

static const struct operation inline_operations[] = {
	{ "send", ANY, IBV_WR_SEND },
	{ "write", CONNECTED, IBV_WR_RDMA_WRITE },
};

static void inline_by_flag(const struct operation *operation)
{
	inline_data(operation, POST_SEND);
}
TEST_EACH(inline_by_flag, inline_operations, ANY | RC_ALSO_LOSSY)

static void inline_by_setter(const struct operation *operation)
{
	inline_data(operation, BUILDERS);
}
TEST_EACH(inline_by_setter, inline_operations, ANY)

/* Without a receive the message must be sent again, after its source has changed. */
static void inline_is_copied_at_post(void)
{
	struct transfer send;

	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	send = plan(&client, IBV_WR_SEND, 0, 0, 90);
	send.flags |= IBV_SEND_INLINE;
	post_request(&send);
	memset(client.buffer, 0, 90);
	post_receive(&send);
	finish(&send);
	accept_contents(client.buffer, 90);
}
TEST(inline_is_copied_at_post, RC)

#define STREAM_DEPTH 16
#define STREAM_SLOT (2 * PAGE)

static enum ibv_wr_opcode random_opcode(uint64_t *seed)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	size_t choices = config.type == IBV_QPT_RC ? 6 : config.type == IBV_QPT_UC ? 3 : 2;

	return opcodes[next_random(seed) % choices];
}

/* Rounds of mixed requests, all in flight together and in both directions. */
static void stream(struct endpoint *end, int rounds)
{
	struct transfer transfers[STREAM_DEPTH];
	uint64_t seed = 1;

	for (int round = 0; round < rounds; round++) {
		note("round %d", round);
		for (int i = 0; i < STREAM_DEPTH; i++) {
			uint32_t length = fitting(next_random(&seed) % (PAGE - 200));
			size_t slot = i * STREAM_SLOT;

			transfers[i] = plan(i % 3 ? end : end->peer, random_opcode(&seed),
					    slot + 8 * round, slot + PAGE, length);
			start(&transfers[i]);
		}
		for (int i = 0; i < STREAM_DEPTH; i++)
			finish(&transfers[i]);
		verify_memory();
	}
}

static void mixed_stream(void)
{
	config.buffer_size = STREAM_DEPTH * STREAM_SLOT;
	set_up();
	stream(&client, 14);
}
TEST(mixed_stream, ANY | BASIC)

static void connected_to_itself(void)
{
	config.buffer_size = STREAM_DEPTH * STREAM_SLOT;
	open_endpoint(&client, &client_host);
	connect_endpoints(&client, &client);
	stream(&client, 2);
}
TEST(connected_to_itself, ANY)

static void psn_wraps(const struct operation *operation)
{
	config.first_psn = 0xfffffd;
	set_up();
	for (int i = 0; i < 5; i++) {
		struct transfer transfer = plan(&client, operation->opcode, i, 0, fitting(5 * MTU));

		perform(&transfer);
	}
}
TEST_EACH(psn_wraps, data_operations, ANY | RC_ALSO_LOSSY)

/* The send's source is the read's target. */
static void fence_waits_for_reads(void)
{
	const uint32_t length = 48 * KIB;
	struct transfer read, send;

	config.buffer_size = 2 * length;
	set_up();
	read = plan(&client, IBV_WR_RDMA_READ, 0, 0, length);
	send = plan(&client, IBV_WR_SEND, length - MTU, length, MTU);
	send.flags |= IBV_SEND_FENCE;
	post_receive(&send);
	post_request(&read);
	post_request(&send);
	finish(&read);
	finish(&send);
}
TEST(fence_waits_for_reads, RC | BASIC)

/* Whatever an impaired network lets through is a whole message, though it may come twice. */
static void survivors_are_intact(void)
{
	enum { MESSAGES = 100, SLOT = 3 * MTU };
	static struct transfer sends[MESSAGES];
	uint32_t length = fitting(SLOT - 100);
	int arrived = 0;
	struct ibv_wc wc;

	config.depth = MESSAGES;
	config.buffer_size = MESSAGES * SLOT;
	set_up();
	for (int i = 0; i < MESSAGES; i++) {
		sends[i] = plan(&client, IBV_WR_SEND_WITH_IMM, i * SLOT, i * SLOT, length);
		sends[i].immediate = i;
		post_receive(&sends[i]);
	}
	for (int i = 0; i < MESSAGES; i++) {
		post_request(&sends[i]);
		expect_sent(&sends[i]);
	}
	linger();
	move_to(&server, IBV_QPS_ERR);
	for (int i = 0; i < MESSAGES; i++) {
		uint8_t *slot = server.buffer + i * SLOT;

		wc = next_completion(server.recv_cq);
		CHECK_EQ(wc.wr_id, sends[i].receive_id);
		accept_contents(slot, receive_header_size() + length);
		if (wc.status == IBV_WC_WR_FLUSH_ERR)
			continue;
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK_EQ(wc.byte_len, receive_header_size() + length);
		CHECK(wc.imm_data < MESSAGES);
		CHECK(!memcmp(slot + receive_header_size(), client.buffer + wc.imm_data * SLOT,
			      length));
		arrived++;
	}
	CHECK(arrived > MESSAGES / 10);
}
TEST(survivors_are_intact, UNRELIABLE | ALSO_LOSSY)
