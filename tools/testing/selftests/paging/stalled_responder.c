// SPDX-License-Identifier: GPL-2.0
/*
 * stalled_responder server|client ADDRESS: the client WRITEs to, SENDs to and READs from on-demand
 * memory of the server, in which a page fault outlasts all of the client's ACK timeouts.
 */
#include <linux/userfaultfd.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <unistd.h>

#include "harness.h"
#include "memory.h"

#define PORT "18530"
#define MESSAGE_SIZE (16 * PAGE)
#define STALLED_OFFSET (5 * PAGE)
#define STALL_US (900 * 1000)
#define ACK_TIMEOUT_67_MS 14
/* rdma_rxe takes 7 to mean for ever. */
#define RETRY_COUNT 6
#define INFINITE_RNR_RETRY 7

static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ };
#define BUFFER_SIZE (ARRAY_SIZE(opcodes) * MESSAGE_SIZE)

struct remote_buffer {
	uint64_t addr;
	uint32_t rkey;
};

static struct rdma_conn_param connection_parameters = {
	.responder_resources = 1,
	.initiator_depth = 1,
	.retry_count = RETRY_COUNT,
	.rnr_retry_count = INFINITE_RNR_RETRY,
};

static struct rdma_cm_id *create_endpoint(const char *address, int flags)
{
	struct rdma_addrinfo *info, hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	MUST(rdma_getaddrinfo(address, PORT, &hints, &info));
	MUST(rdma_create_ep(&id, info, NULL, &attr));
	return id;
}

static void set_ack_timeout(struct rdma_cm_id *id)
{
	uint8_t timeout = ACK_TIMEOUT_67_MS;

	MUST(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			     sizeof(timeout)));
}

/* A stalled page begins as zeros, which is what a READ returns for it. */
static uint8_t get_expected_byte(size_t offset)
{
	return offset % MESSAGE_SIZE / PAGE == STALLED_OFFSET / PAGE &&
	       opcodes[offset / MESSAGE_SIZE] == IBV_WR_RDMA_READ ? 0 : 1 + offset % 251;
}

/* Fills the messages that this side is the source of. */
static uint8_t *create_buffer(bool is_server)
{
	uint8_t *buffer = new_buffer(BUFFER_SIZE, RESIDENT);

	for (size_t i = 0; i < BUFFER_SIZE; i++)
		if ((opcodes[i / MESSAGE_SIZE] == IBV_WR_RDMA_READ) == is_server)
			buffer[i] = get_expected_byte(i);
	return buffer;
}

static void verify_buffer(const uint8_t *buffer)
{
	for (size_t i = 0; i < BUFFER_SIZE; i++)
		if (buffer[i] != get_expected_byte(i))
			FAIL("byte %zu is %u, expected %u", i, buffer[i], get_expected_byte(i));
}

static void expect_receive(struct rdma_cm_id *id)
{
	struct ibv_wc wc;

	CHECK_EQ(rdma_get_recv_comp(id, &wc), 1);
	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
}

static void run_server(const char *address)
{
	struct rdma_cm_id *id, *listener = create_endpoint(address, RAI_PASSIVE);
	int userfault_fds[ARRAY_SIZE(opcodes)];
	uint8_t *buffer = create_buffer(true);
	struct remote_buffer remote;
	struct ibv_mr *mr;

	MUST(rdma_listen(listener, 1));
	MUST(rdma_get_request(listener, &id));
	set_ack_timeout(id);
	mr = MADE(ibv_reg_mr(id->pd, buffer, BUFFER_SIZE, IBV_ACCESS_ON_DEMAND |
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ));
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		userfault_fds[i] = withhold(buffer + i * MESSAGE_SIZE + STALLED_OFFSET);
		if (opcodes[i] == IBV_WR_SEND)
			MUST(rdma_post_recv(id, NULL, buffer + i * MESSAGE_SIZE, MESSAGE_SIZE, mr));
	}
	MUST(rdma_post_recvv(id, NULL, NULL, 0));
	remote = (struct remote_buffer){ (uintptr_t)buffer, mr->rkey };
	connection_parameters.private_data = &remote;
	connection_parameters.private_data_len = sizeof(remote);
	MUST(rdma_accept(id, &connection_parameters));

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct uffd_msg message;

		note("opcode %d", opcodes[i]);
		EVENTUALLY(read(userfault_fds[i], &message, sizeof(message)) == sizeof(message));
		usleep(STALL_US);
		close(userfault_fds[i]);
	}
	expect_receive(id);
	/* The client's empty SEND follows its READ. */
	expect_receive(id);
	verify_buffer(buffer);
}

static void run_client(const char *address)
{
	struct rdma_cm_id *id = create_endpoint(address, 0);
	uint8_t *buffer = create_buffer(false);
	struct ibv_mr *mr = MADE(rdma_reg_msgs(id, buffer, BUFFER_SIZE));
	struct remote_buffer remote;
	struct ibv_wc wc;

	set_ack_timeout(id);
	MUST(rdma_connect(id, &connection_parameters));
	memcpy(&remote, id->event->param.conn.private_data, sizeof(remote));
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct ibv_sge sge = { (uintptr_t)buffer + i * MESSAGE_SIZE, MESSAGE_SIZE, mr->lkey };
		struct ibv_send_wr *bad_wr, wr = {
			.sg_list = &sge,
			.num_sge = 1,
			.opcode = opcodes[i],
			.wr.rdma = { remote.addr + i * MESSAGE_SIZE, remote.rkey },
		};

		note("opcode %d", opcodes[i]);
		MUST(ibv_post_send(id->qp, &wr, &bad_wr));
		CHECK_EQ(rdma_get_send_comp(id, &wc), 1);
		CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	}
	MUST(rdma_post_sendv(id, NULL, NULL, 0, 0));
	CHECK_EQ(rdma_get_send_comp(id, &wc), 1);
	verify_buffer(buffer);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	patience_seconds = 20;
	CHECK_EQ(argc, 3);
	if (!strcmp(argv[1], "server"))
		run_server(argv[2]);
	else
		run_client(argv[2]);
	return 0;
}
