// SPDX-License-Identifier: GPL-2.0
/*
 * Random SENDs, WRITEs, READs and atomics between two devices, with every byte compared.
 *
 * usage: mixed_traffic WQE-COUNT DEVICE GID-INDEX PEER-DEVICE PEER-GID-INDEX ROLES [MAX-READ-SIZE]
 *
 * ROLES has "q" for DEVICE as the requester, and "s" for DEVICE as the responder. Each role has one
 * connection for each row of depths[], and all run at once. A connection posts a list of WQEs,
 * checks them as they complete, and then posts the next list.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "endpoint.h"
#include "harness.h"

#define MAX_LIST_LENGTH 24
#define MAX_MESSAGE_SIZE (80 * KIB)
#define GUARD_SIZE 8
#define POISON 0xa5
#define PROGRESS_TIMEOUT_SECONDS 20

/* A buffer holds the atomics' word, constant random bytes, and then the targets of one list. */
#define SOURCE_OFFSET 8
#define SOURCE_OFFSET_COUNT (4 * KIB)
#define TARGET_OFFSET (SOURCE_OFFSET + SOURCE_OFFSET_COUNT + MAX_MESSAGE_SIZE)
#define BUFFER_SIZE (TARGET_OFFSET + 2 * MAX_MESSAGE_SIZE)

static const struct depth {
	uint8_t max_rd_atomic, max_dest_rd_atomic;
	int max_list_length;
} depths[] = {
	{ 1, 1, MAX_LIST_LENGTH },
	{ 3, 3, MAX_LIST_LENGTH },
	{ 16, 16, MAX_LIST_LENGTH },
	/* Short lists, so that a lost response is often the last. */
	{ 16, 16, 3 },
	/* The application keeps to the responder's depth itself. */
	{ 16, 1, 1 },
};

struct wqe {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	/* Once it has completed, the target equals the expected bytes. */
	uint8_t *target;
	const void *expected;
	uint64_t original;
};

struct connection {
	struct endpoint requester, responder;
	const struct depth *depth;
	uint64_t random_state, word;
	struct wqe wqes[MAX_LIST_LENGTH];
	int list_length, completed_count, remaining_count;
	/* The indices of the WQEs that consume a receive. */
	int receive_indices[MAX_LIST_LENGTH], receive_count, received_count;
	double progress_time;
};

static struct connection connections[2 * ARRAY_SIZE(depths)];
static size_t connection_count;
static uint32_t max_read_size = MAX_MESSAGE_SIZE;

static uint32_t get_random(struct connection *c, uint32_t limit)
{
	return (next_random(&c->random_state) >> 16) % limit;
}

static uint32_t choose_length(struct connection *c, enum ibv_wr_opcode opcode)
{
	uint32_t kind = get_random(c, c->depth->max_list_length == 1 ? 4 : 40);
	uint32_t limit = kind == 0 ? MAX_MESSAGE_SIZE - 2 * GUARD_SIZE : kind % 3 ? MTU : 5 * MTU;

	return 1 + get_random(c, opcode == IBV_WR_RDMA_READ ? MIN(limit, max_read_size) : limit);
}

static void post_receive(struct connection *c, int index, uint8_t *target, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)target, length, c->responder.mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 }, *bad_wr;

	MUST(ibv_post_recv(c->responder.qp, &wr, &bad_wr));
	c->receive_indices[c->receive_count++] = index;
}

static void build_atomic(struct connection *c, struct wqe *wqe)
{
	uint64_t operand = next_random(&c->random_state);

	wqe->original = c->word;
	wqe->expected = &wqe->original;
	wqe->wr.wr.atomic.remote_addr = (uintptr_t)c->responder.buffer;
	wqe->wr.wr.atomic.rkey = c->responder.mr->rkey;
	if (wqe->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wqe->wr.wr.atomic.compare_add = operand;
		c->word += operand;
	} else {
		wqe->wr.wr.atomic.compare_add = c->word;
		wqe->wr.wr.atomic.swap = c->word = operand;
	}
}

/* Builds WQE `index` with its target at `offset`, and returns the next free offset. */
static size_t build_wqe(struct connection *c, int index, size_t offset)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	enum ibv_wr_opcode opcode = opcodes[get_random(c, ARRAY_SIZE(opcodes))];
	bool is_atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
	bool is_fetch = is_atomic || opcode == IBV_WR_RDMA_READ;
	uint32_t length = is_atomic ? sizeof(uint64_t) : choose_length(c, opcode);
	uint8_t *source = (is_fetch ? &c->responder : &c->requester)->buffer + SOURCE_OFFSET +
			  get_random(c, SOURCE_OFFSET_COUNT);
	uint8_t *target = (is_fetch ? &c->requester : &c->responder)->buffer + offset;
	struct wqe *wqe = &c->wqes[index];

	*wqe = (struct wqe){
		.wr = {
			.wr_id = index,
			.next = &c->wqes[index + 1].wr,
			.sg_list = &wqe->sge,
			.num_sge = 1,
			.opcode = opcode,
			.send_flags = get_random(c, 4) ? IBV_SEND_SIGNALED : 0,
			.wr.rdma = { (uintptr_t)(is_fetch ? source : target), c->responder.mr->rkey },
		},
		.sge = { (uintptr_t)(is_fetch ? target : source), length, c->requester.mr->lkey },
		.target = target,
		.expected = source,
	};
	memset(target, POISON, length + GUARD_SIZE);
	if (is_atomic)
		build_atomic(c, wqe);
	else if (opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		post_receive(c, index, target, length);
	return offset + (length + 7) / 8 * 8 + GUARD_SIZE;
}

static void post_list(struct connection *c)
{
	int length = 1 + get_random(c, c->depth->max_list_length);
	size_t offset = TARGET_OFFSET;
	struct ibv_send_wr *last_wr, *bad_wr;

	c->list_length = c->completed_count = c->receive_count = c->received_count = 0;
	while (c->list_length < length && offset + MAX_MESSAGE_SIZE <= BUFFER_SIZE)
		offset = build_wqe(c, c->list_length++, offset);
	last_wr = &c->wqes[c->list_length - 1].wr;
	last_wr->next = NULL;
	last_wr->send_flags = IBV_SEND_SIGNALED;
	MUST(ibv_post_send(c->requester.qp, &c->wqes[0].wr, &bad_wr));
	/* A list of one WQE is mostly long and takes a whole round trip, so it counts for more. */
	c->remaining_count -= c->depth->max_list_length == 1 ? 8 : c->list_length;
}

static void describe_wqe(const struct connection *c, int index)
{
	note("requester %s, depths %d and %d, WQE %d of %d: opcode %d, length %u",
	     c->requester.host->device, c->depth->max_rd_atomic, c->depth->max_dest_rd_atomic,
	     index, c->list_length, c->wqes[index].wr.opcode, c->wqes[index].sge.length);
}

static void verify_target(const struct connection *c, int index)
{
	const struct wqe *wqe = &c->wqes[index];

	if (memcmp(wqe->target, wqe->expected, wqe->sge.length)) {
		describe_wqe(c, index);
		FAIL("wrong data after a successful completion");
	}
	for (int i = 0; i < GUARD_SIZE; i++)
		CHECK_EQ(wqe->target[wqe->sge.length + i], POISON);
}

static bool poll_completion(struct connection *c, struct ibv_cq *cq, struct ibv_wc *wc)
{
	if (ibv_poll_cq(cq, 1, wc) != 1)
		return false;
	CHECK(wc->wr_id < (uint64_t)c->list_length);
	describe_wqe(c, wc->wr_id);
	if (wc->status != IBV_WC_SUCCESS)
		FAIL("completion status '%s'", ibv_wc_status_str(wc->status));
	c->progress_time = now();
	return true;
}

/* Returns whether the connection has finished. */
static bool poll_connection(struct connection *c)
{
	struct ibv_wc wc;

	while (poll_completion(c, c->responder.recv_cq, &wc)) {
		CHECK(c->received_count < c->receive_count);
		CHECK_EQ(wc.wr_id, c->receive_indices[c->received_count++]);
		CHECK_EQ(wc.byte_len, c->wqes[wc.wr_id].sge.length);
		verify_target(c, wc.wr_id);
	}
	while (poll_completion(c, c->requester.send_cq, &wc)) {
		CHECK(wc.wr_id >= (uint64_t)c->completed_count);
		while ((uint64_t)c->completed_count <= wc.wr_id)
			verify_target(c, c->completed_count++);
	}
	if (c->completed_count < c->list_length || c->received_count < c->receive_count) {
		if (now() > c->progress_time + PROGRESS_TIMEOUT_SECONDS * slowdown()) {
			describe_wqe(c, c->completed_count % c->list_length);
			FAIL("no completion for %d s", PROGRESS_TIMEOUT_SECONDS * slowdown());
		}
		return false;
	}
	/* An atomic that was executed twice shows here at the latest. */
	CHECK_EQ(*(uint64_t *)c->responder.buffer, c->word);
	if (c->remaining_count <= 0)
		return true;
	post_list(c);
	return false;
}

/* Creates a QP on the PD of `parent`, with part `index` of its buffer. */
static void create_endpoint(struct endpoint *end, const struct endpoint *parent, size_t index)
{
	*end = *sibling_of(parent);
	end->buffer += index * BUFFER_SIZE;
}

static void add_connection(const struct depth *depth, const struct endpoint *requester,
			   const struct endpoint *responder)
{
	size_t index = connection_count++;
	struct connection *c = &connections[index];
	bool is_rxe = requester == &server || !strcmp(getenv("DRIVER") ?: "", "rxe");

	/* rdma_rxe retransmits only at this timeout, but without limit. */
	config.ack_timeout = is_rxe ? ACK_TIMEOUT_67_MS : ACK_TIMEOUT_1_S;
	config.requester_reads = depth->max_rd_atomic;
	config.responder_reads = depth->max_dest_rd_atomic;
	create_endpoint(&c->requester, requester, index);
	create_endpoint(&c->responder, responder, index);
	connect_endpoints(&c->requester, &c->responder);
	c->depth = depth;
	c->random_state = (index + 1) * 0x9e3779b97f4a7c15;
	c->word = *(uint64_t *)c->responder.buffer;
}

int main(int argc, char **argv)
{
	size_t finished_count;

	CHECK(argc == 7 || argc == 8);
	if (argc == 8)
		max_read_size = atoi(argv[7]);
	setlinebuf(stdout);
	client_host = (struct host){ .device = argv[2], .gid_index = atoi(argv[3]) };
	server_host = (struct host){ .device = argv[4], .gid_index = atoi(argv[5]) };
	find_device(&client_host);
	find_device(&server_host);
	config.type = IBV_QPT_RC;
	config.buffer_size = ARRAY_SIZE(connections) * BUFFER_SIZE;
	config.first_psn = 0xffff00;
	config.qp_access = BASIC_REMOTE_ACCESS;
	config.max_sge = 1;
	config.max_inline = 0;
	config.no_flush = config.no_builders = true;
	open_endpoint(&client, &client_host);
	open_endpoint(&server, &server_host);

	for (const struct depth *depth = depths; depth < depths + ARRAY_SIZE(depths); depth++) {
		if (strchr(argv[6], 'q'))
			add_connection(depth, &client, &server);
		if (strchr(argv[6], 's'))
			add_connection(depth, &server, &client);
	}
	CHECK(connection_count > 0);
	for (size_t i = 0; i < connection_count; i++) {
		connections[i].remaining_count = atoi(argv[1]);
		connections[i].progress_time = now();
	}
	do {
		finished_count = 0;
		for (size_t i = 0; i < connection_count; i++)
			finished_count += poll_connection(&connections[i]);
		usleep(500);
	} while (finished_count < connection_count);
	return 0;
}
