// SPDX-License-Identifier: GPL-2.0
/* soft_bnxt_re: raw UD completions, flushing by the provider, and the shared doorbell. */
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fixture.h"

#define MAC_SIZE 6

struct raw_cqe {
	uint32_t length, immediate;
	uint64_t handle;
	uint8_t source_mac[MAC_SIZE];
	uint16_t source_qpn_low;
	uint8_t phase_and_type, status;
	uint16_t flags;
	uint8_t tag[3], source_qpn_high;
};

enum { UD_RECEIVE = 2, OVER_IPV4 = 0x20, OVER_IPV6 = 0x30 };

/* The front of the provider's own structure, which leads to the ring. */
struct provider_cq {
	struct ibv_cq cq;
	uint32_t id;
	void *context;
	volatile struct raw_cqe **ring;
};

static void find_client_mac(uint8_t *mac)
{
	struct ibv_gid_entry entry;
	struct ifreq request;

	MUST(ibv_query_gid_ex(client.context, PORT, client_host.gid_index, &entry, 0));
	enter_namespace(&client_host);
	MADE(if_indextoname(entry.ndev_ifindex, request.ifr_name));
	MUST(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFHWADDR, &request));
	memcpy(mac, request.ifr_hwaddr.sa_data, MAC_SIZE);
}

/* Reads the server's entry at index, before the provider does. */
static void check_raw_entry(unsigned int index, uint32_t source_qpn)
{
	volatile struct raw_cqe *slot = *((struct provider_cq *)server.recv_cq)->ring + index;
	uint8_t mac[MAC_SIZE];
	struct raw_cqe cqe;

	EVENTUALLY(slot->phase_and_type & 1);
	cqe = *slot;
	CHECK_EQ(cqe.phase_and_type >> 1, UD_RECEIVE);
	CHECK_EQ(cqe.status, 0);
	CHECK_EQ(cqe.length, GRH_SIZE + DATA_SIZE);
	CHECK_EQ(cqe.flags, uses_ipv4(&client) ? OVER_IPV4 : OVER_IPV6);
	CHECK_EQ(cqe.source_qpn_high << 16 | cqe.source_qpn_low, source_qpn);
	find_client_mac(mac);
	CHECK(!memcmp(cqe.source_mac, mac, MAC_SIZE));
}

static void raw_source_has_24_bits(void)
{
	uint32_t sources[24 + 4] = { 0xffff, 0x012345, 0xabcdef, 0xffffff };

	for (int bit = 0; bit < 24; bit++)
		sources[4 + bit] = 1 << bit;
	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		struct transfer send = plan(&client, IBV_WR_SEND, 0, 0, DATA_SIZE);
		uint32_t reported;

		note("source QP %#x", sources[i]);
		post_receive(&send);
		inject(&(struct damage){ .source_qpn = sources[i] });
		check_raw_entry(i, sources[i]);
		/* The stock provider keeps only two of the high bits. */
		reported = expect_completion(server.recv_cq, send.receive_id, IBV_WC_SUCCESS).src_qp;
		CHECK(reported == sources[i] || reported == (sources[i] & 0x18ffff));
	}
	accept_contents(server.buffer, GRH_SIZE + DATA_SIZE);
}
TEST(raw_source_has_24_bits, UD | WIRE_ONLY | ALSO_IPV6)

static void own_sources_are_read_correctly(void)
{
	config.depth = config.cq_size = 40;
	set_up();
	for (int i = 0; i < 20; i++) {
		struct endpoint *sender = sibling_of(&client);
		struct transfer send;

		MUST(make_ready(sender, &server));
		send = plan(sender, IBV_WR_SEND, 0, 0, DATA_SIZE);
		start(&send);
		check_raw_entry(i, sender->qp->qp_num);
		finish(&send);
	}
}
TEST(own_sources_are_read_correctly, UD)

/* The server knows nothing of its clients but what each completion and GRH tell it. */
static void answers_from_completion_alone(void)
{
	struct endpoint *senders[4];

	set_up();
	for (size_t i = 0; i < ARRAY_SIZE(senders); i++)
		MUST(make_ready(senders[i] = sibling_of(&client), &server));
	for (uint32_t i = 0; i <= 16; i++) {
		enum ibv_wr_opcode opcode = i % 2 ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
		struct endpoint *sender = senders[i % ARRAY_SIZE(senders)];
		struct transfer question = plan(sender, opcode, i, 0, i * i * MTU / 256), answer;
		struct ibv_wc wc = perform(&question);

		server.ah = MADE(ibv_create_ah_from_wc(server.pd, &wc, (void *)server.buffer, PORT));
		answer = plan(&server, opcode, GRH_SIZE, PAGE, wc.byte_len - GRH_SIZE);
		answer.remote_qpn = wc.src_qp;
		answer.to = sender;
		perform(&answer);
		CHECK(!memcmp(client.buffer + PAGE + GRH_SIZE, client.buffer + i,
			      question.local.entry[0].length));
		MUST(ibv_destroy_ah(server.ah));
	}
}
TEST(answers_from_completion_alone, UD | ALSO_IPV6)

static void expect_bare(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	/* The provider leaves src_qp alone in the completions that it makes itself. */
	struct ibv_wc wc = { .src_qp = status == IBV_WC_LOC_LEN_ERR, .byte_len = 1, .wc_flags = 1 };

	EVENTUALLY(ibv_poll_cq(cq, 1, &wc) == 1);
	CHECK_EQ(wc.wr_id, id);
	CHECK_EQ(wc.status, status);
	CHECK_EQ(wc.src_qp, 0);
	CHECK_EQ(wc.byte_len, 0);
	CHECK_EQ(wc.wc_flags, 0);
}

static const struct receives {
	const char *name;
	unsigned int transports;
	bool shared;
} receive_kinds[] = { { "own", ANY, false }, { "shared", ANY, true } };

/* A wrong Q_Key uses no receive. Later datagrams must not fill those that the provider flushes. */
static void short_receive(const struct receives *kind)
{
	struct transfer sends[4], stranger;

	config.use_srq = kind->shared;
	set_up();
	stranger = plan(&client, IBV_WR_SEND, 0, 0, 100);
	stranger.qkey = QKEY + 1;
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++) {
		sends[i] = plan(&client, IBV_WR_SEND, i, 256 * i, 100);
		sends[i].remote.entry[0].length -= i == 1;
		post_receive(&sends[i]);
	}
	post_request(&stranger);
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
		post_request(&sends[i]);
	expect_sent(&stranger);
	finish(&sends[0]);
	expect_sent(&sends[1]);
	expect_bare(server.recv_cq, sends[1].receive_id, IBV_WC_LOC_LEN_ERR);
	accept_contents(start_of(sends[1].remote.entry), sends[1].remote.entry[0].length);
	for (size_t i = 2; i < ARRAY_SIZE(sends); i++) {
		expect_sent(&sends[i]);
		if (kind->shared)
			expect_arrived(&sends[i]);
		else
			expect_bare(server.recv_cq, sends[i].receive_id, IBV_WC_WR_FLUSH_ERR);
	}
	linger();
	CHECK_EQ(state_of(&server), kind->shared ? IBV_QPS_RTS : IBV_QPS_ERR);
}
TEST_EACH(short_receive, receive_kinds, UD)

/* The error must not be charged to the unsignalled sends in front of it. */
static void send_error(const struct receives *kind)
{
	struct transfer good[2], bad, later, incoming;

	config.use_srq = kind->shared;
	set_up();
	incoming = plan(&server, IBV_WR_SEND, 0, PAGE, 100);
	post_receive(&incoming);
	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		good[i] = plan(&client, IBV_WR_SEND, i, 256 * i, 100);
		good[i].flags = 0;
		start(&good[i]);
	}
	bad = plan(&client, IBV_WR_SEND, 0, 0, 100);
	later = plan(&client, IBV_WR_SEND, 0, 0, 100);
	bad.local.entry[0].lkey ^= 1;
	post_request(&bad);
	post_request(&later);
	expect_bare(client.send_cq, bad.id, IBV_WC_LOC_PROT_ERR);
	expect_bare(client.send_cq, later.id, IBV_WC_WR_FLUSH_ERR);
	for (size_t i = 0; i < ARRAY_SIZE(good); i++)
		expect_arrived(&good[i]);
	EVENTUALLY(state_of(&client) == IBV_QPS_ERR);
	if (kind->shared)
		expect_event(&client, IBV_EVENT_QP_LAST_WQE_REACHED, client.qp);
	else
		expect_bare(client.recv_cq, incoming.receive_id, IBV_WC_WR_FLUSH_ERR);
	linger();
	check_nothing_else_happened();
	reconnect(&client);
	check_works(&client);
}
TEST_EACH(send_error, receive_kinds, ANY)

static void wait_for_event(const struct endpoint *end)
{
	struct ibv_cq *cq;
	void *context;

	CHECK_EQ(poll(&(struct pollfd){ .fd = end->channel->fd, .events = POLLIN }, 1, 20000), 1);
	MUST(ibv_get_cq_event(end->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}

/* As a program drains a QP: it posts a marker, and sleeps until that is flushed. */
static void late_flush_wakes(const struct receives *kind)
{
	config.use_srq = kind->shared;
	set_up();
	move_to(&client, IBV_QPS_ERR);
	for (int i = 0; i < 3; i++) {
		struct transfer marker = plan(&client, IBV_WR_SEND, 0, 0, 0);

		linger();
		expect_empty(client.send_cq);
		MUST(ibv_req_notify_cq(client.send_cq, 0));
		post_request(&marker);
		wait_for_event(&client);
		expect_bare(client.send_cq, marker.id, IBV_WC_WR_FLUSH_ERR);
	}
}
TEST_EACH(late_flush_wakes, receive_kinds, RC | UD)

/* With an event for the violation, the provider would crash in its next poll. */
static void violation_on_shared_receives(void)
{
	struct transfer write;

	config.use_srq = true;
	set_up();
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, 100);
	write.remote.entry[0].lkey ^= 1;
	post_request(&write);
	expect_completion(client.send_cq, write.id, IBV_WC_REM_ACCESS_ERR);
	expect_event(&server, IBV_EVENT_QP_LAST_WQE_REACHED, server.qp);
	expect_no_event(&server);
}
TEST(violation_on_shared_receives, RC)

static void resize_under_way(void)
{
	static const int sizes[] = { 200, 2, 40, 8 };
	struct transfer sends[6];

	config.cq_size = 7;
	set_up();
	for (size_t round = 0; round < ARRAY_SIZE(sizes); round++) {
		for (size_t i = 0; i < ARRAY_SIZE(sends); i++) {
			sends[i] = plan(&client, IBV_WR_SEND, round, 256 * i, 100);
			start(&sends[i]);
			if (i == 3)
				MUST(ibv_resize_cq(server.recv_cq, sizes[round]));
		}
		for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
			finish(&sends[i]);
		MUST(ibv_req_notify_cq(server.recv_cq, 0));
		check_works(&client);
		wait_for_event(&server);
	}
}
TEST(resize_under_way, RC)

/* Another QP's doorbell and an arming, in the middle of a long burst. */
static void burst_loses_no_doorbell(void)
{
	static struct transfer sends[200];
	struct endpoint *other;

	config.depth = config.cq_size = ARRAY_SIZE(sends);
	set_up();
	other = another_connection(&client);
	for (int round = 0; round < 5; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(sends); i++) {
			sends[i] = plan(i == 190 ? other : &client, IBV_WR_SEND, round + i, 64 * i, 20);
			post_receive(&sends[i]);
		}
		for (size_t i = 0; i < ARRAY_SIZE(sends); i++) {
			if (round == 4 && i == 180)
				MUST(ibv_req_notify_cq(other->send_cq, 0));
			post_request(&sends[i]);
		}
		if (round == 4)
			wait_for_event(&client);
		for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
			finish(&sends[i]);
	}
}
TEST(burst_loses_no_doorbell, RC | UD)

#define THREADS 4
#define MESSAGES 200000
#define MAX_BURST 16
#define MESSAGE_SIZE 16
/* A peer is at most one burst ahead. */
#define RECEIVES (2 * MAX_BURST)

struct party {
	struct endpoint end;
	pthread_t thread;
	uint8_t (*buffers)[MESSAGE_SIZE];
	uint32_t sent, completed, received, total;
};

static void offer_buffer(struct party *party, uint32_t number)
{
	struct ibv_sge sge = sge_at(party->end.mr, party->buffers[number % RECEIVES], MESSAGE_SIZE);
	struct ibv_recv_wr *bad, wr = { .wr_id = number, .sg_list = &sge, .num_sge = 1 };

	MUST(ibv_post_recv(party->end.qp, &wr, &bad));
}

static void send_next(struct party *party)
{
	uint32_t message[MESSAGE_SIZE / 4] = { party->sent, party->end.qp->qp_num };
	struct ibv_sge sge = { (uintptr_t)message, sizeof(message), 0 };
	struct ibv_send_wr *bad, wr = {
		.wr_id = party->sent++,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
	};

	MUST(ibv_post_send(party->end.qp, &wr, &bad));
}

/* Returns whether there was a completion. Each must be the next of its kind. */
static bool take_completion(struct party *party)
{
	uint32_t message[MESSAGE_SIZE / 4];
	struct ibv_wc wc;

	if (ibv_poll_cq(party->end.send_cq, 1, &wc) != 1)
		return false;
	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	if (wc.opcode == IBV_WC_SEND) {
		CHECK_EQ(wc.wr_id, party->completed++);
		return true;
	}
	CHECK_EQ(wc.wr_id, party->received);
	memcpy(message, party->buffers[wc.wr_id % RECEIVES], sizeof(message));
	CHECK_EQ(message[0], party->received);
	CHECK_EQ(message[1], party->end.peer->qp->qp_num);
	offer_buffer(party, party->received++ + RECEIVES);
	return true;
}

static void *converse(void *argument)
{
	struct party *party = argument;
	uint64_t seed = 1;

	MUST(ibv_req_notify_cq(party->end.send_cq, 0));
	while (party->sent < party->total) {
		for (int i = next_random(&seed) % MAX_BURST; i >= 0 && party->sent < party->total; i--)
			send_next(party);
		while (party->completed < party->sent || party->received < party->sent) {
			if (take_completion(party))
				continue;
			wait_for_event(&party->end);
			MUST(ibv_req_notify_cq(party->end.send_cq, 0));
		}
		/* Some gaps are long enough for the device to become idle. */
		if (next_random(&seed) % 50 == 0)
			usleep(next_random(&seed) % 8000);
	}
	return NULL;
}

/* There are no RNR retries, so an overlooked receive fails too. */
static void threads_lose_no_doorbell(void)
{
	static struct party parties[THREADS];

	open_endpoint(&client, &client_host);
	for (int i = 0; i < THREADS; i++) {
		struct party *party = &parties[i];
		struct ibv_qp_init_attr attr = {
			.cap = { MAX_BURST, RECEIVES, 1, 1, MESSAGE_SIZE },
			.qp_type = IBV_QPT_RC,
		};

		party->end = client;
		party->end.channel = MADE(ibv_create_comp_channel(client.context));
		attr.send_cq = attr.recv_cq = party->end.send_cq =
			MADE(ibv_create_cq(client.context, 2 * RECEIVES, NULL, party->end.channel, 0));
		party->end.qp = MADE(ibv_create_qp(client.pd, &attr));
		party->buffers = (void *)(client.buffer + i * RECEIVES * MESSAGE_SIZE);
		party->total = MESSAGES / THREADS / slowdown();
		if (i % 2)
			connect_endpoints(&party->end, &party[-1].end);
	}
	for (int i = 0; i < THREADS * RECEIVES; i++)
		offer_buffer(&parties[i % THREADS], i / THREADS);
	for (int i = 0; i < THREADS; i++)
		MUST(pthread_create(&parties[i].thread, NULL, converse, &parties[i]));
	for (int i = 0; i < THREADS; i++)
		MUST(pthread_join(parties[i].thread, NULL));
	linger();
	for (int i = 0; i < THREADS; i++) {
		CHECK_EQ(parties[i].received, parties[i].total);
		expect_empty(parties[i].end.send_cq);
	}
	accept_contents(client.buffer, THREADS * RECEIVES * MESSAGE_SIZE);
}
/* All four are on one device, so one path is enough. */
TEST(threads_lose_no_doorbell, RC | NO_TRAFFIC | SLOW)
