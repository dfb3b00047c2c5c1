// SPDX-License-Identifier: GPL-2.0
/* TID RDMA between two soft_hfi1 devices. */
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"

#define READS 16
#define HIDDEN_ENTRIES 8
#define THRESHOLD (64 * KIB)

static void run_in(const struct host *host, const char *command)
{
	char line[300];

	snprintf(line, sizeof(line), "ip netns exec %s %s", host->netns, command);
	CHECK_EQ(system(line), 0);
}

/* Drops the packets for a host's present QP, and so none of a later case's. */
static void deafen(const struct endpoint *end)
{
	char command[200];

	snprintf(command, sizeof(command),
		 "nft 'add table inet deaf; add chain inet deaf in { type filter hook input priority 0; };"
		 "add rule inet deaf in udp dport 4791 @th,104,24 %u drop'", end->qp->qp_num);
	run_in(end->host, command);
}

static void undeafen(const struct endpoint *end)
{
	run_in(end->host, "nft delete table inet deaf");
}

/* Ordinary writes, until TID is negotiated and the window is open. */
static void set_up_tid(void)
{
	uint64_t before;

	config.buffer_size = 2 * MIB;
	config.requester_reads = config.responder_reads = READS;
	set_up();
	before = read_counter(&client, "tid_negotiations");
	for (int i = 0; i < 8 || read_counter(&client, "tid_negotiations") == before; i++) {
		struct transfer write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, THRESHOLD - 1);

		CHECK(i < 100);
		start(&write);
		finish(&write);
	}
}

static uint64_t naks_sent(void)
{
	return read_counter(&server, "invalid_request") + read_counter(&server, "access_violation") +
	       read_counter(&server, "out_of_seq_request") + read_counter(&server, "send_rnr_err");
}

static void hidden_entries_are_held_beside_all_reads(void)
{
	struct transfer transfers[READS + HIDDEN_ENTRIES + 1];
	uint64_t naks, sent, received;

	set_up_tid();
	naks = naks_sent();
	sent = read_counter(&client, "tid_sent_writes");
	received = read_counter(&server, "tid_rcvd_writes");

	/* They all leave in one run, and nothing that answers them arrives. */
	move_to(&client, IBV_QPS_SQD);
	for (size_t i = 0; i < ARRAY_SIZE(transfers); i++) {
		transfers[i] = plan(&client, i < READS ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
				    i * THRESHOLD, i * THRESHOLD + 1, i < READS ? 100 : THRESHOLD);
		post_request(&transfers[i]);
	}
	deafen(&client);
	move_to(&client, IBV_QPS_RTS);
	EVENTUALLY(read_counter(&server, "tid_rcvd_writes") >= received + HIDDEN_ENTRIES);
	linger();
	CHECK_EQ(read_counter(&client, "tid_sent_writes") - sent, HIDDEN_ENTRIES);
	CHECK_EQ(read_counter(&server, "tid_rcvd_writes") - received, HIDDEN_ENTRIES);
	expect_empty(client.send_cq);

	/* The reads are answered again from their entries, which the writes have left alone. */
	undeafen(&client);
	for (size_t i = 0; i < ARRAY_SIZE(transfers); i++)
		finish(&transfers[i]);
	CHECK_EQ(read_counter(&server, "tid_rcvd_writes") - received, HIDDEN_ENTRIES + 1);
	CHECK_EQ(naks_sent(), naks);
}
TEST(hidden_entries_are_held_beside_all_reads, RC | WIRE_ONLY)

static void limits_leave_out_the_hidden_entries(void)
{
	struct ibv_device_attr device;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	set_up_tid();
	MUST(ibv_query_device(client.context, &device));
	CHECK_EQ(device.max_qp_rd_atom, READS);
	CHECK_EQ(device.max_qp_init_rd_atom, READS);
	CHECK_EQ(device.max_res_rd_atom, READS * device.max_qp);
	MUST(ibv_query_qp(client.qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC |
			  IBV_QP_CAP, &init));
	CHECK_EQ(attr.max_rd_atomic, READS);
	CHECK_EQ(attr.max_dest_rd_atomic, READS);
	CHECK_EQ(init.cap.max_send_wr, config.depth);

	for (int i = 0; i < 2 * HIDDEN_ENTRIES; i++) {
		config.requester_reads = config.responder_reads = READS;
		*(i % 2 ? &config.requester_reads : &config.responder_reads) += 1 + i / 2;
		move_to(&client, IBV_QPS_RESET);
		CHECK_EQ(make_ready(&client, &server), EINVAL);
	}
}
TEST(limits_leave_out_the_hidden_entries, RC | WIRE_ONLY)

static const struct operation converted[] = {
	{ "write", RC, IBV_WR_RDMA_WRITE },
	{ "read", RC, IBV_WR_RDMA_READ },
};

static uint64_t conversions(void)
{
	return read_counter(&client, "tid_sent_writes") + read_counter(&client, "tid_sent_reads");
}

/* Nothing is aligned, and each is followed at once by a send that must come after it. */
static void move_long_messages(const struct operation *operation)
{
	static const uint32_t lengths[] = { THRESHOLD - 1, THRESHOLD, 64 * 1416, 64 * 1416 + 1, MIB + 7 };
	uint64_t before;

	set_up_tid();
	before = conversions();
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct transfer transfer = plan(&client, operation->opcode, 3 + i, 4093, lengths[i]);
		struct transfer send = plan(&client, IBV_WR_SEND, 2 * MIB - 100, 4100, 100);

		note("length %u", lengths[i]);
		start(&transfer);
		/* An ordinary read may see a later change. */
		send.flags |= lengths[i] < THRESHOLD ? IBV_SEND_FENCE : 0;
		start(&send);
		finish(&transfer);
		finish(&send);
		verify_memory();
	}
	CHECK_EQ(conversions() - before, ARRAY_SIZE(lengths) - 1);
}
TEST_EACH(move_long_messages, converted, RC | WIRE_ONLY | BASIC)

static void move_to_and_from_cold_pages(const struct operation *operation)
{
	config.registration = EXPLICIT_ODP;
	config.backing = PRIVATE_FILE;
	move_long_messages(operation);
}
TEST_EACH(move_to_and_from_cold_pages, converted, RC | WIRE_ONLY)

static void deregistering_revokes_grants(void)
{
	struct transfer write;
	uint64_t grants;

	set_up_tid();
	grants = read_counter(&server, "tid_grants");
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, 7, MIB);
	deafen(&client);
	post_request(&write);
	EVENTUALLY(read_counter(&server, "tid_grants") > grants);
	MUST(ibv_dereg_mr(server.mr));
	undeafen(&client);
	expect_completion(client.send_cq, write.id, IBV_WC_REM_ACCESS_ERR);
	expect_event(&server, IBV_EVENT_QP_ACCESS_ERR, server.qp);
}
TEST(deregistering_revokes_grants, RC | WIRE_ONLY)

static void reset_negotiates_again(void)
{
	struct transfer write;
	uint64_t before;

	set_up_tid();
	for (int i = 0; i < 2; i++) {
		before = conversions();
		write = plan(&client, IBV_WR_RDMA_WRITE, i, 9, MIB);
		EVENTUALLY((perform(&write), conversions() > before));
		reconnect(&client);
		before = conversions();
		perform(&write);
		CHECK_EQ(conversions(), before);
	}
}
TEST(reset_negotiates_again, RC | WIRE_ONLY)
