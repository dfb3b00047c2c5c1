// SPDX-License-Identifier: GPL-2.0
/*
 * A kernel ULP that registers memory in one way, WRITEs to it through a loopback QP, and checks
 * every byte. Loading the module runs the case that its parameters name, and fails if that does.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>
#include <linux/mman.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/uaccess.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>

#define PORT 1
#define BUFFER_SIZE SZ_1M
#define MAX_PAGE_SIZE (BUFFER_SIZE / 8)
#define MR_ACCESS (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE)
#define TIMEOUT_JIFFIES (30 * HZ)

static char *device_name = "";
module_param(device_name, charp, 0);
static int gid_index;
module_param(gid_index, int, 0);
static char *test_case = "";
module_param(test_case, charp, 0);
MODULE_PARM_DESC(test_case, "fast_reg, invalid_page_size, user_mr, user_odp_mr or remote_dma_mr");

static struct ib_pd *pd;
static struct ib_cq *cq;
static struct ib_qp *qp;
static u8 *source, *target, *expected;
static int result = -ENODEV;

#define RETURN_UNLESS_EQUAL(actual, expected_value)					\
	do {										\
		long actual_ = (actual), expected_ = (expected_value);			\
											\
		if (actual_ != expected_) {						\
			pr_err("line %d: %s is %ld, expected %ld\n", __LINE__, #actual,	\
			       actual_, expected_);					\
			return -EINVAL;							\
		}									\
	} while (0)

static int connect_to_self(void)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_INIT,
		.port_num = PORT,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr.type = RDMA_AH_ATTR_TYPE_ROCE,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	union ib_gid gid;

	RETURN_UNLESS_EQUAL(rdma_query_gid(qp->device, PORT, gid_index, &gid), 0);
	rdma_ah_set_port_num(&attr.ah_attr, PORT);
	rdma_ah_set_grh(&attr.ah_attr, &gid, 0, gid_index, 64, 0);
	RETURN_UNLESS_EQUAL(ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT |
					 IB_QP_ACCESS_FLAGS), 0);
	attr.qp_state = IB_QPS_RTR;
	RETURN_UNLESS_EQUAL(ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU |
					 IB_QP_DEST_QPN | IB_QP_RQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC |
					 IB_QP_MIN_RNR_TIMER), 0);
	attr.qp_state = IB_QPS_RTS;
	RETURN_UNLESS_EQUAL(ib_modify_qp(qp, &attr, IB_QP_STATE | IB_QP_SQ_PSN | IB_QP_TIMEOUT |
					 IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
					 IB_QP_MAX_QP_RD_ATOMIC), 0);
	return 0;
}

/* Returns the status of the completion, or a negative errno. */
static int execute_wr(struct ib_send_wr *wr)
{
	unsigned long deadline = jiffies + TIMEOUT_JIFFIES;
	struct ib_wc wc;

	RETURN_UNLESS_EQUAL(ib_post_send(qp, wr, NULL), 0);
	while (!ib_poll_cq(cq, 1, &wc)) {
		if (time_after(jiffies, deadline))
			return -ETIMEDOUT;
		fsleep(500);
	}
	return wc.status;
}

static int write_source_to(u64 remote_addr, u32 rkey, u32 length)
{
	struct ib_sge sge = { (uintptr_t)source, length, pd->local_dma_lkey };
	struct ib_rdma_wr write = {
		.wr = { .opcode = IB_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = remote_addr,
		.rkey = rkey,
	};

	return execute_wr(&write.wr);
}

/* Three extents in descending order. The first begins, and the last ends, within a page. */
static int check_page_size(struct ib_mr *mr, u32 page_size)
{
	const u32 offsets[] = { 6 * page_size + page_size / 2 + 3, 3 * page_size, page_size };
	const u32 lengths[] = { page_size / 2 - 3, 2 * page_size, page_size / 4 + 1 };
	struct ib_reg_wr reg = { .wr.opcode = IB_WR_REG_MR, .mr = mr, .access = MR_ACCESS };
	struct ib_send_wr invalidate = { .opcode = IB_WR_LOCAL_INV };
	struct scatterlist sg[ARRAY_SIZE(offsets)];
	u32 total_length = 0;

	pr_info("page_size=%u\n", page_size);
	memset(target, 0, BUFFER_SIZE);
	memset(expected, 0, BUFFER_SIZE);
	sg_init_table(sg, ARRAY_SIZE(sg));
	for (size_t i = 0; i < ARRAY_SIZE(sg); i++) {
		sg_set_buf(&sg[i], target + offsets[i], lengths[i]);
		memcpy(expected + offsets[i], source + total_length, lengths[i]);
		total_length += lengths[i];
	}
	RETURN_UNLESS_EQUAL(ib_dma_map_sg(mr->device, sg, ARRAY_SIZE(sg), DMA_FROM_DEVICE),
			    ARRAY_SIZE(sg));
	RETURN_UNLESS_EQUAL(ib_map_mr_sg(mr, sg, ARRAY_SIZE(sg), NULL, page_size), ARRAY_SIZE(sg));
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	reg.key = invalidate.ex.invalidate_rkey = mr->rkey;
	RETURN_UNLESS_EQUAL(execute_wr(&reg.wr), IB_WC_SUCCESS);
	RETURN_UNLESS_EQUAL(write_source_to(mr->iova, mr->rkey, total_length), IB_WC_SUCCESS);
	RETURN_UNLESS_EQUAL(execute_wr(&invalidate), IB_WC_SUCCESS);
	ib_dma_unmap_sg(mr->device, sg, ARRAY_SIZE(sg), DMA_FROM_DEVICE);
	RETURN_UNLESS_EQUAL(memcmp(target, expected, BUFFER_SIZE), 0);
	return 0;
}

/* One MR takes each size in turn. */
static int check_page_sizes(struct ib_mr *mr)
{
	RETURN_UNLESS_EQUAL(check_page_size(mr, PAGE_SIZE), 0);
	for (u32 page_size = MAX_PAGE_SIZE; page_size >= 128; page_size /= 4)
		RETURN_UNLESS_EQUAL(check_page_size(mr, page_size), 0);
	RETURN_UNLESS_EQUAL(write_source_to(mr->iova, mr->rkey, 1), IB_WC_REM_ACCESS_ERR);
	return 0;
}

static int check_invalid_page_sizes(struct ib_mr *mr)
{
	struct scatterlist sg;

	sg_init_one(&sg, target, PAGE_SIZE);
	RETURN_UNLESS_EQUAL(ib_dma_map_sg(mr->device, &sg, 1, DMA_FROM_DEVICE), 1);
	RETURN_UNLESS_EQUAL(ib_map_mr_sg(mr, &sg, 1, NULL, 0), -EINVAL);
	RETURN_UNLESS_EQUAL(ib_map_mr_sg(mr, &sg, 1, NULL, 3 * PAGE_SIZE), -EINVAL);
	ib_dma_unmap_sg(mr->device, &sg, 1, DMA_FROM_DEVICE);
	return 0;
}

static int run_with_fast_reg_mr(int (*check)(struct ib_mr *mr))
{
	struct ib_mr *mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 4);
	int err;

	RETURN_UNLESS_EQUAL(PTR_ERR_OR_ZERO(mr), 0);
	err = check(mr);
	ib_dereg_mr(mr);
	return err;
}

/* As RDS does, with the memory of the process that loads the module. */
static int check_user_mr(int access)
{
	const u32 length = 5 * PAGE_SIZE;
	unsigned long addr = vm_mmap(NULL, 0, length, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, 0);
	struct ib_mr *mr;
	int status;

	RETURN_UNLESS_EQUAL(IS_ERR_VALUE(addr), false);
	mr = ib_reg_user_mr(pd, addr, length, addr, MR_ACCESS | access);
	RETURN_UNLESS_EQUAL(PTR_ERR_OR_ZERO(mr), 0);
	status = write_source_to(addr, mr->rkey, length);
	ib_dereg_mr(mr);
	RETURN_UNLESS_EQUAL(status, IB_WC_SUCCESS);
	RETURN_UNLESS_EQUAL(copy_from_user(target, (void __user *)addr, length), 0);
	RETURN_UNLESS_EQUAL(memcmp(target, source, length), 0);
	return 0;
}

static int check_remote_dma_mr(void)
{
	struct ib_mr *mr = pd->device->ops.get_dma_mr(pd, MR_ACCESS);

	RETURN_UNLESS_EQUAL(PTR_ERR_OR_ZERO(mr), -EOPNOTSUPP);
	return 0;
}

static int run_test_case(void)
{
	RETURN_UNLESS_EQUAL(connect_to_self(), 0);
	if (!strcmp(test_case, "fast_reg"))
		return run_with_fast_reg_mr(check_page_sizes);
	if (!strcmp(test_case, "invalid_page_size"))
		return run_with_fast_reg_mr(check_invalid_page_sizes);
	if (!strcmp(test_case, "user_mr"))
		return check_user_mr(0);
	if (!strcmp(test_case, "user_odp_mr"))
		return check_user_mr(IB_ACCESS_ON_DEMAND);
	if (!strcmp(test_case, "remote_dma_mr"))
		return check_remote_dma_mr();
	pr_err("unknown test_case '%s'\n", test_case);
	return -EINVAL;
}

static int run_on_device(struct ib_device *device)
{
	struct ib_qp_init_attr attr = {
		.cap = { .max_send_wr = 4, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = IB_QPT_RC,
	};
	int err;

	pd = ib_alloc_pd(device, 0);
	if (IS_ERR(pd))
		return PTR_ERR(pd);
	cq = ib_create_cq(device, NULL, NULL, NULL, &(struct ib_cq_init_attr){ .cqe = 8 });
	err = PTR_ERR_OR_ZERO(cq);
	if (err)
		goto dealloc_pd;
	attr.send_cq = attr.recv_cq = cq;
	qp = ib_create_qp(pd, &attr);
	err = PTR_ERR_OR_ZERO(qp);
	if (err)
		goto destroy_cq;
	err = run_test_case();
	ib_destroy_qp(qp);
destroy_cq:
	ib_destroy_cq(cq);
dealloc_pd:
	ib_dealloc_pd(pd);
	return err;
}

/* ib_register_client() calls this for each existing device, in the calling process. */
static int add_device(struct ib_device *device)
{
	if (!strcmp(dev_name(&device->dev), device_name))
		result = run_on_device(device);
	return -EOPNOTSUPP;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };

static int __init mr_test_init(void)
{
	/* kmalloc() aligns a power of two to its size. */
	source = kmalloc(BUFFER_SIZE, GFP_KERNEL);
	target = kmalloc(BUFFER_SIZE, GFP_KERNEL);
	expected = kmalloc(BUFFER_SIZE, GFP_KERNEL);
	if (source && target && expected) {
		get_random_bytes(source, 3 * MAX_PAGE_SIZE);
		if (!ib_register_client(&client))
			ib_unregister_client(&client);
	} else {
		result = -ENOMEM;
	}
	kfree(expected);
	kfree(target);
	kfree(source);
	return result;
}
module_init(mr_test_init);

static void __exit mr_test_exit(void)
{
}
module_exit(mr_test_exit);

MODULE_DESCRIPTION("Selftest of memory registration by a kernel ULP");
MODULE_LICENSE("GPL");
