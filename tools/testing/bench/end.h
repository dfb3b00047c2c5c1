/* SPDX-License-Identifier: GPL-2.0 */
/* One end of RC connections. A process can drive several devices, in any namespaces. */
#ifndef END_H
#define END_H

#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	enum ibv_mtu mtu;
	union ibv_gid gid;
	int gid_index;
};

static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static inline void open_end(struct end *end, const char *name, const char *gid_index, int cqes)
{
	struct ibv_device **device = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	while (device && *device && strcmp(ibv_get_device_name(*device), name))
		device++;
	if (!device || !*device)
		errx(1, "there is no device %s", name);
	end->gid_index = atoi(gid_index);
	end->context = ibv_open_device(*device);
	if (!end->context)
		err(1, "open %s", name);
	end->pd = ibv_alloc_pd(end->context);
	end->cq = ibv_create_cq(end->context, cqes, NULL, NULL, 0);
	if (!end->pd || !end->cq)
		err(1, "make a PD and a CQ");
	if (ibv_query_port(end->context, 1, &port) ||
	    ibv_query_gid(end->context, 1, end->gid_index, &end->gid))
		errx(1, "cannot query the port");
	end->mtu = port.active_mtu;
}

/* With `extended`, writes are posted through the ibv_wr_*() calls. */
static inline struct ibv_qp *create_qp(const struct end *end, int depth, int sges, bool extended)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.cap = { .max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = sges, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(end->context, &init);

	if (!qp)
		err(1, "make a QP");
	return qp;
}

static inline void modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state,
			     int mask)
{
	attr->qp_state = state;
	if (ibv_modify_qp(qp, attr, mask | IBV_QP_STATE))
		errx(1, "cannot move the QP to state %d", state);
}

static inline void connect_qp(const struct end *end, struct ibv_qp *qp, const struct end *peer,
			      uint32_t peer_qpn)
{
	struct ibv_qp_attr attr = {
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.port_num = 1,
		.path_mtu = end->mtu,
		.dest_qp_num = peer_qpn,
		.ah_attr = {
			.is_global = 1,
			.port_num = 1,
			.grh = { .dgid = peer->gid, .sgid_index = end->gid_index, .hop_limit = 64 },
		},
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	modify_qp(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	modify_qp(qp, &attr, IBV_QPS_RTR,
		  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	modify_qp(qp, &attr, IBV_QPS_RTS,
		  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		  IBV_QP_MAX_QP_RD_ATOMIC);
}

/* Returns the source's QP of a new connection. */
static inline struct ibv_qp *connect_ends(const struct end *source, const struct end *target,
					  int depth, int sges, bool extended)
{
	struct ibv_qp *from = create_qp(source, depth, sges, extended);
	struct ibv_qp *to = create_qp(target, 1, 1, false);

	connect_qp(source, from, target, to->qp_num);
	connect_qp(target, to, source, from->qp_num);
	return from;
}

static inline void register_region(struct end *end, size_t size, int access)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "map a region");
	/* A huge page would turn 512 faults into one. */
	madvise(memory, size, MADV_NOHUGEPAGE);
	end->mr = ibv_reg_mr(end->pd, memory, size, IBV_ACCESS_LOCAL_WRITE | access);
	if (!end->mr)
		err(1, "register a region");
}

static inline void fill_region(const struct end *end)
{
	for (uint64_t i = 0; i < end->mr->length / sizeof(i); i++)
		((uint64_t *)end->mr->addr)[i] = ~i;
}

/* Takes up to `room` completions, all of which must be successes. */
static inline int poll_end(const struct end *end, struct ibv_wc *wc, int room)
{
	int polled = ibv_poll_cq(end->cq, room, wc);

	if (polled < 0)
		errx(1, "cannot poll the CQ");
	for (int i = 0; i < polled; i++)
		if (wc[i].status)
			errx(1, "write: %s", ibv_wc_status_str(wc[i].status));
	return polled;
}

#endif
