// SPDX-License-Identifier: GPL-2.0
/*
 * A process that only polls its CQs sees each outstanding request fail when its device goes.
 *
 * usage: removal roce|efa CLIENT-DEVICE SERVER-DEVICE TIMEOUT-SECONDS COMMAND
 *
 * COMMAND removes the client's device, and must not wait for this process.
 */
#include <stdio.h>
#include <stdlib.h>

#include "fixture.h"
#include "hosts.h"

/* More than one run of the driver flushes. */
#define DEPTH 600

static struct connection {
	enum ibv_qp_type type;
	bool use_srq;
	/* The server posts no receive, so a reliable service keeps retrying these. */
	unsigned int send_count;
	unsigned int receive_count;

	struct endpoint client, server;
	uint64_t send_ids[DEPTH], receive_ids[DEPTH];
} connections[] = {
	{ .type = IBV_QPT_RC, .send_count = DEPTH, .receive_count = DEPTH },
	{ .type = IBV_QPT_RC, .send_count = 3, .receive_count = DEPTH, .use_srq = true },
	{ .type = IBV_QPT_RC },
	{ .type = IBV_QPT_UD, .receive_count = 3 },
	{ .type = QPT_SRD, .send_count = DEPTH, .receive_count = DEPTH },
	{ .type = QPT_SRD },
};

static bool on_efa;

/* The fixture takes the service from config. */
#define FOR_EACH(c)								\
	for (struct connection *c = connections;				\
	     c < connections + ARRAY_SIZE(connections); c++)			\
		if (config.type = c->type, (c->type == QPT_SRD) == on_efa)

static void post_outstanding_requests(struct connection *c)
{
	config.use_srq = c->use_srq;
	open_endpoint(&c->client, &client_host);
	open_endpoint(&c->server, &server_host);
	connect_endpoints(&c->client, &c->server);
	for (unsigned int i = 0; i < c->send_count; i++) {
		struct transfer send = plan(&c->client, IBV_WR_SEND, 0, 0, 8);

		post_request(&send);
		c->send_ids[i] = send.id;
	}
	for (unsigned int i = 0; i < c->receive_count; i++) {
		struct transfer incoming = plan(&c->server, IBV_WR_SEND, 0, 0, 8);

		post_receive(&incoming);
		c->receive_ids[i] = incoming.receive_id;
	}
}

/* Each of ids must fail once. SRD completes them in any order. */
static void expect_errors(struct ibv_cq *cq, uint64_t *ids, unsigned int count)
{
	for (unsigned int left = count; left; left--) {
		unsigned int index = 0;
		struct ibv_wc wc;

		note("%u of %u requests have not completed", left, count);
		wc = next_completion(cq);
		CHECK(wc.status != IBV_WC_SUCCESS);
		while (index < count && ids[index] != wc.wr_id)
			index++;
		CHECK(wc.wr_id && index < count);
		ids[index] = 0;
	}
}

/* The post, its completion or the poll must report an error, and not leave the process spinning. */
static void expect_late_send_to_fail(struct connection *c)
{
	struct transfer send = plan(&c->client, IBV_WR_SEND, 0, 0, 8);
	struct ibv_wc wc;
	int polled;

	note("a send after the removal, on connection %td", c - connections);
	if (try_request(&send))
		return;
	EVENTUALLY((polled = ibv_poll_cq(c->client.send_cq, 1, &wc)));
	CHECK(polled < 0 || (wc.wr_id == send.id && wc.status != IBV_WC_SUCCESS));
}

int main(int argc, char **argv)
{
	CHECK_EQ(argc, 6);
	setlinebuf(stdout);
	on_efa = !strcmp(argv[1], "efa");
	patience_seconds = atoi(argv[4]);
	config.depth = config.cq_size = DEPTH;
	config.max_sge = 1;
	config.max_inline = 0;
	config.no_flush = true;
	config.no_builders = !on_efa;
	config.rnr_retries = RETRY_FOR_EVER;
	find_host(&client_host, argv[2]);
	find_host(&server_host, argv[3]);
	FOR_EACH(c)
		post_outstanding_requests(c);
	CHECK_EQ(system(argv[5]), 0);
	FOR_EACH(c) {
		expect_errors(c->client.send_cq, c->send_ids, c->send_count);
		expect_errors(c->client.recv_cq, c->receive_ids, c->receive_count);
		expect_late_send_to_fail(c);
	}
	return 0;
}
