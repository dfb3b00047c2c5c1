// SPDX-License-Identifier: GPL-2.0
/* Overload slows connections down and breaks none. */
#include "connections.h"
#include "fixture.h"

#define CONNECTION_COUNT 1024
#define RECEIVE_COUNT 2
#define SEND_COUNT 4
#define MESSAGE_SIZE 64

static struct endpoint ends[2 * CONNECTION_COUNT];

/* The wr_id of each request is the index of its endpoint. */
static void post_indexed_receive(size_t index)
{
	struct transfer send = plan(ends[index].peer, IBV_WR_SEND_WITH_IMM, 0, PAGE, MESSAGE_SIZE);

	send.receive_id = index;
	post_receive(&send);
}

/* Each SEND after the second finds no receive until the process polls. */
static void sends_both_ways_with_two_receives(void)
{
	static unsigned int received_count[ARRAY_SIZE(ends)];
	/* On a real-time clock, retries saturate an emulated CPU with far fewer. */
	size_t end_count = ARRAY_SIZE(ends) / (has_instruction_clock() ? 1 : 16);

	config.depth = SEND_COUNT;
	config.max_sge = 1;
	config.cq_size = CONNECTION_COUNT * SEND_COUNT;
	config.ack_timeout = ACK_TIMEOUT_67_MS;
	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	add_connections(ends, end_count / 2);
	for (size_t index = 0; index < end_count; index++)
		for (int i = 0; i < RECEIVE_COUNT; i++)
			post_indexed_receive(index);
	for (size_t index = 0; index < end_count; index++) {
		for (int i = 0; i < SEND_COUNT; i++) {
			struct transfer send = plan(&ends[index], IBV_WR_SEND_WITH_IMM, 0, PAGE,
						    MESSAGE_SIZE);

			send.immediate = i;
			post_request(&send);
		}
	}
	for (size_t i = 0; i < end_count * SEND_COUNT; i++) {
		struct ibv_wc wc = next_completion(ends[i % 2].recv_cq);

		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
		CHECK_EQ(wc.imm_data, received_count[wc.wr_id]++);
		post_indexed_receive(wc.wr_id);
	}
	for (size_t i = 0; i < end_count * SEND_COUNT; i++)
		CHECK_EQ(next_completion(ends[i % 2].send_cq).status, IBV_WC_SUCCESS);
	memcpy(model_of(server.buffer + PAGE), client.buffer, MESSAGE_SIZE);
	memcpy(model_of(client.buffer + PAGE), server.buffer, MESSAGE_SIZE);
}
TEST(sends_both_ways_with_two_receives, RC | WIRE_ONLY | SLOW)
