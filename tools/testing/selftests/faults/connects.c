// SPDX-License-Identifier: GPL-2.0
/*
 * Connections that carry one message each, one after another.
 *
 * usage: connects COUNT server|client ADDRESS PORT	through rdma_cm
 *        connects COUNT srd CLIENT-DEVICE SERVER-DEVICE
 */
#include <rdma/rdma_verbs.h>
#include <stdlib.h>

#include "fixture.h"

static struct ibv_qp_init_attr small_qp(void)
{
	return (struct ibv_qp_init_attr){ .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
}

static void disconnect(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	MUST(rdma_disconnect(id));
	MUST(rdma_dereg_mr(mr));
	rdma_destroy_ep(id);
}

static void serve(struct rdma_addrinfo *address, int count)
{
	struct ibv_qp_init_attr attr = small_qp();
	struct rdma_cm_id *listener, *id;

	MUST(rdma_create_ep(&listener, address, NULL, &attr));
	MUST(rdma_listen(listener, 1));
	for (int i = 1, message = 0; i <= count; i++) {
		struct ibv_mr *mr;
		struct ibv_wc wc;

		note("connection %d", i);
		MUST(rdma_get_request(listener, &id));
		mr = MADE(rdma_reg_msgs(id, &message, sizeof(message)));
		MUST(rdma_post_recv(id, NULL, &message, sizeof(message), mr));
		MUST(rdma_accept(id, NULL));
		CHECK_EQ(rdma_get_recv_comp(id, &wc), 1);
		CHECK(wc.status == IBV_WC_SUCCESS && message == i);
		disconnect(id, mr);
	}
}

static void call(struct rdma_addrinfo *address, int count)
{
	for (int i = 1; i <= count; i++) {
		struct ibv_qp_init_attr attr = small_qp();
		struct rdma_cm_id *id;
		struct ibv_mr *mr;
		struct ibv_wc wc;

		note("connection %d", i);
		MUST(rdma_create_ep(&id, address, NULL, &attr));
		mr = MADE(rdma_reg_msgs(id, &i, sizeof(i)));
		MUST(rdma_connect(id, NULL));
		MUST(rdma_post_send(id, NULL, &i, sizeof(i), mr, 0));
		CHECK_EQ(rdma_get_send_comp(id, &wc), 1);
		/* The server, which checks the message, may hang up before its ACK has come. */
		CHECK(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_WR_FLUSH_ERR);
		disconnect(id, mr);
	}
}

static void destroy_sibling(struct endpoint *end)
{
	MUST(ibv_destroy_qp(end->qp) ?: ibv_destroy_ah(end->ah));
	MUST(ibv_destroy_cq(end->send_cq) ?: ibv_destroy_cq(end->recv_cq));
	free(end);
}

/* SRD has no connections, so this makes and destroys all that one needs. */
static void pair_up(int count)
{
	config.type = QPT_SRD;
	config.max_sge = 1;
	config.max_inline = 0;
	find_device(&client_host);
	find_device(&server_host);
	set_up();
	while (count--) {
		struct endpoint *end = another_connection(&client);

		check_works(end);
		destroy_sibling(end->peer);
		destroy_sibling(end);
	}
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *address;

	CHECK_EQ(argc, 5);
	if (!strcmp(argv[2], "srd")) {
		client_host.device = argv[3];
		server_host.device = argv[4];
		pair_up(atoi(argv[1]));
		return 0;
	}
	hints.ai_flags = strcmp(argv[2], "server") ? 0 : RAI_PASSIVE;
	MUST(rdma_getaddrinfo(argv[3], argv[4], &hints, &address));
	(hints.ai_flags ? serve : call)(address, atoi(argv[1]));
	return 0;
}
