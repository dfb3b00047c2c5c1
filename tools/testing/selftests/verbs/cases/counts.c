// SPDX-License-Identifier: GPL-2.0
/* A device holds as many objects of each kind as it advertises, and refuses one more. */
#include "fixture.h"

static void *add_pd(void)
{
	return ibv_alloc_pd(client.context);
}

static void *add_cq(void)
{
	return ibv_create_cq(client.context, 1, NULL, NULL, 0);
}

static void *add_qp(void)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(&client);

	return create_qp(&attr);
}

static void *add_srq(void)
{
	return ibv_create_srq(client.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } });
}

static void *add_mr(void)
{
	return ibv_reg_mr(client.pd, client.buffer, 1, 0);
}

static void *add_ah(void)
{
	struct ibv_ah_attr route = route_to(&client, &server.gid);

	return ibv_create_ah(client.pd, &route);
}

#define FIELD(name) offsetof(struct ibv_device_attr, name)

static const struct kind {
	const char *name;
	unsigned int transports;
	size_t field;
	void *(*add)(void);
	/* How many each of the two ends has, and how many ib_core has for QP 1 of a RoCE device. */
	int ours, kernels;
} kinds[] = {
	{ "pd", UD | SRD, FIELD(max_pd), add_pd, 1, 1 },
	{ "cq", UD | SRD, FIELD(max_cq), add_cq, 2, 1 },
	{ "qp", UD | SRD, FIELD(max_qp), add_qp, 1, 0 },
	{ "srq", UD, FIELD(max_srq), add_srq, 0, 0 },
	{ "mr", UD | SRD, FIELD(max_mr), add_mr, 1, 1 },
	{ "ah", UD | SRD, FIELD(max_ah), add_ah, 1, 0 },
};

static void all_fit(const struct kind *kind)
{
	struct ibv_device_attr device;
	int most, count;

	config.depth = config.max_sge = 1;
	config.max_inline = 0;
	set_up();
	MUST(ibv_query_device(client.context, &device));
	memcpy(&most, (char *)&device + kind->field, sizeof(most));
	count = 2 * kind->ours + (config.type == QPT_SRD ? 0 : kind->kernels);
	while (count <= most && kind->add())
		count++;
	CHECK_EQ(count, most);
	CHECK_EQ(errno, ENOMEM);
	check_works(&client);
}
TEST_EACH(all_fit, kinds, UD | SRD | NO_TRAFFIC | SLOW)
