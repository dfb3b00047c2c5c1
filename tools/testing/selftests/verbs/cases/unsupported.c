// SPDX-License-Identifier: GPL-2.0
/*
 * Attributes, flags and sizes that a driver does not implement must be rejected. A case or row
 * whose name starts with a link type runs only on that driver.
 */
#include <rdma/bnxt_re-abi.h>
#include <rdma/efa-abi.h>
#include <sys/mman.h>

#include "command.h"
#include "fixture.h"

#define BUFFER_SIZE (64 * KIB)

/* From Linux 7.3's headers, which are newer than the guest's. */
enum {
	CQ_BUFFER_VA = 8,
	CQ_BUFFER_LENGTH = 9,
	CQ_BUFFER_FD = 10,
	CQ_BUFFER_OFFSET = 11,
	CQ_BUF_UMEM = 12,
	QP_BUF_UMEM = 15,
	QP_RQ_BUF_UMEM = 16,
	QP_SQ_BUF_UMEM = 17,
	SRQ_BUF_UMEM = 14,
};

struct buffer_desc {
	uint32_t type;
	int32_t fd;
	uint32_t flags, optional_flags;
	uint64_t addr, length;
};

#define BUFFER_TYPE_VA 1

static uint16_t umem_attr_id;

static void set_u64_attr(struct ib_uverbs_ioctl_hdr *command, uint16_t id, uint64_t value)
{
	struct ib_uverbs_attr *attr = get_attr(command, id);

	attr->len = sizeof(value);
	attr->data = value;
}

static void add_cq_buffer_va(struct ib_uverbs_ioctl_hdr *command)
{
	set_u64_attr(command, CQ_BUFFER_VA, (uintptr_t)new_buffer(BUFFER_SIZE, RESIDENT));
	set_u64_attr(command, CQ_BUFFER_LENGTH, BUFFER_SIZE);
}

/* As EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF does. ib_core does not look at the file. */
static void add_cq_buffer_fd(struct ib_uverbs_ioctl_hdr *command)
{
	get_attr(command, CQ_BUFFER_FD)->data_s64 = memfd_create("cq", 0);
	set_u64_attr(command, CQ_BUFFER_OFFSET, 0);
	set_u64_attr(command, CQ_BUFFER_LENGTH, BUFFER_SIZE);
}

static void add_umem(struct ib_uverbs_ioctl_hdr *command)
{
	static struct buffer_desc desc = { .type = BUFFER_TYPE_VA, .length = BUFFER_SIZE };
	struct ib_uverbs_attr *attr = get_attr(command, umem_attr_id);

	desc.addr = (uintptr_t)new_buffer(BUFFER_SIZE, RESIDENT);
	attr->len = sizeof(desc);
	attr->data = (uintptr_t)&desc;
}

static void *create_test_cq(void)
{
	return ibv_create_cq(client.context, 16, NULL, NULL, 0);
}

static void *create_test_qp(void)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(&client);

	return create_qp(&attr);
}

static void *create_test_srq(void)
{
	return ibv_create_srq(client.pd, &(struct ibv_srq_init_attr){ .attr = { 16, 1, 0 } });
}

static const struct queue_buffer {
	const char *name;
	unsigned int transports;
	void *(*create_queue)(void);
	command_editor *editor;
	uint16_t umem_attr_id;
} queue_buffers[] = {
	{ "cq_va", RC | SRD, create_test_cq, add_cq_buffer_va, 0 },
	{ "cq_dmabuf", RC | SRD, create_test_cq, add_cq_buffer_fd, 0 },
	{ "cq_umem", RC | SRD, create_test_cq, add_umem, CQ_BUF_UMEM },
	{ "qp_umem", RC | SRD, create_test_qp, add_umem, QP_BUF_UMEM },
	{ "rq_umem", RC | SRD, create_test_qp, add_umem, QP_RQ_BUF_UMEM },
	{ "sq_umem", RC | SRD, create_test_qp, add_umem, QP_SQ_BUF_UMEM },
	{ "srq_umem", RC, create_test_srq, add_umem, SRQ_BUF_UMEM },
};

static void rejects_queue_buffer(const struct queue_buffer *buffer)
{
	open_endpoint(&client, &client_host);
	umem_attr_id = buffer->umem_attr_id;
	edit_next_command(buffer->editor, NULL);
	CHECK(!buffer->create_queue());
	CHECK_EQ(get_command_errno(), EOPNOTSUPP);
}
TEST_EACH(rejects_queue_buffer, queue_buffers, RC | SRD | NO_TRAFFIC)

static const struct wqe_size {
	const char *name;
	unsigned int transports;
	uint32_t bytes;
	int expected_errno;
} wqe_sizes[] = {
	{ "32", SRD, 32, EINVAL },
	{ "64", SRD, 64, 0 },
	/* As EFADV_QP_FLAGS_INLINE_WRITE does. */
	{ "128", SRD, 128, EOPNOTSUPP },
	{ "256", SRD, 256, EINVAL },
};

static uint32_t wqe_size_bytes;

static void set_efa_wqe_size(struct ib_uverbs_ioctl_hdr *command)
{
	struct efa_ibv_create_qp *request = get_attr_data(get_attr(command, UVERBS_ATTR_UHW_IN));

	request->sq_ring_size = config.depth * wqe_size_bytes;
}

static void checks_efa_wqe_size(const struct wqe_size *size)
{
	open_endpoint(&client, &client_host);
	wqe_size_bytes = size->bytes;
	edit_next_command(set_efa_wqe_size, NULL);
	create_test_qp();
	CHECK_EQ(get_command_errno(), size->expected_errno);
}
TEST_EACH(checks_efa_wqe_size, wqe_sizes, SRD | NO_TRAFFIC)

static void set_efa_context_reserved(struct ib_uverbs_ioctl_hdr *command)
{
	struct efa_ibv_alloc_ucontext_cmd *request =
		get_attr_data(get_attr(command, UVERBS_ATTR_UHW_IN));

	request->reserved_20[0] = 1;
}

static void rejects_efa_context_reserved(void)
{
	edit_next_command(set_efa_context_reserved, NULL);
	CHECK(!ibv_open_device(client_host.handle));
	CHECK_EQ(get_command_errno(), EINVAL);
}
TEST(rejects_efa_context_reserved, SRD | NO_TRAFFIC)

/* Each is applied to a QP in RTS. */
static const struct qp_change {
	const char *name;
	unsigned int transports;
	int mask;
	struct ibv_qp_attr attr;
	int expected_errno;
} qp_changes[] = {
	{ "cur_state", RC | SRD, IBV_QP_CUR_STATE, { .cur_qp_state = IBV_QPS_RTS }, 0 },
	{ "wrong_cur_state", RC | SRD, IBV_QP_STATE | IBV_QP_CUR_STATE,
	  { .qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQD }, EINVAL },
	{ "migrated", RC, IBV_QP_PATH_MIG_STATE, { .path_mig_state = IBV_MIG_MIGRATED }, 0 },
	{ "rearm", RC, IBV_QP_PATH_MIG_STATE, { .path_mig_state = IBV_MIG_REARM }, EOPNOTSUPP },
	{ "mr_access_flags", RC, IBV_QP_ACCESS_FLAGS,
	  { .qp_access_flags = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_FLUSH_PERSISTENT |
			       IBV_ACCESS_RELAXED_ORDERING }, 0 },
	{ "unknown_access_flag", RC, IBV_QP_ACCESS_FLAGS, { .qp_access_flags = 1 << 15 }, EINVAL },
	{ "resize", RC | SRD, IBV_QP_CAP, { .cap.max_send_wr = 64 }, EOPNOTSUPP },
	{ "sq_drained_event", SRD, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY,
	  { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 }, EOPNOTSUPP },
	{ "soft_efa_sqd", SRD, IBV_QP_STATE, { .qp_state = IBV_QPS_SQD }, EOPNOTSUPP },
};

static void checks_modify_qp(const struct qp_change *change)
{
	struct ibv_qp_attr attr = change->attr;

	open_endpoint(&client, &client_host);
	connect_endpoints(&client, &client);
	CHECK_EQ(ibv_modify_qp(client.qp, &attr, change->mask), change->expected_errno);
	CHECK_EQ(state_of(&client), IBV_QPS_RTS);
}
TEST_EACH(checks_modify_qp, qp_changes, RC | SRD | NO_TRAFFIC)

static void rejects_modify_srq_mask(void)
{
	open_endpoint(&client, &client_host);
	CHECK_EQ(ibv_modify_srq(MADE(create_test_srq()), &(struct ibv_srq_attr){}, 1 << 2),
		 EOPNOTSUPP);
}
TEST(rejects_modify_srq_mask, RC | NO_TRAFFIC)

static const struct send_flag {
	const char *name;
	unsigned int transports;
	unsigned int flag;
} send_flags[] = {
	{ "ip_csum", RC, IBV_SEND_IP_CSUM },
	{ "unknown", RC, 1 << 10 },
};

static void soft_roce_rejects_send_flag(const struct send_flag *flag)
{
	struct transfer transfer;

	set_up();
	transfer = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, 8);
	transfer.flags |= flag->flag;
	post_request(&transfer);
	expect_completion(client.send_cq, transfer.id, IBV_WC_LOC_QP_OP_ERR);
}
TEST_EACH(soft_roce_rejects_send_flag, send_flags, RC | NO_TRAFFIC)

static void soft_hfi1_rejects_send_flag(const struct send_flag *flag)
{
	struct transfer transfer;

	set_up();
	transfer = plan(&client, IBV_WR_RDMA_WRITE, 0, 0, 8);
	transfer.flags |= flag->flag;
	CHECK_EQ(try_request(&transfer), EINVAL);
}
TEST_EACH(soft_hfi1_rejects_send_flag, send_flags, RC | NO_TRAFFIC)

/* The provider copies the buffer over the SG list. If it holds a valid SGE, the READ would use it. */
static void soft_roce_rejects_read_with_inline_flag(void)
{
	struct ibv_sge sge;
	struct transfer read;

	set_up();
	sge = sge_at(client.mr, client.buffer + PAGE, sizeof(sge));
	memcpy(client.buffer, &sge, sizeof(sge));
	accept_contents(client.buffer, sizeof(sge));
	read = plan(&client, IBV_WR_RDMA_READ, 0, 0, sizeof(sge));
	read.flags |= IBV_SEND_INLINE;
	post_request(&read);
	expect_completion(client.send_cq, read.id, IBV_WC_LOC_QP_OP_ERR);
}
TEST(soft_roce_rejects_read_with_inline_flag, RC | NO_TRAFFIC)

/* The FETH has four bits for the type and two for the level. */
static const struct flush_operands {
	const char *name;
	unsigned int transports;
	uint8_t type, level;
} flush_operands[] = {
	{ "type", RC, IBV_FLUSH_GLOBAL | 0x10, IBV_FLUSH_RANGE },
	{ "level", RC, IBV_FLUSH_GLOBAL, 4 },
};

static void soft_roce_rejects_flush_operand(const struct flush_operands *operands)
{
	struct ibv_qp_ex *qp;

	set_up();
	qp = ibv_qp_to_qp_ex(client.qp);
	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_flush(qp, server.mr->rkey, (uintptr_t)server.buffer, 8, operands->type,
		     operands->level);
	MUST(ibv_wr_complete(qp));
	expect_completion(client.send_cq, 1, IBV_WC_LOC_QP_OP_ERR);
}
TEST_EACH(soft_roce_rejects_flush_operand, flush_operands, RC | WIRE_ONLY)

static void soft_roce_rejects_persistent_mw(void)
{
	struct ibv_mw_bind bind = { .wr_id = 1, .send_flags = IBV_SEND_SIGNALED };

	set_up();
	bind.bind_info = (struct ibv_mw_bind_info){
		.mr = register_memory(&client, client.buffer, PAGE, FULL_ACCESS | IBV_ACCESS_MW_BIND),
		.addr = (uintptr_t)client.buffer,
		.length = PAGE,
		.mw_access_flags = IBV_ACCESS_FLUSH_PERSISTENT,
	};
	MUST(ibv_bind_mw(client.qp, MADE(ibv_alloc_mw(client.pd, IBV_MW_TYPE_1)), &bind));
	expect_completion(client.send_cq, 1, IBV_WC_LOC_QP_OP_ERR);
}
TEST(soft_roce_rejects_persistent_mw, RC | NO_TRAFFIC)

#define BNXT_RE_WQE_FLAGS_OFFSET 1
#define BNXT_RE_WQE_TIMESTAMP 0x20

static uint8_t *bnxt_re_send_ring;

static void save_bnxt_re_send_ring(struct ib_uverbs_ioctl_hdr *command)
{
	struct bnxt_re_qp_req *request = get_attr_data(get_attr(command, UVERBS_ATTR_UHW_IN));

	bnxt_re_send_ring = (uint8_t *)request->qpsva;
}

/* A WQE that is posted in SQD stays in the ring, where its flags can be changed. */
static void soft_bnxt_re_rejects_wqe_flag(void)
{
	struct transfer write;

	open_endpoint(&client, &client_host);
	edit_next_command(save_bnxt_re_send_ring, NULL);
	client.qp = MADE(create_test_qp());
	connect_endpoints(&client, &client);
	move_to(&client, IBV_QPS_SQD);
	write = plan(&client, IBV_WR_RDMA_WRITE, 0, PAGE, 8);
	post_request(&write);
	bnxt_re_send_ring[BNXT_RE_WQE_FLAGS_OFFSET] |= BNXT_RE_WQE_TIMESTAMP;
	move_to(&client, IBV_QPS_RTS);
	expect_completion(client.send_cq, write.id, IBV_WC_LOC_QP_OP_ERR);
}
TEST(soft_bnxt_re_rejects_wqe_flag, RC | NO_TRAFFIC)
