// SPDX-License-Identifier: GPL-2.0

#include "endpoint.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "expect.h"

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **device = ibv_get_device_list(NULL);

	for (; device && *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			return ibv_open_device(*device);
	return NULL;
}

static void create_queues(struct endpoint *end)
{
	struct efadv_cq_init_attr efa_cq = { .wc_flags = EFADV_WC_EX_WITH_IS_UNSOLICITED };
	struct ibv_cq_init_attr_ex cq = {
		.cqe = CQ_ENTRIES,
		.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM,
	};
	struct efadv_qp_init_attr efa_qp = {
		.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD,
		.flags = end->options.unsolicited ? EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV : 0,
	};
	struct ibv_qp_init_attr_ex qp = {
		.qp_type = IBV_QPT_DRIVER,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = end->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
				  IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	};

	/* The provider's own call does not tie a queue to its channel. */
	if (end->options.channel) {
		EXPECT(cq.channel = ibv_create_comp_channel(end->context));
		EXPECT(end->cq = ibv_create_cq_ex(end->context, &cq));
	} else {
		EXPECT(end->cq = efadv_create_cq(end->context, &cq, &efa_cq, sizeof(efa_cq)));
	}
	qp.send_cq = qp.recv_cq = ibv_cq_ex_to_cq(end->cq);
	EXPECT(end->qp = efadv_create_qp_ex(end->context, &qp, &efa_qp, sizeof(efa_qp)));
}

void open_endpoint(struct endpoint *end, const char *device, struct options options)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

	end->options = options;
	EXPECT(end->context = open_device(device));
	EXPECT(end->pd = ibv_alloc_pd(end->context));
	EXPECT(end->slots = calloc(SLOTS, SLOT_SIZE));
	EXPECT(end->mr = ibv_reg_mr(end->pd, end->slots, SLOTS * SLOT_SIZE, access));
	create_queues(end);
	make_ready(end);
}

static void aim(struct endpoint *end, struct endpoint *peer)
{
	struct ibv_ah_attr attr = { .is_global = 1, .port_num = 1 };

	EXPECT(!ibv_query_gid(peer->context, 1, 0, &attr.grh.dgid));
	EXPECT(end->ah = ibv_create_ah(end->pd, &attr));
	end->peer = peer;
}

void join(struct endpoint *a, struct endpoint *b)
{
	aim(a, b);
	aim(b, a);
}

void set_state(struct endpoint *end, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.port_num = 1,
		.qkey = QKEY,
		.rnr_retry = end->options.impatient ? 0 : 7,
	};
	int mask = IBV_QP_STATE;

	if (state == IBV_QPS_INIT)
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
	if (state == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY;
	EXPECT(!ibv_modify_qp(end->qp, &attr, mask));
}

void make_ready(struct endpoint *end)
{
	set_state(end, IBV_QPS_INIT);
	set_state(end, IBV_QPS_RTR);
	set_state(end, IBV_QPS_RTS);
}

void post(struct endpoint *end, enum ibv_wr_opcode opcode, uint32_t id, uint32_t len)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);
	uintptr_t remote = (uintptr_t)end->peer->slots[id % SLOTS];

	ibv_wr_start(qp);
	qp->wr_id = id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(qp, id);
	else if (opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, end->peer->mr->rkey, remote);
	else
		ibv_wr_rdma_write_imm(qp, end->peer->mr->rkey, remote, id);
	ibv_wr_set_sge(qp, end->mr->lkey, (uintptr_t)end->slots[id % SLOTS], len);
	ibv_wr_set_ud_addr(qp, end->ah, end->peer->qp->qp_num, QKEY);
	EXPECT(!ibv_wr_complete(qp));
}

void post_receive(struct endpoint *end, uint32_t id, unsigned int slot)
{
	struct ibv_sge sge = { (uintptr_t)end->slots[slot], SLOT_SIZE, end->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };

	EXPECT(!ibv_post_recv(end->qp, &wr, &bad));
}

int drain(struct endpoint *end, struct completion *into, int room)
{
	struct ibv_poll_cq_attr attr = {};
	struct ibv_cq_ex *cq = end->cq;
	int count = 0, error;

	for (error = ibv_start_poll(cq, &attr); !error; error = ibv_next_poll(cq)) {
		into[count++] = (struct completion){
			.id = cq->wr_id,
			.status = cq->status,
			.opcode = ibv_wc_read_opcode(cq),
			.vendor_err = ibv_wc_read_vendor_err(cq),
			.len = ibv_wc_read_byte_len(cq),
			.immediate = ibv_wc_read_imm_data(cq),
			.unsolicited = !end->options.channel &&
				       efadv_wc_is_unsolicited(efadv_cq_from_ibv_cq_ex(cq)),
		};
		if (count == room)
			break;
	}
	EXPECT(!error || error == ENOENT);
	if (count)
		ibv_end_poll(cq);
	return count;
}

struct completion await(struct endpoint *end)
{
	struct completion completion;

	while (!drain(end, &completion, 1))
		;
	return completion;
}
