// SPDX-License-Identifier: GPL-2.0
/* A process that writes nonsense into its own queues harms only the QPs that use them. */
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/rdma_user_rxe.h>
#include <stdatomic.h>
#include <stdio.h>

#include "fixture.h"

#define KERNEL_REG_MR 0x20
/* The fixture's work requests, with their long lists, take more. */
#define LOG2_MAX_CQE_SIZE 7

/* Its geometry is a copy, since the header may be overwritten. */
struct ring {
	struct rxe_queue_buf *shared;
	uint32_t mask, slot_size;
};

/* A connection with PDs and memory of its own, beside that of client and server. */
static struct endpoint sender, receiver;
static struct ring send_queue, receive_queue, send_cq, receive_cq;

/* The provider hides its rings, but each kind of entry begins with its id. */
static struct ring find_ring(uint64_t first_id, bool is_cq)
{
	FILE *maps = MADE(fopen("/proc/self/maps", "r"));
	struct rxe_queue_buf *queue;
	char line[300];

	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "uverbs") || sscanf(line, "%p", (void **)&queue) != 1)
			continue;
		if (memcmp(queue->data, &first_id, sizeof(first_id)) ||
		    is_cq != (queue->log2_elem_size <= LOG2_MAX_CQE_SIZE))
			continue;
		fclose(maps);
		return (struct ring){ queue, queue->index_mask, 1 << queue->log2_elem_size };
	}
	FAIL("no ring begins with %#lx", first_id);
}

/* Leaves a valid entry in the first slot of each ring. */
static void find_rings(struct endpoint *from)
{
	struct transfer send = plan(from, IBV_WR_SEND, 0, 0, 100);

	perform(&send);
	send_queue = find_ring(send.id, false);
	send_cq = find_ring(send.id, true);
	receive_queue = find_ring(send.receive_id, false);
	receive_cq = find_ring(send.receive_id, true);
}

static void set_up_victims(void)
{
	set_up();
	open_endpoint(&sender, &client_host);
	open_endpoint(&receiver, &server_host);
	connect_endpoints(&sender, &receiver);
	find_rings(&sender);
}

static void *copy_first_slot(const struct ring *ring, uint32_t index)
{
	return memmove(ring->shared->data + (index & ring->mask) * ring->slot_size,
		       ring->shared->data, ring->slot_size);
}

static void publish(const struct ring *ring, uint32_t producer)
{
	__atomic_store_n(&ring->shared->producer_index, producer, __ATOMIC_RELEASE);
}

/* An empty batch. The call itself may be refused. */
static void ring_doorbell(const struct endpoint *end)
{
	ibv_wr_start(ibv_qp_to_qp_ex(end->qp));
	ibv_wr_complete(ibv_qp_to_qp_ex(end->qp));
}

static bool has_complained(const struct endpoint *end, struct ibv_cq *cq)
{
	struct ibv_async_event event;
	struct ibv_wc wc;

	if (poll_event(end, &event) && event.event_type != IBV_EVENT_QP_LAST_WQE_REACHED) {
		CHECK(event.event_type == IBV_EVENT_QP_FATAL ||
		      event.event_type == IBV_EVENT_SRQ_ERR ||
		      event.event_type == IBV_EVENT_CQ_ERR);
		return true;
	}
	/* Flushed entries may come before the event. */
	if (!cq || !ibv_poll_cq(cq, 1, &wc) || wc.status == IBV_WC_WR_FLUSH_ERR)
		return false;
	if (wc.status != IBV_WC_LOC_QP_OP_ERR && wc.status != IBV_WC_LOC_LEN_ERR)
		FAIL("completed with '%s'", ibv_wc_status_str(wc.status));
	return true;
}

static void expect_contained(const struct endpoint *end, struct ibv_cq *cq)
{
	EVENTUALLY(has_complained(end, cq));
	check_works(&client);
	MUST(ibv_destroy_qp(end->qp));
}

#define FIELD(member) offsetof(struct rxe_send_wqe, member)

static const struct bad_request {
	const char *name;
	unsigned int transports;
	size_t field;
	uint32_t value;
	unsigned int flags;
} bad_requests[] = {
	{ "unknown_opcode", ANY, FIELD(wr.opcode), 0x7fffffff, 0 },
	{ "kernel_opcode", CONNECTED, FIELD(wr.opcode), KERNEL_REG_MR, 0 },
	{ "read_opcode", UNRELIABLE, FIELD(wr.opcode), IBV_WR_RDMA_READ, 0 },
	{ "write_opcode", UD, FIELD(wr.opcode), IBV_WR_RDMA_WRITE, 0 },
	{ "many_sges", RC, FIELD(dma.num_sge), 1000, 0 },
	/* Sixteen times this is 16 in 32 bits. */
	{ "sge_count_wraps", RC, FIELD(dma.num_sge), 0x10000001, 0 },
	{ "long_inline", ANY, FIELD(dma.length), MTU, IBV_SEND_INLINE },
	{ "vast_inline", RC, FIELD(dma.length), UINT32_MAX, IBV_SEND_INLINE },
	{ "unknown_ah", UD, FIELD(wr.wr.ud.ah_num), 0x7fffffff, 0 },
	{ "no_ah", UD, FIELD(wr.wr.ud.ah_num), 0, 0 },
};

static void request(const struct bad_request *bad)
{
	struct rxe_send_wqe *wqe;

	set_up_victims();
	wqe = copy_first_slot(&send_queue, 1);
	wqe->wr.send_flags |= bad->flags;
	memcpy((char *)wqe + bad->field, &bad->value, sizeof(bad->value));
	publish(&send_queue, 2);
	ring_doorbell(&sender);
	expect_contained(&sender, sender.send_cq);
}
TEST_EACH(request, bad_requests, ANY)

static void send_producer_out_of_range(void)
{
	set_up_victims();
	publish(&send_queue, send_queue.mask + 3);
	ring_doorbell(&sender);
	expect_contained(&sender, sender.send_cq);
}
TEST(send_producer_out_of_range, ANY)

static const struct receive_queue_kind {
	const char *name;
	unsigned int transports;
	bool shared;
} receive_queue_kinds[] = {
	{ "rq", ANY, false },
	{ "srq", ANY, true },
};

/* The kernel looks at a receive queue only when a message comes. */
static void expect_receiver_to_complain(void)
{
	struct transfer send = plan(&sender, IBV_WR_SEND, PAGE, 0, 100);

	post_request(&send);
	expect_contained(&receiver, receiver.recv_cq);
}

static void receive_with_many_sges(const struct receive_queue_kind *kind)
{
	struct rxe_recv_wqe *wqe;

	config.use_srq = kind->shared;
	set_up_victims();
	wqe = copy_first_slot(&receive_queue, 1);
	wqe->dma.num_sge = 0x10000001;
	publish(&receive_queue, 2);
	expect_receiver_to_complain();
}
TEST_EACH(receive_with_many_sges, receive_queue_kinds, ANY)

static void receive_producer_out_of_range(const struct receive_queue_kind *kind)
{
	config.use_srq = kind->shared;
	set_up_victims();
	publish(&receive_queue, UINT32_MAX);
	expect_receiver_to_complain();
}
TEST_EACH(receive_producer_out_of_range, receive_queue_kinds, ANY)

static void cq_consumer_out_of_range(void)
{
	struct transfer write;

	set_up_victims();
	send_cq.shared->consumer_index = 0x80000000;
	write = plan(&sender, IBV_WR_RDMA_WRITE, 0, 0, 0);
	/* A driver need not read the index again until the room that it knows of is used up. */
	for (uint32_t i = 0; i <= send_cq.mask && state_of(&sender) == IBV_QPS_RTS; i++) {
		uint32_t produced = send_cq.shared->producer_index;

		post_request(&write);
		EVENTUALLY(state_of(&sender) != IBV_QPS_RTS ||
			   send_cq.shared->producer_index != produced);
	}
	expect_contained(&sender, NULL);
}
TEST(cq_consumer_out_of_range, RC)

/* These indices are the kernel's to write, so it must never read them back. */
static void work_queue_consumers_are_ignored(void)
{
	set_up_victims();
	send_queue.shared->consumer_index = 0x7fffffff;
	receive_queue.shared->consumer_index = 0x7fffffff;
	check_works(&sender);
}
TEST(work_queue_consumers_are_ignored, ANY)

#define SCRIBBLED_SLOTS 16
/* Not the server's, which a damaged datagram could otherwise reach by right. */
#define VICTIM_QKEY 0x5eed

static atomic_bool scribbling;

/* Mostly hits the used part of entries, since a bad index ends the game at once. */
static void scribble_once(uint64_t *seed)
{
	const struct ring *rings[] = { &send_queue, &receive_queue, &send_cq, &receive_cq };
	const struct ring *ring = rings[next_random(seed) % ARRAY_SIZE(rings)];
	uint32_t *header[] = {
		&ring->shared->log2_elem_size, &ring->shared->index_mask,
		&ring->shared->producer_index, &ring->shared->consumer_index,
	};
	uint32_t used = ring->slot_size < 256 ? ring->slot_size : 256;
	uint32_t *word = (uint32_t *)(ring->shared->data +
				      next_random(seed) % SCRIBBLED_SLOTS * ring->slot_size);

	word += next_random(seed) % (used / sizeof(*word));
	if (next_random(seed) % 64 == 0)
		word = header[next_random(seed) % ARRAY_SIZE(header)];
	*(volatile uint32_t *)word = (uint32_t)next_random(seed) >> next_random(seed) % 32;
}

static void *scribble(void *seed)
{
	while (scribbling) {
		scribble_once(seed);
		sched_yield();
	}
	return NULL;
}

/* The provider trusts the rings, so it must not be asked to post or poll. */
static void scribble_on_traffic(struct endpoint *from, uint64_t seed)
{
	struct ibv_qp_attr own_qkey = { .qkey = VICTIM_QKEY };
	pthread_t thread;

	find_rings(from);
	if (config.type == IBV_QPT_UD) {
		MUST(ibv_modify_qp(from->qp, &own_qkey, IBV_QP_QKEY));
		MUST(ibv_modify_qp(from->peer->qp, &own_qkey, IBV_QP_QKEY));
	}
	for (uint32_t i = 1; i < SCRIBBLED_SLOTS; i++) {
		struct rxe_send_wqe *wqe = copy_first_slot(&send_queue, i);

		if (config.type == IBV_QPT_UD)
			wqe->wr.wr.ud.remote_qkey = VICTIM_QKEY;
		copy_first_slot(&receive_queue, i);
	}
	publish(&receive_queue, SCRIBBLED_SLOTS);
	for (int i = 0; i < 20; i++)
		scribble_once(&seed);
	scribbling = true;
	MUST(pthread_create(&thread, NULL, scribble, &seed));
	for (uint32_t i = 2; i <= SCRIBBLED_SLOTS; i++) {
		struct transfer bystander = plan(&client, IBV_WR_SEND, i, 256 * i, 200);

		publish(&send_queue, i);
		ring_doorbell(from);
		start(&bystander);
		finish(&bystander);
	}
	scribbling = false;
	MUST(pthread_join(thread, NULL));
}

static void scribbling_harms_no_other_qp(void)
{
	set_up_victims();
	for (uint64_t seed = 1; seed <= 8; seed++) {
		struct endpoint *from;

		note("seed %lu", seed);
		from = another_connection(&sender);
		scribble_on_traffic(from, seed * 0x9e3779b97f4a7c15);
		MUST(ibv_destroy_qp(from->qp));
		MUST(ibv_destroy_qp(from->peer->qp));
		accept_contents(sender.buffer, config.buffer_size);
		accept_contents(receiver.buffer, config.buffer_size);
		verify_memory();
	}
}
TEST(scribbling_harms_no_other_qp, ANY)
