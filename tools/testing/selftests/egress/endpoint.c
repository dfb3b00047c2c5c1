// SPDX-License-Identifier: GPL-2.0

#include "endpoint.h"

#include <infiniband/efadv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
	QKEY = 0x1234,
	ACCESS_FLAGS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

double get_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

enum ibv_qp_type parse_qp_type(const char *name)
{
	return !strcmp(name, "ud") ? IBV_QPT_UD : !strcmp(name, "uc") ? IBV_QPT_UC : IBV_QPT_RC;
}

void open_endpoint(struct endpoint *endpoint, const char *specification)
{
	struct ibv_device **device = ibv_get_device_list(NULL);
	struct efadv_device_attr efa_attr;
	char name[64];

	CHECK(device && sscanf(specification, "%63[^:]:%d", name, &endpoint->gid_index) == 2);
	while (*device && strcmp(ibv_get_device_name(*device), name))
		device++;
	CHECK(*device && (endpoint->context = ibv_open_device(*device)));
	CHECK(endpoint->pd = ibv_alloc_pd(endpoint->context));
	CHECK(endpoint->mr = ibv_reg_mr(endpoint->pd, calloc(1, BUFFER_SIZE), BUFFER_SIZE, ACCESS_FLAGS));
	CHECK(!ibv_query_gid(endpoint->context, 1, endpoint->gid_index, &endpoint->gid));
	endpoint->is_efa = !efadv_query_device(endpoint->context, &efa_attr, sizeof(efa_attr));
}

struct sender create_sender(struct endpoint *endpoint, enum ibv_qp_type type, int service_level)
{
	struct ibv_cq *cq = ibv_create_cq(endpoint->context, 2 * QUEUE_DEPTH, NULL, NULL, 0);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0 },
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = endpoint->pd,
	};
	struct efadv_qp_init_attr efa_attr = {
		.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD,
		.sl = service_level,
	};
	struct sender sender = { .endpoint = endpoint };

	CHECK(cq);
	if (endpoint->is_efa && type == IBV_QPT_RC) {
		attr.qp_type = IBV_QPT_DRIVER;
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ |
				      IBV_QP_EX_WITH_RDMA_WRITE;
		CHECK(sender.qp = efadv_create_qp_ex(endpoint->context, &attr, &efa_attr, sizeof(efa_attr)));
	} else {
		CHECK(sender.qp = ibv_create_qp_ex(endpoint->context, &attr));
	}
	return sender;
}

static void modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	CHECK(!ibv_modify_qp(qp, attr, mask | IBV_QP_STATE));
}

void set_destination(struct sender *sender, union ibv_gid gid, uint32_t qpn, int service_level)
{
	struct ibv_qp *qp = sender->qp;
	bool is_rc = qp->qp_type == IBV_QPT_RC, connected = is_rc || qp->qp_type == IBV_QPT_UC;
	int rtr_mask = (connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0) |
		       (is_rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	int rts_mask = is_rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			       IBV_QP_MAX_QP_RD_ATOMIC : 0;
	struct ibv_qp_attr attr = {
		.qp_access_flags = ACCESS_FLAGS,
		.port_num = 1,
		.qkey = QKEY,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qpn,
		.ah_attr = {
			.is_global = 1,
			.port_num = 1,
			/* EFA has the service level in the QP. */
			.sl = sender->endpoint->is_efa ? 0 : service_level,
			.grh = { .dgid = gid, .sgid_index = sender->endpoint->gid_index },
		},
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 12,
		/* 1 s for each retry, so that a busy host fails no connection. */
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	sender->remote_qpn = qpn;
	if (!connected)
		CHECK(sender->ah = ibv_create_ah(sender->endpoint->pd, &attr.ah_attr));
	if (qp->state == IBV_QPS_RTS)
		return;
	modify_qp(qp, &attr, IBV_QPS_INIT,
		  IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY));
	modify_qp(qp, &attr, IBV_QPS_RTR, rtr_mask);
	modify_qp(qp, &attr, IBV_QPS_RTS, rts_mask | IBV_QP_SQ_PSN);
}

void connect_senders(struct sender *a, struct sender *b, int service_level)
{
	set_destination(a, b->endpoint->gid, b->qp->qp_num, service_level);
	set_destination(b, a->endpoint->gid, a->qp->qp_num, service_level);
	a->remote_mr = b->endpoint->mr;
	b->remote_mr = a->endpoint->mr;
}

static void post_srd_send(const struct sender *sender, enum ibv_wr_opcode opcode, struct ibv_sge *sge)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sender->qp);

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, sender->remote_mr->rkey, (uintptr_t)sender->remote_mr->addr);
	else
		ibv_wr_rdma_write(qp, sender->remote_mr->rkey, (uintptr_t)sender->remote_mr->addr);
	ibv_wr_set_sge_list(qp, 1, sge);
	ibv_wr_set_ud_addr(qp, sender->ah, sender->remote_qpn, QKEY);
	CHECK(!ibv_wr_complete(qp));
}

void post_send(const struct sender *sender, enum ibv_wr_opcode opcode, uint32_t length)
{
	const struct ibv_mr *mr = sender->endpoint->mr;
	struct ibv_sge sge = { (uintptr_t)mr->addr, length, mr->lkey };
	struct ibv_send_wr *bad_wr, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.ud = { sender->ah, sender->remote_qpn, QKEY },
	};

	if (sender->qp->qp_type == IBV_QPT_DRIVER) {
		post_srd_send(sender, opcode, &sge);
		return;
	}
	if (opcode != IBV_WR_SEND) {
		wr.wr.rdma.remote_addr = (uintptr_t)sender->remote_mr->addr;
		wr.wr.rdma.rkey = sender->remote_mr->rkey;
	}
	CHECK(!ibv_post_send(sender->qp, &wr, &bad_wr));
}

void post_receive(const struct sender *sender)
{
	const struct ibv_mr *mr = sender->endpoint->mr;
	struct ibv_sge sge = { (uintptr_t)mr->addr, 4096, mr->lkey };
	struct ibv_recv_wr *bad_wr, wr = { .sg_list = &sge, .num_sge = 1 };

	CHECK(!ibv_post_recv(sender->qp, &wr, &bad_wr));
}

int poll_completions(const struct sender *sender)
{
	struct ibv_wc wc[QUEUE_DEPTH];
	int count = ibv_poll_cq(sender->qp->send_cq, QUEUE_DEPTH, wc);

	CHECK(count >= 0);
	for (int i = 0; i < count; i++)
		if (wc[i].status)
			errx(1, "completion status: %s", ibv_wc_status_str(wc[i].status));
	return count;
}

void wait_for_completions(const struct sender *sender, int count, const char *description)
{
	for (double last_progress = get_time(); count > 0;) {
		bool expired = get_time() - last_progress > PROGRESS_TIMEOUT_SECONDS;
		int polled = poll_completions(sender);

		count -= polled;
		if (polled)
			last_progress = get_time();
		else if (expired)
			errx(1, "timed out with %d completions missing: %s", count, description);
		else
			usleep(1000);
	}
}
