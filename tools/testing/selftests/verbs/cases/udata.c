// SPDX-License-Identifier: GPL-2.0
/*
 * Driver data that is longer than the driver's own structures, as from a newer provider. Unknown
 * input must be zero, and unknown output is zeroed.
 */
#include <rdma/ib_user_verbs.h>
#include <sys/ioctl.h>

#include "command.h"
#include "fixture.h"

/* Longer than any driver's structure. */
#define UDATA_SIZE 256
#define POISON 0xa5

static uint8_t input[UDATA_SIZE], output[UDATA_SIZE];
static uint8_t last_input_byte;
static void *provider_output;
static size_t provider_output_size;

static void extend_input(struct ib_uverbs_ioctl_hdr *command)
{
	struct ib_uverbs_attr *attr = get_attr(command, UVERBS_ATTR_UHW_IN);

	memset(input, 0, sizeof(input));
	memcpy(input, get_attr_data(attr), attr->len);
	input[UDATA_SIZE - 1] = last_input_byte;
	attr->data = (uintptr_t)input;
	attr->len = sizeof(input);
}

static void extend_udata(struct ib_uverbs_ioctl_hdr *command)
{
	struct ib_uverbs_attr *attr = get_attr(command, UVERBS_ATTR_UHW_OUT);

	extend_input(command);
	provider_output = (void *)attr->data;
	provider_output_size = attr->len;
	attr->data = (uintptr_t)memset(output, POISON, sizeof(output));
	attr->len = sizeof(output);
}

static void return_output(void)
{
	if (provider_output_size)
		memcpy(provider_output, output, provider_output_size);
}

static void edit_udata(void)
{
	edit_next_command(extend_udata, return_output);
}

/* A command that the provider lacks, or sends by an ioctl method that has no driver data. */
static void invoke_write(uint32_t opcode, const void *request, size_t request_size)
{
	uint64_t buffer[32] = {}, response[4];
	struct ib_uverbs_ioctl_hdr *command = (void *)buffer;
	struct ib_uverbs_attr *attr;

	*command = (struct ib_uverbs_ioctl_hdr){
		.length = sizeof(*command),
		.object_id = UVERBS_OBJECT_DEVICE,
		.method_id = UVERBS_METHOD_INVOKE_WRITE,
		.driver_id = get_driver_id(),
	};
	attr = get_attr(command, UVERBS_ATTR_WRITE_CMD);
	attr->len = sizeof(attr->data);
	attr->data = opcode;
	attr = get_attr(command, UVERBS_ATTR_CORE_IN);
	attr->len = request_size;
	attr->data = (uintptr_t)request;
	memmove(get_attr_data(attr), request, request_size);
	attr = get_attr(command, UVERBS_ATTR_CORE_OUT);
	attr->len = sizeof(response);
	attr->data = (uintptr_t)response;
	edit_udata();
	ioctl(client.context->cmd_fd, RDMA_VERBS_IOCTL, command);
}

static struct ibv_cq *create_small_cq(void)
{
	return ibv_create_cq(client.context, 4, NULL, NULL, 0);
}

static struct ibv_srq *create_small_srq(void)
{
	return ibv_create_srq(client.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } });
}

static struct ibv_mr *register_page(void)
{
	return ibv_reg_mr(client.pd, client.buffer, PAGE, 0);
}

static void submit_get_context(void)
{
	edit_udata();
	ibv_open_device(client_host.handle);
}

static void submit_query_device(void)
{
	struct ibv_device_attr_ex attr;

	edit_udata();
	ibv_query_device_ex(client.context, NULL, &attr);
}

static void submit_alloc_pd(void)
{
	edit_udata();
	ibv_alloc_pd(client.context);
}

static void submit_dealloc_pd(void)
{
	struct ib_uverbs_dealloc_pd request = { MADE(ibv_alloc_pd(client.context))->handle };

	invoke_write(IB_USER_VERBS_CMD_DEALLOC_PD, &request, sizeof(request));
}

static void submit_create_cq(void)
{
	edit_udata();
	create_small_cq();
}

static void submit_resize_cq(void)
{
	struct ibv_cq *cq = MADE(create_small_cq());

	edit_udata();
	ibv_resize_cq(cq, 100);
}

static void submit_destroy_cq(void)
{
	struct ib_uverbs_destroy_cq request = { .cq_handle = MADE(create_small_cq())->handle };

	invoke_write(IB_USER_VERBS_CMD_DESTROY_CQ, &request, sizeof(request));
}

static void submit_create_qp(void)
{
	struct ibv_qp_init_attr_ex attr = qp_attributes(&client);

	edit_udata();
	create_qp(&attr);
}

static void submit_modify_qp(void)
{
	edit_udata();
	ibv_modify_qp(client.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
}

static void submit_destroy_qp(void)
{
	struct ib_uverbs_destroy_qp request = { .qp_handle = sibling_of(&client)->qp->handle };

	invoke_write(IB_USER_VERBS_CMD_DESTROY_QP, &request, sizeof(request));
}

static void submit_create_srq(void)
{
	edit_udata();
	create_small_srq();
}

static void submit_modify_srq(int mask)
{
	struct ibv_srq *srq = MADE(create_small_srq());

	edit_udata();
	ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 100, .srq_limit = 1 }, mask);
}

static void submit_arm_srq(void)
{
	submit_modify_srq(IBV_SRQ_LIMIT);
}

static void submit_resize_srq(void)
{
	submit_modify_srq(IBV_SRQ_MAX_WR);
}

static void submit_destroy_srq(void)
{
	struct ib_uverbs_destroy_srq request = { .srq_handle = MADE(create_small_srq())->handle };

	invoke_write(IB_USER_VERBS_CMD_DESTROY_SRQ, &request, sizeof(request));
}

static void submit_create_ah(void)
{
	struct ibv_ah_attr attr = route_to(&client, &client.gid);

	edit_udata();
	ibv_create_ah(client.pd, &attr);
}

static void submit_reg_mr(void)
{
	edit_udata();
	register_page();
}

static void submit_rereg_mr(void)
{
	struct ib_uverbs_rereg_mr request = {
		.mr_handle = MADE(register_page())->handle,
		.flags = IBV_REREG_MR_CHANGE_ACCESS,
	};

	invoke_write(IB_USER_VERBS_CMD_REREG_MR, &request, sizeof(request));
}

static void submit_dereg_mr(void)
{
	struct ib_uverbs_dereg_mr request = { MADE(register_page())->handle };

	invoke_write(IB_USER_VERBS_CMD_DEREG_MR, &request, sizeof(request));
}

static void submit_alloc_mw(void)
{
	edit_udata();
	ibv_alloc_mw(client.pd, IBV_MW_TYPE_2);
}

static const struct verb {
	const char *name;
	unsigned int transports;
	void (*submit)(void);
} verbs[] = {
	{ "get_context", RC | SRD, submit_get_context },
	{ "query_device", RC | SRD, submit_query_device },
	{ "alloc_pd", RC | SRD, submit_alloc_pd },
	{ "dealloc_pd", RC | SRD, submit_dealloc_pd },
	{ "create_cq", RC | SRD, submit_create_cq },
	{ "resize_cq", RC, submit_resize_cq },
	{ "destroy_cq", RC | SRD, submit_destroy_cq },
	{ "create_qp", RC | SRD, submit_create_qp },
	{ "modify_qp", RC | SRD, submit_modify_qp },
	{ "destroy_qp", RC | SRD, submit_destroy_qp },
	{ "create_srq", RC, submit_create_srq },
	{ "arm_srq", RC, submit_arm_srq },
	{ "resize_srq", RC, submit_resize_srq },
	{ "destroy_srq", RC, submit_destroy_srq },
	{ "create_ah", RC | SRD, submit_create_ah },
	{ "reg_mr", RC | SRD, submit_reg_mr },
	{ "rereg_mr", RC, submit_rereg_mr },
	{ "dereg_mr", RC | SRD, submit_dereg_mr },
	{ "window", RC, submit_alloc_mw },
};

static void check_extended_udata(const struct verb *verb)
{
	open_endpoint(&client, &client_host);

	verb->submit();
	CHECK_EQ(get_command_errno(), 0);
	for (size_t i = provider_output_size; i < sizeof(output); i++)
		CHECK_EQ(output[i], 0);

	last_input_byte = 1;
	verb->submit();
	CHECK_EQ(get_command_errno(), EOPNOTSUPP);
}
TEST_EACH(check_extended_udata, verbs, RC | SRD | NO_TRAFFIC)
