// SPDX-License-Identifier: GPL-2.0
/* Each advertised maximum for one object can be reached, and one more is refused. */
#include <arpa/inet.h>
#include <infiniband/efadv.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "fixture.h"

/* Each of these makes an object of the given size, and returns 0, or an errno. */

static int try_qp(struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(&client);
	struct ibv_qp *qp;

	attr.cap = cap;
	/* The bnxt_re provider sets no errno when it checks a limit itself. */
	errno = 0;
	qp = create_qp(&attr);
	if (!qp)
		return errno ?: EINVAL;
	CHECK(attr.cap.max_send_wr >= cap.max_send_wr && attr.cap.max_recv_wr >= cap.max_recv_wr);
	CHECK(attr.cap.max_send_sge >= cap.max_send_sge);
	CHECK(attr.cap.max_recv_sge >= cap.max_recv_sge);
	return ibv_destroy_qp(qp);
}

static int try_send_wr(int size)
{
	return try_qp((struct ibv_qp_cap){ size, 1, 1, 1, 0 });
}

static int try_recv_wr(int size)
{
	return try_qp((struct ibv_qp_cap){ 1, size, 1, 1, 0 });
}

static int try_send_sge(int size)
{
	return try_qp((struct ibv_qp_cap){ 1, 1, size, 1, 0 });
}

static int try_recv_sge(int size)
{
	return try_qp((struct ibv_qp_cap){ 1, 1, 1, size, 0 });
}

static int try_cqe(int size)
{
	struct ibv_cq *cq = ibv_create_cq(client.context, size, NULL, NULL, 0);

	if (!cq)
		return errno;
	CHECK(cq->cqe >= size);
	return ibv_destroy_cq(cq);
}

static int try_cq_resize(int size)
{
	return abs(ibv_resize_cq(client.send_cq, size));
}

static int try_srq(uint32_t max_wr, uint32_t max_sge)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = max_wr, .max_sge = max_sge } };
	struct ibv_srq *srq = ibv_create_srq(client.pd, &init);

	if (!srq)
		return errno;
	CHECK(init.attr.max_wr >= max_wr && init.attr.max_sge >= max_sge);
	return ibv_destroy_srq(srq);
}

static int try_srq_wr(int size)
{
	return try_srq(size, 1);
}

static int try_srq_sge(int size)
{
	return try_srq(1, size);
}

static int try_read_depth(uint8_t *depth, int size)
{
	CHECK(size <= UINT8_MAX);
	*depth = size;
	return make_ready(sibling_of(&client), &server);
}

static int try_responder_reads(int size)
{
	return try_read_depth(&config.responder_reads, size);
}

static int try_requester_reads(int size)
{
	return try_read_depth(&config.requester_reads, size);
}

#define LIMIT(name, transports, field, try) \
	{ name, transports, offsetof(struct ibv_device_attr, field), try }

static const struct limit {
	const char *name;
	unsigned int transports;
	size_t field;
	int (*try)(int size);
} limits[] = {
	LIMIT("send_wr", RC | SRD, max_qp_wr, try_send_wr),
	LIMIT("recv_wr", RC, max_qp_wr, try_recv_wr),
	LIMIT("send_sge", RC | SRD, max_sge, try_send_sge),
	LIMIT("recv_sge", RC | SRD, max_sge, try_recv_sge),
	LIMIT("cqe", RC | SRD, max_cqe, try_cqe),
	LIMIT("cq_resize", RC, max_cqe, try_cq_resize),
	LIMIT("srq_wr", RC, max_srq_wr, try_srq_wr),
	LIMIT("srq_sge", RC, max_srq_sge, try_srq_sge),
	LIMIT("responder_reads", RC, max_qp_rd_atom, try_responder_reads),
	LIMIT("requester_reads", RC, max_qp_init_rd_atom, try_requester_reads),
};

static struct ibv_device_attr query_device(void)
{
	struct ibv_device_attr device;

	MUST(ibv_query_device(client.context, &device));
	return device;
}

static void maximum(const struct limit *limit)
{
	struct ibv_device_attr device;
	int most;

	set_up();
	device = query_device();
	memcpy(&most, (char *)&device + limit->field, sizeof(most));
	note("the maximum is %d", most);
	MUST(limit->try(most));
	CHECK_EQ(limit->try(most + 1), EINVAL);
}
TEST_EACH(maximum, limits, RC | SRD | NO_TRAFFIC)

/* Those that only efadv_query_device() reports. */
static void efa_maxima(void)
{
	struct efadv_device_attr device;

	set_up();
	MUST(efadv_query_device(client.context, &device, sizeof(device)));
	MUST(try_recv_wr(device.max_rq_wr));
	CHECK_EQ(try_recv_wr(device.max_rq_wr + 1), EINVAL);
	MUST(try_qp((struct ibv_qp_cap){ 1, 1, 1, 1, device.inline_buf_size }));
	CHECK_EQ(try_qp((struct ibv_qp_cap){ 1, 1, 1, 1, device.inline_buf_size + 1 }), EINVAL);
}
TEST(efa_maxima, SRD | NO_TRAFFIC)

static void longest_send(void)
{
	struct ibv_port_attr port;
	struct transfer send;

	set_up();
	MUST(ibv_query_port(client.context, PORT, &port));
	send = plan(&client, IBV_WR_SEND, 0, 0, port.max_msg_sz);
	perform(&send);
	send = plan(&client, IBV_WR_SEND, 0, 0, port.max_msg_sz + 1);
	start(&send);
	expect_completion(client.send_cq, send.id, IBV_WC_LOC_LEN_ERR);
}
TEST(longest_send, SRD)

static void qps_in_a_group(void)
{
	union ibv_gid group;

	config.depth = config.cq_size = 1;
	set_up();
	inet_pton(AF_INET6, "ff0e::db8:0:2", &group);
	for (int i = query_device().max_mcast_qp_attach; i > 0; i--)
		MUST(ibv_attach_mcast(sibling_of(&client)->qp, &group, 0));
	CHECK_EQ(ibv_attach_mcast(client.qp, &group, 0), ENOMEM);
}
TEST(qps_in_a_group, UD | NO_TRAFFIC)

static void multicast_groups(void)
{
	union ibv_gid group;

	set_up();
	inet_pton(AF_INET6, "ff0e::db8:1:0", &group);
	for (int i = query_device().max_mcast_grp; i > 0; i--, group.raw[15]++)
		MUST(ibv_attach_mcast(client.qp, &group, 0));
	CHECK_EQ(ibv_attach_mcast(client.qp, &group, 0), ENOMEM);
}
TEST(multicast_groups, UD | NO_TRAFFIC)

static void queues_hold_what_they_report(void)
{
	struct ibv_recv_wr *bad_receive, receive = {};
	struct ibv_send_wr *bad_send, send = { .opcode = IBV_WR_SEND };
	struct transfer sends[128];

	config.depth = 20;
	config.rnr_retries = RETRY_FOR_EVER;
	set_up();
	CHECK(client.cap.max_send_wr <= ARRAY_SIZE(sends));
	for (uint32_t i = 0; i < client.cap.max_send_wr; i++) {
		sends[i] = plan(&client, IBV_WR_SEND, i, 100 * i, 100);
		post_request(&sends[i]);
	}
	CHECK_EQ(ibv_post_send(client.qp, &send, &bad_send), ENOMEM);
	for (uint32_t i = 0; i < client.cap.max_send_wr; i++) {
		post_receive(&sends[i]);
		finish(&sends[i]);
	}
	for (uint32_t i = 0; i < client.cap.max_recv_wr; i++)
		MUST(ibv_post_recv(client.qp, &receive, &bad_receive));
	CHECK_EQ(ibv_post_recv(client.qp, &receive, &bad_receive), ENOMEM);
}
TEST(queues_hold_what_they_report, RC)

/* On-demand memory makes so long a message valid in every other way, at no cost. */
static void message_too_long(void)
{
	struct ibv_port_attr port;
	struct transfer send;
	struct ibv_mr *mr;
	uint32_t length;
	void *vast;

	set_up();
	MUST(ibv_query_port(client.context, PORT, &port));
	length = port.max_msg_sz / config.max_sge + 1;
	vast = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(vast != MAP_FAILED);
	config.registration = EXPLICIT_ODP;
	send = plan(&client, IBV_WR_SEND, 0, 0, 0);
	mr = register_memory(&client, vast, length, 0);
	for (send.local.count = 0; send.local.count < (int)config.max_sge; send.local.count++)
		send.local.entry[send.local.count] = sge_at(mr, vast, length);
	post_request(&send);
	expect_completion(client.send_cq, send.id, IBV_WC_LOC_LEN_ERR);
}
TEST(message_too_long, RC)
