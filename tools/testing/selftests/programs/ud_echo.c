// SPDX-License-Identifier: GPL-2.0
/*
 * Echoes UD datagrams of many sizes and compares every byte. Unlike ibv_ud_pingpong it outlives
 * a lost datagram: it asks only that enough come back, and none damaged or twice.
 */
#include <err.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SLOTS 64
#define MAX_PAYLOAD 1024
#define ECHO_WAIT_MS 200
#define LAST_ECHO_WAIT_MS 2000
#define GOODBYES 8

struct slot {
	struct ibv_grh grh;
	uint8_t payload[MAX_PAYLOAD];
};

/* The last slot is for sending. */
static struct slot slots[SLOTS + 1];
static struct rdma_cm_id *id;
static struct ibv_mr *mr;

static void post_receive(struct slot *slot)
{
	if (rdma_post_recv(id, slot, slot, sizeof(*slot), mr))
		err(1, "post a receive");
}

/* If the answer is lost, rdma_cm presents the repeated request as a new one. */
static void *answer_again(void *listener)
{
	struct rdma_conn_param answer = { .qp_num = id->qp->qp_num };
	struct rdma_cm_id *again;

	while (!rdma_get_request(listener, &again)) {
		rdma_destroy_qp(again);
		if (rdma_accept(again, &answer))
			break;
	}
	err(1, "answer again");
}

static void open_endpoint(const char *address, const char *port, bool server)
{
	struct rdma_addrinfo hints = {
		.ai_flags = server ? RAI_PASSIVE : 0,
		.ai_port_space = RDMA_PS_UDP,
		.ai_qp_type = IBV_QPT_UD,
	};
	struct ibv_qp_init_attr qp = {
		.cap = { .max_send_wr = 1, .max_recv_wr = SLOTS, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};
	struct rdma_addrinfo *info;
	struct rdma_cm_id *listener;
	pthread_t thread;

	if (rdma_getaddrinfo(address, port, &hints, &info) || rdma_create_ep(&id, info, NULL, &qp))
		err(1, "create an endpoint");
	listener = id;
	if (server && (rdma_listen(listener, 1) || rdma_get_request(listener, &id)))
		err(1, "listen");
	mr = rdma_reg_msgs(id, slots, sizeof(slots));
	if (!mr)
		err(1, "register memory");
	for (int i = 0; i < SLOTS; i++)
		post_receive(&slots[i]);
	if (server ? rdma_accept(id, NULL) : rdma_connect(id, NULL))
		err(1, "resolve the peer");
	if (server && pthread_create(&thread, NULL, answer_again, listener))
		errx(1, "cannot start a thread");
}

static void send_datagram(struct ibv_ah *ah, uint32_t qpn, uint8_t *payload, uint32_t length)
{
	struct ibv_wc wc;

	if (rdma_post_ud_send(id, NULL, payload, length, mr, 0, ah, qpn) ||
	    rdma_get_send_comp(id, &wc) != 1)
		err(1, "send");
	if (wc.status)
		errx(1, "send: %s", ibv_wc_status_str(wc.status));
}

/* Returns NULL if nothing arrives in time. */
static struct slot *receive_datagram(struct ibv_wc *wc, int timeout_ms)
{
	struct pollfd channel = { .fd = id->recv_cq_channel->fd, .events = POLLIN };
	struct ibv_cq *cq;
	void *context;
	int polled;

	for (;;) {
		if (ibv_req_notify_cq(id->recv_cq, 0))
			errx(1, "cannot arm the CQ");
		polled = ibv_poll_cq(id->recv_cq, 1, wc);
		if (polled)
			break;
		if (poll(&channel, 1, timeout_ms) == 0)
			return NULL;
		if (ibv_get_cq_event(id->recv_cq_channel, &cq, &context))
			err(1, "get a CQ event");
		ibv_ack_cq_events(cq, 1);
	}
	if (polled < 0)
		errx(1, "cannot poll the CQ");
	if (wc->status)
		errx(1, "receive: %s", ibv_wc_status_str(wc->status));
	return (struct slot *)(uintptr_t)wc->wr_id;
}

/* Echoes until it gets an empty datagram. */
static int serve(void)
{
	struct ibv_ah *ah = NULL;
	struct ibv_wc wc;

	for (;;) {
		struct slot *slot = receive_datagram(&wc, -1);
		uint32_t length = wc.byte_len - sizeof(slot->grh);

		if (!length)
			return 0;
		if (!ah)
			ah = ibv_create_ah_from_wc(id->pd, &wc, &slot->grh, id->port_num);
		if (!ah)
			err(1, "make an address handle from the completion");
		send_datagram(ah, wc.src_qp, slot->payload, length);
		post_receive(slot);
	}
}

/* Makes datagram @number, which starts with that number, and returns its length. */
static uint32_t fill(uint8_t *payload, uint32_t number)
{
	uint32_t length = MAX_PAYLOAD - number * 37 % (MAX_PAYLOAD - sizeof(number));

	memcpy(payload, &number, sizeof(number));
	for (uint32_t i = sizeof(number); i < length; i++)
		payload[i] = (number * 131 + i) % 251;
	return length;
}

/* Returns whether an echo of one of the first @sent datagrams came. */
static bool take_echo(bool *echoed, uint32_t sent, int timeout_ms)
{
	uint8_t expected[MAX_PAYLOAD];
	uint32_t number, length;
	struct ibv_wc wc;
	struct slot *slot = receive_datagram(&wc, timeout_ms);

	if (!slot)
		return false;
	memcpy(&number, slot->payload, sizeof(number));
	if (number >= sent || echoed[number])
		errx(1, "datagram %u was never sent, or came back twice", number);
	length = fill(expected, number);
	if (wc.byte_len != sizeof(slot->grh) + length || memcmp(slot->payload, expected, length))
		errx(1, "datagram %u came back damaged", number);
	echoed[number] = true;
	post_receive(slot);
	return true;
}

static int run_client(uint32_t count, uint32_t percent)
{
	struct rdma_ud_param *server = &id->event->param.ud;
	struct ibv_ah *ah = ibv_create_ah(id->pd, &server->ah_attr);
	bool *echoed = calloc(count, sizeof(*echoed));
	uint8_t *payload = slots[SLOTS].payload;
	uint32_t echoes = 0;

	if (!ah || !echoed)
		err(1, "set up the client");
	for (uint32_t number = 0; number < count; number++) {
		send_datagram(ah, server->qp_num, payload, fill(payload, number));
		while (!echoed[number] && take_echo(echoed, number + 1, ECHO_WAIT_MS))
			echoes++;
	}
	while (echoes * 100 < count * percent && take_echo(echoed, count, LAST_ECHO_WAIT_MS))
		echoes++;
	for (int i = 0; i < GOODBYES; i++)
		send_datagram(ah, server->qp_num, payload, 0);

	printf("%u of %u datagrams came back intact\n", echoes, count);
	return echoes * 100 < count * percent;
}

int main(int argc, char **argv)
{
	bool server = argc == 4 && !strcmp(argv[1], "server");

	if (!server && (argc != 6 || strcmp(argv[1], "client")))
		errx(2, "usage: server ADDRESS PORT | client ADDRESS PORT COUNT MIN-PERCENT");
	open_endpoint(argv[2], argv[3], server);
	return server ? serve() : run_client(atoi(argv[4]), atoi(argv[5]));
}
