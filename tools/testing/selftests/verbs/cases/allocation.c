// SPDX-License-Identifier: GPL-2.0
/* Each allocation of each verb fails in its turn. allocation_test.sh prepares the kernel. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fixture.h"

/* Only one allocation fails, so a second try at destroying must work. */
#define UNDO(call) MUST((call) ? (call) : 0)

/* Each of these returns whether it was allowed, and leaves things as it found them. */

static bool try_context(void)
{
	struct ibv_context *context = ibv_open_device(client_host.handle);

	return context && !ibv_close_device(context);
}

static bool try_pd(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(client.context);

	if (pd)
		UNDO(ibv_dealloc_pd(pd));
	return pd;
}

static bool try_cq(void)
{
	struct ibv_cq *cq = ibv_create_cq(client.context, 1, NULL, client.channel, 0);

	if (cq)
		UNDO(ibv_destroy_cq(cq));
	return cq;
}

static bool try_resize_cq(void)
{
	return !ibv_resize_cq(client.send_cq, client.send_cq->cqe > 100 ? 50 : 200);
}

static bool try_srq(void)
{
	struct ibv_srq_init_attr init = { .attr = { 1, 1, 0 } };
	struct ibv_srq *srq = ibv_create_srq(client.pd, &init);

	if (srq)
		UNDO(ibv_destroy_srq(srq));
	return srq;
}

static bool try_resize_srq(void)
{
	struct ibv_srq_init_attr init = { .attr = { 1, 1, 0 } };
	struct ibv_srq *srq = ibv_create_srq(client.pd, &init);
	bool resized = srq && !ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 9 },
					      IBV_SRQ_MAX_WR);

	if (srq)
		UNDO(ibv_destroy_srq(srq));
	return resized;
}

static bool try_region(int access)
{
	struct ibv_mr *mr = ibv_reg_mr(client.pd, client.buffer, config.buffer_size, access);

	if (mr)
		UNDO(ibv_dereg_mr(mr));
	return mr;
}

static bool try_mr(void)
{
	return try_region(FULL_ACCESS);
}

static bool try_odp(void)
{
	return try_region(FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
}

static bool try_window(void)
{
	struct ibv_mw *window = ibv_alloc_mw(client.pd, IBV_MW_TYPE_2);

	if (window)
		UNDO(ibv_dealloc_mw(window));
	return window;
}

static bool try_ah(void)
{
	struct ibv_ah_attr route = route_to(&client, &server.gid);
	struct ibv_ah *ah = ibv_create_ah(client.pd, &route);

	if (ah)
		UNDO(ibv_destroy_ah(ah));
	return ah;
}

static bool try_qp(void)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(&client);
	struct endpoint end = client;
	bool ready;

	end.qp = create_qp(&attr);
	if (!end.qp)
		return false;
	ready = !make_ready(&end, &server);
	UNDO(ibv_destroy_qp(end.qp));
	return ready;
}

static bool try_multicast(void)
{
	union ibv_gid group;

	inet_pton(AF_INET6, "ff0e::db8:0:3", &group);
	if (ibv_attach_mcast(client.qp, &group, 0))
		return false;
	UNDO(ibv_detach_mcast(client.qp, &group, 0));
	return true;
}

static const struct verb {
	const char *name;
	unsigned int transports;
	bool (*try)(void);
} verbs[] = {
	{ "context", RC | SRD, try_context },
	{ "pd", RC | SRD, try_pd },
	{ "cq", RC | SRD, try_cq },
	{ "resize_cq", RC, try_resize_cq },
	{ "srq", RC, try_srq },
	{ "resize_srq", RC, try_resize_srq },
	{ "mr", RC | SRD, try_mr },
	{ "odp", RC, try_odp },
	{ "window", RC, try_window },
	{ "ah", UD | SRD, try_ah },
	{ "qp", RC | UD | SRD, try_qp },
	{ "multicast_group", UD, try_multicast },
};

/* Returns whether there was an nth allocation to fail. */
static bool with_failure(int nth, bool (*try)(void), bool *allowed)
{
	int file = open("/proc/thread-self/fail-nth", O_RDWR);
	char left[20] = "";

	CHECK(dprintf(file, "%d", nth) > 0);
	*allowed = try();
	CHECK(pread(file, left, sizeof(left) - 1, 0) > 0);
	CHECK(dprintf(file, "0") > 0);
	close(file);
	return !atoi(left);
}

static void each_fails_in_turn(const struct verb *verb)
{
	int refusals = 0;
	bool allowed;

	set_up();
	for (int nth = 1; with_failure(nth, verb->try, &allowed); nth++) {
		note("after allocation %d", nth);
		refusals += !allowed;
	}
	CHECK(allowed && refusals);
	check_works(&client);
}
TEST_EACH(each_fails_in_turn, verbs, ANY | SRD | NO_TRAFFIC | SLOW)
